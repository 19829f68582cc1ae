"""The regularized incomplete gamma and beta functions, their inverses, and Student's distribution function.

Their derivatives in the shape parameters are ops that take the order as an attribute, as are those of the densities.
"""

from __future__ import annotations

import math

from eagercy._base.typing import Operand
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.ops import gamma as kernels
from eagercy._ext.value.tensor import Tensor
from eagercy._ops.arithmetic import ZERO_DIV, ZERO_MUL
from eagercy._ops.complex_parts import sign
from eagercy._ops.exponential import exp, log1p, sqrt
from eagercy._ops.scipy_special.define import (
    inverse_slopes,
    scipy_function,
    scipy_op,
    special_op,
)
from eagercy._ops.scipy_special.gamma import LGAMMA_DIFFERENCE, digamma_difference
from eagercy._ops.selection import SELECT


def _gamma_density_slopes(out: Tensor, a: Tensor, x: Tensor, order: int) -> tuple[Tensor, Tensor]:
    # The slope in x is density * (a - 1) / x - density. The first term is also the density for a - 1.
    numerator = ZERO_MUL(out, a - 1)
    if order:
        numerator += order * GAMMA_DENSITY(a, x, order=order - 1)
    first = SELECT((x == 0) & (a > 1), GAMMA_DENSITY(a - 1, x, order=order), ZERO_DIV(numerator, x))
    return GAMMA_DENSITY(a, x, order=order + 1), first - out


def _igamma_slopes(out: Tensor, a: Tensor, x: Tensor, order: int = 0) -> tuple[Tensor, Tensor]:
    return IGAMMA_DERIVATIVE(a, x, order=order + 1), GAMMA_DENSITY(a, x, order=order)


GAMMA_DENSITY: OpDef = special_op(
    "GammaDensity", kernels.GammaDensity, _gamma_density_slopes, "a x", attrs=["order: int = 0"]
)
IGAMMA_DERIVATIVE: OpDef = special_op(
    "IgammaDerivative", kernels.IncompleteGamma, _igamma_slopes, "a x", attrs=["order: int = 1"]
)


def _beta_density_slopes(out: Tensor, a: Tensor, b: Tensor, x: Tensor, order: int, order_b: int) -> tuple[Tensor, ...]:
    def times_linear(factor: Tensor, a: Tensor, b: Tensor, in_a: bool, in_b: bool) -> Tensor:
        """The derivative of the density times a factor whose slopes in a and b are 0 or 1."""
        total = ZERO_MUL(BETA_DENSITY(a, b, x, order=order, order_b=order_b), factor)
        if in_a and order:
            total += order * BETA_DENSITY(a, b, x, order=order - 1, order_b=order_b)
        if in_b and order_b:
            total += order_b * BETA_DENSITY(a, b, x, order=order, order_b=order_b - 1)
        return total

    # The slope in x is density * ((a - 1) / x - (b - 1) / (1 - x)). Where a term is 0 / 0, it is written with the
    # density for a - 1 or b - 1.
    left = ZERO_DIV(times_linear(a - 1, a, b, True, False), x)
    left = SELECT((x == 0) & (a > 1), times_linear(a + b - 1, a - 1, b, True, True), left)
    right = ZERO_DIV(times_linear(b - 1, a, b, False, True), 1 - x)
    right = SELECT((x == 1) & (b > 1), times_linear(a + b - 1, a, b - 1, True, True), right)
    return (
        BETA_DENSITY(a, b, x, order=order + 1, order_b=order_b),
        BETA_DENSITY(a, b, x, order=order, order_b=order_b + 1),
        left - right,
    )


def _betainc_slopes(
    out: Tensor, a: Tensor, b: Tensor, x: Tensor, order: int = 0, order_b: int = 0
) -> tuple[Tensor, ...]:
    return (
        BETAINC_DERIVATIVE(a, b, x, order=order + 1, order_b=order_b),
        BETAINC_DERIVATIVE(a, b, x, order=order, order_b=order_b + 1),
        BETA_DENSITY(a, b, x, order=order, order_b=order_b),
    )


_ORDERS = ["order: int = 0", "order_b: int = 0"]
BETA_DENSITY: OpDef = special_op("BetaDensity", kernels.BetaDensity, _beta_density_slopes, "a b x", attrs=_ORDERS)
BETAINC_DERIVATIVE: OpDef = special_op(
    "BetaincDerivative", kernels.IncompleteBeta, _betainc_slopes, "a b x", attrs=_ORDERS
)


def _student_slopes(out: Tensor, df: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
    half, square = df / 2, t * t
    density = exp(LGAMMA_DIFFERENCE(half, 0.5) - (half + 0.5) * log1p(square / df)) / sqrt(math.pi * df)
    # The distribution function is an incomplete beta function of either of two arguments that sum to 1.
    central = BETAINC_DERIVATIVE(0.5, half, square / (df + square), order_b=1)
    tail = -BETAINC_DERIVATIVE(half, 0.5, df / (df + square), order=1)
    # At 0 the square hides the slope in t.
    through_shape = SELECT(
        abs(t) < 1e-8, t * density * digamma_difference(half, 0.5) / 2, sign(t) * SELECT(square < df, central, tail) / 4
    )
    return through_shape - ZERO_MUL(t, density) / (2 * df), density


@scipy_function("Igamma", "gammainc", _igamma_slopes)
def igamma(a: Operand, x: Operand, name: str | None = None) -> Tensor:
    """Return the regularized lower incomplete gamma function. It needs SciPy."""


@scipy_function("Igammac", "gammaincc", lambda out, a, x: [-slope for slope in _igamma_slopes(out, a, x)])
def igammac(a: Operand, x: Operand, name: str | None = None) -> Tensor:
    """Return `1 - igamma(a, x)`, which stays accurate for large `x`. It needs SciPy."""


@scipy_function("Betainc", "betainc", _betainc_slopes)
def betainc(a: Operand, b: Operand, x: Operand, name: str | None = None) -> Tensor:
    """Return the regularized incomplete beta function. It needs SciPy."""


BETAINCC = scipy_op(
    "Betaincc", "betaincc", lambda out, a, b, x: [-slope for slope in _betainc_slopes(out, a, b, x)], "a b x"
)
scipy_op("StudentCdf", "stdtr", _student_slopes, "df t")
scipy_op("IgammaInverse", "gammaincinv", inverse_slopes(_igamma_slopes), "a p")
IGAMMAC_INVERSE = scipy_op("IgammacInverse", "gammainccinv", inverse_slopes(_igamma_slopes, complement=True), "a p")
scipy_op("BetaincInverse", "betaincinv", inverse_slopes(_betainc_slopes), "a b p")
scipy_op("BetainccInverse", "betainccinv", inverse_slopes(_betainc_slopes, complement=True), "a b p")
scipy_op("StudentQuantile", "stdtrit", inverse_slopes(_student_slopes), "df p")
