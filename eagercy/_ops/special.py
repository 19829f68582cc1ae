"""The error, gamma and logistic functions."""

from __future__ import annotations

import math

from eagercy._base.typing import Operand
from eagercy._define.elementwise import elementwise, elementwise_op
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.tensor import Tensor
from eagercy._ops.arithmetic import ZERO_MUL, divide_by, square
from eagercy._ops.exponential import exp

ERF_SLOPE = 2 / math.sqrt(math.pi)

SIGMOID_GRAD: OpDef = elementwise_op(
    "SigmoidGrad",
    "sigmoid_grad",
    "floating",
    lambda out, y, dy: (ZERO_MUL(dy, 1 - (y + y)), lambda g: SIGMOID_GRAD(y, g)),
    inputs="y dy",
    kind="chain",
)
SIGMOID = elementwise_op("Sigmoid", "sigmoid", "floating", lambda out, x: lambda g: SIGMOID_GRAD(out, g))


@elementwise("Erf", "erf", "floating", lambda out, x: exp(-x * x) * ERF_SLOPE)
def erf(x: Operand, name: str | None = None) -> Tensor:
    """Return the error function."""


@elementwise("Erfc", "erfc", "floating", lambda out, x: exp(-x * x) * -ERF_SLOPE)
def erfc(x: Operand, name: str | None = None) -> Tensor:
    """Return `1 - erf(x)`, which stays accurate for large `x`."""


@elementwise("Lgamma", "lgamma", "floating", lambda out, x: digamma(x))
def lgamma(x: Operand, name: str | None = None) -> Tensor:
    """Return the logarithm of the gamma function's magnitude."""


@elementwise("Digamma", "digamma", "floating", lambda out, x: polygamma(1, x))
def digamma(x: Operand, name: str | None = None) -> Tensor:
    """Return the derivative of `lgamma`."""


@elementwise("Polygamma", "polygamma", "floating", lambda out, a, x: (None, polygamma(a + 1, x)))
def polygamma(a: Operand, x: Operand, name: str | None = None) -> Tensor:
    """Return derivative number `a` of `digamma`. It is NaN unless `a` is a whole number from 0 up."""


@fast(SIGMOID)
def sigmoid(x: Operand, name: str | None = None) -> Tensor:
    """Return `1 / (1 + exp(-x))`.

    >>> ec.sigmoid([-1.0, 0.0, 1.0]).numpy().round(3)
    array([0.269, 0.5  , 0.731], dtype=float32)
    """
    tensor = convert_to_tensor(x)
    if tensor.dtype.is_integer:
        return SIGMOID(x)  # The op takes plain integers as floats, and refuses integer tensors.
    return 1 / (1 + exp(-tensor)) if tensor.dtype.is_complex else SIGMOID(tensor)


@elementwise("LogSigmoid", "log_sigmoid", "floating", lambda out, x: SIGMOID(-x))
def log_sigmoid(x: Operand, name: str | None = None) -> Tensor:
    """Return `log(sigmoid(x))`, which stays finite for very negative `x`."""


@elementwise("Softplus", "softplus", "floating", lambda out, x: SIGMOID(x))
def softplus(features: Operand, name: str | None = None) -> Tensor:
    """Return `log(1 + exp(features))`, without overflow."""


@elementwise("Softsign", "softsign", "floating", lambda out, x: divide_by(square(1 + abs(x))))
def softsign(features: Operand, name: str | None = None) -> Tensor:
    """Return `features / (1 + abs(features))`."""
