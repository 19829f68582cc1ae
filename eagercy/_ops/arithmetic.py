"""Elementwise arithmetic."""

from __future__ import annotations

import numpy as np

from eagercy._ext.elementwise import Elementwise
from eagercy._ext.entries import fast, set_operator
from eagercy._ext.operands import convert_to_tensor, convert_together
from eagercy._ext.tensor import Tensor
from eagercy._ops.basic import cast
from eagercy._registry import elementwise
from eagercy._typing import Operand

ADD = elementwise("Add", Elementwise(np.add), "numeric, string", lambda out, x, y: (1, 1), inputs="x y")
SUB = elementwise("Sub", Elementwise(np.subtract), "numeric", lambda out, x, y: (1, -1), inputs="x y")
MUL = elementwise("Mul", Elementwise(np.multiply), "numeric", lambda out, x, y: (y, x), inputs="x y")
REAL_DIV = elementwise("RealDiv", Elementwise(np.divide), "inexact", lambda out, x, y: (1 / y, -out / y), inputs="x y")
NEG = elementwise("Neg", Elementwise(np.negative), "signed, inexact", lambda out, x: -1)
# The product in which zero wins over inf and NaN. It must be a primitive: built from `where`, it would lose the slope
# of a gradient that happens to be zero.
ZERO_MUL = elementwise("ZeroMul", Elementwise(own="zero_mul"), "inexact", lambda out, x, y: (y, x), inputs="x y")
CONJ = elementwise("Conj", Elementwise(np.conjugate), "complex", lambda out, x: lambda g: CONJ(g))


@fast(ADD)
def add(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x + y`. Strings are joined."""
    return ADD(x, y)


@fast(SUB)
def subtract(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x - y`."""
    return SUB(x, y)


@fast(MUL)
def multiply(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x * y`."""
    return MUL(x, y)


@fast(REAL_DIV)
def divide(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x / y`. Integers of up to 16 bits give float32, and wider ones float64."""
    x, y = convert_together(x, y)
    if x.dtype.is_integer:
        dtype = "float32" if x.dtype.size <= 2 else "float64"
        x, y = cast(x, dtype), cast(y, dtype)
    return REAL_DIV(x, y)


@fast(NEG)
def negative(x: Operand, name: str | None = None) -> Tensor:
    """Return `-x`."""
    return NEG(x)


@fast(CONJ)
def conj(x: Operand, name: str | None = None) -> Tensor:
    """Return the complex conjugate. A real tensor is returned as it is."""
    tensor = convert_to_tensor(x)
    return tensor if tensor.dtype.is_floating or tensor.dtype.is_integer else CONJ(tensor)


for _name, _function in {"add": add, "sub": subtract, "mul": multiply, "truediv": divide, "neg": negative}.items():
    set_operator(_name, _function)
