import numpy as np

import eagercy as ec
from eagercy.errors import InvalidArgumentError as Invalid
from tests.ops.rows import FLOATING, Draw, Row

ANY, POSITIVE = Draw((5, 7)), Draw((5, 7), 0.5, 2.0)


def nesterov(x, velocity, g):
    velocity = 0.9 * velocity - 0.1 * g
    return x + 0.9 * velocity - 0.1 * g, velocity


def adam(x, mean, square, g):
    mean, square = 0.5 * mean + 0.5 * g, 0.75 * square + 0.25 * g * g
    return x - 0.1 * np.sqrt(1 - 0.75**3) / (1 - 0.5**3) * mean / (np.sqrt(square) + 0.01), mean, square


ROWS = [
    Row(
        "SgdStep",
        lambda x, g: ec.raw_ops.SgdStep(x, g, 0.1),
        lambda x, g: x - 0.1 * g,
        (ANY, ANY),
        FLOATING,
        errors=(
            (lambda: ec.raw_ops.SgdStep([1.0], [1.0, 2.0], 0.1), Invalid, r"\(1,\).*\(2,\)"),
            (lambda: ec.raw_ops.SgdStep([1.0], [1.0], []), Invalid, "scalar"),
        ),
        order=0,
    ),
    Row(
        "MomentumStep",
        lambda *xs: ec.raw_ops.MomentumStep(*xs, 0.1, momentum=0.9, nesterov=True),
        nesterov,
        (ANY, ANY, ANY),
        FLOATING,
        order=0,
    ),
    Row(
        "AdamStep",
        lambda *xs: ec.raw_ops.AdamStep(*xs, 0.1, 3, beta_1=0.5, beta_2=0.75, epsilon=0.01),
        adam,
        (ANY, ANY, POSITIVE, ANY),
        FLOATING,
        order=0,
    ),
]
