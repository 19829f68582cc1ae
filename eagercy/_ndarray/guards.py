"""Arguments on which NumPy itself crashes. Each guard takes a call's arguments, and returns safe ones or raises."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from eagercy._ext.array.values import is_followed, map_leaves, numpy_value
from eagercy.errors import ResourceExhaustedError

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def _safe_offset(offset: Any) -> Any:
    with contextlib.suppress(TypeError):
        if operator.index(offset) == -(2**31):
            return 1 - 2**31
    return offset


def _diagonal(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    """NumPy negates the offset in a C int, and after the overflow at -2**31 reads outside the array."""
    named = {name: _safe_offset(value) if name == "offset" else value for name, value in kwargs.items()}
    return (*args[:1], *map(_safe_offset, args[1:2]), *args[2:]), named


def _repeat(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    """NumPy lets the result's size overflow, and then writes past its end."""
    given = dict(zip(("a", "repeats"), args, strict=False)) | kwargs
    values = [given.get("a"), given.get("repeats")]
    if not is_followed(values):
        array, repeats = map(np.asarray, map_leaves(numpy_value, values))
        if repeats.dtype.kind in "iuf" and float(repeats.max(initial=0)) * array.size >= 2**62:
            raise ResourceExhaustedError(f"Cannot repeat elements {repeats.max()} times: an array must fit in memory")
    return args, kwargs


GUARDS: dict[Any, Callable[[tuple[Any, ...], dict[str, Any]], Arguments]] = {
    **dict.fromkeys([np.diagonal, np.trace, np.linalg.diagonal, np.linalg.trace], _diagonal),
    np.repeat: _repeat,
}
