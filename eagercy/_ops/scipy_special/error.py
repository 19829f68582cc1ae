"""The error function's family, and the normal distribution."""

from __future__ import annotations

import math

from eagercy._base.typing import Operand
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.value.tensor import Tensor
from eagercy._ops.arithmetic import ZERO_MUL, divide_by, polyval
from eagercy._ops.complex_parts import real
from eagercy._ops.exponential import exp
from eagercy._ops.scipy_special.define import scipy_function, scipy_kernel, scipy_op, special_op
from eagercy._ops.selection import SELECT
from eagercy._ops.special import ERF_SLOPE, erf
from eagercy._ops.trigonometric import cos, sin

# The coefficients (2k + 1)!!, from the highest power down, of the asymptotic series of erfcx' and dawsn'.
_ODD_FACTORIALS = [float(math.prod(range(1, 2 * k + 2, 2))) for k in reversed(range(12))]


def _erfcx_slope(out: Tensor, x: Tensor) -> Tensor:
    # Far out, the two terms of the closed form cancel.
    u = -0.5 / (x * x)
    far = (abs(x) > 12) & (real(x) >= 0)
    return SELECT(far, ERF_SLOPE * u * polyval(_ODD_FACTORIALS, u), 2 * x * out - ERF_SLOPE)


def _dawson_slope(out: Tensor, x: Tensor) -> Tensor:
    u = 0.5 / (x * x)
    return SELECT(real(x * x) > 144, -u * polyval(_ODD_FACTORIALS, u), 1 - 2 * x * out)


def _normal_density(x: Tensor) -> Tensor:
    return exp(x * x * -0.5) / math.sqrt(2 * math.pi)


def _density_over_cdf(x: Tensor) -> Tensor:
    # Both underflow on the left, and erfcx overflows on the right.
    scaled = math.sqrt(2 / math.pi) / ERFCX(x * -math.sqrt(0.5))
    return SELECT(real(x) < 0, scaled, _normal_density(x) / NDTR(x))


def _owens_t_slopes(out: Tensor, h: Tensor, a: Tensor) -> tuple[Tensor, Tensor]:
    width = 1 + a * a
    in_a = exp(ZERO_MUL(h * h, width) * -0.5) / (2 * math.pi * width)
    return _normal_density(h) * erf(ZERO_MUL(a, h) * math.sqrt(0.5)) * -0.5, in_a


COMPLEX_ERF = special_op("ComplexErf", scipy_kernel("erf"), lambda out, x: exp(-x * x) * ERF_SLOPE, dtypes="complex")
COMPLEX_ERFC = special_op(
    "ComplexErfc", scipy_kernel("erfc"), lambda out, x: exp(-x * x) * -ERF_SLOPE, dtypes="complex"
)
ERFCX: OpDef = scipy_op("Erfcx", "erfcx", _erfcx_slope, dtypes="inexact")
NDTR: OpDef = scipy_op("Ndtr", "ndtr", lambda out, x: _normal_density(x), dtypes="inexact")
scipy_op("Erfi", "erfi", lambda out, x: exp(x * x) * ERF_SLOPE, dtypes="inexact")
scipy_op("LogNdtr", "log_ndtr", lambda out, x: _density_over_cdf(x), dtypes="inexact")
scipy_op("NdtriExp", "ndtri_exp", lambda out, x: divide_by(_density_over_cdf(out)))
scipy_op("OwensT", "owens_t", _owens_t_slopes, "h a")


@scipy_function("Erfcinv", "erfcinv", lambda out, x: divide_by(exp(-out * out) * -ERF_SLOPE))
def erfcinv(x: Operand, name: str | None = None) -> Tensor:
    """Return the inverse of `erfc`. It needs SciPy."""


@scipy_function("Dawsn", "dawsn", _dawson_slope, "inexact")
def dawsn(x: Operand, name: str | None = None) -> Tensor:
    """Return Dawson's integral, `exp(-x ** 2)` times the integral of `exp(t ** 2)` from 0 to `x`. It needs SciPy."""


@scipy_function("FresnelSin", "fresnel", lambda out, x: sin(x * x * (math.pi / 2)), "inexact")
def fresnel_sin(x: Operand, name: str | None = None) -> Tensor:
    """Return the integral of `sin(pi * t ** 2 / 2)` from 0 to `x`. It needs SciPy."""


@scipy_function("FresnelCos", "fresnel", lambda out, x: cos(x * x * (math.pi / 2)), "inexact", output=1)
def fresnel_cos(x: Operand, name: str | None = None) -> Tensor:
    """Return the integral of `cos(pi * t ** 2 / 2)` from 0 to `x`. It needs SciPy."""
