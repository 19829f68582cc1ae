import numpy as np
from scipy import special

import eagercy as ec
from eagercy.errors import InvalidArgumentError as Invalid
from tests.ops.rows import COMPLEX, FLOATING, NUMERIC, REAL, Draw, Row
from tests.ops.table.arithmetic import ANY, PAIR, POSITIVE

UNIT, WIDER = (Draw((2, 3), -0.8, 0.8),), (Draw((4, 5), -4, 9),)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def elu(x, alpha=1.0):
    return np.where(x > 0, x, alpha * np.expm1(x))


def logistic_loss(labels, logits):
    return -labels * special.log_expit(logits) - (1 - labels) * special.log_expit(-logits)


ELEMENTARY = [
    Row(
        "Pow",
        ec.pow,
        np.power,
        PAIR[::-1],
        NUMERIC,
        errors=((lambda: ec.pow([2, 2], [1, -1]), Invalid, "negative powers.*Op:Pow"),),
    ),
    Row("Pow", lambda x: x**3, lambda x: x**3, ANY, NUMERIC, label="negative_base", order=3),
    Row("Sqrt", ec.sqrt, np.sqrt, POSITIVE),
    Row("Rsqrt", ec.math.rsqrt, lambda x: x**-0.5, POSITIVE),
    Row("Exp", ec.exp, np.exp, ANY),
    Row("Expm1", ec.math.expm1, np.expm1, ANY),
    Row("Erfinv", ec.math.erfinv, special.erfinv, UNIT, FLOATING),
    Row("Ndtri", ec.math.ndtri, special.ndtri, (Draw((2, 3), 0.1, 0.9),), FLOATING),
    Row("Log", ec.math.log, np.log, POSITIVE),
    Row("Log1p", ec.math.log1p, np.log1p, POSITIVE),
    Row("Xlogy", ec.math.xlogy, special.xlogy, PAIR),
    Row("Xlog1py", ec.math.xlog1py, special.xlog1py, PAIR),
    Row("Sin", ec.sin, np.sin, ANY),
    Row("Cos", ec.cos, np.cos, ANY),
    Row("Tan", ec.tan, np.tan, UNIT),
    Row("Asin", ec.asin, np.arcsin, UNIT),
    Row("Acos", ec.acos, np.arccos, UNIT),
    Row("Atan", ec.atan, np.arctan, ANY),
    Row("Atan2", ec.atan2, np.arctan2, PAIR[::-1], FLOATING),
    Row("Hypot", ec.raw_ops.Hypot, np.hypot, PAIR, FLOATING),
    Row("Sinh", ec.sinh, np.sinh, ANY),
    Row("Cosh", ec.cosh, np.cosh, ANY),
    Row("Tanh", ec.tanh, np.tanh, ANY),
    Row("TanhGrad", ec.raw_ops.TanhGrad, lambda y, g: g * (1 - y * y), PAIR, FLOATING),
    Row("Asinh", ec.asinh, np.arcsinh, ANY),
    Row("Acosh", ec.acosh, np.arccosh, (Draw((2, 3), 1.2, 4),)),
    Row("Acosh", ec.acosh, np.arccosh, WIDER, COMPLEX, label="left_half_plane"),
    Row("Atanh", ec.atanh, np.arctanh, UNIT),
]

SPECIAL = [
    Row("Erf", ec.math.erf, special.erf, ANY, FLOATING),
    Row("Erfc", ec.math.erfc, special.erfc, ANY, FLOATING),
    Row("Lgamma", ec.math.lgamma, special.gammaln, POSITIVE, FLOATING),
    Row("Digamma", ec.math.digamma, special.digamma, POSITIVE, FLOATING),
    Row(
        "Polygamma",
        lambda x: ec.math.polygamma([0, 1, 2], x),
        lambda x: special.polygamma([0, 1, 2], x),
        POSITIVE,
        FLOATING,
    ),
    Row("Sigmoid", ec.sigmoid, sigmoid, ANY),
    Row("SigmoidGrad", ec.raw_ops.SigmoidGrad, lambda y, g: g * y * (1 - y), PAIR, FLOATING),
    Row("LogSigmoid", ec.math.log_sigmoid, special.log_expit, ANY, FLOATING),
    Row("Softplus", ec.math.softplus, lambda x: np.logaddexp(x, 0), ANY, FLOATING),
    Row("Softsign", ec.math.softsign, lambda x: x / (1 + abs(x)), ANY, FLOATING),
]

ACTIVATIONS = [
    Row("Relu", ec.nn.relu, lambda x: np.maximum(x, 0), WIDER, REAL),
    Row("ReluGrad", ec.raw_ops.ReluGrad, lambda g, x: g * (x > 0), PAIR[::-1], FLOATING),
    Row("Relu6", ec.nn.relu6, lambda x: np.clip(x, 0, 6), WIDER, REAL),
    Row("LeakyRelu", ec.nn.leaky_relu, lambda x, alpha: np.where(x > 0, x, alpha * x), (*WIDER, Draw((5,))), FLOATING),
    Row("LeakyRelu", ec.nn.leaky_relu, lambda x: np.maximum(x, 0.2 * x), WIDER, FLOATING, label="default"),
    Row("Elu", ec.nn.elu, elu, WIDER, FLOATING),
    Row("Selu", ec.nn.selu, lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772), WIDER, FLOATING),
    Row("Silu", ec.nn.silu, lambda x: x * sigmoid(x), WIDER, FLOATING),
    Row("Sigmoid", ec.nn.swish, lambda x, beta: x * sigmoid(beta * x), PAIR, FLOATING, label="swish"),
    Row("Gelu", ec.nn.gelu, lambda x: x * special.ndtr(x), WIDER, FLOATING),
    Row(
        "GeluTanh",
        lambda x: ec.nn.gelu(x, approximate=True),
        lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
        WIDER,
        FLOATING,
    ),
    Row(
        "BiasAdd",
        ec.nn.bias_add,
        np.add,
        (Draw((2, 4, 3)), Draw((3,))),
        NUMERIC,
        errors=(
            (lambda: ec.nn.bias_add([[1, 2]], [1]), Invalid, r"\(1,\) beside \(1, 2\).*Op:BiasAdd"),
            (lambda: ec.nn.bias_add(1, [1]), Invalid, r"beside \(\)"),
            (lambda: ec.nn.bias_add([[1, 2]], [1], "NCHW"), Invalid, r"\(1,\).*axis 1"),
            (lambda: ec.nn.bias_add([[1]], [1], "CHW"), Invalid, "data_format"),
        ),
    ),
    Row(
        "Add",
        lambda x, bias: ec.nn.bias_add(x, bias, "NCHW"),
        lambda x, bias: x + bias[:, None, None],
        (Draw((2, 3, 2, 4)), Draw((3,))),
        NUMERIC,
        label="channels_first",
    ),
    Row(
        "SigmoidCrossEntropy SigmoidCrossEntropyGrad",
        ec.nn.sigmoid_cross_entropy_with_logits,
        logistic_loss,
        (Draw((4, 5), 0, 1), *WIDER),
        FLOATING,
        errors=(
            (lambda: ec.nn.sigmoid_cross_entropy_with_logits([[1.0]], [1.0]), Invalid, r"\(1, 1\).*\(1,\)"),
            (lambda: ec.nn.sigmoid_cross_entropy_with_logits(logits=[1.0]), Invalid, "labels and logits"),
        ),
    ),
]

ROWS = ELEMENTARY + SPECIAL + ACTIVATIONS
