"""Averages, covariances and quantiles, and the reductions that skip NaN."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eagercy._base.lists import private_copy
from eagercy._base.typing import DTypeLike, Operand
from eagercy._ext.value.precision import double_of
from eagercy._ext.value.tensor import Tensor, TensorLike
from eagercy._numpy import reductions
from eagercy._numpy.arguments import (
    Axes,
    Unsupported,
    array,
    inexact,
    is_tracked,
    known_shape,
    known_value,
    operand,
    positions,
    promote,
    tensors_in,
)
from eagercy._numpy.joining import atleast_2d, concatenate
from eagercy._numpy.matrices import diagonal
from eagercy._numpy.rearranging import broadcast_to
from eagercy._numpy.selection import take_along_axis
from eagercy._numpy.shaping import expand_dims, moveaxis, ravel, reshape, squeeze, transpose
from eagercy._numpy.sorting import sort
from eagercy._ops import conveniences
from eagercy._ops.arithmetic import conj
from eagercy._ops.basic import cast, shape_of, stop_gradient
from eagercy._ops.comparison import is_nan
from eagercy._ops.exponential import sqrt
from eagercy._ops.rounding import ceil, floor
from eagercy._ops.segments import unsorted_segment_sum
from eagercy._ops.selection import SELECT, maximum, minimum
from eagercy._ops.sizes import sizes_of
from eagercy.errors import InvalidArgumentError, _BadTypeError


def ptp(a: Operand, axis: Axes = None, out: None = None, keepdims: bool = False) -> Tensor:
    """Return the maximum less the minimum."""
    return reductions.max(a, axis, out, keepdims) - reductions.min(a, axis, out, keepdims)


def average(
    a: Operand, axis: Axes = None, weights: Operand = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    """Return the weighted mean, and if `returned` the sum of the weights. They fit `a`, or its axes `axis`."""
    x = inexact(array(a))
    if weights is None:
        result = reductions.mean(x, axis, keepdims=keepdims)
        total = cast(math.prod(sizes_of(x)[each] for each in positions(axis, x.ndim)), result.dtype)
    else:
        x, w = promote(x, array(weights))
        if not w.shape.is_compatible_with(x.shape):
            axes = positions(axis, x.ndim)
            if axis is None or not w.shape.is_compatible_with([x.shape[each] for each in axes]):
                raise InvalidArgumentError(f"Weights of shape {w.shape} do not fit the axes {axis} of shape {x.shape}")
            w = moveaxis(expand_dims(w, range(w.ndim, x.ndim)), range(w.ndim), axes)
        total = reductions.sum(w, axis, keepdims=keepdims)
        if np.any(known_value(total) == 0):
            raise ZeroDivisionError("The weights sum to zero")
        result = reductions.sum(x * w, axis, keepdims=keepdims) / total
    return (result, broadcast_to(total, shape_of(result))) if returned else result


def cov(
    m: Operand,
    y: Operand = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Operand = None,
    aweights: Operand = None,
    *,
    dtype: DTypeLike = None,
) -> Tensor:
    """Return the covariance matrix of variables that are rows, or columns unless `rowvar`."""
    parts = [array(each) for each in (m, y) if each is not None]
    if any(part.ndim > 2 for part in parts):
        raise InvalidArgumentError(f"cov takes vectors and matrices, not shapes {[part.shape for part in parts]}")
    rows = [atleast_2d(part) if rowvar or part.ndim < 2 else transpose(part) for part in parts]
    if len(rows) == 2 and not rowvar and parts[1].shape[:1] == (1,):
        rows[1] = atleast_2d(parts[1])  # NumPy takes a single row of y for one variable.
    x = concatenate(rows)
    x = operand(x, dtype if dtype is not None else double_of(x.dtype))
    ones = broadcast_to(cast(1, x.dtype.real_dtype), sizes_of(x)[1:])
    counts, scales = (ones if each is None else array(each, ones.dtype) for each in (fweights, aweights))
    for each in (counts, scales):
        if not each.shape.is_compatible_with(ones.shape) or np.any(known_value(each < 0)):
            raise InvalidArgumentError("Each observation needs one weight, which cannot be negative")
    if np.any(known_value(counts % 1 != 0)):
        raise _BadTypeError("fweights must be whole numbers")
    weights = counts * scales
    total = reductions.sum(weights)
    freedom = total - ((0 if bias else 1) if ddof is None else ddof) * reductions.sum(weights * scales) / total
    # The second mean is the rounding error of the first, which is all that constant data leaves.
    x = x - stop_gradient(reductions.sum(x * weights, 1, keepdims=True) / total)
    centered = x - reductions.sum(x * weights, 1, keepdims=True) / total
    return squeeze(centered @ transpose(conj(centered * weights)) / maximum(freedom, 0))


def corrcoef(x: Operand, y: Operand = None, rowvar: bool = True, *, dtype: DTypeLike = None) -> Tensor:
    """Return the matrix of correlation coefficients."""
    covariance = cov(x, y, rowvar, dtype=dtype)
    if covariance.ndim is None:
        raise Unsupported("the number of variables must be known while tracing")
    if covariance.ndim == 0:
        return covariance / covariance
    deviations = sqrt(diagonal(covariance).real)
    result = covariance / deviations[:, None] / deviations
    # Only rounding can take a coefficient beyond 1, so clipping it must not change the derivative.
    return result if result.dtype.is_complex else result + stop_gradient(result.clip(-1, 1) - result)


def bincount(x: Operand, /, weights: Operand = None, minlength: int = 0) -> Tensor:
    """Count each integer from 0 up, or sum its `weights`."""
    values = array(x)
    if values.ndim != 1 or not values.dtype.is_integer:
        raise _BadTypeError(f"bincount takes a vector of integers, not {values.dtype.name} of shape {values.shape}")
    if weights is not None and (weights := array(weights)).dtype.is_complex:
        raise _BadTypeError("bincount takes no complex weights")
    weights = None if weights is None else cast(weights, "float64")
    return conveniences.bincount(cast(values, "int64"), weights, minlength, dtype="int64")


def histogram(
    a: Operand, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Operand = None
) -> tuple[Tensor, Any]:
    """Sum the weights of the elements in each bin, and return the sums and the bins' edges."""
    x = array(a)
    values = known_value(x)
    edges_move = any(map(is_tracked, tensors_in(a))) and range is None and np.ndim(bins) == 0
    if weights is None or values is None or edges_move or list(tensors_in([bins, range])):
        raise Unsupported("only its weights have a derivative, and only with constant bins")
    shares = array(weights)
    if known_shape(shares) != x.shape:
        raise InvalidArgumentError(f"There are weights of shape {shares.shape} for elements of shape {x.shape}")
    edges = np.histogram_bin_edges(values, private_copy(bins), private_copy(range), np.ones(values.shape))
    # The last bin includes its right edge. The sum drops the elements that are numbered -1.
    numbers = np.where((values >= edges[0]) & (values <= edges[-1]), np.searchsorted(edges[1:-1], values, "right"), -1)
    sums = unsorted_segment_sum(ravel(shares), numbers.ravel(), len(edges) - 1)
    return (sums / array(np.diff(edges), "float64") / reductions.sum(sums) if density else sums), edges


