import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.ext.kernels.table import DTYPES, output, sample, threads


def random_shape(rng, limit):
    shape = rng.choice([1, 2, 3, 5, 8, 17, 33, 70, 300], rng.integers(0, 6))
    return tuple(shape) if shape.prod() <= limit else random_shape(rng, limit)


def random_view(rng, shape, dtype):
    """Return a view with its axes permuted, reversed or spread out at random."""
    order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 1, 1, -1, 2], len(shape))
    base = sample([shape[d] * abs(steps[d]) for d in order], dtype, seed=rng.integers(99))
    return base.transpose(np.argsort(order))[(..., *(slice(None, None, step) for step in steps))]


def test_map_broadcasts(kernels):
    rng = np.random.default_rng(0)
    for trial in range(300):
        shape, dtype = random_shape(rng, 20_000), ["float32", "float64"][trial % 2]
        a, b = ([n if rng.random() < 0.6 else 1 for n in shape] for _ in range(2))
        a, b = sample(a, dtype), random_view(rng, b, dtype) if trial % 3 == 0 else sample(b, dtype, seed=1)
        assert np.array_equal(kernels.map("subtract", a, b), a - b), (a.shape, b.shape, b.strides)
        assert np.array_equal(kernels.map("select", a > 0, b, a), np.where(a > 0, b, a))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((200_001,), ()),
        ((40_001, 3), (3,)),
        ((40_001, 3), (40_001, 1)),
        ((3, 40_001), (3, 1)),
        ((2, 9001, 5), (2, 1, 5)),
        ((9, 9, 9, 9, 9, 9), (9, 1, 9, 1, 9, 1)),
        ((0, 3), (3,)),
    ],
)
def test_map_in_place_on_threads(kernels, left, right):
    a, b = sample(left, "float32"), sample(right, "float32", seed=1)
    expected = a - b
    with threads(3):
        assert_array_equal(kernels.map("subtract", a, b, out=a), expected)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64", "complex128"])
def test_copy_between_any_layouts(kernels, dtype):
    rng = np.random.default_rng(1)
    for trial in range(120):
        shape = random_shape(rng, 5000)
        source = random_view(rng, [n if rng.random() < 0.85 else 1 for n in shape], dtype)
        source = np.broadcast_to(source, shape)
        with output(shape, dtype) as out:
            target = random_view(rng, shape, dtype) if trial % 3 == 0 else out
            kernels.copy(source, target)
        assert np.array_equal(target, source), (shape, source.strides, target.strides)


@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
def test_copy_on_threads(kernels, dtype):
    x = sample((3, 301, 203), dtype)
    views = x, x.T, x.transpose(0, 2, 1), x.reshape(-1, 3).T, x[:, ::-1], np.broadcast_to(x[:1, :1, :1], x.shape), x[:0]
    for source in views:
        with threads(3), output(source.shape, dtype) as out:
            kernels.copy(source, out)
        assert np.array_equal(out, source)


def expected_cast(x, target):
    if x.dtype.kind == "c" and target.kind not in "cb":
        x = x.real
    if x.dtype.kind not in "biu" and target.kind in "iu":
        low, high = np.iinfo(target).min, np.iinfo(target).max
        return np.array([int(min(max(v, low), high)) if v == v else 0 for v in x.astype(float).tolist()], target)
    return x.astype(target)


@pytest.mark.parametrize("source", DTYPES[:-1], ids=str)
def test_cast_to_every_dtype(kernels, source):
    x = sample(300, source)
    if source.kind not in "biu":
        edges = [0, 0.5, 1.5, 127.5, 128, 255.9, 256, 2**15, 65520, 2**31, 2**32, 2**63, 2**64, 1e-7, np.inf, np.nan]
        x = np.concatenate([np.array(edges + [-edge for edge in edges], float).astype(source), x * source.type(100)])
    for target in DTYPES[:-1]:
        actual, expected = kernels.cast(x, target), expected_cast(x, target)
        if target.itemsize == 2:
            actual, expected = actual.astype(float), expected.astype(float)
        assert_array_equal(actual, expected, err_msg=str(target))


@pytest.mark.parametrize("dtype", DTYPES[9:11], ids=str)
def test_16_bit_floats_round_once_to_nearest_even(kernels, dtype):
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    assert_array_equal(kernels.cast(every, "float32"), every.astype("float32"))
    values = every[: 2**15].astype(float)
    values = values[np.isfinite(values)]
    codes = np.arange(values.size)
    ties = values + np.diff(values, append=2 * values[-1] - values[-2]) / 2
    for wide in ["float32", "float64"]:
        tie = ties.astype(wide)
        x = np.concatenate([np.nextafter(tie, 0), tie, np.nextafter(tie, np.inf)])
        expected = np.concatenate([codes, codes + codes % 2, codes + 1])
        with threads(3):
            actual = kernels.cast(np.concatenate([x, -x]), dtype).view(np.uint16)
        assert_array_equal(actual, np.concatenate([expected, expected + 2**15]))


@pytest.mark.parametrize(("dtype", "power"), [("int32", 30), ("uint32", 31), ("int64", 62), ("uint64", 63)])
def test_integers_round_once_to_bfloat16(kernels, dtype, power):
    tie = 2**power + 2 ** (power - 8)
    actual = kernels.cast(np.array([tie, tie + 1], dtype), DTYPES[10]).astype(float)
    assert actual.tolist() == [2**power, 2**power + 2 ** (power - 7)]
