"""The functions whose results share an array's memory.

NumPy itself runs on a stand-in with the array's strides, and so decides whether the result is a view, and which.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from eagercy._ext.array.ndarray import Array, lens_view, ndarray, store, strided_view, strides_of, unwrap, wrap
from eagercy._ext.array.values import is_followed, laid_out, map_leaves, numpy_value, tensor_argument
from eagercy._ext.value.tensor import Tensor
from eagercy._ndarray.indexing import numbered, scatter_flat
from eagercy._ops import complex_parts
from eagercy._ops.scatter import TENSOR_UPDATE

_READ_ONLY = {np.broadcast_to, np.diagonal, np.linalg.diagonal, np.lib.stride_tricks.sliding_window_view}
VIEWING = {
    *_READ_ONLY,
    *(np.reshape, np.ravel, np.squeeze, np.expand_dims, np.atleast_1d, np.atleast_2d, np.atleast_3d),
    *(np.transpose, np.swapaxes, np.moveaxis, np.rollaxis, np.matrix_transpose, np.linalg.matrix_transpose),
    *(np.flip, np.fliplr, np.flipud, np.rot90, np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit),
    *([np.unstack] if hasattr(np, "unstack") else []),
}


class _Moved:
    """The lens of a function that only moves elements, for an array whose shape is not known."""

    def __init__(self, parent: ndarray, move: Callable[[Tensor], Tensor]) -> None:
        self.parent, self.move = parent, move

    def read(self) -> Tensor:
        return self.move(unwrap(self.parent))

    def write(self, value: Tensor) -> None:
        scatter_flat(self.parent, TENSOR_UPDATE, self.move(numbered(unwrap(self.parent))), value)


class _Part:
    """The lens of the real or the imaginary parts."""

    def __init__(self, parent: ndarray, is_real: bool) -> None:
        self.parent, self.is_real = parent, is_real

    def read(self) -> Tensor:
        return (complex_parts.real if self.is_real else complex_parts.imag)(unwrap(self.parent))

    def write(self, value: Tensor) -> None:
        other = _Part(self.parent, not self.is_real).read()
        store(self.parent, complex_parts.complex(*((value, other) if self.is_real else (other, value))))


def complex_part(array: Array, is_real: bool) -> Any:
    """Return the real or the imaginary parts of a complex array as a view, or of a scalar."""
    if isinstance(array, ndarray):
        return lens_view(_Part(array, is_real))
    return wrap(_Part(array, is_real).read())  # type: ignore[arg-type]


def stand_in(array: ndarray) -> tuple[Any, Any]:
    """Return a NumPy array of bytes with the strides of one of known shape, and all of its memory."""
    root, offset, strides = strides_of(array)
    memory = np.empty(root.size, np.uint8)
    return laid_out(memory, offset, array.shape, strides), memory


def view_by(array: ndarray, function: Callable[[Any], Any]) -> Any:
    """Return the views that a NumPy function gives of an array of known shape, or None if it would copy."""
    model, memory = stand_in(array)
    found, start = function(model), memory.ctypes.data
    if found is model:
        return array
    parts = found if isinstance(found, list | tuple) else [found]
    if not all(type(part) is np.ndarray and (part.base is memory or not part.size) for part in parts):
        return None
    views = [strided_view(array, part.ctypes.data - start, part.shape, part.strides) for part in parts]
    for view, part in zip(views, parts, strict=True):
        view._readonly |= not part.flags.writeable
    return type(found)(views) if found is parts else views[0]


def view(function: Any, on_tensors: Callable[..., Any], array: ndarray, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call one of the `VIEWING` functions. Returns None if it copies."""
    if array.size is not None and not is_followed([args, list(kwargs.values())]):
        plain = {name: map_leaves(numpy_value, value) for name, value in kwargs.items()}
        return view_by(array, lambda model: function(model, *map_leaves(numpy_value, args), **plain))
    given = {name: map_leaves(tensor_argument, value) for name, value in kwargs.items()}
    args = map_leaves(tensor_argument, args)

    def move(x: Tensor) -> Any:
        return on_tensors(x, *args, **given)

    def lens(each: Callable[[Tensor], Tensor]) -> ndarray:
        result = lens_view(_Moved(array, each))
        result._readonly |= function in _READ_ONLY
        return result

    if kwargs.get("copy"):
        return None
    found = move(unwrap(array))
    if not isinstance(found, list | tuple):
        return lens(move)
    return type(found)(lens(lambda x, i=i: move(x)[i]) for i in range(len(found)))  # type: ignore[misc]