def _neighbours(a: Operand, q: Operand, axis: Axes, method: Any, keepdims: bool, skip_nan: bool) -> list[Tensor]:
    """Return the sorted elements on either side of each quantile, and how far it lies from the one to the other."""
    x, fractions = inexact(array(a)), array(q, "float64")
    if x.dtype.is_complex or x.size == 0:
        raise Unsupported("quantiles need real numbers, and at least one")
    if np.any(known_value(~((fractions >= 0) & (fractions <= 1)))):
        raise InvalidArgumentError("Quantiles must lie between 0 and 1")
    axes, sizes = positions(axis, x.ndim), sizes_of(x)
    length = math.prod(sizes[each] for each in axes)
    rows = sort(reshape(moveaxis(x, axes, range(-len(axes), 0)), [-1, length]), 1)
    count = reductions.count_nonzero(~is_nan(rows), 1, keepdims=True)
    if method == "linear":
        place = cast(maximum(count - 1, 0), "float64") * ravel(fractions)
    elif skip_nan or isinstance(q, TensorLike) or not isinstance(length, int):
        raise Unsupported(f"the method {method!r} needs constant quantiles and a known number of values")
    else:
        # The quantiles of 0, 1, 2, ... are the places at which any method looks.
        place = ravel(np.quantile(np.arange(length, dtype=float), known_value(fractions), method=method))
    # NaN sorts last, so unless it is skipped, a row that has any gives its last element.
    place = SELECT((count == length) | skip_nan, place, cast(length - 1, "float64"))
    low = minimum(floor(place), cast(maximum(count - 1, 0) if skip_nan else length - 1, "float64"))
    # A quantile that is a tensor needs the slope towards the next element even where it lies on one.
    high = minimum(low + 1, cast(count - 1, "float64")) if isinstance(q, TensorLike) else ceil(place)
    shape = [*sizes_of(fractions), *(1 if i in axes else n for i, n in enumerate(sizes) if keepdims or i not in axes)]
    below, above = (take_along_axis(rows, cast(each, "int64"), 1) for each in (low, high))
    return [reshape(transpose(each), shape) for each in (below, above, place - low)]


