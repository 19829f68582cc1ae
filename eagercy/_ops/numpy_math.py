"""Elementwise ops that NumPy and the Array API have, and TensorFlow lacks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from eagercy._define.elementwise import elementwise_op
from eagercy._ext.value.tensor import Tensor
from eagercy._ops.arithmetic import over
from eagercy._ops.complex_parts import SIGN
from eagercy._ops.selection import SELECT
from eagercy._ops.special import SIGMOID


def _shares(out: Tensor, x: Tensor, y: Tensor) -> tuple[Any, Any]:
    # Equal infinities have no difference, and share equally.
    gap = SELECT((x == y) & (abs(x) == math.inf), 0, x - y)
    return SIGMOID(gap), SIGMOID(-gap)


LOG2 = elementwise_op("Log2", np.log2, "inexact", lambda out, x: over(x * math.log(2)))
LOG10 = elementwise_op("Log10", np.log10, "inexact", lambda out, x: over(x * math.log(10)))
EXP2 = elementwise_op("Exp2", np.exp2, "inexact", lambda out, x: out * math.log(2))
CBRT = elementwise_op("Cbrt", np.cbrt, "floating", lambda out, x: over(3 * out * out))
LOG_ADD_EXP = elementwise_op("LogAddExp", np.logaddexp, "floating", _shares, inputs="x y")
SIGN_BIT = elementwise_op("SignBit", np.signbit, "floating", None, output="bool")
COPY_SIGN = elementwise_op(
    "CopySign", np.copysign, "floating", lambda out, x, y: (SIGN(x) * SIGN(out), 0), inputs="x y"
)
