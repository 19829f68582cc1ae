import functools
import gc
import itertools
import logging
import math
import signal
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import eagercy as ec
from eagercy._compile import emitter, engine, native
from eagercy._compile.lowerings import chains, formulas
from tests.compile.checks import check, compiled, normal


def swapping(x, rows):
    def step(state, row):
        a, b = state
        return b * 0.5 + ec.sin(a * row), a

    return ec.reduce_sum(ec.foldl(step, rows, (x, x * x))[0] ** 2)


def nested(x, rows):
    def inner(state, row):
        return ec.foldl(lambda s, r: ec.tanh(s + r), rows, state) * row + state

    return ec.reduce_sum(ec.foldl(inner, rows, x))


def branching(x, rows):
    def step(state, row):
        return ec.cond(ec.reduce_sum(row * state) > 0, lambda: ec.cos(state) * row, lambda: state + x)

    return ec.reduce_sum(ec.scan(step, rows, x) ** 2)


def shrinking(x, rows):
    return ec.reduce_sum(ec.while_loop(lambda s: ec.reduce_sum(s * s) > 1e-6, lambda s: [ec.sin(s) * 0.8], [x])[0])


def writing(x, rows):
    def step(i, table):
        return i + 1, ec.tensor_scatter_nd_update(table, [[i]], [ec.sin(table[i - 1] * x)])

    return ec.reduce_sum(ec.while_loop(lambda i, _: i < 5, step, (0, rows * x))[1] * rows)


@pytest.mark.parametrize("size", [1, 3, 40])
@pytest.mark.parametrize("program", [swapping, nested, branching, shrinking, writing])
def test_loops_and_their_derivatives_compile_whole(program, size):
    def derivatives(x, rows):
        gradient = ec.grad(program)
        return program(x, rows), gradient(x, rows), ec.grad(lambda x: ec.reduce_sum(gradient(x, rows) ** 2))(x)

    check(derivatives, normal(size), normal(6, size))


@pytest.mark.parametrize("length", [0, 1, 50])
def test_a_sequence_of_unknown_length(length):
    signature = [ec.TensorSpec([3], "float64"), ec.TensorSpec([None, 3], "float64")]
    check(lambda x, rows: ec.grad(swapping)(x, rows), normal(3), normal(length, 3), signature=signature)


def test_a_loop_reads_and_adds_to_rows_of_a_large_tensor():
    def slopes(x):
        return ec.foldl(lambda total, i: ec.tensor_scatter_nd_add(total, [[i]], [x[-i]]), ec.range(30_000), x)

    x = normal(30_000)
    before = x.numpy().copy()
    fast = compiled(slopes)
    assert_array_equal(fast(x), before + np.roll(before[::-1], 1))
    assert_array_equal(x, before)
    assert fast.get_concrete_function(x).fallbacks() == []


@pytest.mark.parametrize("shapes", [((5, 1, 7), (3, 1)), ((40,), ()), ((2, 30), (2, 1)), ((0, 3), (3,))])
def test_broadcasting(shapes):
    check(
        ec.value_and_grad(lambda a, b: ec.reduce_sum(ec.maximum(a * b, a) ** 2)) if 0 not in shapes[0] else ec.add,
        *(normal(*shape) for shape in shapes),
    )


@pytest.mark.parametrize("name", [name for name in formulas.OF_FLOATS | formulas.OF_FEW_FLOATS if name != "SelectV2"])
def test_a_formula_agrees_with_its_kernel_on_special_values(name):
    definition = ec.op_def(name)
    fast = compiled(lambda *xs: definition(*xs))
    for numbers in itertools.product([0.0, -2.0, 1.0, math.inf, -math.inf, math.nan], repeat=len(definition.inputs)):
        xs = [ec.constant(number, "float64") for number in numbers]
        assert_allclose(fast(*xs), definition(*xs), rtol=1e-14)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", [name for name in formulas.OF_FLOATS if name != "SelectV2"])
def test_a_vector_loop_agrees_with_the_kernels(name, dtype):
    definition = ec.op_def(name)
    pairs = np.array(list(itertools.product([0.0, -2.0, 1.0, 0.3, math.inf, -math.inf, math.nan], repeat=2)), dtype)

    def chain(a, b, scale):
        a = a * scale
        return definition(*(a, -b)[: len(definition.inputs)]), a

    inputs = [*map(ec.constant, pairs.T), ec.constant(0.5, dtype)]
    assert_array_equal(compiled(chain)(*inputs), chain(*inputs))


@pytest.mark.parametrize("size", [1, 2, 4])
def test_tiny_matrices(size):
    def loss(a, b):
        root = ec.linalg.cholesky(a @ ec.transpose(a) + ec.eye(size, dtype="float64"))
        sign, log_det = ec.linalg.slogdet(a)
        return ec.linalg.solve(a, b), ec.linalg.solve(a, b, adjoint=True), ec.linalg.inv(a), root, sign, log_det

    for _ in range(3):
        check(loss, normal(size, size), normal(size, 2))


