"""Flips, rolls, broadcasts, tilings, windows and grids."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from eagercy._base.typing import Operand
from eagercy._ext.value.tensor import Tensor
from eagercy._graph import inference
from eagercy._graph.inference import checked_axis
from eagercy._numpy.arguments import (
    Axes,
    array,
    listed,
    operand,
    positions,
)
from eagercy._numpy.shaping import expand_dims, moveaxis, ravel, reshape, swapaxes
from eagercy._ops import basic, indexing, sequences, shaping
from eagercy._ops.basic import RESHAPE, shape_of
from eagercy._ops.sizes import sizes_of
from eagercy.errors import InvalidArgumentError


def flip(m: Operand, axis: Axes = None) -> Tensor:
    """Reverse the elements along some axes, or along all."""
    x = operand(m)
    return shaping.reverse(x, positions(axis, x.ndim))


def fliplr(m: Operand) -> Tensor:
    """Reverse the second axis."""
    return flip(m, 1)


def flipud(m: Operand) -> Tensor:
    """Reverse the first axis."""
    return flip(m, 0)


def rot90(m: Operand, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    """Turn by `k` right angles, from the first of two axes towards the second."""
    x = operand(m)
    first, second = positions(tuple(axes), x.ndim)
    turned = flip(x, [(), (second,), (first, second), (first,)][k % 4])
    return swapaxes(turned, first, second) if k % 2 else turned


def rollaxis(a: Operand, axis: int, start: int = 0) -> Tensor:
    """Move an axis to before the one that is now at `start`."""
    x = operand(a)
    axis, start = checked_axis(axis, x.ndim), start if start == x.ndim else checked_axis(start, x.ndim)
    return moveaxis(x, axis, start - 1 if axis < start else start)


def roll(a: Operand, shift: Operand, axis: Axes = None) -> Tensor:
    """Move the elements along some axes, wrapping around, or for None along the flattened tensor."""
    if axis is None:
        return RESHAPE(roll(ravel(a), shift, 0), shape_of(a))
    shifts, axes = broadcast_arrays(ravel(shift), ravel(axis))
    return shaping.roll(a, shifts, axes)


def broadcast_shapes(*shapes: Iterable[int | None]) -> tuple[int | None, ...]:
    """Return the shape that these broadcast to."""
    return tuple(inference.broadcast_shapes((), *map(tuple, shapes)))


def broadcast_to(array: Operand, shape: Operand, subok: bool = False) -> Tensor:
    """Repeat a tensor along new leading axes and along its axes of size 1."""
    return basic.broadcast_to(array, listed(shape) if isinstance(shape, int | np.integer) else shape)


def broadcast_arrays(*arrays: Operand, subok: bool = False) -> tuple[Tensor, ...]:
    """Broadcast tensors to one shape."""
    tensors = [operand(each) for each in arrays]
    shape: Any = broadcast_shapes(*[each.shape for each in tensors])
    if any(None in each.shape for each in tensors):
        shape = shape_of(sum(basic.zeros_like(each, "int8") for each in tensors))
    return tuple(basic.broadcast_to(each, shape) for each in tensors)


def tile(A: Operand, reps: int | Sequence[int]) -> Tensor:
    """Repeat the whole tensor along each axis. The shorter of its shape and `reps` gains leading ones."""
    x, counts = operand(A), listed(reps)
    x = expand_dims(x, range(len(counts) - x.ndim))
    return shaping.tile(x, [1] * (x.ndim - len(counts)) + counts)


def resize(a: Operand, new_shape: int | Sequence[int]) -> Tensor:
    """Fill a shape with the elements, repeated or cut short as needed."""
    x, shape = ravel(a), listed(new_shape)
    return reshape(x[sequences.range(math.prod(shape), dtype="int64") % sizes_of(x)[0]], shape)


def meshgrid(*xi: Operand, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Tensor, ...]:
    """Broadcast vectors over the grid that they span. With "xy" indexing its first two axes swap; with "ij" not."""
    if indexing not in ("xy", "ij"):
        raise InvalidArgumentError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    grids = [reshape(array(x), [-1 if each == i else 1 for each in axes]) for i, x in enumerate(xi)]
    return tuple(grids) if sparse else broadcast_arrays(*grids)


def sliding_window_view(
    x: Operand, window_shape: int | Sequence[int], axis: Axes = None, *, subok: bool = False
) -> Tensor:
    """Return every window of a shape, in new last axes. Unlike NumPy's view, the result is a copy."""
    result, widths = operand(x), listed(window_shape)
    axes = [checked_axis(each, result.ndim) for each in (range(result.ndim) if axis is None else listed(axis))]
    if len(axes) != len(widths):
        raise InvalidArgumentError(f"The window {window_shape} does not match the axes {axes}")
    for place, width in zip(axes, widths, strict=True):
        count = sizes_of(result)[place] - width + 1
        if isinstance(count, int) and count < 1:
            raise InvalidArgumentError(f"The window {window_shape} is larger than the shape {result.shape}")
        starts = sequences.range(count, dtype="int64")[:, None]
        result = indexing.TAKE(result, [starts + sequences.range(width, dtype="int64")], axis=place)
        result = moveaxis(result, place + 1, -1)
    return result
