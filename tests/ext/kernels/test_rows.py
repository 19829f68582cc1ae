import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from tests.ext.kernels.table import FLOATS, sample, threads

INF, NAN = np.inf, np.nan


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(3, 1), (5, 3), (4, 16), (4, 17), (3, 257), (70, 1024), (1, 100_003)])
def test_row_kernels_match_scipy(kernels, dtype, shape):
    def check(actual, expected, floor=0):
        assert_allclose(actual, expected, rtol=12 * np.finfo(dtype).eps, atol=floor * np.finfo(dtype).eps)

    x, g = sample(shape, dtype) + 500, sample(shape, dtype, seed=1)
    x[:, 1::5] = -INF
    shifted = x.astype(float) - 500
    p, log_p = special.softmax(shifted, axis=1), special.log_softmax(shifted, axis=1)
    with threads(3):
        check(kernels.rows("softmax", x), p)
        check(kernels.rows("log_softmax", x), log_p, 4)
        check(kernels.rows("logsumexp", x), special.logsumexp(shifted, axis=1) + 500)
        check(kernels.rows("softmax_grad", p.astype(dtype), g), p * (g - (p * g).sum(axis=1, keepdims=True)), 4)

        chosen = np.arange(shape[0], dtype=np.int64) * 5 % shape[1] // 5 * 5
        one_hot = np.arange(shape[1]) == chosen[:, None]
        soft = np.where(x > -INF, abs(g), 0)
        for name, labels, weights in [("sparse_cross_entropy", chosen, one_hot), ("cross_entropy", soft, soft)]:
            loss, slope = kernels.loss(name, x, labels)
            check(loss, -np.where(weights != 0, weights * log_p, 0).sum(axis=1), 4)
            check(slope, p * weights.sum(axis=1, keepdims=True, dtype=float) - weights, 40)
            assert_array_equal(kernels.loss(name, x, labels, with_slope=False)[0], loss)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("n", [2, 100])
def test_rows_without_a_finite_maximum(kernels, dtype, n):
    rows = np.array([[-INF, -INF], [0, INF], [0, NAN], [-INF, NAN], [INF, NAN], [INF, -INF]], dtype)
    for x in (np.repeat(rows, [n - 1, 1], axis=1), np.repeat(rows[:, ::-1], [1, n - 1], axis=1)):
        assert_array_equal(kernels.rows("logsumexp", x), [-INF, INF, NAN, NAN, NAN, INF])
        assert np.isnan(kernels.rows("softmax", x)).all()
        assert np.isnan(kernels.rows("log_softmax", x)).all()


def test_rows_without_entries(kernels):
    x = np.empty((2, 0), "float32")
    assert_array_equal(kernels.rows("logsumexp", x), [-INF, -INF])
    assert_array_equal(kernels.loss("cross_entropy", x, x)[0], [0, 0])


def test_a_label_out_of_range_gives_nan(kernels):
    loss, slope = kernels.loss("sparse_cross_entropy", np.zeros((3, 4)), np.array([-1, 4, 2**62], np.int64))
    assert np.isnan(loss).all()
    assert np.isnan(slope).all()


def test_a_masked_entry_ignores_its_gradient(kernels):
    actual = kernels.rows("softmax_grad", np.array([[0.5, 0, 0.5]]), np.array([[1, NAN, 3]]))
    assert_array_equal(actual, [[-0.5, 0, 0.5]])
