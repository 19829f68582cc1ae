"""Functions that reshape, reorder, join, repeat or pick elements."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from eagercy._base.typing import Operand
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.tensor import Tensor
from eagercy._graph import inference
from eagercy._graph.inference import checked_axis
from eagercy._numpy.arguments import Axes, along, listed, operand, positions
from eagercy._ops import basic, indexing, joining, sequences, shaping
from eagercy._ops.basic import RESHAPE, cast, shape_of
from eagercy._ops.sizes import sizes_of
from eagercy.errors import InvalidArgumentError, _BadTypeError


def _is_fortran(order: str | None) -> bool:
    if order not in ("C", "F", "A", "K", None):
        raise InvalidArgumentError(f"order must be 'C', 'F', 'A' or 'K', not {order!r}")
    return order == "F"


def copy(a: Operand, order: str = "C") -> Tensor:
    """Return a new tensor with the present value."""
    return basic.identity(a)


def reshape(a: Operand, shape: Operand, order: str = "C", *, copy: bool | None = None) -> Tensor:
    """Return the same elements in another shape. Tensors never change, so `copy` makes no difference."""
    if not _is_fortran(order):
        return RESHAPE(a, shape)
    return transpose(RESHAPE(transpose(a), RESHAPE(shape, -1)[::-1]))


def ravel(a: Operand, order: str = "C") -> Tensor:
    """Return the elements as a vector."""
    return RESHAPE(transpose(a) if _is_fortran(order) else a, -1)


def transpose(a: Operand, axes: Operand = None) -> Tensor:
    """Reorder the axes, so that axis `i` of the result is axis `axes[i]` of `a`. By default, reverse them."""
    return shaping.transpose(a, axes)


def swapaxes(a: Operand, axis1: int, axis2: int) -> Tensor:
    """Swap two axes."""
    x = operand(a)
    order = list(range(len(x.shape)))
    first, second = checked_axis(axis1, len(order)), checked_axis(axis2, len(order))
    order[first], order[second] = second, first
    return transpose(x, order)


def moveaxis(a: Operand, source: Axes, destination: Axes) -> Tensor:
    """Move axes to new positions, keeping the others in order."""
    x = operand(a)
    old, new = positions(source, x.ndim), positions(destination, x.ndim)
    if len(old) != len(new):
        raise InvalidArgumentError(f"Cannot move the axes {source} to the positions {destination}")
    rest = (axis for axis in range(x.ndim) if axis not in old)
    order = [old[new.index(place)] if place in new else next(rest) for place in range(x.ndim)]
    return x if order == sorted(order) else transpose(x, order)


def expand_dims(a: Operand, axis: Axes = 0) -> Tensor:
    """Insert axes of size 1, at these positions of the result."""
    x = operand(a)
    for place in sorted(positions(axis, x.ndim + len(listed(axis)))):
        x = basic.expand_dims(x, place)
    return x


def squeeze(a: Operand, axis: Axes = None) -> Tensor:
    """Remove the axes `axis`, which must have size 1, or every axis of size 1."""
    return basic.identity(a) if isinstance(axis, tuple) and not axis else shaping.squeeze(a, axis)


def flip(m: Operand, axis: Axes = None) -> Tensor:
    """Reverse the elements along some axes, or along all."""
    x = operand(m)
    return shaping.reverse(x, positions(axis, x.ndim))


def roll(a: Operand, shift: int | Sequence[int], axis: Axes = None) -> Tensor:
    """Move the elements along some axes, wrapping around, or for None along the flattened tensor."""
    if axis is None:
        return RESHAPE(shaping.roll(ravel(a), shift, 0), shape_of(a))
    axes = listed(axis)
    return shaping.roll(a, shift if isinstance(shift, Sequence) else [shift] * len(axes), axes)


def broadcast_shapes(*shapes: Iterable[int | None]) -> tuple[int | None, ...]:
    """Return the shape that these broadcast to."""
    return tuple(inference.broadcast_shapes((), *map(tuple, shapes)))


def broadcast_to(array: Operand, shape: Sequence[int]) -> Tensor:
    """Repeat a tensor along new leading axes and along its axes of size 1."""
    return basic.broadcast_to(array, shape)


def broadcast_arrays(*arrays: Operand) -> tuple[Tensor, ...]:
    """Broadcast tensors to one shape."""
    tensors = [operand(each) for each in arrays]
    shape: Any = broadcast_shapes(*[each.shape for each in tensors])
    if any(None in each.shape for each in tensors):
        shape = shape_of(sum(basic.zeros_like(each, "int8") for each in tensors))
    return tuple(basic.broadcast_to(each, shape) for each in tensors)


def concatenate(arrays: Sequence[Operand], /, axis: int | None = 0) -> Tensor:
    """Join tensors along an existing axis, or for None flattened."""
    # `list` fails at once on a tensor of more rows than memory could hold, where a loop would fill memory first.
    return joining.concat([ravel(x) if axis is None else x for x in list(arrays)], axis or 0)


def stack(arrays: Sequence[Operand], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    return basic.stack(arrays, axis)


def unstack(x: Operand, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """Split a tensor into its slices along an axis."""
    return tuple(basic.unstack(x, axis=axis))


def repeat(a: Operand, repeats: Operand, axis: int | None = None) -> Tensor:
    """Repeat each slice along `axis`, by one count or by one for each. Without `axis`, flatten first."""
    counts = operand(repeats)
    return indexing.repeat(a, cast(counts, "int64") if counts.dtype.is_integer else repeats, axis)


def tile(A: Operand, reps: int | Sequence[int]) -> Tensor:
    """Repeat the whole tensor along each axis. The shorter of its shape and `reps` gains leading ones."""
    x, counts = operand(A), listed(reps)
    x = expand_dims(x, range(len(counts) - x.ndim))
    return shaping.tile(x, [1] * (x.ndim - len(counts)) + counts)


def take(a: Operand, indices: Operand, axis: int | None = None, out: None = None, mode: str = "raise") -> Tensor:
    """Pick slices along an axis, or elements, by indices that may count from the end."""
    if mode != "raise":
        raise _BadTypeError(f"take supports only mode='raise', not {mode!r}")
    x, place = along(operand(a, None, out), axis)
    chosen = convert_to_tensor(indices, dtype_hint="int64")
    return indexing.TAKE(x, [cast(chosen, "int64") if chosen.dtype.is_bool else chosen], axis=place)


def take_along_axis(arr: Operand, indices: Operand, axis: int = -1) -> Tensor:
    """Pick elements along an axis by indices of the same rank, whose other axes broadcast with those of `arr`."""
    x, chosen = operand(arr), operand(indices)
    if chosen.ndim != x.ndim:
        raise InvalidArgumentError(f"Indices of shape {chosen.shape} lack the rank of shape {x.shape}")
    axis = checked_axis(axis, x.ndim)
    grid = [
        chosen if i == axis else expand_dims(sequences.range(size), range(1, x.ndim - i))
        for i, size in enumerate(sizes_of(x))
    ]
    return indexing.TAKE(x, grid)
