"""The op table again, compiled. Its tensors are tiny, so it also runs with every tensor kept in memory."""

import functools

import eagercy as ec
from tests.ops import checks
from tests.ops.test_table_traced import DIFFERENTIABLE, ROWS, each

compiled = functools.partial(ec.function, jit_compile=True)


@each(ROWS)
def test_values(row, layout):
    for dtype in row.dtypes:
        checks.check_values(row, dtype, compiled)


@each(DIFFERENTIABLE)
def test_gradients(row, layout):
    checks.check_gradients(row, checks.gradient_dtypes(row)[0], wrap_derivative=compiled)
