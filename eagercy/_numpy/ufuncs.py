"""The general path of `__array_ufunc__`: methods, options, NumPy's casts, and the way out to arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eagercy._base.lists import private_copy
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.foreign.array_ufunc import set_fast_ufuncs
from eagercy._ext.value.tensor import Tensor, TensorLike
from eagercy._graph.inference import checked_axis
from eagercy._numpy.arguments import needs_ops, operand, slice_along, tensors_in
from eagercy._numpy.fallback import run_without_op
from eagercy._numpy.ufunc_table import (
    ASSOCIATIVE,
    CALLS,
    LOGICAL,
    OPERATORS,
    REDUCTIONS,
    SCANS,
    TRACKED_CALLS,
    TRACKED_REDUCTIONS,
)
from eagercy._ops.basic import cast
from eagercy._ops.joining import concat
from eagercy._ops.selection import SELECT
from eagercy.errors import _BadTypeError

_registered: dict[np.ufunc, Callable[..., Any]] = {}
NO_OVERRIDE = (None, np.ndarray.__array_ufunc__)
COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}
# Options that say nothing about a tensor's values.
_LAYOUT = {"order", "subok", "casting"}
_OPTIONS = {
    "__call__": {"dtype", "where"},
    "outer": {"dtype", "where"},
    "reduce": {"axis", "dtype", "keepdims", "initial", "where"},
    "accumulate": {"axis", "dtype"},
}

set_fast_ufuncs(CALLS)


def register_ufunc(ufunc: np.ufunc, op: Callable[..., Any] | None) -> None:
    """Make `ufunc` run `op`, such as a `custom_op`, whenever one of its inputs is a tensor. None undoes that.

    This holds for the whole process. A NumPy ufunc that always runs a built-in op is refused; SciPy's are not.
    """
    if not isinstance(ufunc, np.ufunc):
        raise TypeError(f"Expected a NumPy ufunc, not {ufunc!r}")
    if ufunc in CALLS:
        raise ValueError(f"{ufunc.__name__} already runs a built-in op, which cannot be replaced")
    if op is None:
        _registered.pop(ufunc, None)
    elif callable(op) and not isinstance(op, np.ufunc):
        _registered[ufunc] = op
    else:
        raise TypeError(f"op must be a function of tensors, such as custom_op({ufunc.__name__}), not {op!r}")


def run_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    """Answer `__array_ufunc__`."""
    outputs = options.get("out", ())
    # pandas leaves the call to a tensor, whose result has no labels.
    inputs = [np.asarray(each) if _is_from_pandas(each) else each for each in inputs]
    if any(map(_is_foreign, (*inputs, *outputs))):
        return NotImplemented
    if any(isinstance(each, TensorLike) for each in (inputs[:1] if method == "at" else outputs)):
        raise TypeError(
            f"{ufunc.__name__} cannot write into a tensor, which is immutable; use its result, or a Variable's assign"
        )
    given = {name: value for name, value in options.items() if name not in _LAYOUT}
    result = NotImplemented
    if method in _OPTIONS and given.keys() <= _OPTIONS[method]:
        result = _METHODS[method](ufunc, *inputs, **given)
    if result is not NotImplemented:
        return result
    if method != "at" and not outputs and any(map(needs_ops, tensors_in(list(inputs)))):
        function, name = (
            (ufunc, ufunc.__name__) if method == "__call__" else (getattr(ufunc, method), f"{ufunc.__name__}.{method}")
        )
        return run_without_op(function, f"The ufunc {name}", inputs, options)
    return run_in_numpy(ufunc, method, *map(_array, inputs), **{name: _array(value) for name, value in options.items()})


def run_in_numpy(ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
    """Call a ufunc's method on arrays."""
    # With `where`, NumPy crashes as it compares integers with a Python int that their dtype cannot hold.
    is_masked = ufunc in COMPARISONS and "where" in options and any(type(each) is int for each in inputs)
    if is_masked and all(type(each) is int or np.asarray(each).dtype.kind in "biu" for each in inputs):
        inputs = tuple(np.asarray(each) if type(each) is int else each for each in inputs)
    return getattr(ufunc, method)(*inputs, **options)


def run_plain_call(ufunc: np.ufunc, tensors: Sequence[Tensor]) -> Any:
    """Do the same, sooner, for a call on tensors with no options."""
    result = _call(ufunc, *tensors)
    return run_ufunc(ufunc, "__call__", tensors, {}) if result is NotImplemented else result


def _is_from_pandas(value: object) -> bool:
    return not isinstance(value, TensorLike) and hasattr(type(value), "__pandas_priority__")


