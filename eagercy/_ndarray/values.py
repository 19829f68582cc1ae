"""Arrays among a call's arguments and results, and the running of NumPy itself when all of them are constant."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from eagercy._ext.array.ndarray import (
    Array,
    generic,
    is_constant,
    is_python_number,
    ndarray,
    strides_of,
    to_numpy,
    unwrap,
    wrap,
)
from eagercy._ext.dispatch.recorder import should_record
from eagercy._ext.value.tensor import Tensor, TensorLike, host_array, proxy_of
from eagercy.errors import InvalidArgumentError

_MAX_DEPTH = 32
_PLAIN = {bool, int, float, complex, str, type(None)}


def map_leaves(function: Callable[[Any], Any], value: Any, depth: int = _MAX_DEPTH) -> Any:
    """Apply a function to what nested lists, tuples and named tuples hold, apart from Python's numbers and text."""
    if not isinstance(value, list | tuple):
        return function(value)
    if not depth:
        raise InvalidArgumentError(f"The lists nest deeper than the rank limit of {_MAX_DEPTH}, or in a loop")
    items = [item if type(item) in _PLAIN else map_leaves(function, item, depth - 1) for item in tuple(value)]
    return items if isinstance(value, list) else getattr(value, "_make", tuple)(items)


def is_followed(value: Any, depth: int = _MAX_DEPTH) -> bool:
    """Return whether a recorder, a trace or `vmap` follows a value, or anything in nested lists and tuples."""
    if isinstance(value, Array):
        return not is_constant(value)
    if isinstance(value, TensorLike):
        return (type(value) is Tensor and proxy_of(value) is not None) or should_record(value)
    if not isinstance(value, list | tuple):
        return False
    if not depth:
        raise InvalidArgumentError(f"The lists nest deeper than the rank limit of {_MAX_DEPTH}, or in a loop")
    return any(type(item) not in _PLAIN and is_followed(item, depth - 1) for item in tuple(value))


def laid_out(memory: Any, offset: int, shape: Iterable[int], strides: Iterable[int]) -> Any:
    """Return a NumPy view of a contiguous array. The offset and the strides count elements."""
    size = memory.itemsize
    if 0 in shape:
        return np.empty(tuple(shape), memory.dtype)
    return np.ndarray(tuple(shape), memory.dtype, memory, offset * size, [stride * size for stride in strides])


def numpy_value(value: Any) -> Any:
    """Return a constant as NumPy would have it. An array is read-only, and has the strides of ours."""
    if type(value) is generic:
        return to_numpy(value).item() if is_python_number(value) else to_numpy(value)
    if not isinstance(value, ndarray):
        return np.asarray(value)[()] if isinstance(value, TensorLike) else value
    root, offset, strides = strides_of(value)
    memory = host_array(unwrap(root))
    return memory if root is value else laid_out(memory, offset, value.shape, strides)


def tensor_argument(value: Any) -> Any:
    """Return an argument for a function of tensors. Constants that may be sizes, axes or options stay NumPy's."""
    if not isinstance(value, Array):
        return value
    if is_constant(value) and (type(value) is generic or value.dtype.kind in "biu"):
        return numpy_value(value)
    return unwrap(value)


def results(value: Any) -> Any:
    """Return a function's results with our arrays in place of tensors and NumPy's."""
    return map_leaves(wrap, value)


def run_on_values(function: Callable[..., Any], args: Iterable[Any], kwargs: dict[str, Any]) -> Any:
    """Call one of NumPy's or SciPy's own functions, when nothing follows the arguments."""
    named = {name: map_leaves(numpy_value, value) for name, value in kwargs.items()}
    return results(function(*map_leaves(numpy_value, list(args)), **named))
