"""Reductions and scans."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eagercy._base.typing import DTypeLike, Operand
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.value.tensor import Tensor, host_array, proxy_of
from eagercy._graph.inference import checked_axis
from eagercy._numpy.arguments import Axes, Unsupported, along, inexact, operand
from eagercy._ops import reductions, scans
from eagercy._ops.arithmetic import add, conj, multiply
from eagercy._ops.basic import broadcast_to, cast, expand_dims, reshape, shape_of, stop_gradient
from eagercy._ops.bitwise import logical_and, logical_or
from eagercy._ops.complex_parts import real
from eagercy._ops.exponential import sqrt
from eagercy._ops.norms import shrinkage
from eagercy._ops.selection import SELECT, maximum, minimum
from eagercy._ops.shaping import size
from eagercy._ops.slicing import pad
from eagercy.errors import InvalidArgumentError


def reducer(reduce: Callable[..., Tensor], combine: Callable[..., Tensor], identity: float) -> Callable[..., Tensor]:
    """Give a reduction NumPy's `initial` and `where`. `combine` is its binary function, which has this identity."""

    def function(x: Tensor, axis: Axes, keepdims: bool, initial: Operand = None, where: Operand = True) -> Tensor:
        if where is not True:
            x = SELECT(where, x, cast(identity, x.dtype))  # An infinity saturates to an integer dtype's limit.
        result = reduce(x, axis, bool(keepdims))
        return result if initial is None else combine(result, cast(initial, result.dtype))

    return function


_sum = reducer(reductions.reduce_sum, add, 0)
_prod = reducer(scans.reduce_prod, multiply, 1)
_max = reducer(reductions.reduce_max, maximum, -math.inf)
_min = reducer(reductions.reduce_min, minimum, math.inf)
_any = reducer(reductions.reduce_any, logical_or, False)
_all = reducer(reductions.reduce_all, logical_and, True)


def _summand(a: Operand, dtype: DTypeLike, out: None) -> Tensor:
    x = operand(a, dtype, out)
    if dtype is None and (x.dtype.is_integer or x.dtype.is_bool):
        return cast(x, "uint64" if x.dtype.is_unsigned else "int64")
    return x


@fast(reductions.SUM, "inexact", keep_dims="keepdims")
def sum(
    a: Operand, axis: Axes = None, dtype: DTypeLike = None, out: None = None, keepdims: bool = False, **options: Any
) -> Tensor:
    """Return the sum. Integers and booleans add up in 64 bits unless `dtype` is given."""
    return _sum(_summand(a, dtype, out), axis, keepdims, **options)


@fast(scans.PROD, "inexact", keep_dims="keepdims")
def prod(
    a: Operand, axis: Axes = None, dtype: DTypeLike = None, out: None = None, keepdims: bool = False, **options: Any
) -> Tensor:
    """Return the product. Integers and booleans multiply in 64 bits unless `dtype` is given."""
    return _prod(_summand(a, dtype, out), axis, keepdims, **options)


@fast(reductions.MAX, keep_dims="keepdims")
def max(a: Operand, axis: Axes = None, out: None = None, keepdims: bool = False, **options: Any) -> Tensor:
    """Return the maximum."""
    x = operand(a, None, out)
    return (_any if x.dtype.is_bool else _max)(x, axis, keepdims, **options)


@fast(reductions.MIN, keep_dims="keepdims")
def min(a: Operand, axis: Axes = None, out: None = None, keepdims: bool = False, **options: Any) -> Tensor:
    """Return the minimum."""
    x = operand(a, None, out)
    return (_all if x.dtype.is_bool else _min)(x, axis, keepdims, **options)


@fast(reductions.ANY, keep_dims="keepdims")
def any(a: Operand, axis: Axes = None, out: None = None, keepdims: bool = False, **options: Any) -> Tensor:
    """Return whether any element is not zero."""
    return _any(operand(a, "bool", out), axis, keepdims, **options)


@fast(reductions.ALL, keep_dims="keepdims")
def all(a: Operand, axis: Axes = None, out: None = None, keepdims: bool = False, **options: Any) -> Tensor:
    """Return whether no element is zero."""
    return _all(operand(a, "bool", out), axis, keepdims, **options)