def _is_foreign(value: object) -> bool:
    """Return whether `value` is another library's array, which then gets its turn."""
    return not isinstance(value, TensorLike) and getattr(type(value), "__array_ufunc__", None) not in NO_OVERRIDE


def _array(value: Any) -> Any:
    """Convert a tensor, which warns if it is tracked."""
    return np.asarray(value) if isinstance(value, TensorLike) else private_copy(value)


def _call(ufunc: np.ufunc, *inputs: Any, dtype: Any = None, where: Any = True) -> Any:
    if ufunc in CALLS and dtype is None:
        result = _call_builtin(ufunc, inputs)
    elif ufunc in CALLS:
        result = _call_as_numpy_casts(ufunc, inputs, dtype)
    elif ufunc in _registered:
        result = _registered[ufunc](*(inputs if dtype is None else [cast(each, dtype) for each in inputs]))
        result = tuple(result) if ufunc.nout > 1 else result
    elif ufunc in TRACKED_CALLS and any(map(needs_ops, inputs)):
        result = _call_as_numpy_casts(ufunc, inputs, dtype)
    elif any(map(needs_ops, inputs)):
        from eagercy._ops.scipy_special.ufuncs import call_scipy_ufunc, has_ops

        if not has_ops(ufunc):
            return NotImplemented
        result = call_scipy_ufunc(ufunc, *(inputs if dtype is None else [cast(each, dtype) for each in inputs]))
    else:
        return NotImplemented
    if where is True or result is NotImplemented:
        return result
    return tuple(SELECT(where, each, 0) for each in result) if ufunc.nout > 1 else SELECT(where, result, 0)


def _call_builtin(ufunc: np.ufunc, inputs: Sequence[Any]) -> Any:
    try:
        return CALLS[ufunc](*inputs)
    except _BadTypeError:
        if ufunc in OPERATORS:
            raise
    return _call_as_numpy_casts(ufunc, inputs, None)


def _call_as_numpy_casts(ufunc: np.ufunc, inputs: Sequence[Any], dtype: Any) -> Any:
    """Cast the inputs to the dtypes of the loop that NumPy would choose, as for the sine of integers."""
    try:
        values = [each if type(each) in (int, float, complex) else convert_to_tensor(each) for each in inputs]
        if ufunc in LOGICAL:
            return CALLS[ufunc](*[cast(each, "bool") for each in values])
        own = [np.dtype(each.dtype.as_numpy_dtype) if isinstance(each, Tensor) else type(each) for each in values]
        wanted = None if dtype is None else np.dtype(getattr(dtype, "as_numpy_dtype", dtype))
        fixed: Any = {} if dtype is None else {"signature": (None,) * ufunc.nin + (wanted,) * ufunc.nout}
        loop = ufunc.resolve_dtypes((*own, *[None] * ufunc.nout), **fixed)
        return (CALLS if ufunc in CALLS else TRACKED_CALLS)[ufunc](*map(cast, values, loop))
    except _BadTypeError:
        return NotImplemented


def _outer(ufunc: np.ufunc, x: Any, y: Any, **options: Any) -> Any:
    x, y = (each if isinstance(each, TensorLike) else np.asarray(private_copy(each)) for each in (x, y))
    return _call(ufunc, x[(..., *[None] * y.ndim)], y, **options)


def _reduce(ufunc: np.ufunc, x: Any, axis: Any = 0, dtype: Any = None, keepdims: bool = False, **options: Any) -> Any:
    function = REDUCTIONS.get(ufunc)
    if function is None and needs_ops(x) and not x.dtype.is_complex:
        function = TRACKED_REDUCTIONS.get(ufunc)
    if function is None:
        return NotImplemented
    axis = None if np.ndim(x) == 0 and axis in (0, -1) else axis
    return operand(function(operand(x, dtype), axis=axis, keepdims=keepdims, **options), dtype)


def _accumulate(ufunc: np.ufunc, x: Any, axis: int = 0, dtype: Any = None) -> Any:
    if ufunc in SCANS:
        return SCANS[ufunc](x, axis=axis, dtype=dtype)
    if (
        ufunc not in ASSOCIATIVE
        or not needs_ops(x)
        or x.dtype.is_complex
        or x.shape[checked_axis(axis, x.ndim)] is None
    ):
        return NotImplemented
    # Each round doubles how many elements a result covers.
    result, covered = operand(x, dtype), 1
    while covered < x.shape[axis]:
        later = _call(ufunc, slice_along(result, axis, None, -covered), slice_along(result, axis, covered, None))
        result, covered = concat([slice_along(result, axis, None, covered), later], axis), 2 * covered
    return result


_METHODS: dict[str, Callable[..., Any]] = {
    "__call__": _call,
    "outer": _outer,
    "reduce": _reduce,
    "accumulate": _accumulate,
}
