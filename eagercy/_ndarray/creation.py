"""The functions that make an array, convert to one, or ask what kind it is."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from eagercy._ext.array.ndarray import (
    Array,
    generic,
    lens_of,
    memory_order,
    ndarray,
    new_array,
    owner_of,
    set_memory_order,
    strides_of,
    to_array,
    to_assigned,
    unwrap,
    wrap,
)
from eagercy._ext.array.values import is_followed, laid_out, map_leaves, numpy_value, run_on_values, tensor_argument
from eagercy._ext.value.tensor import TensorLike
from eagercy._ndarray.calls import compute, implements
from eagercy._ndarray.indexing import known_size
from eagercy._ndarray.ufuncs import store_result
from eagercy._ndarray.views import complex_part, stand_in, view_by
from eagercy._numpy.arguments import known_value
from eagercy._ops import sequences
from eagercy._ops.basic import BROADCAST_TO, shape_of
from eagercy.errors import InvalidArgumentError, _BadTypeError

# These dispatch on no argument, and have no derivative.
PLAIN_MAKERS = (
    *(np.eye, np.identity, np.tri, np.indices, np.fft.fftfreq, np.fft.rfftfreq),
    *(np.bartlett, np.blackman, np.hamming, np.hanning, np.kaiser),
)


def _fits(array: ndarray, dtype: Any, order: str | None) -> bool:
    if dtype is not None and np.dtype(dtype) != array.dtype:
        return False
    return order not in ("C", "F") or array.size is None or bool(stand_in(array)[0].flags[order])


def in_order(result: Any, order: str | None, source: Any = None) -> Any:
    """Note how NumPy would lay out a new array, which for "K" and "A" follows its source."""
    if order not in ("C", "F", "A", "K", None):
        raise InvalidArgumentError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    if isinstance(result, ndarray) and result.ndim > 1:
        reverse, own = tuple(range(result.ndim))[::-1], memory_order(source)
        is_fortran = order == "F" or (order == "A" and own is not None and source.flags.f_contiguous)
        keeps = order in ("K", None) and own is not None and len(own) == result.ndim
        set_memory_order(result, reverse if is_fortran else own if keeps else None)
    return result


@implements(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: Any = None,
) -> Any:
    """Make an array."""
    if isinstance(copy, np._CopyMode):
        copy = None if copy is np._CopyMode.IF_NEEDED else bool(copy)
    if type(object) is ndarray and not copy and _fits(object, dtype, order):
        result = object
    elif copy is False and (isinstance(object, Array) or is_followed(object)):
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    elif not is_followed(object):
        result = in_order(
            run_on_values(np.array, [object, dtype], {"copy": copy or None, "subok": subok}), order, object
        )
    else:
        result = in_order(new_array(object if dtype is None else to_assigned(object, dtype)), order, object)
    return result[(*[None] * (ndmin - result.ndim), ...)] if ndmin > result.ndim else result


@implements(np.asarray, np.asanyarray)
def asarray(
    a: Any, dtype: Any = None, order: str | None = None, *, device: Any = None, copy: Any = None, like: Any = None
) -> Any:
    """Convert to an array, without a copy if it is one."""
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray)
def _ascontiguousarray(a: Any, dtype: Any = None, *, like: Any = None) -> Any:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def _asfortranarray(a: Any, dtype: Any = None, *, like: Any = None) -> Any:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.asarray_chkfinite)
def asarray_chkfinite(a: Any, dtype: Any = None, order: str | None = None) -> Any:
    """Convert to an array, and refuse infinities and NaNs if it has a value."""
    result = asarray(a, dtype, order)
    if (value := known_value(unwrap(result)) if isinstance(result, Array) else result) is not None:
        np.asarray_chkfinite(value)
    return result


@implements(np.copy)
def _copy(a: Any, order: str = "K", subok: bool = False) -> Any:
    return array(a, order=order)


@implements(np.astype)
def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    """Convert to a dtype."""
    result = array(x, np.dtype(dtype), copy=copy or None)
    return result[()] if isinstance(x, generic | np.generic) else result


@implements(np.fromiter)
def _fromiter(iter: Any, dtype: Any, count: int = -1, *, like: Any = None) -> Any:
    items = list(iter) if count < 0 else [item for _, item in zip(range(count), iter, strict=False)]
    if len(items) < count:
        raise ValueError(f"iterator too short: Expected {count} but iterator had only {len(items)} items.")
    return array(items, dtype) if is_followed(items) else run_on_values(np.fromiter, [items, dtype], {})


@implements(np.full)
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None, like: Any = None
) -> Any:
    """Make an array of one value, which may be tracked. The shape may be traced."""
    if not is_followed([shape, fill_value]):
        return in_order(run_on_values(np.full, [shape, fill_value, dtype], {}), order)
    value = to_array(fill_value) if dtype is None else to_assigned(fill_value, dtype)
    sizes = unwrap(array(shape, np.int64, ndmin=1))
    return in_order(new_array(BROADCAST_TO(value, sizes)), order)


def _filled(
    original: Any, shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None, like: Any = None
) -> Any:
    if is_followed(shape):
        return full(shape, int(original is np.ones), np.dtype(dtype), order)
    return in_order(run_on_values(original, [shape, dtype], {}), order)


implements(np.zeros, np.empty)(functools.partial(_filled, np.zeros))
implements(np.ones)(functools.partial(_filled, np.ones))


def _filled_like(
    fill_value: Any,
    a: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    model = asarray(a)
    dtype = model.dtype if dtype is None else dtype
    if shape is None and model.size is None:
        shape = wrap(shape_of(unwrap(model)))
    shape = model.shape if shape is None else shape
    result = _filled(np.zeros, shape, dtype) if fill_value is None else full(shape, fill_value, dtype)
    return in_order(result, order, model)


@implements(np.full_like)
def _full_like(a: Any, fill_value: Any, *args: Any, **kwargs: Any) -> Any:
    return _filled_like(fill_value, a, *args, **kwargs)


implements(np.zeros_like, np.empty_like)(functools.partial(_filled_like, None))
implements(np.ones_like)(functools.partial(_filled_like, 1))


@implements(np.arange)
def _arange(*args: Any, dtype: Any = None, device: Any = None, like: Any = None, **named: Any) -> Any:
    if not is_followed([args, list(named.values())]):
        return run_on_values(np.arange, args, {"dtype": dtype, **named})
    given = dict(zip(("start", "stop", "step", "dtype"), args, strict=False), **named)
    if given.get("stop") is None:
        given["start"], given["stop"] = 0, given["start"]
    start, stop, step = (asarray(each) for each in (given.get("start", 0), given["stop"], given.get("step", 1)))
    count = np.maximum(np.ceil((stop - start) / step), 0).astype(np.int64)
    steps = wrap(sequences.range(tensor_argument(count), dtype="int64"))
    return asarray(start + step * steps, given.get("dtype", dtype) or np.result_type(start, stop, step, np.int64))


def _question(original: Any, answer: Any) -> None:
    """Enter a function whose result reads no element."""

    @implements(original)
    def ask(a: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(a, Array | TensorLike) or is_followed(a):
            return answer(a if isinstance(a, Array) else asarray(a), *args, **kwargs)
        return original(map_leaves(numpy_value, a), *args, **kwargs)


def _size(a: Array, axis: Any = None) -> Any:
    if axis is None:
        return a.size
    return math.prod(a.shape[each] for each in np.lib.array_utils.normalize_axis_tuple(axis, a.ndim))


_question(np.shape, lambda a: a.shape)
_question(np.ndim, lambda a: a.ndim)
_question(np.size, _size)
_question(np.iscomplexobj, lambda a: a.dtype.kind == "c")
_question(np.isrealobj, lambda a: a.dtype.kind != "c")
implements(np.isscalar)(lambda element: type(element) is generic or np.isscalar(element))


@implements(np.iscomplex)
def _iscomplex(x: Any) -> Any:
    x = asarray(x)
    if x.dtype.kind == "c" or x.size is None:
        return x.imag != 0
    return wrap(np.zeros(x.shape, bool)[()])  # It is known even in a trace.


@implements(np.real)
def real(val: Any) -> Any:
    """Return the real parts, as a view."""
    x = val if isinstance(val, Array) else wrap(val) if isinstance(val, TensorLike | np.generic) else asarray(val)
    return complex_part(x, True) if x.dtype.kind == "c" else x


@implements(np.imag)
def imag(val: Any) -> Any:
    """Return the imaginary parts, as a view."""
    x = val if isinstance(val, Array) else wrap(val) if isinstance(val, TensorLike | np.generic) else asarray(val)
    if x.dtype.kind == "c":
        return complex_part(x, False)
    zeros = _filled_like(None, x)
    zeros._readonly = True
    return zeros[()] if type(x) is generic else zeros


@implements(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, **options: Any) -> Any:
    x = a if isinstance(a, Array) else asarray(a)
    has_names = "min" in options or "max" in options
    if x.dtype.kind != "f" or options.keys() - {"min", "max"} or (has_names and not (a_min is a_max is None)):
        result = compute(np.clip, (x,) if has_names and a_min is a_max is None else (x, a_min, a_max), options)
    else:
        # The function of tensors would keep the dtype, where NumPy promotes it with the limits.
        low, high = options.get("min", a_min), options.get("max", a_max)
        result = +x if low is None else np.maximum(x, low)
        result = result if high is None else np.minimum(result, high)
    return result if out is None else store_result(out, result)


def _overlap(original: Any, a: Any, b: Any, /, *args: Any, **kwargs: Any) -> bool:
    if not (isinstance(a, ndarray) and isinstance(b, ndarray)):
        return not isinstance(a, Array) and not isinstance(b, Array) and bool(original(a, b, *args, **kwargs))
    if owner_of(a) is not owner_of(b):
        return False
    if lens_of(a) or lens_of(b) or a.size is None:
        if original is np.shares_memory:
            raise _BadTypeError("Whether these views overlap is not known; use may_share_memory")
        return True
    (model, memory), (_, offset, strides) = stand_in(a), strides_of(b, as_numpy=True)
    return bool(original(model, laid_out(memory, offset, b.shape, strides), *args, **kwargs))


implements(np.shares_memory)(functools.partial(_overlap, np.shares_memory))
implements(np.may_share_memory)(functools.partial(_overlap, np.may_share_memory))


@implements(np.diag)
def _diag(v: Any, k: int = 0) -> Any:
    if isinstance(v, ndarray) and v.ndim == 2:
        return np.diagonal(v, k)
    return compute(np.diag, (asarray(v), k), {})


@implements(np.einsum)
def _einsum(*operands: Any, out: Any = None, **options: Any) -> Any:
    if len(operands) == 2 and isinstance(operands[0], str) and out is None and not options:
        subscripts, x = operands
        if isinstance(x, ndarray) and x.size is not None:
            found = view_by(x, functools.partial(np.einsum, subscripts))
            if found is not None:
                return found
    result = compute(np.einsum, operands, options)
    if out is not None:
        out[...] = result
    return result if out is None else out


@implements(np.broadcast_arrays)
def _broadcast_arrays(*args: Any, subok: bool = False) -> Any:
    arrays = [asarray(each) for each in args]
    if any(each.size is None for each in arrays):
        return compute(np.broadcast_arrays, tuple(arrays), {})
    shape = np.broadcast_shapes(*[each.shape for each in arrays])
    return tuple(each if each.shape == shape else np.broadcast_to(each, shape) for each in arrays)


def scalar_type(cls: type, value: Any = 0, /, *rest: Any) -> Any:
    """Answer a call such as `np.float64(value)`."""
    if not is_followed(value):
        return run_on_values(cls, [value, *rest], {})
    result = array(value, cls)
    return result if result.ndim else result[()]


class Joiner:
    """Stands for `np.r_` or `np.c_`. NumPy joins the elements' positions, and so says where each goes."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getitem__(self, key: Any) -> Any:
        if not is_followed(key):
            return run_on_values(self._original.__getitem__, [key], {})
        parts, start = [], 0
        numbered: list[Any] = []
        for item in key if isinstance(key, tuple) else (key,):
            if isinstance(item, str):
                numbered.append(item)
                continue
            part = np.r_[item] if isinstance(item, slice) else item
            parts.append(part if type(part) in (int, float, complex) else asarray(part))
            numbered.append(np.arange(start, start + known_size(asarray(part))).reshape(np.shape(parts[-1])))
            start += numbered[-1].size
        dtype = np.result_type(*[getattr(part, "dtype", part) for part in parts])
        return np.concatenate([asarray(part, dtype).ravel() for part in parts])[self._original[tuple(numbered)]]
