"""Searches, sorts, sets and differences."""

from __future__ import annotations

from typing import NamedTuple

from eagercy._base.typing import Operand
from eagercy._ext.dispatch.operands import convert_to_tensor, convert_together
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import checked_axis
from eagercy._ops import sorting
from eagercy._ops.basic import cast, ones_like, reshape, shape_of, unstack
from eagercy._ops.indexing import nonzero_indices
from eagercy._ops.joining import concat
from eagercy._ops.segments import unsorted_segment_min, unsorted_segment_sum
from eagercy._ops.selection import SELECT
from eagercy._ops.sequences import range as count_to
from eagercy._ops.shaping import size
from eagercy.errors import InvalidArgumentError


class UniqueAll(NamedTuple):
    """The result of `unique_all`."""

    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    """The result of `unique_counts`."""

    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    """The result of `unique_inverse`."""

    values: Tensor
    inverse_indices: Tensor


def nonzero(x: Operand, /) -> tuple[Tensor, ...]:
    """Return the coordinates of the true or nonzero elements, as one vector for each axis."""
    tensor = convert_to_tensor(x)
    if tensor.ndim == 0:
        raise InvalidArgumentError("nonzero needs at least one axis, but got a scalar")
    return tuple(unstack(nonzero_indices(tensor), axis=1))


def searchsorted(x1: Operand, x2: Operand, /, *, side: str = "left", sorter: Operand = None) -> Tensor:
    """Return where each of `x2` would go in the vector `x1`, which is sorted, or is sorted by the indices `sorter`."""
    sequence, values = convert_together(x1, x2)
    sequence = sequence if sorter is None else sequence[sorter]
    return reshape(sorting.searchsorted(sequence, reshape(values, [-1]), side, "int64"), shape_of(values))


def where(condition: Operand, x1: Operand, x2: Operand, /) -> Tensor:
    """Take `x1` where `condition` holds and `x2` elsewhere."""
    return SELECT(cast(condition, "bool"), x1, x2)


def argsort(x: Operand, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """Return the positions that would sort along an axis. The sort is always stable."""
    return sorting.ARG_SORT(x, axis, descending=descending, out_type="int64")


def sort(x: Operand, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """Sort along an axis. The sort is always stable."""
    return sorting.SORT(x, axis, descending=descending)


def unique_inverse(x: Operand, /) -> UniqueInverse:
    """Return the distinct values, and the indices into them that rebuild `x`."""
    values, inverse = sorting.unique(reshape(x, [-1]), "int64")
    if not values.dtype.is_complex:
        # The standard leaves the order open, but code written for NumPy expects it to ascend.
        order = argsort(values)
        values, inverse = values[order], argsort(order)[inverse]
    return UniqueInverse(values, reshape(inverse, shape_of(x)))


def unique_all(x: Operand, /) -> UniqueAll:
    """Return the distinct values, where each first appears, the indices that rebuild `x`, and their counts."""
    values, inverse = unique_inverse(x)
    flat, count = reshape(inverse, [-1]), size(values, "int64")
    first = unsorted_segment_min(count_to(size(flat, "int64")), flat, count)
    return UniqueAll(values, first, inverse, unsorted_segment_sum(ones_like(flat), flat, count))


def unique_counts(x: Operand, /) -> UniqueCounts:
    """Return the distinct values, and how often each appears."""
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_values(x: Operand, /) -> Tensor:
    """Return the distinct values. Every NaN is distinct."""
    return unique_inverse(x).values


def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> Tensor:
    """Return which elements of `x1` are among those of `x2`, or with `invert` are not."""
    values, members = convert_together(x1, x2)
    # `unique` numbers values as they first appear, so the members take the lowest numbers.
    members = sorting.unique(reshape(members, [-1])).y
    count = size(members, "int64")
    numbers = sorting.unique(concat([members, reshape(values, [-1])], 0), "int64").idx[count:]
    return reshape(numbers >= count if invert else numbers < count, shape_of(values))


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
