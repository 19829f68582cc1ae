"""Each draw is compared with NumPy's from the same seed."""

import numpy as np

import eagercy as ec
from eagercy._ext.ops.random import numpy_generator
from eagercy.errors import InvalidArgumentError as Invalid
from tests.ops.rows import EVERY, FLOATING, INTEGER, Draw, Row

PAIR = (Draw((3,), -2, 0), Draw((), 1, 2))


def ours():
    return ec.random.Generator.from_seed(5)


def theirs():
    return numpy_generator(5)


def central(count, dtype):
    draws = theirs().standard_normal(2 * count, dtype)
    return draws[abs(draws) < 2][:count]


def classes(logits):
    totals = np.exp(logits.astype(float)).cumsum(1)
    return (totals[:, None] / totals[:, None, -1:] <= theirs().random((2, 9))[..., None]).sum(-1)


ROWS = [
    Row(
        "RandomStandardNormal",
        lambda m, s: ours().normal([2, 3], m, s, m.dtype),
        lambda m, s: theirs().standard_normal((2, 3), m.dtype) * s + m,
        PAIR,
        FLOATING,
        errors=(
            (lambda: ec.random.normal([-1]), Invalid, "negative.*Op:RandomStandardNormal"),
            (lambda: ec.random.normal([1], seed=1.5), TypeError, "seed must be an integer"),
        ),
    ),
    Row(
        "TruncatedNormal",
        lambda m, s: ours().truncated_normal([40, 3], m, s, m.dtype),
        lambda m, s: central(120, m.dtype).reshape(40, 3) * s + m,
        PAIR,
        FLOATING,
    ),
    Row(
        "RandomUniform",
        lambda a, b: ours().uniform([2, 3], a, b, a.dtype),
        lambda a, b: theirs().random((2, 3), a.dtype) * (b - a) + a,
        PAIR,
        FLOATING,
    ),
    Row(
        "RandomUniformInt",
        lambda a: ours().uniform([2, 3], a, 9, a.dtype),
        lambda a: theirs().integers(a, 9, (2, 3), a.dtype),
        (Draw(()),),
        INTEGER,
        errors=(
            (lambda: ec.random.uniform([1], 3, 3, ec.int32), Invalid, "below maxval"),
            (lambda: ec.random.uniform([1], dtype=ec.int32), Invalid, "maxval"),
            (lambda: ec.random.uniform([1], [0], [2], ec.int32), Invalid, "scalars"),
        ),
    ),
    Row(
        "Multinomial",
        lambda x: ours().categorical(x, 9),
        classes,
        (Draw((2, 4)),),
        FLOATING,
        out_dtype=lambda _: "int64",
        order=0,
        errors=(
            (lambda: ec.random.categorical([0.0], 1), Invalid, "matrix"),
            (lambda: ec.random.categorical([[0.0], [-np.inf]], 1), Invalid, "Row 1"),
        ),
    ),
    Row("RandomPermutation", lambda x: ours().shuffle(x), lambda x: theirs().permutation(x), (Draw((5, 2)),), EVERY),
]