def _quantile_function(name: str, whole: int) -> Callable[..., Tensor]:
    def function(
        a: Operand,
        q: Operand,
        axis: Axes = None,
        out: None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Tensor:
        """Return quantiles over some axes, or over all. The axes of `q` come first."""
        x = operand(array(a), None, out)
        fractions = q / whole if isinstance(q, TensorLike) else np.divide(private_copy(q), whole)
        below, above, share = _neighbours(x, fractions, axis, method, keepdims, name.startswith("nan"))
        if method in _PICKING_METHODS:
            return cast(below, x.dtype)
        below, above, _ = promote(below, above, q)
        return below + (above - below) * cast(share, below.dtype)

    function.__name__ = function.__qualname__ = name
    return function


_PICKING_METHODS = ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")
quantile, nanquantile = _quantile_function("quantile", 1), _quantile_function("nanquantile", 1)
percentile, nanpercentile = _quantile_function("percentile", 100), _quantile_function("nanpercentile", 100)


def _median(x: Tensor, axis: Axes, keepdims: bool, skip_nan: bool) -> Tensor:
    below, above, _ = _neighbours(x, 0.5, axis, "linear", keepdims, skip_nan)
    return 0.5 * below + 0.5 * above


def median(
    a: Operand, axis: Axes = None, out: None = None, overwrite_input: bool = False, keepdims: bool = False
) -> Tensor:
    """Return the middle element, or the mean of the middle two."""
    return _median(operand(a, None, out), axis, keepdims, skip_nan=False)


def nanmedian(
    a: Operand, axis: Axes = None, out: None = None, overwrite_input: bool = False, keepdims: bool = False
) -> Tensor:
    """Return the median of the elements that are not NaN."""
    return _median(operand(a, None, out), axis, keepdims, skip_nan=True)


def _replacing_nan(function: Callable[..., Tensor], identity: int) -> Callable[..., Tensor]:
    @functools.wraps(function, assigned=())
    def skipping(a: Operand, *args: Any, **options: Any) -> Tensor:
        x = operand(a)
        return function(SELECT(is_nan(x), identity, x), *args, **options)

    return skipping


def _skipping_nan(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(function, assigned=())
    def skipping(a: Operand, *args: Any, where: Operand = True, **options: Any) -> Tensor:
        x = operand(a)
        return function(x, *args, where=~is_nan(x) & where, **options)

    return skipping


def _extremum_of_numbers(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def skipping(
        a: Operand,
        axis: Axes = None,
        out: None = None,
        keepdims: bool = False,
        initial: Operand = None,
        where: Operand = True,
    ) -> Tensor:
        x = operand(a)
        numbers = ~is_nan(x) & where
        result = function(x, axis, out, keepdims, initial=initial, where=numbers)
        if initial is not None or not x.dtype.is_floating:
            return result
        return SELECT(reductions.any(numbers, axis, keepdims=keepdims), result, math.nan)

    return skipping


nansum, nancumsum = _replacing_nan(reductions.sum, 0), _replacing_nan(reductions.cumsum, 0)
nanprod, nancumprod = _replacing_nan(reductions.prod, 1), _replacing_nan(reductions.cumprod, 1)
nanmean, nanvar, nanstd = _skipping_nan(reductions.mean), _skipping_nan(reductions.var), _skipping_nan(reductions.std)
nanmax, nanmin = _extremum_of_numbers(reductions.max), _extremum_of_numbers(reductions.min)
