"""The error, gamma and logistic functions."""

from __future__ import annotations

import math

from eagercy._base.typing import Operand
from eagercy._define.define import elementwise
from eagercy._ext.dispatch.elementwise import Elementwise
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.tensor import Tensor
from eagercy._ops.arithmetic import SQUARE, ZERO_MUL, over
from eagercy._ops.exponential import EXP

_ERF_SLOPE = 2 / math.sqrt(math.pi)

ERF = elementwise("Erf", Elementwise(own="erf"), "floating", lambda out, x: EXP(-x * x) * _ERF_SLOPE)
ERFC = elementwise("Erfc", Elementwise(own="erfc"), "floating", lambda out, x: EXP(-x * x) * -_ERF_SLOPE)
POLYGAMMA: OpDef = elementwise(
    "Polygamma", Elementwise(own="polygamma"), "floating", lambda out, a, x: (None, POLYGAMMA(a + 1, x)), inputs="a x"
)
DIGAMMA = elementwise("Digamma", Elementwise(own="digamma"), "floating", lambda out, x: POLYGAMMA(1, x))
LGAMMA = elementwise("Lgamma", Elementwise(own="lgamma"), "floating", lambda out, x: DIGAMMA(x))
SIGMOID_GRAD: OpDef = elementwise(
    "SigmoidGrad",
    Elementwise(own="sigmoid_grad"),
    "floating",
    lambda out, y, dy: (ZERO_MUL(dy, 1 - (y + y)), lambda g: SIGMOID_GRAD(y, g)),
    inputs="y dy",
)
SIGMOID = elementwise("Sigmoid", Elementwise(own="sigmoid"), "floating", lambda out, x: lambda g: SIGMOID_GRAD(out, g))
LOG_SIGMOID = elementwise("LogSigmoid", Elementwise(own="log_sigmoid"), "floating", lambda out, x: SIGMOID(-x))
SOFTPLUS = elementwise(
    "Softplus", Elementwise(own="softplus"), "floating", lambda out, x: SIGMOID(x), inputs="features"
)
SOFTSIGN = elementwise(
    "Softsign", Elementwise(own="softsign"), "floating", lambda out, x: over(SQUARE(1 + abs(x))), inputs="features"
)


@fast(ERF)
def erf(x: Operand, name: str | None = None) -> Tensor:
    """Return the error function."""
    return ERF(x)


@fast(ERFC)
def erfc(x: Operand, name: str | None = None) -> Tensor:
    """Return `1 - erf(x)`, which stays accurate for large `x`."""
    return ERFC(x)


@fast(LGAMMA)
def lgamma(x: Operand, name: str | None = None) -> Tensor:
    """Return the logarithm of the gamma function's magnitude."""
    return LGAMMA(x)


@fast(DIGAMMA)
def digamma(x: Operand, name: str | None = None) -> Tensor:
    """Return the derivative of `lgamma`."""
    return DIGAMMA(x)


@fast(POLYGAMMA)
def polygamma(a: Operand, x: Operand, name: str | None = None) -> Tensor:
    """Return derivative number `a` of `digamma`. It is NaN unless `a` is a whole number from 0 up."""
    return POLYGAMMA(a, x)


@fast(SIGMOID)
def sigmoid(x: Operand, name: str | None = None) -> Tensor:
    """Return `1 / (1 + exp(-x))`."""
    tensor = convert_to_tensor(x)
    if tensor.dtype.is_integer:
        return SIGMOID(x)  # The op takes plain integers as floats, and refuses integer tensors.
    return 1 / (1 + EXP(-tensor)) if tensor.dtype.is_complex else SIGMOID(tensor)


@fast(LOG_SIGMOID)
def log_sigmoid(x: Operand, name: str | None = None) -> Tensor:
    """Return `log(sigmoid(x))`, which stays finite for very negative `x`."""
    return LOG_SIGMOID(x)


@fast(SOFTPLUS)
def softplus(features: Operand, name: str | None = None) -> Tensor:
    """Return `log(1 + exp(features))`, without overflow."""
    return SOFTPLUS(features)


@fast(SOFTSIGN)
def softsign(features: Operand, name: str | None = None) -> Tensor:
    """Return `features / (1 + abs(features))`."""
    return SOFTSIGN(features)
