"""Bessel and Airy functions of a real argument. There is no derivative in a Bessel function's order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from eagercy._base.typing import Operand
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.value.tensor import Tensor
from eagercy._ops.complex_parts import sign
from eagercy._ops.rounding import TRUNC
from eagercy._ops.scipy_special.define import missing, scipy_function, scipy_op
from eagercy._ops.selection import SELECT


def _scaled_slope(out: Tensor, v: Any, x: Tensor, grows: bool, closed_form: Tensor) -> Tensor:
    """Return the slope of an exponentially scaled function, from Hankel's expansion where the closed form cancels."""
    step = (-0.125 if grows else 0.125) / abs(x)
    term, series, weighted = 1.0, 1.0, 0.5
    for k in range(1, 9):
        term = term * step * ((4 * v * v - (2 * k - 1) ** 2) / k)
        series, weighted = series + term, weighted + term * (k + 0.5)
    return SELECT(abs(x) > 100 * (1 + v * v), -out * weighted / (series * x), closed_form)


def _of_any_order(name: str, ufunc: str, slope: Callable[..., Tensor]) -> OpDef:
    """Define an op from `slope(out, v, x, below, above)`, which gets the functions of the orders v - 1 and v + 1."""

    def partials(out: Tensor, v: Tensor, x: Tensor) -> tuple[Any, Tensor]:
        v = TRUNC(v) if ufunc in ("yn", "kn") else v  # As SciPy does.
        return missing(ufunc, "order"), slope(out, v, x, op(v - 1, x), op(v + 1, x))

    op = scipy_op(name, ufunc, partials, "v x")
    return op


JV = _of_any_order("BesselJv", "jv", lambda out, v, x, below, above: (below - above) / 2)
YV = _of_any_order("BesselYv", "yv", lambda out, v, x, below, above: (below - above) / 2)
IV = _of_any_order("BesselIv", "iv", lambda out, v, x, below, above: (below + above) / 2)
_of_any_order("BesselKv", "kv", lambda out, v, x, below, above: (below + above) / -2)
_of_any_order("BesselYn", "yn", lambda out, v, x, below, above: (below - above) / 2)
_of_any_order("BesselKn", "kn", lambda out, v, x, below, above: (below + above) / -2)
IVE = _of_any_order(
    "BesselIve",
    "ive",
    lambda out, v, x, below, above: _scaled_slope(out, v, x, True, (below + above) / 2 - sign(x) * out),
)
_of_any_order(
    "BesselKve", "kve", lambda out, v, x, below, above: _scaled_slope(out, v, x, False, out - (below + above) / 2)
)

AIRY_AI: OpDef = scipy_op("AiryAi", "airy", lambda out, x: AIRY_AI_SLOPE(x), dtypes="inexact")
AIRY_AI_SLOPE: OpDef = scipy_op("AiryAiSlope", "airy", lambda out, x: x * AIRY_AI(x), dtypes="inexact", output=1)
AIRY_BI: OpDef = scipy_op("AiryBi", "airy", lambda out, x: AIRY_BI_SLOPE(x), dtypes="inexact", output=2)
AIRY_BI_SLOPE: OpDef = scipy_op("AiryBiSlope", "airy", lambda out, x: x * AIRY_BI(x), dtypes="inexact", output=3)


def _j1_slope(out: Tensor, x: Tensor) -> Tensor:
    return (bessel_j0(x) - JV(2, x)) / 2


def _i1e_slope(out: Tensor, x: Tensor) -> Tensor:
    return _scaled_slope(out, 1, x, True, (bessel_i0e(x) + IVE(2, x)) / 2 - sign(x) * out)


def _k1e_slope(out: Tensor, x: Tensor) -> Tensor:
    return _scaled_slope(out, 1, x, False, out * (1 - 1 / x) - bessel_k0e(x))


@scipy_function("BesselJ0", "j0", lambda out, x: -bessel_j1(x))
def bessel_j0(x: Operand, name: str | None = None) -> Tensor:
    """Return the Bessel function of the first kind and order 0. It needs SciPy."""


@scipy_function("BesselJ1", "j1", _j1_slope)
def bessel_j1(x: Operand, name: str | None = None) -> Tensor:
    """Return the Bessel function of the first kind and order 1. It needs SciPy."""


@scipy_function("BesselY0", "y0", lambda out, x: -bessel_y1(x))
def bessel_y0(x: Operand, name: str | None = None) -> Tensor:
    """Return the Bessel function of the second kind and order 0. It needs SciPy."""


@scipy_function("BesselY1", "y1", lambda out, x: bessel_y0(x) - out / x)
def bessel_y1(x: Operand, name: str | None = None) -> Tensor:
    """Return the Bessel function of the second kind and order 1. It needs SciPy."""


@scipy_function("BesselI0", "i0", lambda out, x: bessel_i1(x))
def bessel_i0(x: Operand, name: str | None = None) -> Tensor:
    """Return the modified Bessel function of the first kind and order 0. It needs SciPy."""


@scipy_function("BesselI1", "i1", lambda out, x: (bessel_i0(x) + IV(2, x)) / 2)
def bessel_i1(x: Operand, name: str | None = None) -> Tensor:
    """Return the modified Bessel function of the first kind and order 1. It needs SciPy."""


@scipy_function("BesselK0", "k0", lambda out, x: -bessel_k1(x))
def bessel_k0(x: Operand, name: str | None = None) -> Tensor:
    """Return the modified Bessel function of the second kind and order 0. It needs SciPy."""


@scipy_function("BesselK1", "k1", lambda out, x: -bessel_k0(x) - out / x)
def bessel_k1(x: Operand, name: str | None = None) -> Tensor:
    """Return the modified Bessel function of the second kind and order 1. It needs SciPy."""


@scipy_function("BesselI0e", "i0e", lambda out, x: _scaled_slope(out, 0, x, True, bessel_i1e(x) - sign(x) * out))
def bessel_i0e(x: Operand, name: str | None = None) -> Tensor:
    """Return `bessel_i0(x) * exp(-abs(x))`, which stays in range for large `x`. It needs SciPy."""


@scipy_function("BesselI1e", "i1e", _i1e_slope)
def bessel_i1e(x: Operand, name: str | None = None) -> Tensor:
    """Return `bessel_i1(x) * exp(-abs(x))`, which stays in range for large `x`. It needs SciPy."""


@scipy_function("BesselK0e", "k0e", lambda out, x: _scaled_slope(out, 0, x, False, out - bessel_k1e(x)))
def bessel_k0e(x: Operand, name: str | None = None) -> Tensor:
    """Return `bessel_k0(x) * exp(x)`, which stays in range for large `x`. It needs SciPy."""


@scipy_function("BesselK1e", "k1e", _k1e_slope)
def bessel_k1e(x: Operand, name: str | None = None) -> Tensor:
    """Return `bessel_k1(x) * exp(x)`, which stays in range for large `x`. It needs SciPy."""
