"""Norms, and clipping by them. No power overflows on the way, and at the origin the gradient is zero."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable
from typing import Any

from eagercy._base.typing import Operand
from eagercy._define.define import execute
from eagercy._ext.dispatch.operands import convert_to_tensor, convert_together
from eagercy._ext.value.tensor import Tensor, is_inexact
from eagercy._graph.inference import checked_axis
from eagercy._ops.basic import RESHAPE, cast, constant, stop_gradient
from eagercy._ops.indexed_slices import IndexedSlices
from eagercy._ops.joining import concat
from eagercy._ops.reductions import EUCLIDEAN_NORM, reduce_max, reduce_min, reduce_sum, reduce_with, widened
from eagercy._ops.selection import maximum, where
from eagercy._ops.shaping import squeeze, transpose
from eagercy.errors import InvalidArgumentError, _BadTypeError


def _widened(x: Tensor) -> Tensor:
    if not is_inexact(x):
        raise _BadTypeError(f"A norm needs floating-point or complex values, not {x.dtype.name} [Op:Norm]")
    return widened(x)


def euclidean_norm(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Return the norm over any axes, in at least float32."""
    return reduce_with(EUCLIDEAN_NORM, _widened(x), axis, keepdims)


def power_norm(magnitudes: Tensor, power: float, axis: Any, keepdims: bool) -> Tensor:
    """Return `sum(magnitudes ** power) ** (1 / power)`, scaled on the way so that the largest term is 1."""
    extremum = reduce_max if power > 0 else reduce_min
    scale = extremum(stop_gradient(magnitudes), axis, True)
    scale = where((scale > 0) & (scale < math.inf), scale, 1)
    return reduce_sum((magnitudes / scale) ** power, axis, keepdims) ** (1 / power) * extremum(scale, axis, keepdims)


def shrinkage(length: Tensor) -> Tensor:
    """Return 1, or where a norm has overflowed a factor for the elements that makes it fit."""
    return maximum(cast(length < math.inf, length.dtype), 2.0**-32)


def _largest(magnitudes: Tensor, axis: Any, keepdims: bool) -> Tensor:
    # The maximum of nothing is -inf, where a norm is 0.
    empty = magnitudes.shape.rank is not None and 0 in magnitudes.shape
    return (reduce_sum if empty else reduce_max)(magnitudes, axis, keepdims)


def _vector_norm(x: Tensor, ord: Any, axis: Any, keepdims: bool) -> Tensor:
    if ord in ("euclidean", 2):
        return euclidean_norm(x, axis, keepdims)
    if not isinstance(ord, numbers.Real) or not float(ord) > 0:
        raise InvalidArgumentError(f"A vector norm's ord is 'euclidean' or a positive number, not {ord!r} [Op:Norm]")
    magnitudes, power = abs(x), float(ord)
    if power == math.inf:
        return _largest(magnitudes, axis, keepdims)
    if power == 1:
        return reduce_sum(magnitudes, axis, keepdims)
    return power_norm(magnitudes, power, axis, keepdims)


def _matrix_norm(x: Tensor, ord: Any, axes: list[int], keepdims: bool) -> Tensor:
    if ord in ("euclidean", "fro"):
        return euclidean_norm(x, axes, keepdims)
    if ord not in (1, 2, math.inf):
        raise InvalidArgumentError(f"A matrix norm's ord is 'euclidean', 'fro', 1, 2 or inf, not {ord!r} [Op:Norm]")
    if ord == 2:
        matrices = transpose(x, [*(i for i in range(x.ndim) if i not in axes), *axes])
        # `abs` has no slope at zero, which makes the gradient zero at the origin.
        result = _largest(abs(execute("Svd", matrices, compute_uv=False)[0]), -1, False)
        for axis in sorted(axes) if keepdims else ():
            result = execute("ExpandDims", result, axis)
        return result
    summed, compared = axes if ord == 1 else reversed(axes)
    result = _largest(reduce_sum(abs(x), summed, True), compared, True)
    return result if keepdims else squeeze(result, axes)


def norm(
    tensor: Operand, ord: Any = "euclidean", axis: Any = None, keepdims: bool | None = None, name: str | None = None
) -> Tensor:
    """Return a norm, which is real, of all the elements, of the vectors along one axis, or of the matrices in two.

    For vectors `ord` is `"euclidean"` or any positive number, `inf` included. For matrices it is `"euclidean"` or
    `"fro"` for the Frobenius norm, or 1, 2 or `inf` for the induced norm.

    >>> ec.norm([3.0, 4.0]).item(), ec.norm([3.0, -4.0], ord=1).item()
    (5.0, 7.0)
    """
    x = convert_to_tensor(tensor)
    if not isinstance(axis, tuple | list):
        return cast(_vector_norm(_widened(x), ord, axis, bool(keepdims)), x.dtype.real_dtype)
    axes = [checked_axis(each, x.ndim) for each in axis]
    if len(axes) not in (1, 2) or len(set(axes)) < len(axes):
        raise InvalidArgumentError(f"axis must be None, an integer or two different integers, not {axis} [Op:Norm]")
    measure = _vector_norm if len(axes) == 1 else _matrix_norm
    return cast(measure(_widened(x), ord, axes, bool(keepdims)), x.dtype.real_dtype)


