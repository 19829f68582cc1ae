"""Masks and pandas objects beside tensors."""

import operator

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import eagercy as ec
from tests.numpy.checks import X, Y, assert_like_numpy

MASKED = {
    "mask * x": lambda x: (x > 0.4) * x,
    "x * mask": lambda x: x * (x > 0.4),
    "array * x": lambda x: (Y > 0.4) * x,
    "mask * array": lambda x: (x > 0.4) * Y * x + Y * (x < 0.4),
    "blend": lambda x: (1 - (x > 0.4)) * x + 0.1 * (x > 0.4) * x**2,
    "two masks": lambda x: (x > 0.25) * (x < 0.8) * x + ((x < 0.25) + (x < 0.5)) * x,
    "others": lambda x: (x > 0.4) / x - (x > 0.5) + x ** (x > 0.65) + ((x[0] > 0.4) @ x[1]),
    "ufunc": lambda x: np.multiply(x > 0.4, x),
}


@pytest.mark.parametrize("name", MASKED)
def test_a_mask_counts_as_zero_or_one(name):
    assert_like_numpy(MASKED[name], X)
    assert_allclose(ec.function(MASKED[name])(ec.constant(X)), MASKED[name](X))


@pytest.mark.parametrize("dtype", [ec.float16, ec.float32, ec.complex64, ec.int8])
def test_a_mask_takes_the_dtype_of_the_tensor_beside_it(dtype):
    result = ec.Variable([True, False]) * ec.constant([2, 3], dtype)
    assert (result.dtype, result.tolist()) == (dtype, [2, 0])


OPERATIONS = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow, operator.mod, np.hypot, np.add]


@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda each: each.__name__)
@pytest.mark.parametrize("data", [pd.Series(Y[0], list("abc")), pd.DataFrame(Y)], ids=["Series", "DataFrame"])
def test_pandas_on_either_side(operation, data):
    def loss(x, other):
        return (operation(other, x) * operation(x, other)).sum()

    expected = ec.grad(loss)(X, data.to_numpy())
    assert_allclose(ec.grad(loss)(X, data), expected)
    assert_allclose(ec.function(ec.grad(lambda x: loss(x, data)))(X), expected)


def test_pandas_in_comparisons_and_functions():
    series, frame = pd.Series(Y[0]), pd.DataFrame(Y)
    assert (series < ec.constant(X[0])).tolist() == (Y[0] < X[0]).tolist()
    gradient = ec.grad(lambda w: np.dot(frame, w).sum() + w @ series + np.where(series > 0.3, w, series).sum())(X[0])
    assert_allclose(gradient, Y.sum(0) + Y[0] + (Y[0] > 0.3))


def test_a_data_frame_keeps_its_labels_beside_a_tensor_that_nothing_tracks():
    assert type(pd.DataFrame(Y) * ec.constant(X[0])) is pd.DataFrame


def test_the_matrix_product_of_pandas_converts_and_so_warns():
    with ec.GradientTape(), pytest.warns(ec.errors.GradientWarning):
        pd.DataFrame(Y) @ ec.Variable(X[0])


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("source", [ec.constant, ec.Variable])
def test_a_matrix_times_a_tensor_is_refused_where_numpy_would_give_the_matrix_product(source):
    array = np.array([[1.0, 2.0], [3.0, 4.0]])
    matrix, x = np.matrix(array), source(array)
    for operands in ((matrix, x), (x, matrix)):
        with pytest.raises(TypeError, match="use `@` or np.multiply"):
            operator.mul(*operands)
        assert_allclose(np.multiply(*operands), array * array)
        assert_allclose(operator.matmul(*operands), array @ array)
    assert_allclose(matrix * source(np.float64(2)), 2 * array)
