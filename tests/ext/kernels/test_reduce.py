import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.ext.kernels.table import COMPLEX, FLOATS, INTEGERS, sample, threads

SHAPES = [(2, n, inner) for n, inner in itertools.product([1, 3, 16, 17, 41, 139], [1, 2, 7, 16, 35])]
SHAPES += [(1, 5000, 1), (2, 19, 1100)]
LARGE = [(1, 300_001, 1), (1, 70_001, 3), (2, 301, 1030), (50_001, 3, 1), (1, 3, 70_001), (9, 2001, 9)]


def exact_sum(x):
    real, imaginary = (np.apply_along_axis(math.fsum, 1, part) for part in (x.real, x.imag))
    return real + 1j * imaginary


@pytest.mark.parametrize("dtype", FLOATS + COMPLEX)
def test_float_sums_and_products(kernels, dtype):
    eps = np.finfo(dtype).eps
    for shape in SHAPES:
        x = 1 + sample(shape, dtype) / 50
        total = exact_sum(x)
        assert_allclose(kernels.reduce("sum", x), total, rtol=3 * eps)
        assert_allclose(kernels.reduce("mean", x), total / shape[1], rtol=3 * eps)
        assert_allclose(kernels.reduce("prod", x), x.astype(np.clongdouble).prod(axis=1), rtol=150 * eps)


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *FLOATS])
def test_extremes_and_their_positions(kernels, dtype):
    for shape in SHAPES:
        x = sample(shape, dtype)
        if dtype in FLOATS:
            x = np.where(sample(shape, dtype, seed=1) > 2.5, np.nan, x.round())
        for kind in ["max", "min"]:
            assert np.array_equal(kernels.reduce(kind, x), getattr(x, kind)(axis=1), equal_nan=True), shape
            assert np.array_equal(kernels.arg_reduce(kind, x), getattr(x, "arg" + kind)(axis=1)), shape


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_sums_wrap_and_means_do_not(kernels, dtype):
    for shape in [(2, 139, 1), (2, 7, 35), (1, 3, 300)]:
        x = sample(shape, dtype) | 1
        assert_array_equal(kernels.reduce("sum", x), x.sum(axis=1, dtype=dtype))
        assert_array_equal(kernels.reduce("prod", x), x.prod(axis=1, dtype=dtype))
        total = x.astype(object).sum(axis=1)
        assert_array_equal(kernels.reduce("mean", x), (np.sign(total) * (abs(total) // shape[1])).astype(dtype))


def test_any_and_all(kernels):
    for shape in [*SHAPES, (1, 600_000, 1), (2, 0, 3)]:
        x = np.random.default_rng(0).random(shape) * shape[1] < 1
        assert_array_equal(kernels.reduce("any", x), x.any(axis=1))
        assert_array_equal(kernels.reduce("all", ~x), (~x).all(axis=1))


@pytest.mark.parametrize("inner", [1, 3, 5000])
def test_an_empty_axis_gives_the_identity(kernels, inner):
    for dtype, values in [("float32", [0, np.nan, 1, -np.inf, np.inf]), ("int8", [0, 0, 1, -128, 127])]:
        for kind, value in zip(["sum", "mean", "prod", "max", "min"], values, strict=True):
            assert_array_equal(kernels.reduce(kind, np.empty((2, 0, inner), dtype)), np.full((2, inner), value))


def test_a_product_is_not_regrouped_into_overflow(kernels):
    x = np.tile(np.float32([2.0**100, 2.0**-100]), 100_000)
    assert kernels.reduce("prod", x.reshape(1, -1, 1)) == 1


@pytest.mark.parametrize("shape", LARGE)
def test_large_sums_are_accurate_and_the_same_on_any_threads(kernels, shape):
    x = np.float32(0.1) + abs(sample(shape, "float32")) / 1000
    results = []
    for count in (1, 2, 5):
        with threads(count):
            results.append(kernels.reduce("sum", x))
            assert np.array_equal(kernels.reduce("max", x), x.max(axis=1))
    with threads(3):
        assert np.array_equal(kernels.arg_reduce("min", x), x.argmin(axis=1))
    assert results[0].tobytes() == results[1].tobytes() == results[2].tobytes()
    assert_allclose(results[0], x.sum(axis=1, dtype=float), rtol=2 * np.finfo("float32").eps)
