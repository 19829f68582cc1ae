"""Logistic functions, entropies, robust losses and power transforms."""

from __future__ import annotations

import math
from typing import Any

from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.value.tensor import Tensor
from eagercy._ops.arithmetic import ZERO_DIV, ZERO_MUL, divide_by, polyval
from eagercy._ops.exponential import XLOG1PY, exp, log, log1p, pow
from eagercy._ops.scipy_special.define import scipy_op
from eagercy._ops.selection import SELECT, maximum, minimum
from eagercy._ops.trigonometric import HYPOT, sin

# The power series of the slope of exprel, from the highest power down.
_EXPREL_SLOPE = [(k + 1) / math.factorial(k + 2) for k in reversed(range(20))]


def _log_ratio(x: Tensor, y: Tensor) -> Tensor:
    """Return `log(x / y)` with no quotient that could overflow, and accurately near 0."""
    return SELECT(abs(x - y) < y / 2, log1p((x - y) / y), log(x) - log(y))


def _pseudo_huber_slopes(out: Tensor, delta: Tensor, r: Tensor) -> tuple[Tensor, Tensor]:
    root = HYPOT(r / delta, 1)
    excess = out / (delta * delta)  # It is root - 1.
    return delta * excess * (excess / root), r / root


def _exprel_slope(out: Tensor, x: Tensor) -> Tensor:
    return SELECT(abs(x) < 1, polyval(_EXPREL_SLOPE, x), (exp(x) - out) / x)


def _box_cox(name: str, ufunc: str, logarithm: Any, power: Any) -> None:
    """Define a transform, `(power(x, lmbda) - 1) / lmbda`, and its inverse."""

    def partials(out: Tensor, x: Tensor, lmbda: Tensor) -> tuple[Tensor, Tensor]:
        log_x = logarithm(x)
        exponent = lmbda * log_x
        series = log_x * log_x * polyval(_EXPREL_SLOPE, exponent)
        in_lmbda = SELECT(abs(exponent) < 1, series, (ZERO_MUL(exp(exponent), log_x) - out) / lmbda)
        return power(x, lmbda - 1), in_lmbda

    def inverse_partials(out: Tensor, y: Tensor, lmbda: Tensor) -> tuple[Any, Tensor]:
        in_x, in_lmbda = partials(y, out, lmbda)
        return divide_by(in_x), -ZERO_DIV(in_lmbda, in_x)

    scipy_op(name, ufunc, partials, "x lmbda")
    scipy_op(f"{name}Inverse", f"inv_{ufunc}", inverse_partials, "y lmbda")


# Sigmoid's own rule reads only its result, which rounds to 1 long before the slope vanishes.
EXPIT: OpDef = scipy_op("Expit", "expit", lambda out, x: out * EXPIT(-x))
scipy_op("LogExpit", "log_expit", lambda out, x: EXPIT(-x))
scipy_op("Logit", "logit", lambda out, x: divide_by(x * (1 - x)))
scipy_op("Entropy", "entr", lambda out, x: -1 - log(x))
scipy_op("RelativeEntropy", "rel_entr", lambda out, x, y: (_log_ratio(x, y) + 1, -ZERO_DIV(x, y)), "x y")
scipy_op("KlDivergence", "kl_div", lambda out, x, y: (_log_ratio(x, y), (y - x) / y), "x y")
scipy_op(
    "Huber", "huber", lambda out, delta, r: (maximum(abs(r) - delta, 0), minimum(maximum(r, -delta), delta)), "delta r"
)
scipy_op("PseudoHuber", "pseudo_huber", _pseudo_huber_slopes, "delta r")
scipy_op("Exprel", "exprel", _exprel_slope)
scipy_op("Exp10", "exp10", lambda out, x: out * math.log(10))
scipy_op("Cosm1", "cosm1", lambda out, x: -sin(x))
_box_cox("BoxCox", "boxcox", log, pow)
_box_cox("BoxCox1p", "boxcox1p", log1p, lambda x, p: exp(XLOG1PY(p, x)))
