"""The functions whose results share an array's memory.

NumPy itself runs on a stand-in with the array's strides, and so decides whether the result is a view, and which.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from eagercy._ext.array.ndarray import (
    Array,
    is_constant,
    lens_of,
    lens_view,
    memory_order,
    ndarray,
    new_array,
    owner_of,
    set_memory_order,
    store,
    strided_view,
    strides_of,
    unwrap,
)
from eagercy._ext.array.values import is_followed, laid_out, map_leaves, numpy_value, tensor_argument
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.value.tensor import Tensor, has_history, proxy_of
from eagercy._ndarray.indexing import is_contiguous, numbered, scattered_flat
from eagercy._numpy import shaping
from eagercy._ops import complex_parts
from eagercy._ops.scatter import TENSOR_UPDATE
from eagercy.errors import _BadTypeError

_READ_ONLY = {np.broadcast_to, np.diagonal, np.linalg.diagonal, np.lib.stride_tricks.sliding_window_view}
_PERMUTING = {np.transpose, np.swapaxes, np.moveaxis, np.rollaxis, np.matrix_transpose, np.linalg.matrix_transpose}
VIEWING = {
    *_READ_ONLY,
    *(np.reshape, np.ravel, np.squeeze, np.expand_dims, np.atleast_1d, np.atleast_2d, np.atleast_3d),
    *_PERMUTING,
    *(np.flip, np.fliplr, np.flipud, np.rot90, np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit),
    *([np.unstack] if hasattr(np, "unstack") else []),
}


def keeping_constants(array: Array, *tensors: Tensor) -> Suspension:
    """Set the handlers aside if all of these are constant, so that even in a trace the results have values."""
    return Suspension(handling=is_constant(array) and not any(has_history(x) or proxy_of(x) for x in tensors))


class _Moved:
    """The lens of a function that only moves elements, where no layout can describe its result."""

    def __init__(self, parent: ndarray, move: Callable[[Tensor], Tensor], is_contiguous: bool) -> None:
        self.parent, self.move, self.is_contiguous = parent, move, is_contiguous

    def read(self) -> Tensor:
        with keeping_constants(self.parent):
            return self.move(unwrap(self.parent))

    def write(self, value: Tensor) -> None:
        with keeping_constants(self.parent, value):
            whole = unwrap(self.parent)
            result = scattered_flat(whole, TENSOR_UPDATE, self.move(numbered(whole)), value)
        store(self.parent, result)


class _Undecided:
    """The lens of a reshape that NumPy might view or copy. It refuses what would tell the two apart."""

    is_contiguous = True

    def __init__(self, parent: ndarray, value: Tensor) -> None:
        self.parent, self.value, self.source = parent, value, unwrap(owner_of(parent))

    def read(self) -> Tensor:
        if unwrap(owner_of(self.parent)) is not self.source:
            self.write(self.value)
        return self.value

    def write(self, value: Tensor) -> None:
        raise _BadTypeError(
            "It is not known whether this reshaped array is a view or a copy, and a write makes that matter. Use its "
            "copy(), or reshape before indexing."
        )


class _Part:
    """The lens of the real or the imaginary parts."""

    is_contiguous = False

    def __init__(self, parent: ndarray, is_real: bool) -> None:
        self.parent, self.is_real = parent, is_real

    def read(self) -> Tensor:
        with keeping_constants(self.parent):
            return (complex_parts.real if self.is_real else complex_parts.imag)(unwrap(self.parent))

    def write(self, value: Tensor) -> None:
        other = _Part(self.parent, not self.is_real).read()
        with keeping_constants(self.parent, value):
            result = complex_parts.complex(*((value, other) if self.is_real else (other, value)))
        store(self.parent, result)


def complex_part(array: Array, is_real: bool) -> Any:
    """Return the real or the imaginary parts of a complex array as a view, or of a scalar."""
    if isinstance(array, ndarray):
        return lens_view(_Part(array, is_real))
    return complex_part(new_array(array), is_real)[()]


def stand_in(array: ndarray, as_numpy: bool = True) -> tuple[Any, Any]:
    """Return a NumPy array of bytes with the strides of one of known shape, and all of its memory."""
    root, offset, strides = strides_of(array, as_numpy)
    memory = np.empty(root.size, np.uint8)
    return laid_out(memory, offset, array.shape, strides), memory


def _are_views(found: Any, memory: Any) -> bool:
    parts = found if isinstance(found, list | tuple) else [found]
    return all(type(part) is np.ndarray and (not part.size or np.may_share_memory(part, memory)) for part in parts)


def view_by(array: ndarray, function: Callable[[Any], Any]) -> Any:
    """Return the strided views that a NumPy function gives of the tensor of an array of known shape, or None."""
    model, memory = stand_in(array, as_numpy=False)
    found, start = function(model), memory.ctypes.data
    if found is model:
        return array
    if not _are_views(found, memory):
        return None
    parts = found if isinstance(found, list | tuple) else [found]
    views = [strided_view(array, part.ctypes.data - start, part.shape, part.strides) for part in parts]
    for view, part in zip(views, parts, strict=True):
        view._readonly |= not part.flags.writeable
    return type(found)(views) if found is parts else views[0]


def resolved_order(array: ndarray, order: Any) -> Any:
    """Return "C" or "F" for the order "A", and any other as it is."""
    if order not in ("A", "a"):
        return order
    return "F" if array.size is not None and stand_in(array)[0].flags.fnc else "C"


def _reshaped(function: Any, array: ndarray, *args: Any, order: Any = "C", **kwargs: Any) -> Any:
    """Answer `reshape` or `ravel`, whose results depend on how NumPy would have laid the array out."""
    if len(args) > (function is np.reshape):
        *args, order = args  # type: ignore[assignment]
    if function is np.ravel and order in ("K", "k"):
        array, order = view_by(array, lambda model: model.transpose(memory_order(array) or range(array.ndim))), "C"
    order = resolved_order(array, order)
    model, memory = stand_in(array)
    theirs = function(model, *args, order=order, **kwargs)

    def move(x: Tensor) -> Tensor:
        return shaping.reshape(x, np.array(theirs.shape, np.int64), order and order.upper())

    if _are_views(theirs, memory):
        if (found := view_by(array, lambda model: model.reshape(theirs.shape, order=order))) is not None:
            return found
        result = lens_view(_Moved(array, move, True))
    elif is_constant(array):
        result = new_array(numpy_value(array).reshape(theirs.shape, order=order))
    else:
        result = new_array(move(unwrap(array)))
    set_memory_order(result, memory_order(theirs))
    return result


def view(function: Any, on_tensors: Callable[..., Any], array: ndarray, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call one of the `VIEWING` functions. Returns None if it copies."""
    reshapes = function is np.reshape or function is np.ravel
    is_known = array.size is not None and not is_followed([args, list(kwargs.values())])
    if is_known and not (reshapes and not getattr(lens_of(array), "is_contiguous", True)):
        plain = {name: map_leaves(numpy_value, value) for name, value in kwargs.items()}
        if reshapes:
            return _reshaped(function, array, *map_leaves(numpy_value, args), **plain)
        return view_by(array, lambda model: function(model, *map_leaves(numpy_value, args), **plain))
    given = {name: map_leaves(tensor_argument, value) for name, value in kwargs.items()}
    args = map_leaves(tensor_argument, args)

    def move(x: Tensor) -> Any:
        return on_tensors(x, *args, **given)

    def lens(each: Callable[[Tensor], Tensor]) -> ndarray:
        result = lens_view(_Moved(array, each, reshapes))
        result._readonly |= function in _READ_ONLY
        return result

    if kwargs.get("copy"):
        return None
    with keeping_constants(array) if is_known else contextlib.nullcontext():
        found = move(unwrap(array))
    if reshapes:
        order = next((each for each in (*args, given.get("order")) if isinstance(each, str)), "C")
        if order in "AK" and memory_order(array) is not None:
            raise _BadTypeError(f"The order {order!r} needs a layout that is known while tracing; use 'C' or 'F'")
        return lens(move) if order != "F" and is_contiguous(array) else lens_view(_Undecided(array, found))
    if isinstance(found, list | tuple):
        return type(found)(lens(lambda x, i=i: move(x)[i]) for i in range(len(found)))  # type: ignore[misc]
    result = lens(move)
    if function in _PERMUTING and not is_followed([args, list(given.values())]):
        model = np.empty([2] * array.ndim, bool).transpose(np.argsort(memory_order(array) or range(array.ndim)))
        set_memory_order(result, memory_order(function(model, *args, **given)))
    return result
