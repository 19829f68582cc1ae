"""Differences, integrals, interpolation and evenly spaced points."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from eagercy._base.typing import DTypeLike, Operand
from eagercy._ext.value.precision import double_of
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import checked_axis
from eagercy._numpy import reductions
from eagercy._numpy.arguments import (
    Axes,
    Unsupported,
    array,
    inexact,
    known_value,
    operand,
    positions,
    promote,
    slice_along,
)
from eagercy._numpy.joining import concatenate
from eagercy._numpy.rearranging import broadcast_arrays
from eagercy._numpy.shaping import expand_dims, moveaxis, ravel
from eagercy._numpy.sorting import argsort, searchsorted
from eagercy._ops import sequences
from eagercy._ops.arithmetic import ZERO_MUL
from eagercy._ops.basic import broadcast_to, cast
from eagercy._ops.complex_parts import sign
from eagercy._ops.numpy_math import log10
from eagercy._ops.rounding import floor
from eagercy._ops.selection import SELECT, maximum, minimum
from eagercy._ops.sizes import sizes_of
from eagercy.errors import InvalidArgumentError, _BadTypeError


def diff(a: Operand, n: int = 1, axis: int = -1, prepend: Operand = None, append: Operand = None) -> Tensor:
    """Return the `n`th forward difference along an axis, after joining `prepend` and `append` to its ends."""
    if n < 0:
        raise InvalidArgumentError(f"The order of a difference cannot be negative: {n}")
    result = array(a)
    axis = checked_axis(axis, result.ndim)
    if n and (prepend is not None or append is not None):
        edge = [1 if i == axis else size for i, size in enumerate(sizes_of(result))]
        parts = [array(each) for each in (prepend, result, append) if each is not None]
        result = concatenate([each if each.ndim else broadcast_to(each, edge) for each in parts], axis)
    size = result.shape[axis]
    if n > 1 and (0 in result.shape or (size is not None and n >= size)):
        # Nothing will be left, so one step does for all, however many they are.
        result, n = slice_along(result, axis, n - 1, None), 1
    for _ in range(n):
        later, earlier = slice_along(result, axis, 1, None), slice_along(result, axis, None, -1)
        result = later != earlier if result.dtype.is_bool else later - earlier
    return result


def ediff1d(ary: Operand, to_end: Operand = None, to_begin: Operand = None) -> Tensor:
    """Return the differences of the flattened elements, between two optional ends."""
    steps = diff(ravel(array(ary)))
    return concatenate([each for each in (to_begin, steps, to_end) if each is not None], None, dtype=steps.dtype)


def _slopes(y: Tensor, spacing: Operand, edge_order: int) -> Tensor:
    """Differentiate along the last axis, through the parabola that fits each three neighbours."""
    length = y.shape[-1]
    if edge_order not in (1, 2) or (length is not None and length <= edge_order):
        raise InvalidArgumentError(f"edge_order must be 1 or 2 and less than the axis' size, not {edge_order}")
    given = inexact(array(spacing))
    if given.ndim and not given.shape.is_compatible_with([length]):
        raise InvalidArgumentError(f"Coordinates of shape {given.shape} do not fit an axis of size {length}")
    gaps = diff(given) if given.ndim else broadcast_to(given, [sizes_of(y)[-1] - 1])
    secants = diff(y) / gaps
    curvatures = diff(secants) / (gaps[:-1] + gaps[1:])
    first, last = secants[..., :1], secants[..., -1:]
    if edge_order == 2:
        first, last = first - curvatures[..., :1] * gaps[0], last + curvatures[..., -1:] * gaps[-1]
    inner = secants[..., :-1] + curvatures * gaps[:-1] if given.ndim else (y[..., 2:] - y[..., :-2]) / (2 * given)
    return cast(concatenate([first, inner, last], -1), y.dtype)


def gradient(f: Operand, *varargs: Operand, axis: Axes = None, edge_order: int = 1) -> Any:
    """Return central differences along some axes, or along all, for spacings or coordinates `varargs`."""
    y = inexact(array(f))
    axes = positions(axis, y.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and array(spacings[0]).ndim == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise _BadTypeError(f"There are {len(spacings)} spacings for {len(axes)} axes")
    results = [
        moveaxis(_slopes(moveaxis(y, each, -1), spacing, edge_order), -1, each)
        for each, spacing in zip(axes, spacings, strict=True)
    ]
    return results[0] if len(results) == 1 else tuple(results)


def trapezoid(y: Operand, x: Operand = None, dx: Operand = 1.0, axis: int = -1) -> Tensor:
    """Integrate along an axis by the trapezoidal rule, at the points `x` or at points `dx` apart."""
    values = inexact(array(y))
    if x is not None:
        points = array(x)
        if points.ndim == 1:
            dx = moveaxis(expand_dims(diff(points), range(values.ndim - 1)), -1, axis)
        else:
            dx = diff(points, axis=axis)
    sums, widths = promote(slice_along(values, axis, 1, None) + slice_along(values, axis, None, -1), dx)
    return reductions.sum(widths * sums / 2, axis)


def interp(
    x: Operand, xp: Operand, fp: Operand, left: Operand = None, right: Operand = None, period: Operand = None
) -> Tensor:
    """Interpolate linearly between the points `(xp, fp)`, whose `xp` ascend. A knot has the slope to its right."""
    at, knots, values = array(x), array(xp), array(fp)
    if at.dtype.is_complex or knots.dtype.is_complex:
        raise _BadTypeError("x and xp cannot be complex")
    if knots.ndim != 1 or knots.size == 0 or not knots.shape.is_compatible_with(values.shape):
        raise InvalidArgumentError(f"xp and fp must be vectors of one size, not {knots.shape} and {values.shape}")
    at, knots = cast(at, "float64"), cast(knots, "float64")
    values = cast(values, double_of(values.dtype))
    if period is not None:
        period, left, right = abs(array(period, "float64")), None, None
        if known_value(period) == 0:
            raise InvalidArgumentError("The period cannot be 0")
        at, knots = at % period, knots % period
        order = argsort(knots)
        knots, values = knots[order], values[order]
        knots = concatenate([knots[-1:] - period, knots, knots[:1] + period])
        values = concatenate([values[-1:], values, values[:1]])
    # Outside the knots both ends are the same one, which leaves a width of 0 and the value there.
    after = searchsorted(knots, at, "right")
    low, high = maximum(after - 1, 0), minimum(after, sizes_of(knots)[0] - 1)
    start, base, between = knots[low], values[low], low < high
    slope = (values[high] - base) / SELECT(between, knots[high] - start, 1)
    result = SELECT(between | (at != at), base + ZERO_MUL(at - start, slope), base)
    result = result if left is None else SELECT(at < knots[0], array(left, result.dtype), result)
    return result if right is None else SELECT(at > knots[-1], array(right, result.dtype), result)


def unwrap(p: Operand, discont: float | None = None, axis: int = -1, *, period: Operand = 2 * math.pi) -> Tensor:
    """Add whole periods, so that no step along an axis is larger than `discont`, by default half a period."""
    x, whole = promote(array(p), period)
    if not x.dtype.is_floating:
        raise Unsupported(f"only real floating-point phases can be unwrapped, not {x.dtype.name}")
    steps = diff(x, axis=axis, prepend=slice_along(x, axis, 0, 1))
    # A step of exactly half a period keeps its sign.
    turns = -sign(steps) * floor(0.5 - abs(steps) / whole)
    turns = SELECT(abs(steps) < (whole / 2 if discont is None else discont), 0, turns)
    return x - whole * reductions.cumsum(turns, axis)


def linspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Any:
    """Return `num` evenly spaced values along a new axis. `stop` is left out unless `endpoint`."""
    if operator.index(num) < 0:
        raise InvalidArgumentError(f"The number of points cannot be negative: {num}")
    first, last = map(inexact, promote(start, stop))
    gaps = num - 1 if endpoint else num
    points = sequences.linspace(first, last, num if endpoint else num + 1)
    points = moveaxis(points if endpoint else points[:num], 0, axis)
    if dtype is not None:
        points = operand(floor(points) if operand(0, dtype).dtype.is_integer else points, dtype)
    return (points, (last - first) / gaps if gaps > 0 else math.nan) if retstep else points


def logspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    base: Operand = 10.0,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Tensor:
    """Return `base` to the powers that `linspace` gives."""
    given = map(array, (start, stop, base)) if array(base).ndim else (start, stop, base)
    first, last, radix = broadcast_arrays(*map(inexact, promote(*given)))
    return operand(moveaxis(radix ** linspace(first, last, num, endpoint), 0, axis), dtype)


def geomspace(
    start: Operand, stop: Operand, num: int = 50, endpoint: bool = True, dtype: DTypeLike = None, axis: int = 0
) -> Tensor:
    """Return `num` values from `start` to `stop`, each the same multiple of the one before."""
    first, last, _ = promote(array(start), array(stop), np.zeros((), float if dtype is None else dtype))
    if np.any(known_value((first == 0) | (last == 0))):
        raise InvalidArgumentError("A geometric sequence cannot include zero")
    first, last = inexact(first), inexact(last)
    return operand(moveaxis(first * logspace(0, log10(last / first), num, endpoint), 0, axis), dtype)
