"""A method, NumPy's function, a ufunc's method and the Array API are views of one function, which is NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eagercy as ec

DATA = np.array([[3, 100, 0], [7, 1, 120]])
# The spellings in a row mean the same. The first, on an array, gives the expected result.
ROWS = [
    "x.sum(0) | np.sum(x, 0) | np.add.reduce(x) | xp.sum(x, axis=0)",
    "x.sum(dtype='int8') | np.add.reduce(x, None, np.int8) | xp.sum(x, dtype=xp.int8)",
    "x.sum(where=DATA > 5, initial=1) | np.add.reduce(x, None, where=DATA > 5, initial=1)",
    "x.prod(1, keepdims=True) | np.multiply.reduce(x, 1, keepdims=True) | xp.prod(x, axis=1, keepdims=True)",
    "x.max(1) | np.max(x, 1) | np.maximum.reduce(x, 1) | xp.max(x, axis=1)",
    "x.min() | np.min(x) | np.minimum.reduce(x, None) | xp.min(x)",
    "x.min(1, where=DATA > 5, initial=50) | np.minimum.reduce(x, 1, where=DATA > 5, initial=50)",
    "x.any(0) | np.any(x, 0) | np.logical_or.reduce(x) | xp.any(x, axis=0)",
    "x.all(0) | np.all(x, 0) | np.logical_and.reduce(x) | xp.all(x, axis=0)",
    "x.all(where=DATA > 0) | np.logical_and.reduce(x, None, where=DATA > 0)",
    "x.mean(0) | np.mean(x, 0) | xp.mean(x, axis=0)",
    "x.var(ddof=1) | np.var(x, ddof=1) | xp.var(x, correction=1)",
    "x.std(1) | np.std(x, 1) | xp.std(x, axis=1)",
    "x.argmax() | np.argmax(x) | xp.argmax(x)",
    "x.argmin(1, keepdims=True) | xp.argmin(x, axis=1, keepdims=True)",
    "x.cumsum(1) | np.cumsum(x, 1) | np.add.accumulate(x, 1) | xp.cumulative_sum(x, axis=1)",
    "x.cumprod(0) | np.multiply.accumulate(x) | xp.cumulative_prod(x, axis=0)",
    "x.reshape(3, 2) | np.reshape(x, (3, 2)) | xp.reshape(x, (3, 2))",
    "x.T | x.mT | x.transpose(-1, 0) | x.swapaxes(0, 1) | xp.permute_dims(x, (1, 0)) | xp.moveaxis(x, 0, 1)",
    "x[:1].squeeze(0) | np.squeeze(x[:1]) | xp.squeeze(x[:1], 0)",
    "x.repeat(np.uint8([2, 0]), 0) | xp.repeat(x, np.uint8([2, 0]), axis=0)",
    "x.take([-1, 0], 1) | np.take(x, [-1, 0], 1) | xp.take(x, [-1, 0], axis=1)",
]
NUMERIC_ROWS = [
    "x.clip(2, 50) | np.clip(x, 2, 50) | xp.clip(x, 2, 50)",
    "x.clip(None, 100) | x.clip(-1000, 100) | np.clip(x, -1000, 100) | xp.clip(x, -1000, 100)",
    "x.clip(2) | x.clip(2, 1000) | xp.clip(x, 2, 1000) | np.maximum(x, 2)",
    "x.dot(x.T) | x @ x.T | np.matmul(x, x.T) | xp.matmul(x, x.T)",
]
CASES = [(row, dtype) for row in ROWS + NUMERIC_ROWS for dtype in ("int8", "uint8", "float32", "float64")]


@pytest.mark.parametrize(("row", "dtype"), CASES + [(row, "bool") for row in ROWS])
def test_every_view_gives_numpys_result(row, dtype):
    array, spellings = DATA.astype(dtype), row.split(" | ")
    expected = eval(spellings[0], globals(), {"x": array})
    for text in spellings:
        for make in (ec.constant, ec.Variable):
            result = eval(text, globals(), {"x": make(array), "xp": ec.array_api})
            assert isinstance(result, ec.Tensor), text
            assert_allclose(result.numpy(), expected, rtol=1e-6, strict=True, err_msg=text)
