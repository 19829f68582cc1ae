"""The op table again, compiled for this CPU and for the baseline."""

import re
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eagercy as ec
from tests.ops import checks
from tests.ops.test_table_traced import DIFFERENTIABLE, ROWS, each

# All that may go through the interpreter, on real numbers.
NOT_LOWERED = re.compile(
    r".*(Conv|Pool|Dilation|Collective|PyFunc|Sort).*|TopKV2|Qr|Svd|Lu|MatrixSquareRoot|Sylvester|Random(Seed|.etState)"
)
EXCUSES = re.compile(r"it works on (complex|string).*|an operand is empty")


@pytest.fixture(params=["host", "baseline"])
def compiled(request, row):
    """Half of the rows are kept in memory at each level."""
    if request.param == "baseline":
        request.getfixturevalue("baseline")
    in_memory = zlib.crc32(f"{row.name}{request.node.originalname}".encode()) % 2 == (request.param == "host")
    if in_memory:
        request.getfixturevalue("in_memory")

    def compile_and_run(function, *xs):
        fast = ec.function(function, jit_compile=True)
        results = fast(*xs)
        for op, _, reason in () if in_memory else fast.get_concrete_function(*xs).fallbacks():
            assert NOT_LOWERED.fullmatch(op) or EXCUSES.fullmatch(reason), (op, reason)
        return results

    return lambda function: lambda *xs: compile_and_run(function, *xs)


@each(ROWS)
def test_values(row, compiled):
    for dtype in [
        dtype for dtype in ("float32", "bfloat16", "int32", "uint8", "bool") if dtype in row.dtypes
    ] or row.dtypes[:1]:
        checks.check_values(row, dtype, compiled)


@each(DIFFERENTIABLE)
def test_gradients(row, compiled):
    rng = np.random.default_rng(0)
    function, xs = checks.restricted(row, checks.gradient_dtypes(row)[0], checks.drawn(row))
    forward = checks.forward_derivative(function, checks.random_like(xs, rng))
    reverse = checks.reverse_derivative(function, checks.random_like(function(*xs), rng))

    def both(*xs):
        return forward(*xs) + reverse(*xs)

    for found, expected in zip(compiled(both)(*xs), both(*xs), strict=True):
        assert_allclose(found, expected, rtol=1e-9, atol=1e-11)
