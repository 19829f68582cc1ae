"""Elementwise ops that NumPy and the Array API have, and TensorFlow lacks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from eagercy._base.typing import Operand
from eagercy._define.elementwise import elementwise, elementwise_op
from eagercy._ext.value.tensor import Tensor
from eagercy._ops.arithmetic import divide_by
from eagercy._ops.complex_parts import SIGN
from eagercy._ops.selection import SELECT
from eagercy._ops.special import SIGMOID


def _logaddexp_slopes(out: Tensor, x: Tensor, y: Tensor) -> tuple[Any, Any]:
    # Equal infinities have no difference, and share equally.
    difference = SELECT((x == y) & (abs(x) == math.inf), 0, x - y)
    return SIGMOID(difference), SIGMOID(-difference)


EXP2 = elementwise_op("Exp2", np.exp2, "inexact", lambda out, x: out * math.log(2))
CBRT = elementwise_op("Cbrt", np.cbrt, "floating", lambda out, x: divide_by(3 * out * out))


@elementwise("Log2", np.log2, "inexact", lambda out, x: divide_by(x * math.log(2)))
def log2(x: Operand, name: str | None = None) -> Tensor:
    """Return the logarithm to base 2."""


@elementwise("Log10", np.log10, "inexact", lambda out, x: divide_by(x * math.log(10)))
def log10(x: Operand, name: str | None = None) -> Tensor:
    """Return the logarithm to base 10."""


@elementwise("LogAddExp", np.logaddexp, "floating", _logaddexp_slopes)
def logaddexp(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `log(exp(x) + exp(y))`, without overflow."""


@elementwise("SignBit", np.signbit, "floating", None, output="bool")
def signbit(x: Operand, name: str | None = None) -> Tensor:
    """Return where the sign bit is set, as it is in -0."""


@elementwise("CopySign", np.copysign, "floating", lambda out, x, y: (SIGN(x) * SIGN(out), 0))
def copysign(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return the magnitude of `x` with the sign of `y`."""
