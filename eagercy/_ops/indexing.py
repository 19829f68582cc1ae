"""Indexing by arrays and masks, as NumPy does it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from eagercy._base.typing import Operand
from eagercy._define import batching, batching_indices
from eagercy._define.define import define_op, linear_op
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.ops import gather as kernels
from eagercy._ext.ops import sequences as sequence_kernels
from eagercy._ext.ops.subscript import GETITEM
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import AbstractTensor, Sizes, broadcast_shapes, checked_axis
from eagercy._ops.basic import RESHAPE, given_shape, shape_of
from eagercy._ops.gather import picked_ints
from eagercy._ops.shaping import TRANSPOSE
from eagercy.errors import InvalidArgumentError, _BadIndexError, _BadTypeError

# Picking by an array costs about this many times as much, for each element, as slicing does.
_SPARSE_RATIO = 8


def _axes_covered(index: AbstractTensor | Tensor) -> int:
    """Return how many axes an index array covers."""
    return len(index.shape) if index.dtype.is_bool else 1


def _infer_take(x: AbstractTensor, indices: list[AbstractTensor], axis: int) -> AbstractTensor:
    start = stop = checked_axis(axis, x.rank) if axis < 0 else axis
    for index in indices:
        if not (index.dtype.is_bool or index.dtype.is_integer):
            raise _BadIndexError(f"An index array must hold integers or booleans, not {index.dtype.name}")
        stop += _axes_covered(index)
        if stop > x.rank:
            raise _BadIndexError(f"Too many indices for shape {x.shape}")
        if index.dtype.is_bool and not index.shape.is_compatible_with(x.shape[stop - index.rank : stop]):
            raise _BadIndexError(f"A mask of shape {index.shape} does not match shape {x.shape}")
    sizes = broadcast_shapes((), *((None,) if index.dtype.is_bool else index.shape for index in indices))
    ints = picked_ints(x, indices[0], -len(x.ints or ())) if len(indices) == 1 else None
    return AbstractTensor((*x.shape[:start], *sizes, *x.shape[stop:]), x.dtype, ints)


# `input[:, ..., :, *indices]`, with `axis` colons.
TAKE: OpDef = linear_op(
    "Take",
    inputs=["input: T", "indices: Tindices"],
    attrs=["axis: int = 0", "T: type", "Tindices: list(type)"],
    kernel=kernels.Take,
    infer=_infer_take,
    batching=batching_indices.take,
    grad=lambda g, out, x, indices, axis: (TAKE_GRAD(g, shape_of(x), indices, axis=axis), None),
)
TAKE_GRAD: OpDef = linear_op(
    "TakeGrad",
    inputs=["values: T", "shape: Tshape", "indices: Tindices"],
    attrs=["axis: int = 0", "T: {numeric}", "Tshape: {index} = int32", "Tindices: list(type)"],
    kernel=kernels.TakeGrad,
    infer=lambda values, shape, indices, axis: given_shape(shape),
    batching=batching_indices.take_grad,
    grad=lambda g, out, values, shape, indices, axis: (TAKE(g, indices, axis=axis), None, None),
)


def _index_array(item: Any) -> Tensor:
    try:
        tensor = convert_to_tensor(item)
    except InvalidArgumentError as error:
        raise _BadIndexError(f"{item!r:.60} is not a valid index: {error.message} [Op:Take]") from None
    if tensor.size == 0 and not hasattr(item, "dtype"):
        return convert_to_tensor(item, "int64")
    return tensor


def _is_whole(item: Any) -> bool:
    return type(item) is slice and item.start is item.stop is item.step is None


def _as_arrays(x: Tensor, items: tuple[Any, ...], arrays: dict[int, Tensor]) -> list[Tensor] | None:
    """Return index arrays alone that pick what a mixed index does, if they pick little. Otherwise return None.

    Slicing first would cost all of the axes that the arrays index, and so would its gradient.
    """
    if x.size is None or any(array.size is None or array.dtype.is_bool for array in arrays.values()):
        return None
    spare = len(x.shape) - sum(item is not None and item is not Ellipsis for item in items)
    if spare < 0 or sum(item is Ellipsis for item in items) > 1:
        return None
    entries: list[Any] = []
    for i, item in enumerate(items):
        entries += [slice(None)] * spare if item is Ellipsis else [arrays.get(i, item)]
    while _is_whole(entries[-1]):
        entries.pop()
    spans = [entry for entry in entries if isinstance(entry, slice)]
    bounds = [bound for span in spans for bound in (span.start, span.stop, span.step) if bound is not None]
    if not all(isinstance(bound, int | np.integer) for bound in bounds) or any(span.step == 0 for span in spans):
        return None
    indexed = list(zip([entry for entry in entries if entry is not None], x.shape, strict=False))
    available = math.prod(size for entry, size in indexed if isinstance(entry, Tensor))
    if _SPARSE_RATIO * max(math.prod(array.shape) for array in arrays.values()) > available:
        return None

    # In the result the arrays share one block of axes, and each slice or None has an axis of its own.
    block = max(len(array.shape) for array in arrays.values())
    rank = block + len(entries) - len(arrays)
    first = next(i for i, entry in enumerate(entries) if isinstance(entry, Tensor))
    start = 0 if _stand_apart(arrays) else first
    own_axes = (axis for axis in range(rank) if not start <= axis < start + block)
    sizes, indices = iter(x.shape), []
    for entry in entries:
        if entry is None:
            next(own_axes)
            continue
        size, stop = next(sizes), start + block
        if isinstance(entry, slice):
            entry, stop = convert_to_tensor(np.arange(*entry.indices(size))), next(own_axes) + 1
        indices.append(RESHAPE(entry, [*[1] * (stop - len(entry.shape)), *entry.shape, *[1] * (rank - stop)]))
    return indices


def _stand_apart(arrays: dict[int, Tensor]) -> bool:
    """Return whether anything stands between the arrays of an index, which puts their axes first in the result."""
    return max(arrays) - min(arrays) >= len(arrays)


@fast(GETITEM)
def getitem(x: Tensor, key: Any) -> Tensor:
    """Slice first, keeping whole the axes that arrays index, and then take from those."""
    items = key if isinstance(key, tuple) else (key,)
    arrays = {
        i: _index_array(item)
        for i, item in enumerate(items)
        if not (item is None or item is Ellipsis or isinstance(item, slice))
    }
    is_plain = all(map(_is_whole, items[: min(arrays)] + items[max(arrays) + 1 :])) and not _stand_apart(arrays)
    if not is_plain and (indices := _as_arrays(x, items, arrays)) is not None:
        return TAKE(x, indices)
    basic: list[Any] = []
    axes: list[int] = []  # Those that the arrays index, in the sliced tensor.
    start, skipped = None, 0
    for i, item in enumerate(items):
        if i in arrays:
            start = len(basic) + skipped if start is None else start
            axes += range(len(basic) + skipped, len(basic) + skipped + _axes_covered(arrays[i]))
            basic += [slice(None)] * _axes_covered(arrays[i])
            continue
        if item is Ellipsis:
            used = sum(map(_axes_covered, arrays.values())) + sum(isinstance(each, slice) for each in items)
            skipped = max(len(x.shape) - used, 0) - 1
        basic.append(item)
    # Whole slices need no op, unless there are too many of them and it must say so.
    too_many = x.shape.rank is not None and len(basic) > len(x.shape)
    if too_many or not all(map(_is_whole, basic)):
        x = x[tuple(basic)]
    if _stand_apart(arrays):
        if len(x.shape) < len(basic) + skipped:
            raise _BadIndexError(f"Too many indices for shape {x.shape}: {len(basic)} [Op:Take]")
        x, start = TRANSPOSE(x, axes + [axis for axis in range(len(x.shape)) if axis not in axes]), 0
    return TAKE(x, list(arrays.values()), axis=start)


def boolean_mask(tensor: Operand, mask: Operand, axis: int | None = None, name: str | None = None) -> Tensor:
    """Keep the slices where `mask` is true. The axes that it covers, from `axis` on, become one."""
    mask = convert_to_tensor(mask, dtype_hint="bool")
    if not mask.dtype.is_bool:
        raise _BadTypeError(f"The mask must have dtype bool, not {mask.dtype.name} [Op:Take]")
    if mask.shape.rank == 0:
        raise InvalidArgumentError("The mask cannot be a scalar [Op:Take]")
    return TAKE(tensor, [mask], axis=0 if axis is None else axis)


WHERE: OpDef = define_op(
    "Where",
    inputs=["condition: T"],
    outputs=["index: int64"],
    attrs=["T: {numeric, bool}"],
    kernel=sequence_kernels.Where(),
    infer=lambda x: (None, x.shape.rank),
    batching=batching.per_example,
    differentiable=False,
)


def nonzero_indices(condition: Operand) -> Tensor:
    """Return the coordinates of the true or nonzero elements, one in each row of an int64 matrix."""
    return WHERE(condition)


def _infer_repeat(repeats: AbstractTensor, size: AbstractTensor) -> Sizes:
    counts, length = repeats.ints, size.only_int
    if counts is None or None in counts or min(counts, default=0) < 0:
        return (None,)
    if len(counts) != 1:
        return (sum(counts),)
    return (None if length is None else counts[0] * length,)


REPEAT_INDICES: OpDef = define_op(
    "RepeatIndices",
    inputs=["repeats: Trepeats", "size: Tsize"],
    outputs=["indices: int64"],
    attrs=["Trepeats: {index} = int32", "Tsize: {index} = int32"],
    kernel=sequence_kernels.RepeatIndices(),
    infer=_infer_repeat,
    batching=batching.per_example,
    differentiable=False,
)


def repeat(input: Operand, repeats: Operand, axis: int | None = None, name: str | None = None) -> Tensor:
    """Repeat each slice along `axis`, by one count or by one for each. Without `axis`, flatten first."""
    input = convert_to_tensor(input)
    if axis is None or input.shape.rank == 0:
        input, axis = RESHAPE(input, [-1]), axis or 0
    if input.shape.rank is not None:
        axis = checked_axis(axis, len(input.shape))
    return TAKE(input, [REPEAT_INDICES(repeats, shape_of(input)[axis])], axis=axis)
