"""Powers, exponentials and logarithms."""

from __future__ import annotations

from typing import Any

import numpy as np

from eagercy._base.typing import Operand
from eagercy._define.define import elementwise
from eagercy._ext.dispatch.elementwise import Elementwise
from eagercy._ext.dispatch.entry import fast, set_operator
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.dispatch.operands import convert_to_tensor, convert_together
from eagercy._ext.ops import pointwise as kernels
from eagercy._ext.value.tensor import Tensor
from eagercy._ops.arithmetic import MUL_NO_NAN, ZERO_DIV, ZERO_MUL, over
from eagercy._ops.selection import SELECT


def _power_slopes(out: Tensor, x: Tensor, y: Tensor) -> tuple[Any, Any]:
    has_no_log = x == 0 if x.dtype.is_complex else x <= 0
    return ZERO_MUL(y, POW(x, y - 1)), ZERO_MUL(out, LOG(SELECT(has_no_log, 1, x)))


POW: OpDef = elementwise("Pow", kernels.Power(), "numeric", _power_slopes, inputs="x y")
SQRT = elementwise("Sqrt", Elementwise(np.sqrt), "inexact", lambda out, x: over(out + out))
RSQRT = elementwise("Rsqrt", Elementwise(own="rsqrt"), "floating", lambda out, x: ZERO_DIV(out * -0.5, x))
EXP = elementwise("Exp", Elementwise(np.exp), "inexact", lambda out, x: out)
EXPM1 = elementwise("Expm1", Elementwise(np.expm1), "inexact", lambda out, x: EXP(x))
LOG: OpDef = elementwise("Log", Elementwise(np.log), "inexact", lambda out, x: over(x))
LOG1P: OpDef = elementwise("Log1p", Elementwise(np.log1p), "inexact", lambda out, x: over(1 + x))
XLOGY = elementwise(
    "Xlogy", Elementwise(own="xlogy"), "floating", lambda out, x, y: (LOG(y), ZERO_DIV(x, y)), inputs="x y"
)
XLOG1PY = elementwise(
    "Xlog1py",
    Elementwise(own="xlog1py"),
    "floating",
    lambda out, x, y: (LOG1P(y), ZERO_DIV(x, 1 + y)),
    inputs="x y",
)


@fast(POW)
def pow(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x ** y`. An integer to a negative power is an error."""
    return POW(x, y)


@fast(SQRT)
def sqrt(x: Operand, name: str | None = None) -> Tensor:
    """Return the square root."""
    return SQRT(x)


@fast(RSQRT)
def rsqrt(x: Operand, name: str | None = None) -> Tensor:
    """Return `1 / sqrt(x)`."""
    tensor = convert_to_tensor(x)
    if tensor.dtype.is_integer:
        return RSQRT(x)  # The op takes plain integers as floats, and refuses integer tensors.
    return 1 / SQRT(tensor) if tensor.dtype.is_complex else RSQRT(tensor)


@fast(EXP)
def exp(x: Operand, name: str | None = None) -> Tensor:
    """Return e to the power `x`."""
    return EXP(x)


@fast(EXPM1)
def expm1(x: Operand, name: str | None = None) -> Tensor:
    """Return `exp(x) - 1`, which stays accurate near 0."""
    return EXPM1(x)


@fast(LOG)
def log(x: Operand, name: str | None = None) -> Tensor:
    """Return the natural logarithm."""
    return LOG(x)


@fast(LOG1P)
def log1p(x: Operand, name: str | None = None) -> Tensor:
    """Return `log(1 + x)`, which stays accurate near 0."""
    return LOG1P(x)


@fast(XLOGY)
def xlogy(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return 0 where `x` is 0, and `x * log(y)` elsewhere."""
    x, y = convert_together(x, y)
    return MUL_NO_NAN(LOG(y), x) if x.dtype.is_complex else XLOGY(x, y)


@fast(XLOG1PY)
def xlog1py(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return 0 where `x` is 0, and `x * log1p(y)` elsewhere."""
    x, y = convert_together(x, y)
    return MUL_NO_NAN(LOG1P(y), x) if x.dtype.is_complex else XLOG1PY(x, y)


set_operator("pow", pow)
