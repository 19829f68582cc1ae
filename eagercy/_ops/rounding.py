"""Rounding, and division with a remainder."""

from __future__ import annotations

import numpy as np

from eagercy._base.typing import Operand
from eagercy._define.elementwise import elementwise, elementwise_op
from eagercy._ext.dispatch.elementwise import Elementwise
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.dispatch.operands import convert_to_tensor, convert_together
from eagercy._ext.value.tensor import Tensor

FLOOR = elementwise_op("Floor", Elementwise(np.floor), "floating", None)
CEIL = elementwise_op("Ceil", Elementwise(np.ceil), "floating", None)
TRUNC = elementwise_op("Trunc", Elementwise(np.trunc), "floating", None)
RINT = elementwise_op("Rint", Elementwise(np.rint), "floating", None)
ROUND = elementwise_op("Round", Elementwise(np.rint), "inexact", None)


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


@elementwise("FloorDiv", Elementwise(np.floor_divide, guard="divisor"), "real", None)
def floordiv(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x // y`, the quotient rounded down. An integer divisor of 0 is an error."""


@elementwise("FloorMod", Elementwise(np.remainder, guard="divisor"), "real", lambda out, x, y: (1, -floordiv(x, y)))
def floormod(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x % y`, which has the sign of `y`. An integer divisor of 0 is an error."""


mod = floormod


def truncatediv(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return the quotient rounded toward zero. An integer divisor of 0 is an error."""
    x, y = convert_together(x, y)
    return floordiv(x - truncatemod(x, y), y) if x.dtype.is_integer else TRUNC(x / y)


@elementwise("TruncateMod", Elementwise(np.fmod, guard="divisor"), "real", lambda out, x, y: (1, RINT((out - x) / y)))
def truncatemod(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return the remainder that has the sign of `x`. An integer divisor of 0 is an error."""


@elementwise("NextAfter", np.nextafter, "float16, float32, float64", lambda out, x1, x2: (1, 0), kind="limits")
def nextafter(x1: Operand, x2: Operand, name: str | None = None) -> Tensor:
    """Return the float next to `x1` in the direction of `x2`."""
