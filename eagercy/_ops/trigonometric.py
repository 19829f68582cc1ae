"""Trigonometric and hyperbolic functions, and their inverses."""

from __future__ import annotations

from typing import Any

import numpy as np

from eagercy._base.typing import Operand
from eagercy._define.define import elementwise
from eagercy._ext.dispatch.elementwise import Elementwise
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.value.tensor import Tensor
from eagercy._ops.arithmetic import DIV_NO_NAN, ZERO_MUL, over
from eagercy._ops.exponential import SQRT


def _one_minus_square(x: Tensor) -> Tensor:
    # The factors are exact near 1 and -1, where the plain form cancels.
    return (1 - x) * (1 + x)


def _atan2_slopes(out: Tensor, y: Tensor, x: Tensor) -> tuple[Any, Any]:
    # No square is formed, which could overflow or vanish.
    radius = HYPOT(y, x)
    inverse = DIV_NO_NAN(1, radius)
    return ZERO_MUL(DIV_NO_NAN(x, radius), inverse), ZERO_MUL(DIV_NO_NAN(-y, radius), inverse)


SIN: OpDef = elementwise("Sin", Elementwise(np.sin), "inexact", lambda out, x: COS(x))
COS: OpDef = elementwise("Cos", Elementwise(np.cos), "inexact", lambda out, x: -SIN(x))
TAN = elementwise("Tan", Elementwise(np.tan), "inexact", lambda out, x: 1 + out * out)
ASIN = elementwise("Asin", Elementwise(np.arcsin), "inexact", lambda out, x: over(SQRT(_one_minus_square(x))))
ACOS = elementwise("Acos", Elementwise(np.arccos), "inexact", lambda out, x: over(-SQRT(_one_minus_square(x))))
ATAN = elementwise("Atan", Elementwise(np.arctan), "inexact", lambda out, x: over(1 + x * x))
ATAN2 = elementwise("Atan2", Elementwise(np.arctan2), "floating", _atan2_slopes, inputs="y x")
HYPOT: OpDef = elementwise(
    "Hypot", Elementwise(np.hypot), "floating", lambda out, x, y: (DIV_NO_NAN(x, out), DIV_NO_NAN(y, out)), inputs="x y"
)
SINH: OpDef = elementwise("Sinh", Elementwise(np.sinh), "inexact", lambda out, x: COSH(x))
COSH: OpDef = elementwise("Cosh", Elementwise(np.cosh), "inexact", lambda out, x: SINH(x))
TANH = elementwise(
    "Tanh",
    Elementwise(np.tanh),
    "inexact",
    lambda out, x: 1 - out * out if x.dtype.is_complex else lambda g: TANH_GRAD(out, g),
)
TANH_GRAD: OpDef = elementwise(
    "TanhGrad",
    Elementwise(own="tanh_grad"),
    "floating",
    lambda out, y, dy: (ZERO_MUL(dy, y * -2), lambda g: TANH_GRAD(y, g)),
    inputs="y dy",
)
ASINH = elementwise(
    "Asinh",
    Elementwise(np.arcsinh),
    "inexact",
    lambda out, x: over(SQRT(1 + x * x) if x.dtype.is_complex else HYPOT(x, 1)),
)
ACOSH = elementwise("Acosh", Elementwise(np.arccosh), "inexact", lambda out, x: over(SQRT(x - 1) * SQRT(x + 1)))
ATANH = elementwise("Atanh", Elementwise(np.arctanh), "inexact", lambda out, x: over(_one_minus_square(x)))


@fast(SIN)
def sin(x: Operand, name: str | None = None) -> Tensor:
    """Return the sine of an angle in radians."""
    return SIN(x)


@fast(COS)
def cos(x: Operand, name: str | None = None) -> Tensor:
    """Return the cosine of an angle in radians."""
    return COS(x)


@fast(TAN)
def tan(x: Operand, name: str | None = None) -> Tensor:
    """Return the tangent of an angle in radians."""
    return TAN(x)


@fast(ASIN)
def asin(x: Operand, name: str | None = None) -> Tensor:
    """Return the inverse sine, from -pi/2 to pi/2."""
    return ASIN(x)


@fast(ACOS)
def acos(x: Operand, name: str | None = None) -> Tensor:
    """Return the inverse cosine, from 0 to pi."""
    return ACOS(x)


@fast(ATAN)
def atan(x: Operand, name: str | None = None) -> Tensor:
    """Return the inverse tangent, from -pi/2 to pi/2."""
    return ATAN(x)


@fast(ATAN2)
def atan2(y: Operand, x: Operand, name: str | None = None) -> Tensor:
    """Return the angle of the point `(x, y)`, from -pi to pi. Its gradient at the origin is 0."""
    return ATAN2(y, x)


@fast(SINH)
def sinh(x: Operand, name: str | None = None) -> Tensor:
    """Return the hyperbolic sine."""
    return SINH(x)


@fast(COSH)
def cosh(x: Operand, name: str | None = None) -> Tensor:
    """Return the hyperbolic cosine."""
    return COSH(x)


@fast(TANH)
def tanh(x: Operand, name: str | None = None) -> Tensor:
    """Return the hyperbolic tangent."""
    return TANH(x)


@fast(ASINH)
def asinh(x: Operand, name: str | None = None) -> Tensor:
    """Return the inverse hyperbolic sine."""
    return ASINH(x)


@fast(ACOSH)
def acosh(x: Operand, name: str | None = None) -> Tensor:
    """Return the inverse hyperbolic cosine."""
    return ACOSH(x)


@fast(ATANH)
def atanh(x: Operand, name: str | None = None) -> Tensor:
    """Return the inverse hyperbolic tangent."""
    return ATANH(x)
