"""Logic on bools, and on the bits of integers."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from eagercy._base.typing import Operand
from eagercy._define.define import elementwise
from eagercy._ext.dispatch.elementwise import Elementwise
from eagercy._ext.dispatch.entry import fast, set_operator
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.dispatch.operands import convert_together
from eagercy._ext.value.tensor import Tensor

LOGICAL_AND = elementwise("LogicalAnd", Elementwise(np.logical_and), "bool", None, inputs="x y")
LOGICAL_OR = elementwise("LogicalOr", Elementwise(np.logical_or), "bool", None, inputs="x y")
LOGICAL_XOR = elementwise("LogicalXor", Elementwise(np.logical_xor), "bool", None, inputs="x y")
LOGICAL_NOT = elementwise("LogicalNot", Elementwise(np.logical_not), "bool", None)
BITWISE_AND = elementwise("BitwiseAnd", Elementwise(np.bitwise_and), "integer", None, inputs="x y")
BITWISE_OR = elementwise("BitwiseOr", Elementwise(np.bitwise_or), "integer", None, inputs="x y")
BITWISE_XOR = elementwise("BitwiseXor", Elementwise(np.bitwise_xor), "integer", None, inputs="x y")
INVERT = elementwise("Invert", Elementwise(np.invert), "integer", None)
LEFT_SHIFT = elementwise("LeftShift", Elementwise(np.left_shift), "integer", None, inputs="x y")
RIGHT_SHIFT = elementwise("RightShift", Elementwise(np.right_shift), "integer", None, inputs="x y")


@fast(LOGICAL_AND)
def logical_and(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return where both are true."""
    return LOGICAL_AND(x, y)


@fast(LOGICAL_OR)
def logical_or(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return where either is true."""
    return LOGICAL_OR(x, y)


@fast(LOGICAL_XOR)
def logical_xor(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return where exactly one is true."""
    return LOGICAL_XOR(x, y)


@fast(LOGICAL_NOT)
def logical_not(x: Operand, name: str | None = None) -> Tensor:
    """Return where `x` is false."""
    return LOGICAL_NOT(x)


@fast(BITWISE_AND)
def bitwise_and(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return the bits that are set in both."""
    return BITWISE_AND(x, y)


@fast(BITWISE_OR)
def bitwise_or(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return the bits that are set in either."""
    return BITWISE_OR(x, y)


@fast(BITWISE_XOR)
def bitwise_xor(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return the bits that are set in exactly one."""
    return BITWISE_XOR(x, y)


@fast(INVERT)
def invert(x: Operand, name: str | None = None) -> Tensor:
    """Flip every bit."""
    return INVERT(x)


@fast(LEFT_SHIFT)
def left_shift(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x << y`. A count that is negative or past the dtype's width shifts every bit out."""
    return LEFT_SHIFT(x, y)


@fast(RIGHT_SHIFT)
def right_shift(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x >> y`, which keeps the sign. Counts are as in `left_shift`."""
    return RIGHT_SHIFT(x, y)


def _logic(on_bools: OpDef, on_integers: OpDef) -> Callable[..., Tensor]:
    @fast(on_bools)
    def operator(*operands: Operand) -> Tensor:
        tensors = convert_together(*operands)
        return (on_bools if tensors[0].dtype.is_bool else on_integers)(*tensors)

    return operator


set_operator("and", _logic(LOGICAL_AND, BITWISE_AND))
set_operator("or", _logic(LOGICAL_OR, BITWISE_OR))
set_operator("xor", _logic(LOGICAL_XOR, BITWISE_XOR))
set_operator("invert", _logic(LOGICAL_NOT, INVERT))
set_operator("lshift", left_shift)
set_operator("rshift", right_shift)
