"""The elementwise parts of neural networks: activations, biases and the logistic loss."""

from __future__ import annotations

import math
from typing import Any

from eagercy._base.typing import Operand
from eagercy._define import batching
from eagercy._define.elementwise import elementwise, elementwise_op
from eagercy._ext.batch.level import broadcasting
from eagercy._ext.dispatch.apply import dispatch
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.dispatch.opdef import Op, OpDef, prepare
from eagercy._ext.dispatch.operands import convert_to_tensor, convert_together
from eagercy._ext.ops import pointwise as kernels
from eagercy._ext.value.tensor import Tensor
from eagercy._ops.arithmetic import ZERO_MUL, add
from eagercy._ops.basic import cast, reshape
from eagercy._ops.exponential import exp
from eagercy._ops.selection import SELECT, minimum
from eagercy._ops.special import SIGMOID, erfc
from eagercy.errors import InvalidArgumentError

_SELU_SCALE, _SELU_SCALE_ALPHA = 1.0507009873554805, 1.7580993408473768
# The tanh form of gelu is x * sigmoid(x * (a + b * x ** 2)).
_GELU_A = math.sqrt(8 / math.pi)
_GELU_B = 0.044715 * _GELU_A


def _gelu_slope(out: Tensor, x: Tensor) -> Tensor:
    return erfc(x * -math.sqrt(0.5)) * 0.5 + ZERO_MUL(x, exp(x * x * -0.5)) * math.sqrt(0.5 / math.pi)


def _gelu_tanh_slope(out: Tensor, x: Tensor) -> Tensor:
    term = x * x * _GELU_B
    gate = x * (term + _GELU_A)
    return SIGMOID(gate) + ZERO_MUL(ZERO_MUL(out, SIGMOID(-gate)), term * 3 + _GELU_A)


RELU_GRAD: OpDef = elementwise_op(
    "ReluGrad",
    "relu_grad",
    "floating",
    lambda out, dy, x: (lambda g: RELU_GRAD(g, x), 0),
    inputs="gradients features",
    kind="chain",
)
LEAKY_RELU = elementwise_op(
    "LeakyRelu",
    "leaky_relu",
    "floating",
    lambda out, x, alpha: (SELECT(x > 0, 1, alpha), minimum(x, 0)),
    inputs="features alpha",
)
SILU = elementwise_op(
    "Silu", "silu", "floating", lambda out, x: SIGMOID(x) + ZERO_MUL(out, SIGMOID(-x)), inputs="features"
)
GELU = elementwise_op("Gelu", "gelu", "floating", _gelu_slope, inputs="features")
GELU_TANH = elementwise_op("GeluTanh", "gelu_tanh", "floating", _gelu_tanh_slope, inputs="features")


