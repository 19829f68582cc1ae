"""Trigonometric and hyperbolic functions, and their inverses."""

from __future__ import annotations

from typing import Any

import numpy as np

from eagercy._base.typing import Operand
from eagercy._define.elementwise import elementwise, elementwise_op
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.value.tensor import Tensor
from eagercy._ops.arithmetic import DIV_NO_NAN, ZERO_MUL, divide_by, nan_for_inf
from eagercy._ops.exponential import sqrt


def _one_minus_square(x: Tensor) -> Tensor:
    # The factors are exact near 1 and -1, where the plain form cancels.
    return (1 - x) * (1 + x)


def _atan2_slopes(out: Tensor, y: Tensor, x: Tensor) -> tuple[Any, Any]:
    # No square is formed, which could overflow or vanish.
    radius = HYPOT(y, x)
    inverse = DIV_NO_NAN(1, radius)
    return ZERO_MUL(DIV_NO_NAN(x, radius), inverse), ZERO_MUL(DIV_NO_NAN(-y, radius), inverse)


def _hypot_slopes(out: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    length = nan_for_inf(out)
    return DIV_NO_NAN(x, length), DIV_NO_NAN(y, length)


HYPOT: OpDef = elementwise_op("Hypot", np.hypot, "floating", _hypot_slopes, inputs="x y")
TANH_GRAD: OpDef = elementwise_op(
    "TanhGrad",
    "tanh_grad",
    "floating",
    lambda out, y, dy: (ZERO_MUL(dy, y * -2), lambda g: TANH_GRAD(y, g)),
    inputs="y dy",
    kind="chain",
)


@elementwise("Sin", np.sin, "inexact", lambda out, x: cos(x))
def sin(x: Operand, name: str | None = None) -> Tensor:
    """Return the sine of an angle in radians.

    >>> ec.sin([0.0, np.pi / 2]).tolist()
    [0.0, 1.0]
    """


@elementwise("Cos", np.cos, "inexact", lambda out, x: -sin(x))
def cos(x: Operand, name: str | None = None) -> Tensor:
    """Return the cosine of an angle in radians.

    >>> ec.cos([0.0, np.pi]).tolist()
    [1.0, -1.0]
    """


@elementwise("Tan", np.tan, "inexact", lambda out, x: 1 + out * out)
def tan(x: Operand, name: str | None = None) -> Tensor:
    """Return the tangent of an angle in radians."""


@elementwise("Asin", np.arcsin, "inexact", lambda out, x: divide_by(sqrt(_one_minus_square(x))))
def asin(x: Operand, name: str | None = None) -> Tensor:
    """Return the inverse sine, from -pi/2 to pi/2."""


@elementwise("Acos", np.arccos, "inexact", lambda out, x: divide_by(-sqrt(_one_minus_square(x))))
def acos(x: Operand, name: str | None = None) -> Tensor:
    """Return the inverse cosine, from 0 to pi."""


@elementwise("Atan", np.arctan, "inexact", lambda out, x: divide_by(1 + x * x))
def atan(x: Operand, name: str | None = None) -> Tensor:
    """Return the inverse tangent, from -pi/2 to pi/2."""


@elementwise("Atan2", np.arctan2, "floating", _atan2_slopes)
def atan2(y: Operand, x: Operand, name: str | None = None) -> Tensor:
    """Return the angle of the point `(x, y)`, from -pi to pi. Its gradient at the origin is 0."""


@elementwise("Sinh", np.sinh, "inexact", lambda out, x: cosh(x))
def sinh(x: Operand, name: str | None = None) -> Tensor:
    """Return the hyperbolic sine."""


@elementwise("Cosh", np.cosh, "inexact", lambda out, x: sinh(x))
def cosh(x: Operand, name: str | None = None) -> Tensor:
    """Return the hyperbolic cosine."""


@elementwise(
    "Tanh", np.tanh, "inexact", lambda out, x: 1 - out * out if x.dtype.is_complex else lambda g: TANH_GRAD(out, g)
)
def tanh(x: Operand, name: str | None = None) -> Tensor:
    """Return the hyperbolic tangent.

    >>> ec.tanh([0.0, 1.0]).numpy().round(3)
    array([0.   , 0.762], dtype=float32)
    """


@elementwise(
    "Asinh", np.arcsinh, "inexact", lambda out, x: divide_by(sqrt(1 + x * x) if x.dtype.is_complex else HYPOT(x, 1))
)
def asinh(x: Operand, name: str | None = None) -> Tensor:
    """Return the inverse hyperbolic sine."""


@elementwise("Acosh", np.arccosh, "inexact", lambda out, x: divide_by(sqrt(x - 1) * sqrt(x + 1)))
def acosh(x: Operand, name: str | None = None) -> Tensor:
    """Return the inverse hyperbolic cosine."""


@elementwise("Atanh", np.arctanh, "inexact", lambda out, x: divide_by(_one_minus_square(x)))
def atanh(x: Operand, name: str | None = None) -> Tensor:
    """Return the inverse hyperbolic tangent."""
