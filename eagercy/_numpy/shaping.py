"""Changes of shape and of the order of axes, and the other methods that only move elements."""

from __future__ import annotations

from eagercy._base.typing import Operand
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import checked_axis
from eagercy._numpy.arguments import Axes, along, listed, operand, positions
from eagercy._ops import basic, indexing, shaping
from eagercy._ops.basic import RESHAPE, cast
from eagercy._ops.selection import maximum, minimum
from eagercy._ops.sizes import sizes_of
from eagercy.errors import InvalidArgumentError, _BadTypeError


def _is_fortran(order: str | None) -> bool:
    if order not in ("C", "F", "A", "K", None):
        raise InvalidArgumentError(f"order must be 'C', 'F', 'A' or 'K', not {order!r}")
    return order == "F"


def copy(a: Operand, order: str = "C", subok: bool = False) -> Tensor:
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


def repeat(a: Operand, repeats: Operand, axis: int | None = None) -> Tensor:
    """Repeat each slice along `axis`, by one count or by one for each. Without `axis`, flatten first."""
    counts = operand(repeats)
    return indexing.repeat(a, cast(counts, "int64") if counts.dtype.is_integer else repeats, axis)


def bounded(indices: Operand, x: Tensor, axis: int, mode: str) -> Tensor:
    """Convert indices into an axis of `x`, and wrap or clip them if `mode` says so."""
    chosen = convert_to_tensor(indices, dtype_hint="int64")
    if mode == "raise":
        return cast(chosen, "int64") if chosen.dtype.is_bool else chosen
    if mode not in ("wrap", "clip"):
        raise _BadTypeError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    chosen, length = cast(chosen, "int64"), sizes_of(x)[checked_axis(axis, x.ndim)]
    return chosen % length if mode == "wrap" else maximum(minimum(chosen, length - 1), 0)


def take(a: Operand, indices: Operand, axis: int | None = None, out: None = None, mode: str = "raise") -> Tensor:
    """Pick slices along an axis, or elements, by indices. `mode` says what becomes of those out of range."""
    x, place = along(operand(a, None, out), axis)
    return indexing.TAKE(x, [bounded(indices, x, place, mode)], axis=place)