def _distinct_rows(t: Operand) -> Tensor:
    """Return a tensor with the norm of `t`. Slices for one row add up before they are squared."""
    if not isinstance(t, IndexedSlices):
        return convert_to_tensor(t)
    rows, positions = execute("Unique", t.indices)
    summed: Tensor = execute("UnsortedSegmentSum", t.values, positions, execute("Size", rows))
    return summed


def _beside_limit(magnitude: Tensor, clip_norm: Operand) -> list[Tensor]:
    if isinstance(clip_norm, numbers.Real) and not float(clip_norm) >= 0:
        raise InvalidArgumentError(f"clip_norm cannot be negative or NaN, but is {clip_norm}")
    return convert_together(magnitude, clip_norm)


def _scaled(t: Operand, divisor: Tensor, factor: Tensor) -> Any:
    """Divide and then multiply, since the quotient of the two, or its slope, may underflow."""
    if isinstance(t, IndexedSlices):
        return IndexedSlices(_scaled(t.values, divisor, factor), t.indices, t.dense_shape)
    x = convert_to_tensor(t)
    wide = _widened(x)
    return cast(wide / cast(divisor, wide.dtype) * cast(factor, wide.dtype), x.dtype)


def clip_by_norm(t: Operand, clip_norm: Operand, axes: Any = None, name: str | None = None) -> Any:
    """Scale `t` down so that its Euclidean norm, over `axes` or over everything, is at most `clip_norm`.

    `IndexedSlices` are clipped as their dense value would be, and stay sparse unless `axes` is given.

    >>> ec.clip_by_norm([3.0, 4.0], 2.5).tolist()
    [1.5, 2.0]
    """
    if axes is not None or not isinstance(t, IndexedSlices):
        t = convert_to_tensor(t)
    rows, keepdims = _widened(_distinct_rows(t)), axes is not None
    length = euclidean_norm(stop_gradient(rows), axes, keepdims)
    factor, (length, limit) = shrinkage(length), _beside_limit(length, clip_norm)
    within, divisor = length <= limit, euclidean_norm(rows * factor, axes, keepdims)
    return _scaled(t, where(within, 1, divisor), where(within, 1, limit * factor))


def _listed(t_list: Iterable[Operand]) -> list[Any]:
    if not isinstance(t_list, Iterable) or isinstance(t_list, str | dict) or hasattr(t_list, "dtype"):
        raise _BadTypeError(f"t_list must be a sequence of tensors, not a {type(t_list).__name__}")
    return [t if t is None or isinstance(t, IndexedSlices) else convert_to_tensor(t) for t in t_list]


def global_norm(t_list: Iterable[Operand], name: str | None = None) -> Tensor:
    """Return the Euclidean norm of all the tensors together, in at least float32. None is skipped."""
    # A norm of norms would lose the second derivatives in a tensor of zeros.
    parts = [RESHAPE(_widened(_distinct_rows(t)), -1) for t in _listed(t_list) if t is not None]
    return euclidean_norm(concat(parts, 0)) if parts else constant(0.0)


def clip_by_global_norm(
    t_list: Iterable[Operand], clip_norm: Operand, use_norm: Operand = None, name: str | None = None
) -> tuple[list[Any], Tensor]:
    """Scale all the tensors by one factor, so that their `global_norm` is at most `clip_norm`.

    Returns them and the norm before clipping, or `use_norm`. None is kept. A norm of inf makes every value NaN.

    >>> clipped, norm = ec.clip_by_global_norm([ec.constant(3.0), ec.constant(4.0)], 2.5)
    >>> [x.item() for x in clipped], norm.item()
    ([1.5, 2.0], 5.0)
    """
    values = _listed(t_list)
    magnitude = global_norm(values) if use_norm is None else convert_to_tensor(use_norm)
    length, limit = _beside_limit(_widened(magnitude), clip_norm)
    within = length <= limit
    divisor, factor = where(within, 1, length), where(length < math.inf, where(within, 1, limit), math.nan)
    return [None if t is None else _scaled(t, divisor, factor) for t in values], magnitude
