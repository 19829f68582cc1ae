"""Logic on bools, and on the bits of integers."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from eagercy._base.typing import Operand
from eagercy._define.elementwise import elementwise
from eagercy._ext.dispatch.elementwise import Elementwise
from eagercy._ext.dispatch.entry import fast, set_operator
from eagercy._ext.dispatch.opdef import op_def
from eagercy._ext.dispatch.operands import convert_together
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


def _logic(op_name: str, on_integers: Callable[..., Tensor]) -> Callable[..., Tensor]:
    on_bools = op_def(op_name)

    @fast(on_bools)
    def operator(*operands: Operand) -> Tensor:
        tensors = convert_together(*operands)
        return (on_bools if tensors[0].dtype.is_bool else on_integers)(*tensors)

    return operator


set_operator("and", _logic("LogicalAnd", bitwise_and))
set_operator("or", _logic("LogicalOr", bitwise_or))
set_operator("xor", _logic("LogicalXor", bitwise_xor))
set_operator("invert", _logic("LogicalNot", invert))
set_operator("lshift", left_shift)
set_operator("rshift", right_shift)
