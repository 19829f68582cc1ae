"""Exponential, trigonometric and elliptic integrals, hypergeometric functions, and Lambert's W."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from eagercy._base.typing import Operand
from eagercy._define.define import define_op
from eagercy._ext.batch.level import broadcasting
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import broadcast
from eagercy._ops.arithmetic import ZERO_DIV, ZERO_MUL, polyval
from eagercy._ops.exponential import exp, log
from eagercy._ops.scipy_special.define import missing, scipy_function, scipy_kernel, scipy_op
from eagercy._ops.selection import SELECT, maximum
from eagercy._ops.trigonometric import cos, cosh, sin, sinh

# Power series, from the highest power down, for where a closed form is 0 / 0 or its derivatives cancel.
_SINHC = [1 / math.factorial(2 * k + 1) for k in reversed(range(10))]  # sinh(x) / x, in x ** 2.
_LOG1P_RATIO = [(-1) ** k / (k + 1) for k in reversed(range(20))]  # log1p(x) / x.


def _expn_slopes(out: Tensor, n: Tensor, x: Tensor) -> tuple[Any, Tensor]:
    return missing("expn", "order"), -SELECT(n < 1, out * (1 + 1 / x), EXPN(maximum(n - 1, 0), x))


def _spence_slope(out: Tensor, x: Tensor) -> Tensor:
    return SELECT(abs(x - 1) < 0.1, -polyval(_LOG1P_RATIO, x - 1), log(x) / (1 - x))


EXPN: OpDef = scipy_op("Expn", "expn", _expn_slopes, "n x")
scipy_op("Exp1", "exp1", lambda out, x: -exp(-x) / x, dtypes="inexact")
scipy_op("SinIntegral", "sici", lambda out, x: SELECT(abs(x) < 1, polyval(_SINHC, -x * x), sin(x) / x), "x", "inexact")
scipy_op("CosIntegral", "sici", lambda out, x: cos(x) / x, dtypes="inexact", output=1)
scipy_op(
    "SinhIntegral", "shichi", lambda out, x: SELECT(abs(x) < 1, polyval(_SINHC, x * x), sinh(x) / x), "x", "inexact"
)
scipy_op("CoshIntegral", "shichi", lambda out, x: cosh(x) / x, dtypes="inexact", output=1)


@scipy_function("Expint", "expi", lambda out, x: exp(x) / x, "inexact")
def expint(x: Operand, name: str | None = None) -> Tensor:
    """Return the exponential integral Ei, of `exp(t) / t` from minus infinity to `x`. It needs SciPy."""


@scipy_function("Spence", "spence", _spence_slope, "inexact")
def spence(x: Operand, name: str | None = None) -> Tensor:
    """Return Spence's function, the integral of `log(t) / (1 - t)` from 1 to `x`. It needs SciPy."""


def _hypergeometric(name: str, ufunc: str, parameters: str, factor: Any) -> OpDef:
    """Define a function whose slope is `factor(*parameters)` times itself with each parameter raised by 1."""

    def partials(out: Tensor, *inputs: Tensor) -> list[Any]:
        *given, x = inputs
        slope = ZERO_MUL(factor(*given), op(*(each + 1 for each in given), x))
        return [*(missing(ufunc, f"parameter {each}") for each in parameters.split()), slope]

    op = scipy_op(name, ufunc, partials, f"{parameters} x")
    return op


_hypergeometric("Hyp0F1", "hyp0f1", "b", lambda b: 1 / b)
_hypergeometric("Hyp1F1", "hyp1f1", "a b", lambda a, b: ZERO_DIV(a, b))
_hypergeometric("HypU", "hyperu", "a b", lambda a, b: -a)
HYP_2F1 = _hypergeometric("Hyp2F1", "hyp2f1", "a b c", lambda a, b, c: ZERO_DIV(a * b, c))


def _first_kind_slope(out: Tensor, m: Tensor) -> Tensor:
    # Near 0 the closed forms are 0 / 0.
    near = abs(m) < 0.5
    series = HYP_2F1(1.5, 1.5, 2, SELECT(near, m, 0)) * (math.pi / 8)
    return SELECT(near, series, (ELLIPTIC_E(m) / (1 - m) - out) / (2 * m))


def _second_kind_slope(out: Tensor, m: Tensor) -> Tensor:
    near = abs(m) < 0.5
    series = HYP_2F1(0.5, 1.5, 2, SELECT(near, m, 0)) * (-math.pi / 8)
    return SELECT(near, series, (out - ELLIPTIC_K(m)) / (2 * m))


ELLIPTIC_K: OpDef = scipy_op("EllipticK", "ellipk", _first_kind_slope, "m")
ELLIPTIC_E: OpDef = scipy_op("EllipticE", "ellipe", _second_kind_slope, "m")


def _wright_omega_slope(out: Tensor, x: Tensor) -> Tensor:
    # The two forms are equal. Each has accurate derivatives on its own side.
    return SELECT(abs(out) < 1, out / (1 + out), 1 / (1 + 1 / out))


LAMBERT_W = define_op(
    "LambertW",
    inputs=["z: T", "k: int64", "tol: float64"],
    outputs=["out: T"],
    attrs=["T: {complex}"],
    kernel=scipy_kernel("_lambertw", loop=[np.dtype(each) for each in ("complex128", "long", "float64")]),
    infer=broadcast,
    batching=broadcasting,
    partials=lambda out, z, k, tol: (exp(-out) / (1 + out), None, None),
)
scipy_op("WrightOmega", "wrightomega", _wright_omega_slope, dtypes="inexact")
