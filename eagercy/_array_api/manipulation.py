"""The standard's functions that rearrange or pick elements."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from eagercy._array_api.statistics import Axes, only_axis
from eagercy._base.typing import Operand
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import broadcast_shapes as common_shape
from eagercy._graph.inference import checked_axis
from eagercy._ops import basic, indexing, joining, sequences, shaping
from eagercy._ops.basic import shape_of
from eagercy._ops.sizes import sizes_of
from eagercy.errors import InvalidArgumentError


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Sequence) else [value]


def positions(axes: int | Sequence[int] | None, rank: int) -> list[int]:
    """Return the positions of one axis, of several distinct ones, or for None of all."""
    found = list(range(rank)) if axes is None else [checked_axis(each, rank) for each in _listed(axes)]
    if len(set(found)) < len(found):
        raise InvalidArgumentError(f"An axis is repeated in {axes}")
    return found


def broadcast_shapes(*shapes: Iterable[int | None]) -> tuple[int | None, ...]:
    """Return the shape that these broadcast to."""
    return tuple(common_shape((), *map(tuple, shapes)))


def broadcast_arrays(*arrays: Operand) -> tuple[Tensor, ...]:
    """Broadcast tensors to one shape."""
    tensors = [convert_to_tensor(each) for each in arrays]
    shape: Any = broadcast_shapes(*[each.shape for each in tensors])
    if any(None in each.shape for each in tensors):
        shape = shape_of(sum(basic.zeros_like(each, "int8") for each in tensors))
    return tuple(basic.broadcast_to(each, shape) for each in tensors)


def broadcast_to(x: Operand, /, shape: Sequence[int]) -> Tensor:
    """Repeat `x` along new leading axes and along its axes of size 1."""
    return basic.broadcast_to(x, shape)


def concat(arrays: Sequence[Operand], /, *, axis: int | None = 0) -> Tensor:
    """Join tensors along an existing axis, or for None flattened."""
    # `list` fails at once on a tensor of more rows than memory could hold, where a loop would fill memory first.
    return joining.concat([basic.reshape(x, [-1]) if axis is None else x for x in list(arrays)], axis or 0)


def stack(arrays: Sequence[Operand], /, *, axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    return basic.stack(arrays, axis)


def unstack(x: Operand, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """Split a tensor into its slices along an axis."""
    return tuple(basic.unstack(x, axis=axis))


def expand_dims(x: Operand, /, axis: int | tuple[int, ...] = 0) -> Tensor:
    """Insert axes of size 1, at these positions of the result."""
    tensor = convert_to_tensor(x)
    for place in sorted(positions(axis, tensor.ndim + len(_listed(axis)))):
        tensor = basic.expand_dims(tensor, place)
    return tensor


def squeeze(x: Operand, /, axis: int | tuple[int, ...]) -> Tensor:
    """Remove axes, which must have size 1."""
    return convert_to_tensor(x) if axis == () else shaping.squeeze(x, axis)


def flip(x: Operand, /, *, axis: Axes = None) -> Tensor:
    """Reverse the elements along some axes, or along all."""
    tensor = convert_to_tensor(x)
    return shaping.reverse(tensor, positions(axis, tensor.ndim))


def moveaxis(x: Operand, source: int | Sequence[int], destination: int | Sequence[int], /) -> Tensor:
    """Move axes to new positions, keeping the others in order."""
    tensor = convert_to_tensor(x)
    old, new = positions(source, tensor.ndim), positions(destination, tensor.ndim)
    if len(old) != len(new):
        raise InvalidArgumentError(f"Cannot move the axes {source} to the positions {destination}")
    rest = (axis for axis in range(tensor.ndim) if axis not in old)
    order = [old[new.index(place)] if place in new else next(rest) for place in range(tensor.ndim)]
    return tensor if order == sorted(order) else shaping.transpose(tensor, order)


def permute_dims(x: Operand, /, axes: Sequence[int]) -> Tensor:
    """Reorder the axes, so that axis `i` of the result is axis `axes[i]` of `x`."""
    tensor = convert_to_tensor(x)
    return shaping.transpose(tensor, positions(axes, tensor.ndim))


def _indices(value: Operand) -> Any:
    """Convert integers of any dtype to one that ops take as indices."""
    tensor = convert_to_tensor(value)
    return basic.cast(tensor, "int64") if tensor.dtype.is_integer else tensor


def repeat(x: Operand, repeats: Operand, /, *, axis: int | None = None) -> Tensor:
    """Repeat each slice along `axis`, by one count or by one for each. Without `axis`, flatten first."""
    return indexing.repeat(x, _indices(repeats), axis)


def reshape(x: Operand, /, shape: int | Sequence[int], *, copy: bool | None = None) -> Tensor:
    """Return the same elements in another shape. Tensors never change, so `copy` makes no difference."""
    return basic.reshape(x, [shape] if isinstance(shape, int) else shape)


def roll(x: Operand, /, shift: int | Sequence[int], *, axis: int | Sequence[int] | None = None) -> Tensor:
    """Move the elements along some axes, wrapping around, or for None along the flattened tensor."""
    if axis is None:
        return basic.reshape(shaping.roll(basic.reshape(x, [-1]), shift, 0), shape_of(x))
    axes = _listed(axis)
    return shaping.roll(x, shift if isinstance(shift, Sequence) else [shift] * len(axes), axes)


def tile(x: Operand, repetitions: Sequence[int], /) -> Tensor:
    """Repeat the whole of `x` along each axis. The shorter of its shape and `repetitions` gains leading ones."""
    tensor, counts = convert_to_tensor(x), _listed(repetitions)
    tensor = expand_dims(tensor, tuple(range(len(counts) - tensor.ndim)))
    return shaping.tile(tensor, [1] * (tensor.ndim - len(counts)) + counts)


def take(x: Operand, indices: Operand, /, *, axis: int | None = None) -> Tensor:
    """Pick slices along an axis. Negative indices count from the end."""
    tensor = convert_to_tensor(x)
    return indexing.TAKE(tensor, [indices], axis=only_axis(tensor, axis))


def take_along_axis(x: Operand, indices: Operand, /, *, axis: int = -1) -> Tensor:
    """Pick elements along an axis by indices of the same rank, whose other axes broadcast with those of `x`."""
    tensor, chosen = convert_to_tensor(x), convert_to_tensor(indices)
    if chosen.ndim != tensor.ndim:
        raise InvalidArgumentError(f"Indices of shape {chosen.shape} lack the rank of shape {tensor.shape}")
    axis = checked_axis(axis, tensor.ndim)
    grid = [
        chosen if i == axis else expand_dims(sequences.range(size), tuple(range(1, tensor.ndim - i)))
        for i, size in enumerate(sizes_of(tensor))
    ]
    return indexing.TAKE(tensor, grid)
