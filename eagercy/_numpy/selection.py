"""Choosing elements by masks and indices."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from eagercy._base.typing import Operand
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import checked_axis
from eagercy._numpy.arguments import (
    Unsupported,
    along,
    array,
    operand,
    promote,
)
from eagercy._numpy.joining import stack
from eagercy._numpy.rearranging import broadcast_arrays, broadcast_to
from eagercy._numpy.shaping import bounded, expand_dims, ravel, reshape, take
from eagercy._ops import indexing, sequences
from eagercy._ops.basic import cast, shape_of, unstack, zeros_like
from eagercy._ops.indexing import nonzero_indices
from eagercy._ops.scans import cumsum
from eagercy._ops.selection import SELECT
from eagercy._ops.sizes import sizes_of
from eagercy.errors import InvalidArgumentError


def nonzero(a: Operand) -> tuple[Tensor, ...]:
    """Return the coordinates of the true or nonzero elements, as one vector for each axis."""
    tensor = operand(a)
    if tensor.ndim == 0:
        raise InvalidArgumentError("nonzero needs at least one axis, but got a scalar")
    return tuple(unstack(nonzero_indices(tensor), axis=1))


def flatnonzero(a: Operand) -> Tensor:
    """Return the positions of the true or nonzero elements in the flattened tensor."""
    return nonzero(ravel(a))[0]


def argwhere(a: Operand) -> Tensor:
    """Return the coordinates of the true or nonzero elements, one in each row."""
    return nonzero_indices(a)


def where(condition: Operand, x: Operand = None, y: Operand = None, /) -> Any:
    """Take `x` where `condition` holds and `y` elsewhere. Given neither, do as `nonzero` does."""
    if x is None and y is None:
        return nonzero(condition)
    return SELECT(array(condition, "bool"), *promote(x, y))


def select(condlist: Sequence[Operand], choicelist: Sequence[Operand], default: Operand = 0) -> Tensor:
    """Take each element from the first choice whose condition holds, or else from `default`."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise InvalidArgumentError(f"There are {len(condlist)} conditions for {len(choicelist)} choices")
    result, *choices = promote(default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = SELECT(array(condition), choice, result)
    return result


def piecewise(x: Operand, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Tensor:
    """Give each piece a value, or a function's result for its elements. Later pieces win; one more takes the rest."""
    values = array(x)
    given = array(condlist, "bool")
    masks = list(given) if given.ndim > values.ndim else [given]
    if len(funclist) == len(masks) + 1:
        masks.append(~functools.reduce(operator.or_, masks))
    if len(funclist) != len(masks):
        raise InvalidArgumentError(f"There are {len(masks)} conditions for {len(funclist)} functions")
    flat = ravel(values)
    result = zeros_like(flat)
    for mask, piece in zip(map(ravel, masks), funclist, strict=True):
        inside = flat[mask]
        if inside.size != 0:
            found = array(piece(inside, *args, **kw) if callable(piece) else piece, flat.dtype)
            placed = indexing.TAKE_GRAD(broadcast_to(found, shape_of(inside)), shape_of(flat), [mask])
            result = SELECT(mask, placed, result)
    return reshape(result, shape_of(values))


def take_along_axis(arr: Operand, indices: Operand, axis: int | None = -1) -> Tensor:
    """Pick elements along an axis by indices of the same rank, whose other axes broadcast with those of `arr`."""
    (x, axis), chosen = along(operand(arr), axis), operand(indices)
    if chosen.ndim != x.ndim:
        raise InvalidArgumentError(f"Indices of shape {chosen.shape} lack the rank of shape {x.shape}")
    axis = checked_axis(axis, x.ndim)
    grid = [
        chosen if i == axis else expand_dims(sequences.range(size), range(1, x.ndim - i))
        for i, size in enumerate(sizes_of(x))
    ]
    return indexing.TAKE(x, grid)


def choose(a: Operand, choices: Sequence[Operand], out: None = None, mode: str = "raise") -> Tensor:
    """Take each element from the choice whose number `a` has there."""
    numbers, *options = broadcast_arrays(operand(array(a), None, out), *promote(*choices))
    stacked = stack(options)
    numbers = bounded(numbers, stacked, 0, mode)
    # Here a negative number is out of range.
    numbers = SELECT(numbers < 0, len(options), cast(numbers, "int64"))
    return take_along_axis(stacked, numbers[None], 0)[0]


def compress(condition: Operand, a: Operand, axis: int | None = None) -> Tensor:
    """Keep the slices along an axis, or the elements, for which a vector is true."""
    mask = array(condition)
    if mask.ndim != 1:
        raise InvalidArgumentError(f"The condition must be a vector, not of shape {mask.shape}")
    return take(array(a), flatnonzero(mask), axis)


def extract(condition: Operand, arr: Operand) -> Tensor:
    """Keep the elements for which `condition` holds, as a vector."""
    return compress(ravel(array(condition)), arr)


def trim_zeros(filt: Operand, trim: str = "fb") -> Tensor:
    """Drop a vector's zeros at its front, at its back, or at both."""
    x = array(filt)
    if x.ndim != 1 or trim.lower() not in ("f", "b", "fb", "bf"):
        raise Unsupported("only a vector can be trimmed, at 'f', 'b' or 'fb'")
    present = cast(x != 0, "int64")
    seen = [cumsum(present, reverse=end == "b") > 0 for end in trim.lower()]
    return x[seen[0] & seen[-1]]