def _batch_bias_add(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
    ranks = list(map(batching.example_rank, inputs, batched))
    batching.require(ranks[0] >= 1 and ranks[1] == 1)
    if not batched[1]:
        return dispatch(op, inputs)
    batching.require(inputs[1].shape[-1] is not None and inputs[0].shape[-1] == inputs[1].shape[-1])
    return broadcasting(prepare("Add"), inputs, batched, size)


BIAS_ADD = elementwise_op(
    "BiasAdd", kernels.BiasAdd(), "numeric", lambda out, x, bias: (1, 1), inputs="value bias", batching=_batch_bias_add
)
LOGISTIC_SLOPE = elementwise_op(
    "SigmoidCrossEntropyGrad",
    "logistic_slope",
    "floating",
    lambda out, z, x: (-1, SIGMOID(x) * SIGMOID(-x)),
    inputs="labels logits",
    kind="chain",
)
LOGISTIC_LOSS = elementwise_op(
    "SigmoidCrossEntropy",
    "logistic_loss",
    "floating",
    lambda out, z, x: (-x, LOGISTIC_SLOPE(z, x)),
    inputs="labels logits",
)


@elementwise("Relu", "relu", "real", lambda out, x: lambda g: RELU_GRAD(g, out))
def relu(features: Operand, name: str | None = None) -> Tensor:
    """Return `maximum(features, 0)`. Its gradient at 0 is 0.

    >>> ec.nn.relu([-1.0, 2.0]).tolist()
    [0.0, 2.0]
    """


@elementwise("Relu6", "relu6", "real", lambda out, x: lambda g: RELU_GRAD(g, out * (6 - out)))
def relu6(features: Operand, name: str | None = None) -> Tensor:
    """Limit each element to the range from 0 to 6. The gradient at both ends is 0."""


@fast(LEAKY_RELU)
def leaky_relu(features: Operand, alpha: Operand = 0.2, name: str | None = None) -> Tensor:
    """Scale the elements that are not positive by `alpha`. Integers give floats."""
    tensor = convert_to_tensor(features)
    return LEAKY_RELU(cast(tensor, float) if tensor.dtype.is_integer else tensor, alpha)


@elementwise("Elu", "elu", "floating", lambda out, x: exp(minimum(0, x)))
def elu(features: Operand, name: str | None = None) -> Tensor:
    """Return `exp(features) - 1` below 0, and `features` elsewhere."""


@elementwise("Selu", "selu", "floating", lambda out, x: SELECT(x < 0, exp(x) * _SELU_SCALE_ALPHA, _SELU_SCALE))
def selu(features: Operand, name: str | None = None) -> Tensor:
    """Return `elu` with each side scaled so that a layer keeps a mean of 0 and a variance of 1."""


def gelu(features: Operand, approximate: bool = False, name: str | None = None) -> Tensor:
    """Return `features` times the normal distribution function of `features`, or with `approximate` its tanh form."""
    return GELU_TANH(features) if approximate else GELU(features)


@fast(SILU)
def silu(features: Operand, beta: Operand = 1.0) -> Tensor:
    """Return `features * sigmoid(beta * features)`."""
    if isinstance(beta, int | float) and beta == 1:
        return SILU(features)
    features, beta = convert_together(features, beta)
    return ZERO_MUL(features, SIGMOID(beta * features))


swish = silu


@fast(BIAS_ADD)
def bias_add(value: Operand, bias: Operand, data_format: str | None = None, name: str | None = None) -> Tensor:
    """Add a vector along the channel axis: the last, or axis 1 for a `data_format` that starts with "NC"."""
    if data_format is None or (data_format.startswith("N") and data_format.endswith("C")):
        return BIAS_ADD(value, bias)
    if not data_format.startswith("NC"):
        raise InvalidArgumentError(f"data_format must be like 'NHWC' or 'NCHW', not {data_format!r} [Op:BiasAdd]")
    value, bias = convert_together(value, bias)
    if len(value.shape) < 2 or not bias.shape.is_compatible_with([value.shape[1]]):
        raise InvalidArgumentError(f"A bias of shape {bias.shape} does not fit axis 1 of {value.shape} [Op:BiasAdd]")
    return add(value, reshape(bias, [-1] + [1] * (len(value.shape) - 2)))


def sigmoid_cross_entropy_with_logits(
    labels: Operand = None, logits: Operand = None, name: str | None = None
) -> Tensor:
    """Return the cross entropy of each label, from 0 to 1, with `sigmoid(logits)`. The shapes must be equal."""
    if labels is None or logits is None:
        raise InvalidArgumentError("Both labels and logits are required [Op:SigmoidCrossEntropy]")
    logits = convert_to_tensor(logits)
    labels = convert_to_tensor(labels, dtype_hint=logits.dtype)
    if labels.shape != logits.shape and not labels.shape.is_compatible_with(logits.shape):
        raise InvalidArgumentError(
            f"The shapes of labels, {labels.shape}, and logits, {logits.shape}, must be equal [Op:SigmoidCrossEntropy]"
        )
    return LOGISTIC_LOSS(labels, logits)
