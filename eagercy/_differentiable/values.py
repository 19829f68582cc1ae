"""Between our arrays and NumPy's: which of NumPy's to take over, and constants for code that is not followed."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from eagercy._ext.array.ndarray import Array, generic, is_constant, ndarray, to_numpy, wrap
from eagercy._ext.array.values import is_followed, numpy_value
from eagercy._ext.value.tensor import TensorLike
from eagercy._rewrite.journal import new

_MAX_DEPTH = 8
_SIMPLE = {bool, int, float, complex, str, type(None)}


def _references(holder: list[Any] | tuple[Any, ...], position: int) -> int:
    return sys.getrefcount(holder[position])


_ONLY_HOLDER = _references([object()], 0)


def _is_unshared(holder: list[Any] | tuple[Any, ...], position: int) -> bool:
    """Return whether an item is an array whose memory nothing else refers to."""
    if _references(holder, position) > _ONLY_HOLDER or not holder[position].flags.writeable:
        return False
    if holder[position].base is None:
        return bool(holder[position].flags.owndata)
    base = [holder[position].base]
    return type(base[0]) is np.ndarray and base[0].flags.owndata and _references(base, 0) <= _ONLY_HOLDER + 1


def adopted(holder: list[Any]) -> Any:
    """Return the only item of a list, with our array for each new one of NumPy's, so that writes can be followed.

    An array that something else refers to stays NumPy's, since the two would no longer share their writes.
    """
    kind = type(holder[0])
    if kind is np.ndarray:
        return wrap(holder[0]) if _is_unshared(holder, 0) else holder[0]
    is_sequence = kind in (list, tuple) or (issubclass(kind, tuple) and hasattr(kind, "_make"))
    if not is_sequence or np.ndarray not in map(type, holder[0]) or _references(holder, 0) > _ONLY_HOLDER:
        return holder[0]
    items = holder[0]
    fresh = {i for i in range(len(items)) if type(items[i]) is np.ndarray and _is_unshared(items, i)}
    return new(getattr(kind, "_make", kind)([wrap(x) if i in fresh else x for i, x in enumerate(items)]))


def is_tracked(value: Any) -> bool | None:
    """Return whether an array or a tensor is followed, and None for anything else."""
    if isinstance(value, Array | TensorLike):
        return is_followed(value)
    return False if type(value) is np.ndarray else None


def is_ours(value: Any) -> bool | None:
    """Return True for our arrays and tensors, and None for what may hold some."""
    return True if isinstance(value, Array | TensorLike) else False if type(value) is np.ndarray else None


def map_arrays(function: Callable[[Any], Any], value: Any, depth: int = _MAX_DEPTH) -> Any:
    """Apply a function to what lists, tuples, slices and dicts hold. One in which nothing changes stays itself."""
    kind = type(value)
    if kind in _SIMPLE:
        return value
    if kind is slice:
        return slice(*map_arrays(function, (value.start, value.stop, value.step), depth))
    if not depth or not (kind in (list, tuple, dict) or (isinstance(value, tuple) and hasattr(kind, "_make"))):
        return function(value)
    old = list(value.values()) if kind is dict else value
    items = [map_arrays(function, item, depth - 1) for item in old]
    if all(a is b for a, b in zip(items, old, strict=True)):
        return value
    return dict(zip(value, items, strict=True)) if kind is dict else getattr(kind, "_make", kind)(items)


def plain(value: Any) -> Any:
    """Return a value with NumPy's arrays and scalars in place of our constant ones."""
    return map_arrays(_plain, value)


def _plain(value: Any) -> Any:
    if not isinstance(value, Array) or not is_constant(value):
        return value
    return numpy_value(value) if type(value) is generic else to_numpy(value)


def call_on_copies(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call code that is not followed on NumPy's copies of our constant arrays, which then get what it wrote."""
    copies: dict[int, tuple[ndarray, Any]] = {}

    def copied(value: Any) -> Any:
        if type(value) is not ndarray or not is_constant(value):
            return _plain(value)
        return (copies.get(id(value)) or copies.setdefault(id(value), (value, to_numpy(value))))[1]

    holder = [function(*map_arrays(copied, args), **map_arrays(copied, kwargs))]
    for array, copy in copies.values():
        if copy.shape == array.shape and copy.tobytes() != numpy_value(array).tobytes():
            array[...] = copy
        if holder[0] is copy:
            return array
    return adopted(holder)
