"""Rounding, and division with a remainder."""

from __future__ import annotations

import numpy as np

from eagercy._base.typing import Operand
from eagercy._define.define import elementwise
from eagercy._ext.dispatch.elementwise import Elementwise
from eagercy._ext.dispatch.entry import fast, set_operator
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.dispatch.operands import convert_to_tensor, convert_together
from eagercy._ext.value.tensor import Tensor

FLOOR = elementwise("Floor", Elementwise(np.floor), "floating", None)
CEIL = elementwise("Ceil", Elementwise(np.ceil), "floating", None)
TRUNC = elementwise("Trunc", Elementwise(np.trunc), "floating", None)
RINT = elementwise("Rint", Elementwise(np.rint), "floating", None)
ROUND = elementwise("Round", Elementwise(np.rint), "inexact", None)
FLOOR_DIV = elementwise("FloorDiv", Elementwise(np.floor_divide, guard="divisor"), "real", None, inputs="x y")
FLOOR_MOD = elementwise(
    "FloorMod",
    Elementwise(np.remainder, guard="divisor"),
    "real",
    lambda out, x, y: (1, -FLOOR_DIV(x, y)),
    inputs="x y",
)
TRUNCATE_MOD = elementwise(
    "TruncateMod",
    Elementwise(np.fmod, guard="divisor"),
    "real",
    lambda out, x, y: (1, RINT((out - x) / y)),
    inputs="x y",
)
NEXT_AFTER = elementwise(
    "NextAfter", Elementwise(np.nextafter), "float16, float32, float64", lambda out, x1, x2: (1, 0), inputs="x1 x2"
)


def _rounded(op: OpDef, x: Operand) -> Tensor:
    tensor = convert_to_tensor(x)
    return tensor if tensor.dtype.is_integer else op(tensor)


@fast(FLOOR)
def floor(x: Operand, name: str | None = None) -> Tensor:
    """Round down."""
    return _rounded(FLOOR, x)


@fast(CEIL)
def ceil(x: Operand, name: str | None = None) -> Tensor:
    """Round up."""
    return _rounded(CEIL, x)


@fast(RINT)
def rint(x: Operand, name: str | None = None) -> Tensor:
    """Round to the nearest whole number, and a half to the even one."""
    return _rounded(RINT, x)


@fast(ROUND)
def round(x: Operand, name: str | None = None) -> Tensor:
    """Round as `rint` does, and each part of a complex number."""
    return _rounded(ROUND, x)


@fast(FLOOR_DIV)
def floordiv(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x // y`, the quotient rounded down. An integer divisor of 0 is an error."""
    return FLOOR_DIV(x, y)


@fast(FLOOR_MOD)
def floormod(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x % y`, which has the sign of `y`. An integer divisor of 0 is an error."""
    return FLOOR_MOD(x, y)


mod = floormod


def truncatediv(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return the quotient rounded toward zero. An integer divisor of 0 is an error."""
    x, y = convert_together(x, y)
    return FLOOR_DIV(x - TRUNCATE_MOD(x, y), y) if x.dtype.is_integer else TRUNC(x / y)


@fast(TRUNCATE_MOD)
def truncatemod(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return the remainder that has the sign of `x`. An integer divisor of 0 is an error."""
    return TRUNCATE_MOD(x, y)


@fast(NEXT_AFTER)
def nextafter(x1: Operand, x2: Operand, name: str | None = None) -> Tensor:
    """Return the float next to `x1` in the direction of `x2`."""
    return NEXT_AFTER(x1, x2)


set_operator("floordiv", floordiv)
set_operator("mod", floormod)
