"""`pad`, with each of its modes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from eagercy._base.lists import private_copy
from eagercy._base.typing import Operand
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import checked_axis
from eagercy._numpy import arguments, reductions
from eagercy._numpy.arguments import (
    Unsupported,
    known_shape,
    slice_along,
)
from eagercy._numpy.calculus import linspace
from eagercy._numpy.joining import concatenate
from eagercy._numpy.rearranging import broadcast_to, flip
from eagercy._numpy.shaping import take
from eagercy._numpy.statistics import median
from eagercy._ops import slicing
from eagercy._ops.basic import cast
from eagercy._ops.sizes import sizes_of
from eagercy.errors import InvalidArgumentError

_STATISTICS: dict[str, Callable[..., Tensor]] = {
    "maximum": reductions.max,
    "minimum": reductions.min,
    "mean": reductions.mean,
    "median": median,
}
# Each mode's only option, and its default.
_OPTIONS: dict[Any, tuple[str | None, Any]] = {
    "constant": ("constant_values", 0),
    "linear_ramp": ("end_values", 0),
    **dict.fromkeys(["empty", "edge", "wrap"], (None, 0)),
    **dict.fromkeys(["reflect", "symmetric"], ("reflect_type", "even")),
    **dict.fromkeys(_STATISTICS, ("stat_length", None)),
}


def _pairs(value: Any, rank: int) -> list[Any]:
    """Return a value for before and a value for after each axis."""
    pairs: list[Any] = np.broadcast_to(np.asarray(private_copy(value)), (rank, 2)).tolist()
    return pairs


def _border(x: Tensor, axis: int, width: int, mode: str, option: Any) -> Tensor:
    """Return what goes before the start of an axis."""
    if mode == "linear_ramp":
        return cast(linspace(option, take(x, 0, axis), width, endpoint=False, axis=axis), x.dtype)
    if mode in _STATISTICS:
        option = _STATISTICS[mode](slice_along(x, axis, None, option), axis, keepdims=True)
    sizes = sizes_of(x)
    sizes[axis] = width
    return broadcast_to(cast(option, x.dtype), sizes)


def _copied(x: Tensor, axis: int, widths: list[int], mode: Any, reflect_type: str) -> Tensor:
    """Pad an axis with copies of its slices. NumPy pads their numbers, which then pick them."""
    length, before = known_shape(x)[axis], widths[0]
    result = take(x, np.pad(np.arange(length), widths, mode), axis)
    if reflect_type != "odd":
        return result
    if max(widths) >= length:
        raise Unsupported("an odd reflection must be narrower than its axis")
    start = 2 * slice_along(x, axis, 0, 1) - slice_along(result, axis, 0, before)
    end = 2 * slice_along(x, axis, -1, None) - slice_along(result, axis, before + length, None)
    return concatenate([start, x, end], axis)


def pad(array: Operand, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Tensor:
    """Add places before and after each axis, and fill them as `mode` says."""
    x = arguments.array(array)
    if mode not in _OPTIONS or not kwargs.keys() <= {_OPTIONS[mode][0]}:
        raise Unsupported(f"no op pads in the mode {mode!r} with the options {list(kwargs)}")
    if isinstance(pad_width, dict):
        given = {checked_axis(axis, x.ndim): width for axis, width in pad_width.items()}
        pad_width = [_pairs(given.get(axis, 0), 1)[0] for axis in range(x.ndim)]
    widths, option = _pairs(pad_width, x.ndim), next(iter(kwargs.values()), _OPTIONS[mode][1])
    if not all(isinstance(width, int) and width >= 0 for pair in widths for width in pair):
        raise InvalidArgumentError(f"pad_width must hold integers that are not negative, not {pad_width}")
    if mode in ("constant", "empty") and isinstance(option, int | float) and x.ndim:
        return slicing.pad(x, widths, constant_values=cast(option, x.dtype))
    if mode in ("edge", "wrap", "reflect", "symmetric"):
        for axis, pair in enumerate(widths):
            x = _copied(x, axis, pair, mode, option)
        return x
    if mode != "constant" and not (x.dtype.is_floating or x.dtype.is_complex):
        raise Unsupported(f"the mode {mode!r} takes no integers")
    options = _pairs(option, x.ndim) if mode in _STATISTICS else broadcast_to(arguments.array(option), (x.ndim, 2))
    for axis, ((before, after), (first, last)) in enumerate(zip(widths, options, strict=True)):
        end = flip(_border(flip(x, axis), axis, after, mode, last), axis)
        x = concatenate([_border(x, axis, before, mode, first), x, end], axis)
    return x
