"""Powers, exponentials and logarithms."""

from __future__ import annotations

from typing import Any

import numpy as np

from eagercy._base.typing import Operand
from eagercy._define.elementwise import elementwise, elementwise_op
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.dispatch.operands import convert_to_tensor, convert_together
from eagercy._ext.ops import pointwise as kernels
from eagercy._ext.value.tensor import Tensor
from eagercy._ops.arithmetic import ZERO_DIV, ZERO_MUL, divide_by, multiply_no_nan
from eagercy._ops.selection import SELECT


def _power_slopes(out: Tensor, x: Tensor, y: Tensor) -> tuple[Any, Any]:
    has_no_log = x == 0 if x.dtype.is_complex else x <= 0
    return ZERO_MUL(y, pow(x, y - 1)), ZERO_MUL(out, log(SELECT(has_no_log, 1, x)))


RSQRT = elementwise_op("Rsqrt", "rsqrt", "floating", lambda out, x: ZERO_DIV(out * -0.5, x))
XLOGY = elementwise_op("Xlogy", "xlogy", "floating", lambda out, x, y: (log(y), ZERO_DIV(x, y)), inputs="x y")
XLOG1PY = elementwise_op(
    "Xlog1py", "xlog1py", "floating", lambda out, x, y: (log1p(y), ZERO_DIV(x, 1 + y)), inputs="x y"
)


@elementwise("Pow", kernels.Power(), "numeric", _power_slopes)
def pow(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x ** y`. An integer to a negative power is an error.

    >>> ec.pow([2, 3], [3, 2]).tolist()
    [8, 9]
    """


@elementwise("Sqrt", np.sqrt, "inexact", lambda out, x: divide_by(out + out))
def sqrt(x: Operand, name: str | None = None) -> Tensor:
    """Return the square root.

    >>> ec.sqrt([4.0, 9.0]).tolist()
    [2.0, 3.0]
    """


@fast(RSQRT)
def rsqrt(x: Operand, name: str | None = None) -> Tensor:
    """Return `1 / sqrt(x)`."""
    tensor = convert_to_tensor(x)
    if tensor.dtype.is_integer:
        return RSQRT(x)  # The op takes plain integers as floats, and refuses integer tensors.
    return 1 / sqrt(tensor) if tensor.dtype.is_complex else RSQRT(tensor)


@elementwise("Exp", np.exp, "inexact", lambda out, x: out)
def exp(x: Operand, name: str | None = None) -> Tensor:
    """Return e to the power `x`.

    >>> ec.exp([0.0, 1.0]).numpy().round(3)
    array([1.   , 2.718], dtype=float32)
    """


@elementwise("Expm1", np.expm1, "inexact", lambda out, x: exp(x))
def expm1(x: Operand, name: str | None = None) -> Tensor:
    """Return `exp(x) - 1`, which stays accurate near 0."""


@elementwise("Log", np.log, "inexact", lambda out, x: divide_by(x))
def log(x: Operand, name: str | None = None) -> Tensor:
    """Return the natural logarithm.

    >>> ec.math.log([1.0, 10.0]).numpy().round(3)
    array([0.   , 2.303], dtype=float32)
    """


@elementwise("Log1p", np.log1p, "inexact", lambda out, x: divide_by(1 + x))
def log1p(x: Operand, name: str | None = None) -> Tensor:
    """Return `log(1 + x)`, which stays accurate near 0."""


@fast(XLOGY)
def xlogy(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return 0 where `x` is 0, and `x * log(y)` elsewhere."""
    x, y = convert_together(x, y)
    return multiply_no_nan(log(y), x) if x.dtype.is_complex else XLOGY(x, y)


@fast(XLOG1PY)
def xlog1py(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return 0 where `x` is 0, and `x * log1p(y)` elsewhere."""
    x, y = convert_together(x, y)
    return multiply_no_nan(log1p(y), x) if x.dtype.is_complex else XLOG1PY(x, y)
