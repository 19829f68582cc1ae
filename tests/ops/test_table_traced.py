"""The op table again, inside `function`."""

import pytest

import eagercy as ec
from tests.ops import checks
from tests.ops.rows import all_rows

# The rows of the scatters make a new variable on every call, which a traced function may not.
ROWS = [row for row in all_rows() if not row.ops.startswith("Resource")]
DIFFERENTIABLE = [row for row in ROWS if checks.gradient_dtypes(row)]


def each(rows):
    return pytest.mark.parametrize("row", rows, ids=lambda row: row.name)


def traced_for_each_call(function):
    return lambda *xs: ec.function(function)(*xs)


def traced_without_sizes(function):
    return lambda *xs: ec.function(function, [ec.TensorSpec([None] * x.ndim, x.dtype) for x in xs])(*xs)


def needs_sizes(row):
    return row.ops == "Unpack"


@each(ROWS)
def test_values(row):
    for dtype in row.dtypes:
        checks.check_values(row, dtype, ec.function)
    if not needs_sizes(row):
        checks.check_values(row, row.dtypes[0], traced_without_sizes)


@each(DIFFERENTIABLE)
def test_gradients_of_a_trace(row):
    # A row's draws start again from its seed whenever its Python code runs, and finite differences rely on that.
    stateful = any(ec.op_def(name).stateful for name in row.ops.split())
    checks.check_gradients(row, checks.gradient_dtypes(row)[0], wrap=traced_for_each_call if stateful else ec.function)


@each(DIFFERENTIABLE)
def test_gradients_in_a_trace(row):
    dtypes = checks.gradient_dtypes(row)
    checks.check_gradients(row, dtypes[0], wrap_derivative=ec.function)
    if not needs_sizes(row):
        checks.check_gradients(row, dtypes[-1], wrap_derivative=traced_without_sizes)


def test_scatters():
    @ec.function
    def update(v, rows, values):
        slices = ec.IndexedSlices(values, rows)
        return v.scatter_update(slices).scatter_add(slices).scatter_add(slices).scatter_sub(slices)

    v = ec.Variable([1, 1, 1])
    assert [update(v, ec.constant([i]), ec.constant([5])).tolist() for i in (0, 2)] == [[10, 1, 1], [10, 1, 10]]
