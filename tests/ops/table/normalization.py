import numpy as np

import eagercy as ec
from eagercy._ext.ops.random import numpy_generator
from eagercy.errors import InvalidArgumentError as Invalid
from tests.ops.rows import FLOATING, Draw, Row

CHANNELS = Draw((3,))
POSITIVE = Draw((3,), 0.5, 2)
IMAGES = ec.ones([1, 1, 1, 2])


def trained(x, scale, offset):
    mean, variance = x.mean((0, 2, 3)), x.var((0, 2, 3))
    y = (x.transpose(0, 2, 3, 1) - mean) / np.sqrt(variance + 0.001) * scale + offset
    return [y.transpose(0, 3, 1, 2), 0.75 + 0.25 * mean, 1.5 + 0.25 * x.var((0, 2, 3), ddof=1)]


def dropped(x):
    ec.random.set_seed(1)
    return ec.nn.dropout(x, 0.5, noise_shape=[None, 1], seed=2)


ROWS = [
    Row(
        "Mean Variance",
        lambda x: ec.nn.moments(x, [0, 1]),
        lambda x: [x.mean((0, 1)), x.var((0, 1))],
        (Draw((2, 2, 3)),),
        FLOATING,
        label="moments",
    ),
    Row(
        "Rsqrt",
        lambda x, v, s: ec.nn.batch_normalization(x, 0.5, v, 1.0, s, 0.1),
        lambda x, v, s: (x - 0.5) / np.sqrt(v + 0.1) * s + 1,
        (Draw((2, 3)), POSITIVE, CHANNELS),
        FLOATING,
        label="batch_normalization",
    ),
    Row(
        "Variance",
        lambda x, s, o: ec.nn.fused_batch_norm(
            x, s, o, [1, 1, 1], [2, 2, 2], data_format="NCHW", exponential_avg_factor=0.25
        ),
        trained,
        (Draw((2, 3, 2, 1)), CHANNELS, CHANNELS),
        ("float32", "float64"),
        label="fused_batch_norm",
        errors=(
            (lambda: ec.nn.fused_batch_norm(IMAGES, [1.0], [0.0, 0.0]), Invalid, r"scale has shape \(1,\)"),
            (
                lambda: ec.nn.fused_batch_norm(IMAGES, [1.0, 1.0], [0.0, 0.0], is_training=False),
                Invalid,
                "mean and variance",
            ),
            (lambda: ec.nn.fused_batch_norm(IMAGES[0], [1.0, 1.0], [0.0, 0.0]), Invalid, "NHWC"),
        ),
    ),
    Row(
        "Rsqrt",
        lambda x, v: ec.nn.fused_batch_norm(x, v, v, v, v, is_training=False),
        lambda x, v: [(x - v) / np.sqrt(v + 0.001) * v + v, v, v],
        (Draw((1, 2, 1, 3)), POSITIVE),
        FLOATING,
        label="fused_inference",
    ),
    Row("Sum", ec.nn.l2_loss, lambda x: (x * x).sum() / 2, (Draw((2, 3)),), FLOATING, label="l2_loss"),
    Row(
        "Sum",
        lambda x: ec.nn.l2_normalize(x, 1),
        lambda x: x / np.linalg.norm(x, axis=1, keepdims=True),
        (Draw((2, 3)),),
        label="l2_normalize",
    ),
    Row(
        "RandomUniform",
        dropped,
        lambda x: 2 * x * (numpy_generator(1, 2).random((8, 1), x.dtype) >= 0.5),
        (Draw((8, 2)),),
        FLOATING,
        label="dropout",
        errors=(
            (lambda: ec.nn.dropout([1.0], 1.0), Invalid, r"\[0, 1\)"),
            (lambda: ec.nn.dropout([1.0], ec.constant([0.5])), Invalid, "scalar"),
            (lambda: ec.nn.dropout([1], 0.5), Invalid, "floating"),
            (lambda: ec.nn.dropout([1.0], 0.5, [2]), Invalid, "broadcast"),
        ),
    ),
]
