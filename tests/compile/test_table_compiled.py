"""The op table again, compiled. Its tensors are tiny, so it also runs with every tensor kept in memory."""

import functools

import numpy as np
from numpy.testing import assert_allclose

import eagercy as ec
from tests.ops import checks
from tests.ops.test_table_traced import DIFFERENTIABLE, ROWS, each

compiled = functools.partial(ec.function, jit_compile=True)


@each(ROWS)
def test_values(row, layout):
    for dtype in [dtype for dtype in ("float32", "int32", "uint8", "bool") if dtype in row.dtypes] or row.dtypes[:1]:
        checks.check_values(row, dtype, compiled)


@each(DIFFERENTIABLE)
def test_gradients(row, layout):
    rng = np.random.default_rng(0)
    function, xs = checks.restricted(row, checks.gradient_dtypes(row)[0], checks.drawn(row))
    forward = checks.forward_derivative(function, checks.random_like(xs, rng))
    reverse = checks.reverse_derivative(function, checks.random_like(function(*xs), rng))

    def both(*xs):
        return forward(*xs) + reverse(*xs)

    for found, expected in zip(compiled(both)(*xs), both(*xs), strict=True):
        assert_allclose(found, expected, rtol=1e-9, atol=1e-11)
