"""Joining and splitting, and functions that are applied slice by slice."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eagercy._base.calls import one_or_all
from eagercy._base.lists import private_copy
from eagercy._base.typing import DTypeLike, Operand
from eagercy._ext.dispatch.weak import is_weak
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import checked_axis
from eagercy._numpy.arguments import (
    Axes,
    along,
    array,
    known_shape,
    listed,
    matrices,
    operand,
    promote,
    slice_along,
)
from eagercy._numpy.shaping import expand_dims, moveaxis, ravel, reshape, take
from eagercy._ops import basic, joining
from eagercy._ops.sizes import sizes_of
from eagercy.errors import InvalidArgumentError, _BadTypeError


def _parts(arrays: Sequence[Operand], dtype: DTypeLike, casting: Any) -> list[Tensor]:
    # `list` fails at once on a tensor of more rows than memory could hold, where a loop would fill memory first.
    given = [each if type(each) in (int, float, complex) else array(each) for each in list(arrays)]
    if not given:
        raise InvalidArgumentError("There must be at least one tensor to join")
    parts = promote(*given) if dtype is None else [operand(each, dtype) for each in given]
    if dtype is not None or casting != "same_kind":
        for each in map(array, given):
            if not np.can_cast(each.dtype.as_numpy_dtype, parts[0].dtype.as_numpy_dtype, casting):
                raise _BadTypeError(f"Cannot cast {each.dtype.name} to {parts[0].dtype.name} by the rule {casting!r}")
    return parts


def concatenate(
    arrays: Sequence[Operand], /, axis: int | None = 0, *, dtype: DTypeLike = None, casting: str = "same_kind"
) -> Tensor:
    """Join tensors along an existing axis, or for None flattened."""
    parts = _parts(arrays, dtype, casting)
    return joining.concat([ravel(x) for x in parts], 0) if axis is None else joining.concat(parts, axis)


def stack(arrays: Sequence[Operand], axis: int = 0, *, dtype: DTypeLike = None, casting: str = "same_kind") -> Tensor:
    """Join tensors of one shape along a new axis."""
    return basic.stack(_parts([array(each) for each in list(arrays)], dtype, casting), axis)


def _padded_rank(value: Operand, rank: int) -> Tensor:
    x = array(value)
    return expand_dims(x, range(rank - x.ndim))


def atleast_1d(*arys: Operand) -> Any:
    """Make a vector of each scalar."""
    return one_or_all([_padded_rank(each, 1) for each in arys])


def atleast_2d(*arys: Operand) -> Any:
    """Make a matrix of one row of each scalar or vector."""
    return one_or_all([_padded_rank(each, 2) for each in arys])


def atleast_3d(*arys: Operand) -> Any:
    """Give a last axis of size 1 to each result of `atleast_2d` that is a matrix."""
    return one_or_all([x[..., None] if x.ndim == 2 else x for x in map(atleast_2d, arys)])


def _widened(values: Sequence[Operand]) -> list[Tensor]:
    """Convert, and give each weak scalar the common dtype now, since becoming a vector would round it."""
    parts = [array(each) for each in values]
    if not any(map(is_weak, parts)):
        return parts
    return [wide if is_weak(part) else part for part, wide in zip(parts, promote(*parts), strict=True)]


def vstack(tup: Sequence[Operand], *, dtype: DTypeLike = None, casting: str = "same_kind") -> Tensor:
    """Join along the first axis, with vectors as rows."""
    return concatenate([atleast_2d(each) for each in _widened(tup)], 0, dtype=dtype, casting=casting)


def hstack(tup: Sequence[Operand], *, dtype: DTypeLike = None, casting: str = "same_kind") -> Tensor:
    """Join along the second axis, or vectors end to end."""
    parts = [atleast_1d(each) for each in _widened(tup)]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1, dtype=dtype, casting=casting)


def dstack(tup: Sequence[Operand]) -> Tensor:
    """Join along the third axis."""
    return concatenate([atleast_3d(each) for each in _widened(tup)], 2)


def column_stack(tup: Sequence[Operand]) -> Tensor:
    """Join along the second axis, with vectors as columns."""
    return concatenate([reshape(x, [-1, 1]) if x.ndim < 2 else x for x in _widened(tup)], 1)


def block(arrays: Any) -> Tensor:
    """Join nested lists of blocks: the innermost along the last axis, the next along the one before, and so on."""

    def joined(value: Any) -> tuple[Tensor, int]:
        """Return the tensor, and how deep its lists nest."""
        if isinstance(value, tuple):
            raise _BadTypeError("Only lists can arrange blocks, not tuples")
        if not isinstance(value, list):
            return array(value), 0
        parts = [joined(each) for each in value]
        if len({depth for _, depth in parts}) != 1:
            raise InvalidArgumentError("The lists of blocks must not be empty, and must nest equally deep")
        depth = parts[0][1] + 1
        rank = max(depth, *(x.ndim for x, _ in parts))
        return concatenate([_padded_rank(x, rank) for x in _widened([x for x, _ in parts])], -depth), depth

    return joined(arrays)[0]


def append(arr: Operand, values: Operand, axis: int | None = None) -> Tensor:
    """Join `values` to the end of an axis, or of the flattened tensor."""
    return concatenate([array(arr), array(values)], axis)


def delete(arr: Operand, obj: Any, axis: int | None = None) -> Tensor:
    """Leave out the slices at some indices, at a slice of them, or where a mask is true."""
    x, axis = along(array(arr), axis)
    return take(x, np.delete(np.arange(known_shape(x)[checked_axis(axis, x.ndim)]), private_copy(obj)), axis)


def insert(arr: Operand, obj: Any, values: Operand, axis: int | None = None) -> Tensor:
    """Put `values`, in the dtype of `arr`, before the slices at some indices."""
    x, axis = along(array(arr), axis)
    new = array(values, x.dtype)
    # NumPy inserts the elements' numbers, which then pick the elements.
    old_shape, new_shape = known_shape(x), known_shape(new)
    old_numbers, new_numbers = np.arange(x.size).reshape(old_shape), x.size + np.arange(new.size).reshape(new_shape)
    return take(concatenate([x, new], None), np.insert(old_numbers, private_copy(obj), new_numbers, axis))


def unstack(x: Operand, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """Split a tensor into its slices along an axis."""
    return tuple(basic.unstack(x, axis=axis))


def array_split(ary: Operand, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """Cut along an axis at some indices, or into a number of parts whose sizes differ by at most 1."""
    x = array(ary)
    length = sizes_of(x)[checked_axis(axis, x.ndim)]
    if np.ndim(indices_or_sections) == 0:
        count = int(indices_or_sections)
        if count <= 0:
            raise InvalidArgumentError(f"The number of parts must be positive, not {count}")
        return joining.split(x, [(length + count - 1 - i) // count for i in range(count)], axis)
    cuts = [0, *map(operator.index, indices_or_sections)]
    if isinstance(length, int) and sorted([*cuts, length]) == [*cuts, length]:
        # One op makes the gradient's cost independent of the number of parts.
        return joining.split(x, [stop - start for start, stop in itertools.pairwise([*cuts, length])], axis)
    return [slice_along(x, axis, start, stop) for start, stop in itertools.pairwise([*cuts, None])]


def split(ary: Operand, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """Cut along an axis at some indices, or into a number of equal parts."""
    if np.ndim(indices_or_sections) == 0:
        return joining.split(array(ary), int(indices_or_sections), axis)
    return array_split(ary, indices_or_sections, axis)


def vsplit(ary: Operand, indices_or_sections: Any) -> list[Tensor]:
    """Split along the first axis."""
    return split(matrices(ary), indices_or_sections, 0)


def hsplit(ary: Operand, indices_or_sections: Any) -> list[Tensor]:
    """Split along the second axis, or along a vector."""
    x = array(ary)
    return split(x, indices_or_sections, 1 if x.ndim > 1 else 0)


def dsplit(ary: Operand, indices_or_sections: Any) -> list[Tensor]:
    """Split along the third axis."""
    return split(ary, indices_or_sections, 2)


def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Operand, *args: Any, **kwargs: Any) -> Tensor:
    """Call a function on each vector along an axis, and put its results' axes in that one's place."""
    x = array(arr)
    axis = checked_axis(axis, x.ndim)
    *others, length = known_shape(x := moveaxis(x, axis, -1))
    results = stack([func1d(row, *args, **kwargs) for row in reshape(x, [math.prod(others), length])])
    results = reshape(results, [*others, *sizes_of(results)[1:]])
    return moveaxis(results, range(axis, len(others)), range(axis - len(others), 0))


def apply_over_axes(func: Callable[..., Any], a: Operand, axes: Axes) -> Tensor:
    """Call `func(a, axis)` for one axis after another, and put back each axis that it removes."""
    x = array(a)
    for axis in listed(axes):
        result = array(func(x, checked_axis(axis, x.ndim)))
        if result.ndim not in (x.ndim, x.ndim - 1):
            raise InvalidArgumentError(f"The function turned shape {x.shape} into {result.shape}")
        x = result if result.ndim == x.ndim else expand_dims(result, axis)
    return x
