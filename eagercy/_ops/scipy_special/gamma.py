"""The gamma, beta and zeta functions."""

from __future__ import annotations

import math

from eagercy._base.typing import Operand
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.ops import gamma as kernels
from eagercy._ext.value.tensor import Tensor
from eagercy._ops.arithmetic import ZERO_MUL
from eagercy._ops.basic import cast
from eagercy._ops.complex_parts import real
from eagercy._ops.reductions import reduce_max, reduce_sum
from eagercy._ops.rounding import RINT
from eagercy._ops.scans import cumsum
from eagercy._ops.scipy_special.define import scipy_function, scipy_kernel, scipy_op, special_op
from eagercy._ops.selection import SELECT
from eagercy._ops.special import digamma, lgamma, polygamma
from eagercy._ops.trigonometric import cos, sin

# The derivative of this order of `lgamma(x + h) - lgamma(x)` in x, which stays accurate when h is far below x.
LGAMMA_DIFFERENCE: OpDef = special_op(
    "LgammaDifference",
    kernels.LogGammaDifference,
    lambda out, x, h, order: (LGAMMA_DIFFERENCE(x, h, order=order + 1), polygamma(order, x + h)),
    "x h",
    attrs=["order: int = 0"],
)


def digamma_difference(x: Operand, h: Operand) -> Tensor:
    """Return `digamma(x + h) - digamma(x)`."""
    return LGAMMA_DIFFERENCE(x, h, order=1)


def lbeta(x: Operand, name: str | None = None) -> Tensor:
    """Return the logarithm of the multivariate beta function's magnitude, over the last axis."""
    values = convert_to_tensor(x)
    dtype = values.dtype if values.dtype.is_floating else lgamma(x).dtype  # That takes plain integers, and no others.
    wide = cast(values, "float64")
    # The term of the largest element nearly cancels that of the sum, so the two are taken together.
    ties = (wide == reduce_max(wide, -1, True)) & (wide > 0)
    is_largest = ties & (cumsum(cast(ties, "int64"), -1) == 1)
    largest, rest = reduce_sum(SELECT(is_largest, wide, 0), -1), reduce_sum(SELECT(is_largest, 0, wide), -1)
    last_terms = SELECT(largest > 0, LGAMMA_DIFFERENCE(largest, rest), lgamma(rest))
    return cast(reduce_sum(SELECT(is_largest, 0, lgamma(wide)), -1) - last_terms, dtype)


COMPLEX_POLYGAMMA: OpDef = special_op(
    "ComplexPolygamma",
    kernels.ComplexPolygamma,
    lambda out, x, order: COMPLEX_POLYGAMMA(x, order=order + 1),
    dtypes="complex",
    attrs=["order: int = 1"],
)
COMPLEX_DIGAMMA = special_op("ComplexDigamma", scipy_kernel("psi"), lambda out, x: COMPLEX_POLYGAMMA(x), "x", "complex")


def any_digamma(x: Tensor) -> Tensor:
    """Return `digamma` of a real or complex tensor."""
    return COMPLEX_DIGAMMA(x) if x.dtype.is_complex else digamma(x)


def _reciprocal_gamma_slope(out: Tensor, x: Tensor) -> Tensor:
    # At a pole of gamma, the plain form is zero times infinity. The reflection formula has no pole on the left.
    whole = RINT(real(x))
    angle, parity = math.pi * (x - cast(whole, x.dtype)), cast(1 - 2 * (whole % 2), x.dtype)
    reflected = parity * GAMMA(1 - x) * (cos(angle) - sin(angle) * any_digamma(1 - x) / math.pi)
    return SELECT(real(x) < 0.5, reflected, -ZERO_MUL(out, any_digamma(x)))


def _log_beta_slopes(out: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    return -digamma_difference(a, b), -digamma_difference(b, a)


GAMMA: OpDef = scipy_op("Gamma", "gamma", lambda out, x: out * any_digamma(x), dtypes="inexact")
scipy_op("LogGamma", "loggamma", lambda out, x: any_digamma(x), dtypes="inexact")
scipy_op("ReciprocalGamma", "rgamma", _reciprocal_gamma_slope, dtypes="inexact")
scipy_op("GammaSign", "gammasgn", lambda out, x: 0)
scipy_op("Beta", "beta", lambda out, a, b: [out * slope for slope in _log_beta_slopes(out, a, b)], "a b")
scipy_op("LogBeta", "betaln", _log_beta_slopes, "a b")
scipy_op("Pochhammer", "poch", lambda out, z, m: (out * digamma_difference(z, m), out * digamma(z + m)), "z m")
scipy_op(
    "Binomial",
    "binom",
    lambda out, n, k: (out * digamma_difference(n - k + 1, k), out * digamma_difference(k + 1, n - 2 * k)),
    "n k",
)


def _zeta_derivative_slopes(out: Tensor, x: Tensor, q: Tensor, order: int) -> tuple[Tensor, Tensor]:
    slope_in_q = -x * ZETA_DERIVATIVE(x + 1, q, order=order)
    if order:
        slope_in_q -= order * ZETA_DERIVATIVE(x + 1, q, order=order - 1)
    return ZETA_DERIVATIVE(x, q, order=order + 1), slope_in_q


# The derivative of this order of Hurwitz's zeta function in x. For q = 1 it holds below x = 1 too.
ZETA_DERIVATIVE: OpDef = special_op(
    "ZetaDerivative", kernels.Zeta, _zeta_derivative_slopes, "x q", attrs=["order: int = 1"]
)
scipy_op("RiemannZeta", "_riemann_zeta", lambda out, x: ZETA_DERIVATIVE(x, 1))
scipy_op("RiemannZetaMinusOne", "zetac", lambda out, x: ZETA_DERIVATIVE(x, 1))


@scipy_function("Zeta", "_zeta", lambda out, x, q: (ZETA_DERIVATIVE(x, q), -x * zeta(x + 1, q)))
def zeta(x: Operand, q: Operand, name: str | None = None) -> Tensor:
    """Return Hurwitz's zeta function, the sum of `(q + k) ** -x` over k from 0, for `x` above 1. It needs SciPy."""
