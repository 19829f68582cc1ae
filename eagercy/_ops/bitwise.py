"""Logic on bools, and on the bits of integers."""

from __future__ import annotations

import numpy as np

from eagercy._base.typing import Operand
from eagercy._define.elementwise import elementwise
from eagercy._ext.dispatch.elementwise import Elementwise
from eagercy._ext.value.tensor import Tensor


@elementwise("LogicalAnd", np.logical_and, "bool", None)
def logical_and(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return where both are true."""


@elementwise("LogicalOr", np.logical_or, "bool", None)
def logical_or(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return where either is true."""


@elementwise("LogicalXor", np.logical_xor, "bool", None)
def logical_xor(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return where exactly one is true."""


@elementwise("LogicalNot", np.logical_not, "bool", None)
def logical_not(x: Operand, name: str | None = None) -> Tensor:
    """Return where `x` is false."""


@elementwise("BitwiseAnd", Elementwise(np.bitwise_and), "integer", None)
def bitwise_and(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return the bits that are set in both."""


@elementwise("BitwiseOr", Elementwise(np.bitwise_or), "integer", None)
def bitwise_or(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return the bits that are set in either."""


@elementwise("BitwiseXor", Elementwise(np.bitwise_xor), "integer", None)
def bitwise_xor(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return the bits that are set in exactly one."""


@elementwise("Invert", Elementwise(np.invert), "integer", None)
def invert(x: Operand, name: str | None = None) -> Tensor:
    """Flip every bit."""


@elementwise("LeftShift", np.left_shift, "integer", None)
def left_shift(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x << y`. A count that is negative or past the dtype's width shifts every bit out."""


@elementwise("RightShift", np.right_shift, "integer", None)
def right_shift(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x >> y`, which keeps the sign. Counts are as in `left_shift`."""
