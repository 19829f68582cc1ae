"""NumPy's functions that write into their first argument."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from eagercy._ext.array.ndarray import ndarray
from eagercy._ext.array.values import is_followed, run_on_values
from eagercy._ndarray.calls import compute, implements
from eagercy._ndarray.creation import asarray
from eagercy._ndarray.indexing import known_size
from eagercy._ndarray.ufuncs import PLAIN_TARGET
from eagercy.errors import InvalidArgumentError, _BadTypeError


def _writer(original: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Enter a function for targets that are our arrays. Any other is left to NumPy, if nothing would be lost."""

    def enter(function: Callable[..., None]) -> Callable[..., None]:
        first = function.__code__.co_varnames[0]

        @implements(original)
        @functools.wraps(function)
        def write(*args: Any, **kwargs: Any) -> None:
            if isinstance(args[0] if args else kwargs.get(first), ndarray):
                if original is not np.copyto:
                    known_size(args[0] if args else kwargs[first])
                function(*args, **kwargs)
            elif is_followed([args, list(kwargs.values())]):
                raise _BadTypeError(PLAIN_TARGET)
            else:
                run_on_values(original, args, kwargs)

        return write

    return enter


def set_flat(array: ndarray, positions: Any, values: Any) -> None:
    """Assign to positions in C order. The values repeat if there are too few."""
    positions, values = asarray(positions).ravel(), asarray(values, array.dtype).ravel()
    if known_size(values) == 0 or known_size(positions) == 0:
        return
    if values.size != 1 and values.size != positions.size:
        values = np.resize(values, positions.size)
    flat = array.reshape(-1)
    flat[positions] = values
    if array.ndim > 1 and not array.flags.c_contiguous:
        array[...] = flat.reshape(array.shape)


@_writer(np.copyto)
def _copyto(dst: ndarray, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    dtype = np.result_type(dst.dtype, src) if type(src) in (int, float, complex) else asarray(src).dtype
    if not np.can_cast(dtype, dst.dtype, casting):
        raise _BadTypeError(f"Cannot cast array data from {dtype} to {dst.dtype} according to the rule {casting!r}")
    dst[...] = src if where is True else np.where(where, asarray(src, dst.dtype), dst)


@_writer(np.put)
def put(a: ndarray, ind: Any, v: Any, mode: str = "raise") -> None:
    """Assign to flat positions."""
    if mode not in ("raise", "wrap", "clip"):
        raise InvalidArgumentError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    places = asarray(ind, np.intp)
    set_flat(a, places if mode == "raise" else places % a.size if mode == "wrap" else places.clip(0, a.size - 1), v)


def _mask_for(array: ndarray, mask: Any) -> Any:
    chosen = asarray(mask, bool)
    if chosen.size != array.size:
        raise InvalidArgumentError("mask and data must be the same size")
    return chosen.reshape(array.shape)


@_writer(np.putmask)
def _putmask(a: ndarray, mask: Any, values: Any) -> None:
    given = asarray(values, a.dtype)
    if given.size:
        a[...] = np.where(_mask_for(a, mask), np.resize(given, a.shape), a)


@_writer(np.place)
def _place(arr: ndarray, mask: Any, vals: Any) -> None:
    chosen, given = _mask_for(arr, mask), asarray(vals, arr.dtype).ravel()
    if given.size != 0:
        arr[...] = np.where(chosen, given[(np.cumsum(chosen) - 1) % len(given)].reshape(arr.shape), arr)
    elif chosen.any():
        raise InvalidArgumentError("Cannot insert from an empty array!")


@_writer(np.put_along_axis)
def _put_along_axis(arr: ndarray, indices: Any, values: Any, axis: int | None) -> None:
    if asarray(indices).ndim != (1 if axis is None else arr.ndim):
        raise InvalidArgumentError("`indices` and `arr` must have the same number of dimensions")
    if axis is None:
        set_flat(arr, indices, values)
        return
    key = list(np.indices(arr.shape, sparse=True))
    key[np.lib.array_utils.normalize_axis_index(axis, arr.ndim)] = asarray(indices)
    arr[tuple(key)] = values


@_writer(np.fill_diagonal)
def _fill_diagonal(a: ndarray, val: Any, wrap: bool = False) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise InvalidArgumentError(f"An array of shape {a.shape} has no main diagonal")
    step = sum(a.shape[1] ** power for power in range(a.ndim))
    set_flat(a, np.arange(0, a.size if wrap else step * min(a.shape), step), val)


@implements(np.nan_to_num)
def _nan_to_num(x: Any, copy: bool = True, *args: Any, **kwargs: Any) -> Any:
    result = compute(np.nan_to_num, (x, True, *args), kwargs)
    if copy or not isinstance(x, ndarray):
        return result
    x[...] = result
    return x
