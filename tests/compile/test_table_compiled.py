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
    r".*(Conv|Pool|Dilation|Collective|PyFunc|Sort).*|TopKV2|Qr|Svd|Lu|MatrixSquareRoot|Sylvester|_Random(Seed|.etState)"
)
EXCUSES = re.compile(r"it works on (complex|string).*|an operand is empty")


def coin(row, question):
    return zlib.crc32(f"{row.name} {question}".encode()) >> 16 & 1


def compiler(request, at_baseline, in_memory):
    """Return what compiles a function at one of the two levels, with its tensors in registers or in memory."""
    if at_baseline:
        request.getfixturevalue("baseline")
    if in_memory:
        request.getfixturevalue("in_memory")

    def compile_and_run(function, *xs):
        fast = ec.function(function, jit_compile=True)
        results = fast(*xs)
        for op, _, reason in () if in_memory else fast.get_concrete_function(*xs).fallbacks():
            assert NOT_LOWERED.fullmatch(op) or EXCUSES.fullmatch(reason), (op, reason)
        return results

    return lambda function: lambda *xs: compile_and_run(function, *xs)


@pytest.mark.parametrize("in_memory", [False, True])
@each(ROWS)
def test_values(row, in_memory, request):
    compiled = compiler(request, coin(row, "level") == in_memory, in_memory)
    first, *others = [
        dtype for dtype in ("float32", "bfloat16", "int32", "uint8", "bool") if dtype in row.dtypes
    ] or row.dtypes[:1]
    # The first dtype is tested in both ways, and each other in one.
    for dtype in (first, *(dtype for dtype in others if coin(row, dtype) == in_memory)):
        checks.check_values(row, dtype, compiled)


@each(DIFFERENTIABLE)
def test_gradients(row, request):
    # The ops of the derivatives have rows too, whose values are tested in both ways.
    compiled = compiler(request, coin(row, "gradient's level"), coin(row, "gradient's memory"))
    rng = np.random.default_rng(0)
    function, xs = checks.restricted(row, checks.gradient_dtypes(row)[0], checks.drawn(row))
    forward = checks.forward_derivative(function, checks.random_like(xs, rng))
    reverse = checks.reverse_derivative(function, checks.random_like(function(*xs), rng))

    def both(*xs):
        return forward(*xs) + reverse(*xs)

    for found, expected in zip(compiled(both)(*xs), both(*xs), strict=True):
        assert_allclose(found, expected, rtol=1e-9, atol=1e-11)