def count_nonzero(a: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Count the elements that are not zero."""
    return reductions.count_nonzero(a, axis, keepdims)


def _count(x: Tensor, result: Tensor, axis: Axes, keepdims: bool, where: Operand) -> Tensor:
    """Return, in float64, how many elements went into each element of a result."""
    if where is True:
        return cast(size(x, "int64"), "float64") / cast(size(result, "int64"), "float64")
    return _sum(cast(broadcast_to(where, shape_of(x)), "float64"), axis, keepdims)


def _mean(x: Tensor, axis: Axes, keepdims: bool, where: Operand) -> Tensor:
    if where is True:
        return reductions.reduce_mean(x, axis, keepdims)
    terms = SELECT(where, reductions.widened(x), 0)
    total = _sum(terms, axis, keepdims)
    count = cast(_count(x, total, axis, keepdims, where), total.dtype)
    if proxy_of(total) is not None or not np.isfinite(host_array(total)).all():
        # The sum may have overflowed where the mean fits. A power of two changes no digit.
        scale = cast(shrinkage(abs(_sum(stop_gradient(terms), axis, True))), total.dtype)
        total, count = _sum(terms * scale, axis, keepdims), count * reshape(scale, shape_of(total))
    return cast(total / count, x.dtype)


@fast(reductions.MEAN, "inexact", keep_dims="keepdims")
def mean(
    a: Operand,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Operand = True,
) -> Tensor:
    """Return the mean, which is float64 for integers and booleans."""
    return _mean(inexact(a, dtype, out), axis, keepdims, where)


def _sample(a: Operand, dtype: DTypeLike, out: None, ddof: float, correction: float) -> tuple[Tensor, float]:
    """Return the data of a variance, and how many degrees of freedom it loses."""
    if ddof and correction:
        raise InvalidArgumentError("Give either ddof or correction, not both")
    x = operand(a, None, out)
    if x.dtype.is_complex and dtype is not None and not operand(0, dtype).dtype.is_complex:
        raise Unsupported("the variance of complex numbers cannot be taken in a real dtype")
    return inexact(x, dtype), ddof or correction


def _deviations(x: Tensor, axis: Axes, where: Operand, mean: Operand) -> Tensor:
    """Return the distances from the mean in at least float32, with zeros for the elements that are left out."""
    x = reductions.widened(x)
    if mean is None:
        x = x - stop_gradient(_mean(x, axis, True, where))
        mean = _mean(x, axis, True, where)  # The rounding error of the first, which is all that constant data leaves.
    return SELECT(where, x - mean, 0)


def _per_freedom(x: Tensor, result: Tensor, axis: Axes, keepdims: bool, where: Operand, lost: float) -> Tensor:
    """Return, in float64, what turns a mean over all elements into one over the degrees of freedom."""
    return _count(x, result, axis, keepdims, True) / maximum(_count(x, result, axis, keepdims, where) - lost, 0)


def var(
    a: Operand,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Operand = True,
    mean: Operand = None,
    correction: float = 0.0,
) -> Tensor:
    """Return the variance, with `ddof` fewer degrees of freedom than elements. `correction` is its other name."""
    x, lost = _sample(a, dtype, out, ddof, correction)
    if where is True and mean is None:
        result = reductions.reduce_variance(x, axis, keepdims)
    else:
        deviations = _deviations(x, axis, where, mean)
        result = reductions.reduce_mean(real(deviations * conj(deviations)), axis, keepdims)
    if lost or where is not True:
        result = result * cast(_per_freedom(x, result, axis, keepdims, where, lost), result.dtype)
    return cast(result, x.dtype.real_dtype)


def std(
    a: Operand,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Operand = True,
    mean: Operand = None,
    correction: float = 0.0,
) -> Tensor:
    """Return the square root of `var`. Where that is zero, so is every derivative."""
    x, lost = _sample(a, dtype, out, ddof, correction)
    if where is True and mean is None:
        result = reductions.reduce_std(x, axis, keepdims)
    else:
        result = reductions.reduce_with(reductions.ROOT_MEAN_SQUARE, _deviations(x, axis, where, mean), axis, keepdims)
    if lost or where is not True:
        result = result * cast(sqrt(_per_freedom(x, result, axis, keepdims, where, lost)), result.dtype)
    return cast(result, x.dtype.real_dtype)


def _position(find: Callable[..., Tensor], x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    found = find(*along(x, axis))
    if not keepdims:
        return found
    return reshape(found, [1] * len(x.shape)) if axis is None else expand_dims(found, axis)


def argmax(a: Operand, axis: int | None = None, out: None = None, *, keepdims: bool = False) -> Tensor:
    """Return the position of the first maximum along an axis, or among all elements."""
    return _position(reductions.argmax, operand(a, None, out), axis, keepdims)


def argmin(a: Operand, axis: int | None = None, out: None = None, *, keepdims: bool = False) -> Tensor:
    """Return the position of the first minimum along an axis, or among all elements."""
    return _position(reductions.argmin, operand(a, None, out), axis, keepdims)


def cumsum(a: Operand, axis: int | None = None, dtype: DTypeLike = None, out: None = None) -> Tensor:
    """Return the running sum along an axis, or of all elements."""
    return scans.cumsum(*along(_summand(a, dtype, out), axis))


def cumprod(a: Operand, axis: int | None = None, dtype: DTypeLike = None, out: None = None) -> Tensor:
    """Return the running product along an axis, or of all elements."""
    return scans.cumprod(*along(_summand(a, dtype, out), axis))


def _cumulative(scan: Callable[..., Tensor], x: Tensor, axis: int | None, dtype: DTypeLike, first: Any) -> Tensor:
    x = reshape(x, [1]) if x.ndim == 0 else x
    if axis is None and x.ndim != 1:
        raise InvalidArgumentError(f"An axis is required unless the input is a vector, but the shape is {x.shape}")
    axis = checked_axis(axis or 0, x.ndim)
    result = scan(x, axis, dtype)
    if first is None:
        return result
    return pad(result, [[int(i == axis), 0] for i in range(x.ndim)], constant_values=first)


def cumulative_sum(
    x: Operand, /, *, axis: int | None = None, dtype: DTypeLike = None, include_initial: bool = False
) -> Tensor:
    """Return the running sum, which with `include_initial` starts with 0."""
    return _cumulative(cumsum, operand(x), axis, dtype, 0 if include_initial else None)


def cumulative_prod(
    x: Operand, /, *, axis: int | None = None, dtype: DTypeLike = None, include_initial: bool = False
) -> Tensor:
    """Return the running product, which with `include_initial` starts with 1."""
    return _cumulative(cumprod, operand(x), axis, dtype, 1 if include_initial else None)
