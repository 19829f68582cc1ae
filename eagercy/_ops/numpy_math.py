"""Elementwise ops that NumPy and the Array API have, and TensorFlow lacks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from eagercy._define.define import elementwise
from eagercy._ext.dispatch.elementwise import Elementwise
from eagercy._ext.value.tensor import Tensor
from eagercy._ops.arithmetic import over
from eagercy._ops.complex_parts import SIGN
from eagercy._ops.selection import SELECT
from eagercy._ops.special import SIGMOID


def _shares(out: Tensor, x: Tensor, y: Tensor) -> tuple[Any, Any]:
    # Equal infinities have no difference, and share equally.
    gap = SELECT((x == y) & (abs(x) == math.inf), 0, x - y)
    return SIGMOID(gap), SIGMOID(-gap)


LOG2 = elementwise("Log2", Elementwise(np.log2), "inexact", lambda out, x: over(x * math.log(2)))
LOG10 = elementwise("Log10", Elementwise(np.log10), "inexact", lambda out, x: over(x * math.log(10)))
EXP2 = elementwise("Exp2", Elementwise(np.exp2), "inexact", lambda out, x: out * math.log(2))
CBRT = elementwise("Cbrt", Elementwise(np.cbrt), "floating", lambda out, x: over(3 * out * out))
LOG_ADD_EXP = elementwise("LogAddExp", Elementwise(np.logaddexp), "floating", _shares, inputs="x y")
SIGN_BIT = elementwise("SignBit", Elementwise(np.signbit), "floating", None, output="bool")
COPY_SIGN = elementwise(
    "CopySign", Elementwise(np.copysign), "floating", lambda out, x, y: (SIGN(x) * SIGN(out), 0), inputs="x y"
)
