"""Exponentials, logarithms and hyperbolic functions."""

from __future__ import annotations

import numpy as np

from eagercy._ext.elementwise import Elementwise
from eagercy._ext.entries import fast
from eagercy._ext.tensor import Tensor
from eagercy._registry import elementwise
from eagercy._typing import Operand

EXP = elementwise("Exp", Elementwise(np.exp), "inexact", lambda out, x: out)
LOG = elementwise("Log", Elementwise(np.log), "inexact", lambda out, x: 1 / x)
TANH = elementwise("Tanh", Elementwise(np.tanh), "inexact", lambda out, x: 1 - out * out)


@fast(EXP)
def exp(x: Operand, name: str | None = None) -> Tensor:
    """Return e to the power `x`."""
    return EXP(x)


@fast(LOG)
def log(x: Operand, name: str | None = None) -> Tensor:
    """Return the natural logarithm."""
    return LOG(x)


@fast(TANH)
def tanh(x: Operand, name: str | None = None) -> Tensor:
    """Return the hyperbolic tangent."""
    return TANH(x)