@pytest.mark.parametrize(
    ("function", "inputs", "error"),
    [
        (lambda x, i: x[i], ([1.0, 2.0], 2), IndexError),
        (lambda x, i: ec.foldl(lambda s, j: s + x[j], i, 0.0), ([1.0, 2.0], [0, 1, -3]), IndexError),
        (lambda x, i: ec.tensor_scatter_nd_update(x, i, [1.0]), ([1.0, 2.0], [[2]]), ec.errors.InvalidArgumentError),
        (lambda a: ec.linalg.inv(a), ([[1.0, 2.0], [2.0, 4.0]],), ec.errors.InvalidArgumentError),
        (lambda a: ec.linalg.cholesky(a), ([[1.0, 2.0], [2.0, 1.0]],), ec.errors.InvalidArgumentError),
    ],
)
def test_an_error_is_the_eager_one_with_its_line(function, inputs, error):
    fast, inputs = compiled(function), list(map(ec.constant, inputs))
    assert fast.get_concrete_function(*inputs).fallbacks() == []
    with pytest.raises(error, match="traced at .*test_native.py"):
        fast(*inputs)


@pytest.mark.parametrize("size", [2, 40])
def test_ufuncs_are_called_natively(size):
    dawson = ec.custom_op(scipy.special.dawsn)
    dawson.defgrad(lambda g, out, x: g * (1 - 2 * x * out))

    def loss(x, rows):
        return ec.reduce_sum(ec.foldl(lambda s, row: scipy.special.ndtr(dawson(s + row)), rows, x))

    check(lambda x, rows: ec.grad(loss)(x, rows), normal(size), normal(5, size))


def test_an_error_from_a_ufunc_is_raised():
    fast = compiled(lambda x: scipy.special.gamma(x) + 1)
    with scipy.special.errstate(singular="raise"), pytest.raises(scipy.special.SpecialFunctionError):
        fast(ec.constant([-1.0], "float64"))


@pytest.mark.parametrize(
    ("step", "op", "reason"),
    [
        (ec.sort, "Sort", "it has no lowering"),
        (ec.custom_op(lambda x: -x, name="Negated"), "Negated", "it runs a user's kernel"),
    ],
)
def test_fallbacks_name_the_op_inside_a_loop(step, op, reason):
    def run(rows):
        return ec.foldl(lambda state, row: ec.ensure_shape(step(state * row), [3]) + 1, rows)

    fast, rows = compiled(run), normal(5, 3)
    assert_allclose(fast(rows), run(rows))
    (found,) = fast.get_concrete_function(rows).fallbacks()
    assert (found.op, "test_native.py" in found.line) == (op, True)
    assert found.reason.startswith((reason, "the size of an operand is not known"))


def test_a_function_that_is_not_compiled_lists_every_op():
    assert [each.op for each in ec.function(ec.sin).get_concrete_function(normal(2)).fallbacks()] == ["Sin"]


def test_without_llvmlite_it_runs_and_logs_once(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "llvmlite", None)
    monkeypatch.setattr(native, "can_compile", functools.cache(native.can_compile.__wrapped__))
    with caplog.at_level(logging.WARNING, "eagercy"):
        assert [float(compiled(lambda x: x + 1)(ec.constant(1.0))) for _ in range(2)] == [2, 2]
    assert len(caplog.records) == 1


def forever(x):
    return ec.while_loop(lambda i, x: x > 0, lambda i, x: (i + 1, x * 1), (ec.constant(0, "int64"), x))


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_a_loop_lets_other_threads_run_and_answers_an_interrupt():
    fast = compiled(forever)
    fast(ec.constant(0.0))
    timer = threading.Timer(0.1, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            fast(ec.constant(1.0))
    finally:
        timer.join()
        signal.signal(signal.SIGINT, previous)


def test_threads_share_the_code():
    fast, rows, starts = compiled(ec.grad(swapping)), normal(2000, 40), [normal(40) for _ in range(8)]
    expected = [fast(x, rows) for x in starts]
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(lambda x: fast(x, rows), starts)), expected)


def test_code_is_freed_with_its_function(monkeypatch):
    engines, load = [], engine.load

    def noting(text, quickly):
        address, owner = load(text, quickly)
        engines.append(weakref.ref(owner))
        return address, owner

    monkeypatch.setattr(engine, "load", noting)
    fast = compiled(lambda x, rows: swapping(x, rows))
    fast(normal(2), normal(3, 2))
    gc.collect()
    assert engines[0]() is not None
    del fast
    gc.collect()
    assert engines[0]() is None


def test_a_long_trace_is_cut_into_functions_of_bounded_size(monkeypatch):
    sizes, load = [], engine.load
    monkeypatch.setattr(native, "MAX_INSTRUCTIONS", 200)
    monkeypatch.setattr(emitter, "MAX_INSTRUCTIONS", 100)
    monkeypatch.setattr(engine, "load", lambda text, quickly: sizes.append(text.count("\n")) or load(text, quickly))
    check(lambda x: functools.reduce(lambda y, _: y * x + 1, range(100), x), normal(1) * 0.1)
    assert len(sizes) > 3
    assert max(sizes) < 200


@pytest.mark.parametrize("size", [1, 5, 40])
def test_a_long_trace_is_compiled_quickly(size, monkeypatch):
    choices, load = [], engine.load
    for module in (native, chains):
        monkeypatch.setattr(module, "LONG_TRACE", 50)
    monkeypatch.setattr(engine, "load", lambda text, quickly: choices.append(quickly) or load(text, quickly))

    def unrolled(x):
        return functools.reduce(lambda y, i: (y if i % 7 else ec.tanh(y)) * x + x[::-1], range(30), x)

    check(ec.grad(lambda x: ec.reduce_sum(unrolled(x))), normal(size) * 0.3)
    assert choices == [True]
