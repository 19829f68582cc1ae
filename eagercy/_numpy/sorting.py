"""Sorts, searches and sets."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from eagercy._base.lists import private_copy
from eagercy._base.typing import Operand
from eagercy._ext.value.tensor import Tensor
from eagercy._numpy import reductions
from eagercy._numpy.arguments import (
    Unsupported,
    along,
    array,
    known_value,
    operand,
    promote,
)
from eagercy._numpy.joining import concatenate
from eagercy._numpy.selection import take_along_axis
from eagercy._numpy.shaping import ravel, reshape
from eagercy._ops import sorting
from eagercy._ops.basic import cast, ones_like, shape_of
from eagercy._ops.comparison import is_nan
from eagercy._ops.complex_parts import imag, real
from eagercy._ops.segments import unsorted_segment_min, unsorted_segment_sum
from eagercy._ops.selection import minimum
from eagercy._ops.sequences import range as count_to
from eagercy._ops.shaping import size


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


def argsort(
    a: Operand, axis: int | None = -1, kind: str | None = None, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """Return the positions that would sort along an axis, or all elements. Every kind of sort is stable."""
    x, axis = along(operand(a), axis)
    if not x.dtype.is_complex:
        return sorting.ARG_SORT(x, axis, descending=descending, out_type="int64")
    # The real parts decide, and then the imaginary ones.
    minor = argsort(imag(x), axis, descending=descending)
    return take_along_axis(minor, argsort(take_along_axis(real(x), minor, axis), axis, descending=descending), axis)


def sort(
    a: Operand, axis: int | None = -1, kind: str | None = None, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """Sort along an axis, or all elements. Every kind of sort is stable."""
    x, axis = along(operand(a), axis)
    if x.dtype.is_complex:
        return take_along_axis(x, argsort(x, axis, descending=descending), axis)
    return sorting.SORT(x, axis, descending=descending)


def sort_complex(a: Operand) -> Tensor:
    """Sort along the last axis, and make the result complex."""
    x = sort(a)
    return x if x.dtype.is_complex else cast(x, "complex128")


def partition(a: Operand, kth: Any, axis: int | None = -1, kind: Any = "introselect") -> Tensor:
    """Put the elements at the positions `kth` where a sort would, with none larger before and none smaller after."""
    x, axis = along(operand(a), axis)
    value = known_value(x)
    if value is None:
        return sort(x, axis)
    # The order is left open, but it should not depend on whether a tape is watching.
    ranks = argsort(argsort(np.partition(value, private_copy(kth), axis, kind), axis), axis)
    return take_along_axis(sort(x, axis), ranks, axis)


def searchsorted(a: Operand, v: Operand, side: str = "left", sorter: Operand = None) -> Tensor:
    """Return where each of `v` would go in the vector `a`, which is sorted, or is sorted by the indices `sorter`."""
    sequence, values = promote(array(a), array(v))
    sequence = sequence if sorter is None else sequence[sorter]
    return reshape(sorting.searchsorted(sequence, ravel(values), side, "int64"), shape_of(values))


def distinct(x: Operand, ordered: bool) -> UniqueInverse:
    """Return the distinct values, ascending or else as they first appear, and the indices that rebuild `x`."""
    values, inverse = sorting.unique(reshape(x, [-1]), "int64")
    if ordered:
        order = argsort(values)
        values, inverse = values[order], argsort(order)[inverse]
    return UniqueInverse(values, reshape(inverse, shape_of(x)))


def unique_inverse(x: Operand, /) -> UniqueInverse:
    """Return the distinct values, and the indices into them that rebuild `x`."""
    return distinct(x, ordered=True)


def described(values: Tensor, inverse: Tensor) -> UniqueAll:
    """Add where each distinct value first appears, and how often."""
    flat, count = reshape(inverse, [-1]), size(values, "int64")
    first = unsorted_segment_min(count_to(size(flat, "int64")), flat, count)
    return UniqueAll(values, first, inverse, unsorted_segment_sum(ones_like(flat), flat, count))


def unique_all(x: Operand, /) -> UniqueAll:
    """Return the distinct values, where each first appears, the indices that rebuild `x`, and their counts."""
    return described(*unique_inverse(x))


def unique_counts(x: Operand, /) -> UniqueCounts:
    """Return the distinct values, and how often each appears."""
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_values(x: Operand, /) -> Tensor:
    """Return the distinct values. Every NaN is distinct."""
    return unique_inverse(x).values


def unique(
    ar: Operand,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """Return the distinct values in order, and those of the other results of `unique_all` that are asked for."""
    x = array(ar)
    if x.dtype.is_complex or (axis is not None and (x.ndim, axis) not in ((1, 0), (1, -1))):
        raise Unsupported("no op finds distinct slices, or merges complex NaNs")
    values, inverse = unique_inverse(x)
    if equal_nan and x.dtype.is_floating:
        first_nan = reductions.count_nonzero(~is_nan(values))
        values, inverse = values[: first_nan + 1], minimum(inverse, first_nan)
    if not (return_index or return_inverse or return_counts):
        return values
    return tuple(itertools.compress(described(values, inverse), (True, return_index, return_inverse, return_counts)))


def isin(element: Operand, test_elements: Operand, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Return which elements are among `test_elements`, or with `invert` are not."""
    values, members = promote(array(element), array(test_elements))
    # `unique` numbers values as they first appear, so the members take the lowest numbers.
    members = sorting.unique(reshape(members, [-1])).y
    count = size(members, "int64")
    numbers = sorting.unique(concatenate([members, values], None), "int64").idx[count:]
    return reshape(numbers >= count if invert else numbers < count, shape_of(values))


def union1d(ar1: Operand, ar2: Operand) -> Any:
    """Return the distinct values that are in either, in order."""
    return unique(concatenate([array(ar1), array(ar2)], None))


def intersect1d(ar1: Operand, ar2: Operand, assume_unique: bool = False) -> Any:
    """Return the distinct values that are in both, in order."""
    values = union1d(ar1, ar2)
    return values[isin(values, ar1) & isin(values, ar2)]


def setxor1d(ar1: Operand, ar2: Operand, assume_unique: bool = False) -> Any:
    """Return the distinct values that are in only one, in order."""
    values = unique(concatenate([unique(ar1), unique(ar2)]), equal_nan=False)
    return values[~(isin(values, ar1) & isin(values, ar2))]


def setdiff1d(ar1: Operand, ar2: Operand, assume_unique: bool = False) -> Any:
    """Return the distinct values of `ar1` that are not in `ar2`. They are sorted unless `assume_unique`."""
    values = ravel(array(ar1)) if assume_unique else unique(ar1)
    return values[isin(values, ar2, invert=True)]
