"""The standard's reductions and scans, most of which are a tensor's methods."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from eagercy._base.typing import DTypeLike, Operand
from eagercy._ext.dispatch.operands import convert_to_tensor, convert_together
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import checked_axis
from eagercy._ops import reductions
from eagercy._ops.basic import reshape
from eagercy._ops.joining import concat
from eagercy._ops.slicing import pad
from eagercy.errors import InvalidArgumentError

Axes: TypeAlias = int | tuple[int, ...] | None


def sum(x: Operand, /, *, axis: Axes = None, dtype: DTypeLike = None, keepdims: bool = False) -> Tensor:
    """Return the sum. Integers add up in 64 bits unless `dtype` is given."""
    return convert_to_tensor(x).sum(axis, dtype, keepdims=keepdims)


def prod(x: Operand, /, *, axis: Axes = None, dtype: DTypeLike = None, keepdims: bool = False) -> Tensor:
    """Return the product. Integers multiply in 64 bits unless `dtype` is given."""
    return convert_to_tensor(x).prod(axis, dtype, keepdims=keepdims)


def max(x: Operand, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the maximum."""
    return convert_to_tensor(x).max(axis, keepdims=keepdims)


def min(x: Operand, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the minimum."""
    return convert_to_tensor(x).min(axis, keepdims=keepdims)


def mean(x: Operand, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the mean, which for integers is float64."""
    return convert_to_tensor(x).mean(axis, keepdims=keepdims)


def var(x: Operand, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """Return the squared distances from the mean, summed and divided by their number less `correction`."""
    return convert_to_tensor(x).var(axis, ddof=correction, keepdims=keepdims)


def std(x: Operand, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """Return the square root of `var`."""
    return convert_to_tensor(x).std(axis, ddof=correction, keepdims=keepdims)


def all(x: Operand, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return whether every element is true or nonzero."""
    return convert_to_tensor(x).all(axis, keepdims=keepdims)


def any(x: Operand, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return whether some element is true or nonzero."""
    return convert_to_tensor(x).any(axis, keepdims=keepdims)


def count_nonzero(x: Operand, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Count the elements that are true or nonzero."""
    return reductions.count_nonzero(x, axis, keepdims)


def only_axis(x: Tensor, axis: int | None) -> int:
    """Return the position of `axis`, which only a vector may leave out."""
    if axis is None and x.ndim != 1:
        raise InvalidArgumentError(f"An axis is required unless the input is a vector, but the shape is {x.shape}")
    return checked_axis(axis or 0, x.ndim)


def _scan(
    function: Callable[..., Tensor], x: Tensor, axis: int | None, dtype: DTypeLike, initial: int | None
) -> Tensor:
    x = reshape(x, [1]) if x.ndim == 0 else x
    axis = only_axis(x, axis)
    result = function(x, axis, dtype)
    if initial is None:
        return result
    return pad(result, [[int(i == axis), 0] for i in range(x.ndim)], constant_values=initial)


def cumulative_sum(
    x: Operand, /, *, axis: int | None = None, dtype: DTypeLike = None, include_initial: bool = False
) -> Tensor:
    """Return the running sum, which with `include_initial` starts with 0."""
    return _scan(Tensor.cumsum, convert_to_tensor(x), axis, dtype, 0 if include_initial else None)


def cumulative_prod(
    x: Operand, /, *, axis: int | None = None, dtype: DTypeLike = None, include_initial: bool = False
) -> Tensor:
    """Return the running product, which with `include_initial` starts with 1."""
    return _scan(Tensor.cumprod, convert_to_tensor(x), axis, dtype, 1 if include_initial else None)


def diff(x: Operand, /, *, axis: int = -1, n: int = 1, prepend: Operand = None, append: Operand = None) -> Tensor:
    """Return the `n`th forward difference along an axis, after joining `prepend` and `append` to its ends."""
    if n < 0:
        raise InvalidArgumentError(f"The order of a difference cannot be negative: {n}")
    result = concat(convert_together(*[each for each in (prepend, x, append) if each is not None]), axis)
    before = (slice(None),) * checked_axis(axis, result.ndim)
    size = result.shape[axis]
    if n > 1 and (0 in result.shape or (size is not None and n >= size)):
        # Nothing will be left, so one step does for all, however many they are.
        result, n = result[(*before, slice(n - 1, None))], 1
    for _ in range(n):
        later, earlier = result[(*before, slice(1, None))], result[(*before, slice(-1))]
        result = later != earlier if result.dtype.is_bool else later - earlier
    return result
