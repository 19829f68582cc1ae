"""Run a NumPy function that has no op on tracked values: the value is right, and a gradient across it is an error."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eagercy._base.source import user_line
from eagercy._custom.python_ops import numpy_func
from eagercy._ext.autodiff.user_rule import block
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.tensor import Tensor, TensorLike, host_array
from eagercy._graph.inference import broadcast_shapes
from eagercy._numpy.arguments import is_tracked, known_value, tensors_in
from eagercy._ops.basic import stop_gradient
from eagercy._ops.shaping import ensure_shape
from eagercy.errors import _BadTypeError

_INEXACT_CODES = "efdFD"  # The floating-point and complex dtypes that tensors have.


def has_value(value: TensorLike) -> bool:
    """Return whether a tensor or variable can be read now, as it cannot in a trace."""
    return known_value(convert_to_tensor(value)) is not None


def _map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to what nested lists, tuples and named tuples hold."""
    if not isinstance(value, list | tuple):
        return function(value)
    items = [_map_leaves(function, item) for item in tuple(value)]
    return items if isinstance(value, list) else getattr(value, "_make", tuple)(items)


def _leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    _map_leaves(found.append, value)
    return found


def _is_data(value: Any) -> bool:
    return type(value) in (np.ndarray, bool, int, float, complex) or isinstance(value, np.generic)


def _is_inexact(value: Any) -> bool:
    return _is_data(value) and np.asarray(value).dtype.char in _INEXACT_CODES


def _has_no_slope(value: Any) -> bool:
    return isinstance(value, str | np.dtype | type) or (_is_data(value) and np.asarray(value).dtype.kind in "biuSU")


def _traced(call: Callable[..., Any], tensors: list[Tensor], problem: str, shape: Any) -> Any:
    """Make the call an op of the trace. A trial on made-up values shows what it returns."""
    rng = np.random.default_rng(0)
    try:
        samples = [
            rng.uniform(1, 2, [2 if size is None else size for size in x.shape]).astype(x.dtype.as_numpy_dtype)
            if (value := known_value(x)) is None
            else value
            for x in tensors
        ]
        with warnings.catch_warnings(action="ignore"):
            trial = call(*samples)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise _BadTypeError(f"{problem}, and NumPy refuses values of these shapes and dtypes: {error}") from error
    if not all(map(_is_data, _leaves(trial))):
        raise _BadTypeError(f"{problem}, and a trace cannot hold its result. Call it in a py_func.")
    kinds = [np.asarray(each) for each in _leaves(trial)]
    outputs = numpy_func(
        lambda *arrays: [np.asarray(each) for each in _leaves(call(*arrays))],
        [stop_gradient(x) for x in tensors],
        [each.dtype for each in kinds],
        stateful=False,
    )
    # Only an elementwise function's sizes are sure not to depend on the values.
    shaped = (ensure_shape(y, shape or [None] * kind.ndim) for y, kind in zip(outputs, kinds, strict=True))
    return _map_leaves(lambda _: next(shaped), trial)


def run_without_op(
    function: Callable[..., Any], name: str, args: Sequence[Any], kwargs: dict[str, Any], reason: str | None = None
) -> Any:
    """Call `function` on the tensors' values. Results that could have a derivative become tensors that refuse one."""
    given = [list(args), list(kwargs.values())]
    tensors = [convert_to_tensor(each) for each in tensors_in(given)]
    sources = [each for each in tensors if is_tracked(each)]
    problem = f"{name} at {user_line()} has no op" + (f" for these arguments ({reason})" if reason else "")
    message = (
        f"{problem}, so no gradient can cross it. Write it with functions that have ops, give it a rule with "
        "custom_op and defgrad (and register_ufunc for a ufunc), or cut the path with stop_gradient."
    )

    def call(*arrays: Any) -> Any:
        values = iter(arrays)
        positional, named = _map_leaves(lambda x: next(values) if isinstance(x, TensorLike) else x, given)
        return function(*positional, **dict(zip(kwargs, named, strict=True)))

    if not all(map(has_value, tensors)):
        # The trace keeps the arrays as they are now, and so a function cannot write into the caller's.
        given = _map_leaves(_frozen, given)
        is_elementwise = isinstance(function, np.ufunc) and function.signature is None
        shape = broadcast_shapes((), *map(_shape, args)) if is_elementwise else None
        return _map_leaves(lambda y: block(y, sources, message), _traced(call, tensors, problem, shape))
    result = call(*map(host_array, tensors))
    callers = {id(each) for each in _leaves(given) if isinstance(each, np.ndarray)}
    if any(id(y) in callers or not (_is_inexact(y) or _has_no_slope(y)) for y in _leaves(result)):
        # It has gone into the caller's array, or into an object that no tensor can stand for. A conversion warns.
        for source in sources:
            np.asarray(source)
        return result
    return _map_leaves(
        lambda y: block(convert_to_tensor(np.asarray(y)), sources, message) if _is_inexact(y) else y, result
    )


def _frozen(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    copy = value.copy()
    copy.flags.writeable = False
    return copy


def _shape(value: Any) -> Any:
    return convert_to_tensor(value).shape
