"""`vmap` and `vectorized_map`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from eagercy._define.batching import move_axis, sizes, with_batch
from eagercy._ext.batch.level import Batch, is_batched, layers_of
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.foreign.py_func import to_arguments
from eagercy._ext.value.nest import flatten, flatten_up_to, is_nested, pack_sequence_as, present, refill
from eagercy._ext.value.tensor import Tensor, proxy_of
from eagercy._ops.basic import IDENTITY
from eagercy._ops.shaping import ensure_shape
from eagercy._transforms.batching.level import run_on_batch
from eagercy.errors import InvalidArgumentError

if TYPE_CHECKING:
    from eagercy._transforms.types import P, R, Transformed


def _checked_axes(axes: Any, name: str) -> Any:
    try:
        return pack_sequence_as(axes, [None if axis is None else operator.index(axis) for axis in flatten(axes)])
    except TypeError:
        raise TypeError(f"{name} must be an int, None or a nested structure of those, not {axes!r:.80}") from None


def _axis_for_each_leaf(axes: Any, structure: Any, name: str) -> list[int | None]:
    """Spread axes, which are nested like the outer part of a structure, over its leaves."""
    if not is_nested(axes):
        return [axes] * len(flatten(structure))
    if isinstance(structure, list | tuple) and isinstance(axes, list | tuple) and len(axes) == len(structure):
        return [axis for pair in zip(axes, structure, strict=True) for axis in _axis_for_each_leaf(*pair, name)]
    try:
        pairs = zip(flatten(axes), flatten_up_to(axes, structure), strict=True)
    except ValueError as error:
        raise InvalidArgumentError(f"{name} must be nested like the values that it describes. {error}") from None
    return [axis for axis, part in pairs for _ in flatten(part)]


def _position(axis: int, x: Tensor, name: str) -> int:
    if x.ndim is None or not -x.ndim <= axis < x.ndim:
        raise InvalidArgumentError(f"{name} has the axis {axis} for a value of shape {x.shape}, which lacks it")
    return axis % x.ndim


def _common_size(values: list[Tensor]) -> tuple[Any, list[Tensor]]:
    """Return the number of examples, and the values checked to have that many."""
    if not values:
        raise InvalidArgumentError("vmap needs at least one argument with an axis to map over")
    known = list(dict.fromkeys(x.shape[0] for x in values if x.shape[0] is not None))
    if len(known) > 1:
        listed = " and ".join(map(str, known))
        raise InvalidArgumentError(f"The axes that vmap maps over must have one size, but have {listed}")
    if known:
        return known[0], [ensure_shape(x, (known[0], *x.shape[1:])) if x.shape[0] is None else x for x in values]
    size = sizes(values[0])[0]
    # A reshape fails when it runs if the sizes differ, where broadcasting might not.
    return size, values[:1] + [x.reshape([size, *sizes(x)[1:]]) for x in values[1:]]


def _finished(result: Any, batched: bool, axis: int | None, size: Any) -> Any:
    if result is None:
        return None
    if is_batched(result) and not all(proxy_of(x).level for x in layers_of(result)[:-1]):
        raise proxy_of(result).escape()
    if axis is None:
        if batched:
            raise InvalidArgumentError("out_axes is None for a result that differs between the examples")
        return result
    rows = with_batch(result, batched, size)
    return IDENTITY(rows) if axis == 0 else move_axis(rows, 0, _position(axis, rows, "out_axes"))


def vmap(fun: Callable[P, R], in_axes: Any = 0, out_axes: Any = 0) -> Transformed[P, R]:
    """Return a function that gives what a loop of `fun` over an axis of its arguments would, with each op run once.

    Args:
        fun: The function of one example. Its arguments and results may be nested.
        in_axes: The axis to map over, or None for a value that all examples share. It is one such value, or a tuple
            with one per positional argument, each of which may be nested like the outer part of its argument. Keyword
            arguments are mapped over their first axis.
        out_axes: Where the examples go in each result, nested in the same way. None is for a shared result.

    >>> rows, w = ec.constant([[1.0, 2.0], [3.0, 4.0]]), ec.constant([1.0, 10.0])
    >>> ec.vmap(lambda row, w: row @ w, in_axes=(0, None))(rows, w).tolist()
    [21.0, 43.0]
    """
    if not callable(fun):
        raise TypeError(f"vmap needs a function, not {fun!r:.80}")
    in_axes, out_axes = _checked_axes(in_axes, "in_axes"), _checked_axes(out_axes, "out_axes")

    @functools.wraps(fun, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        if isinstance(in_axes, list | tuple) and len(in_axes) != len(args):
            raise InvalidArgumentError(f"in_axes has {len(in_axes)} entries, but there are {len(args)} arguments")
        leaves = flatten((args, kwargs))
        axes = _axis_for_each_leaf(in_axes, args, "in_axes") + [0] * len(flatten(kwargs))
        chosen = {
            i: (convert_to_tensor(leaf), axis)
            for i, (leaf, axis) in enumerate(zip(leaves, axes, strict=True))
            if leaf is not None and axis is not None
        }
        size, values = _common_size([move_axis(x, _position(axis, x, "in_axes"), 0) for x, axis in chosen.values()])
        structure = None

        def run(examples: list[Tensor]) -> list[Any]:
            nonlocal structure
            given = dict(zip(chosen, examples, strict=True))
            own_args, own_kwargs = pack_sequence_as((args, kwargs), [given.get(i, x) for i, x in enumerate(leaves)])
            structure = fun(*own_args, **own_kwargs)
            return [None if leaf is None else convert_to_tensor(leaf) for leaf in flatten(structure)]

        results = run_on_batch(run, values, [True] * len(values), Batch(size))
        places = zip(results, _axis_for_each_leaf(out_axes, structure, "out_axes"), strict=True)
        return pack_sequence_as(structure, [_finished(*result, axis, size) for result, axis in places])

    return mapped


def vectorized_map(fn: Callable[[Any], Any], elems: Any, fallback_to_while_loop: bool = True, warn: bool = True) -> Any:
    """Return `fn(row)`, stacked, for the rows along the first axis of `elems`, by `vmap`. Both may be nested.

    As in TensorFlow, a tensor with one row is shared by all the examples. The last two arguments change nothing.
    """
    (elems,) = to_arguments([elems])
    tensors = present(elems)
    several = any(x.ndim and x.shape[0] != 1 for x in tensors)
    shared = [several and bool(x.ndim) and x.shape[0] == 1 for x in tensors]
    mapped = vmap(lambda *rows: fn(refill(elems, rows)), [None if flag else 0 for flag in shared])
    return mapped(*(x[0] if flag else x for x, flag in zip(tensors, shared, strict=True)))
