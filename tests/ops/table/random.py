"""Each draw is compared with NumPy's from the same seed."""

import numpy as np
from scipy import special

import eagercy as ec
from eagercy._ext.ops.random import numpy_generator
from eagercy.errors import InvalidArgumentError as Invalid
from tests.ops.rows import EVERY, FLOATING, INTEGER, Draw, Row

KEY = [7, -3]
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


def words(lane, count):
    """NumPy's Philox has the same rounds, so it gives the words that the stateless ops start from."""
    return np.random.Philox(key=np.array(KEY).view(np.uint64), counter=[0, lane, 0, 0]).random_raw(count)


def fractions(lane, count, dtype="float64"):
    bits = np.finfo(dtype).nmant + 1
    return (words(lane, count) >> np.uint64(64 - bits)) / 2.0**bits


def box_muller(count):
    first, second = fractions(1, count + count % 2).reshape(-1, 2).T
    return (np.sqrt(-2 * np.log1p(-first)) * np.exp(2j * np.pi * second)).view(float)[:count]


def bounded(low, high, count):
    pairs = words(2, 2 * count).reshape(-1, 2).tolist()
    return [int(low) + ((upper << 64 | lower) * (high - int(low)) >> 128) for upper, lower in pairs]


def gamma_slope(alpha, x):
    alpha, x, step = alpha.astype(float), x.astype(float), 1e-5
    quantile = special.gammainc(alpha, x)
    return (special.gammaincinv(alpha + step, quantile) - special.gammaincinv(alpha - step, quantile)) / (2 * step)


def drawn_again(x):
    generator = ours()
    generator.reset_from_seed(6)
    state = generator.state
    generator.shuffle(x)
    generator.reset(state)
    return generator.shuffle(x)


ROWS = [
    Row(
        "_RandomSeed _RandomGetState _RandomSetState",
        drawn_again,
        lambda x: numpy_generator(6).permutation(x),
        (Draw((5, 2)),),
        order=0,
        errors=((lambda: ours().reset([1, 2]), Invalid, "not a Generator's state"),),
    ),
    Row(
        "StatelessRandomNormal",
        lambda m, s: ec.random.stateless_normal([3, 3], KEY, m, s, m.dtype),
        lambda m, s: box_muller(9).reshape(3, 3).astype(m.dtype) * s + m,
        PAIR,
        FLOATING,
        errors=(
            (lambda: ec.random.stateless_normal([1], 5), Invalid, r"shape \(2,\), not \(\).*Op:StatelessRandomNormal"),
            (lambda: ec.random.stateless_normal([1], [0.5, 1]), TypeError, "seed"),
        ),
    ),
    Row(
        "StatelessRandomUniform",
        lambda a, b: ec.random.stateless_uniform([2, 3], KEY, a, b, a.dtype),
        lambda a, b: fractions(0, 6, a.dtype).reshape(2, 3).astype(a.dtype) * (b - a) + a,
        PAIR,
        FLOATING,
    ),
    Row(
        "StatelessRandomUniformInt",
        lambda a: ec.random.stateless_uniform([7], KEY, a, 100, a.dtype),
        lambda a: np.array(bounded(a, 100, 7), a.dtype),
        (Draw(()),),
        INTEGER,
        errors=(
            (lambda: ec.random.stateless_uniform([1], KEY, 3, 3, ec.int32), Invalid, "below maxval"),
            (lambda: ec.random.stateless_uniform([1], KEY, dtype=ec.int32), Invalid, "both minval and maxval"),
            (lambda: ec.random.stateless_uniform([1], KEY, [0], [2], ec.int32), Invalid, "scalars"),
        ),
    ),
    Row(
        "StatelessRandomUniformFullInt",
        lambda a: ec.random.stateless_uniform([5], KEY, None, None, a.dtype),
        lambda a: words(3, 5).astype(a.dtype),
        (Draw(()),),
        INTEGER,
    ),
    Row(
        "RandomGamma _RandomGammaReparameterize",
        lambda alpha, beta: ec.random.gamma([4], alpha, beta, alpha.dtype, ours()._stream),
        lambda alpha, beta: theirs().standard_gamma(alpha, (4, 2, 3)).astype(alpha.dtype) / beta,
        (Draw((3,), 1, 3), Draw((2, 1), 1, 2)),
        FLOATING,
        order=0,
        errors=(
            (lambda: ec.random.gamma([1], 0.0), Invalid, "positive.*Op:RandomGamma"),
            (lambda: ec.random.gamma([1], 1.0, [1.0, -1.0]), Invalid, "beta must be positive"),
            (lambda: ec.random.gamma([1], 1, dtype=ec.int32), TypeError, "floating-point"),
        ),
    ),
    Row(
        "RandomGammaGrad",
        lambda alpha, x: ec.execute("RandomGammaGrad", alpha, x),
        lambda alpha, x: gamma_slope(alpha, x).astype(x.dtype),
        (Draw((3,), 0.5, 4), Draw((4, 3), 0.1, 8)),
        ("float16", "float32"),
        order=0,
    ),
    Row(
        "RandomPoissonV2",
        lambda rate: ec.random.poisson([4], rate, rate.dtype, ours()._stream),
        lambda rate: theirs().poisson(rate, (4, 3)).astype(rate.dtype),
        (Draw((3,), 1, 20),),
        FLOATING + INTEGER,
        order=0,
        errors=(
            (lambda: ec.random.poisson([1], -1.0), Invalid, "lam < 0.*Op:RandomPoissonV2"),
            (lambda: ec.random.poisson([1], 1000.0, ec.int8), Invalid, "does not fit int8"),
        ),
    ),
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
