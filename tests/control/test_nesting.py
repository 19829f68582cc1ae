"""Control flow inside other control flow, rules and recorders: its results, and how its cost grows."""

import functools
import inspect
import sys
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eagercy as ec
from eagercy._ext.program.control_flow import Loop
from eagercy._ext.program.interpreter import PythonAction
from eagercy._ext.value.storage import live_tensors
from tests.control.test_graph_ops import both_places, both_ways, f64, op_names

X = f64([0.3, 0.5, 0.7])
VECTOR = ec.TensorSpec([None], "float64")


def repeat(step, x, turns=2):
    return ec.while_loop(lambda i, _: i < turns, lambda i, y: (i + 1, step(y)), (0, x))[1]


def slope(f):
    return ec.grad(lambda x: ec.reduce_sum(f(x)))


def tangent(f):
    return lambda x: ec.jvp(f, [x], [ec.ones_like(x)])[1]


def kept_for_gradient(f, x):
    """Return the bytes that a tape keeps for a call."""
    for _ in range(2):
        before = live_tensors()[1]
        with ec.GradientTape() as tape:
            tape.watch(x)
            y = f(x)
        kept = live_tensors()[1] - before
        del tape, y
    return kept


@both_ways
@pytest.mark.parametrize("has_initializer", [True, False])
def test_a_scan_over_no_rows_has_the_sizes_of_its_state(wrap, has_initializer):
    def f(rows):
        first = ec.reduce_sum(rows, 0) if has_initializer else None
        return ec.scan(lambda _, row: ec.py_func(ec.sin, [row], VECTOR), rows, first)

    traced = f if wrap is not ec.function else wrap(f, [ec.TensorSpec([None, None], "float64")])
    assert traced(ec.zeros([0, 3], "float64")).shape == (0, 3)


def test_an_accumulator_in_a_trace_follows_a_loop_in_a_function_with_a_rule():
    doubled = ec.custom_gradient(lambda x: (repeat(ec.sin, x), lambda g: 2 * g))
    assert ec.function(tangent(doubled))(X).tolist() == [2, 2, 2]


def test_what_a_rule_closes_over_keeps_the_tangent_that_it_had():
    @ec.custom_gradient
    def wrong(x):
        y = ec.tanh(x)
        square = y * y
        return y, lambda g: g * square

    second = tangent(slope(lambda x: repeat(wrong, x)))
    assert_allclose(ec.function(second)(X), second(X), rtol=1e-12)


def test_recompute_grad_finds_a_tangent_that_its_function_closes_over():
    assert_allclose(slope(lambda t: ec.recompute_grad(lambda x: ec.jvp(ec.sin, [x], [t])[1])(X))(X * 2), np.cos(X))


def test_a_backward_pass_has_the_shape_of_a_residual_that_is_one_of_several_outputs():
    def step(pair):
        first, second = ec.split(pair[0], 2)
        return ec.concat([second, second], 0), ec.sin(first)

    def f(x):
        return ec.foldl(lambda pair, _: step(pair), X, (x, x[:2]))[0]

    x = f64([0.1, 0.2, 0.3, 0.4])
    assert_allclose(ec.function(slope(f), [VECTOR])(x), slope(f)(x))


@both_places
def test_a_loop_keeps_nothing_large_for_a_branch_that_it_does_not_take(derive):
    def f(x):
        def step(i, s):
            return i + 1, ec.cond(i == 1, lambda: ec.reduce_mean(ec.sin(x * s)), lambda: ec.cos(s))

        return ec.while_loop(lambda i, _: i < 100, step, (0, x[0]))[1]

    x = f64(np.linspace(1, 2, 10_000))
    assert kept_for_gradient(ec.function(f), x) < 5 * x.nbytes
    assert_allclose(derive(lambda y: ec.grad(f)(y)[0])(x), ec.grad(lambda y: ec.grad(f)(y)[0])(x), atol=1e-30)


def test_a_counted_loop_keeps_no_copy_of_its_weights_for_each_turn():
    weights = ec.Variable(np.eye(100))
    f = ec.function(lambda x: repeat(lambda y: ec.tanh(y @ weights), x, 50))
    assert kept_for_gradient(f, f64(np.ones((1, 100)))) < 3 * weights.numpy().nbytes


def test_nor_does_a_loop_whose_end_depends_on_its_weights():
    weights = ec.Variable(np.eye(100) * 0.9)

    def f(x):
        return ec.while_loop(lambda y: ec.reduce_max(y) > 0.01, lambda y: [ec.tanh(y @ weights)], [x])[0]

    x = f64(np.ones((1, 100)))
    assert kept_for_gradient(ec.function(f), x) < 3 * weights.numpy().nbytes
    assert_allclose(slope(ec.function(f))(x), slope(f)(x))


def test_a_loop_can_wait_for_a_variable_that_its_body_reads():
    going = ec.Variable(1.0)
    f = ec.function(lambda: ec.while_loop(lambda a, b: a > 0, lambda a, b: (b, going + 0), (ec.ones([]),) * 2)[0])
    concrete, timer = f.get_concrete_function(), threading.Timer(0.05, going.assign, [0])
    timer.start()
    assert float(concrete()) == 0
    timer.join()


@both_places
def test_a_recorded_loop_sees_another_thread_change_a_large_variable(derive):
    weights, turns = ec.Variable(np.ones(2000)), ec.Variable(0)

    def f(x):
        def step(scale, y):
            turns.assign_add(1)
            return (scale := weights[0]), y * scale

        # The limit only keeps a fault from hanging the test.
        return ec.while_loop(lambda scale, _: scale < 2, step, (f64(1), x), maximum_iterations=10**6)[1][0] ** 2

    def change():
        while int(turns) < 2:
            time.sleep(0.001)
        weights.assign(np.full(2000, 3.0))

    thread = threading.Thread(target=change, daemon=True)
    thread.start()
    assert_allclose(derive(f)(X), [18 * X[0], 0, 0])
    thread.join()


@pytest.mark.parametrize("transform", [slope, tangent, lambda f: lambda x: ec.vmap(f)(ec.stack([x, x / 2]))])
@pytest.mark.parametrize("jit_compile", [None, True])
def test_a_loop_whose_end_depends_on_large_weights_takes_further_transforms(transform, jit_compile):
    weights = ec.Variable(np.full(2000, 0.8))

    def f(x):
        return ec.while_loop(lambda y: y[0] > 0.1, lambda y: [ec.tanh(y * weights[:3])], [x])[0]

    assert_allclose(ec.function(transform(slope(f)), jit_compile=jit_compile)(X), transform(slope(f))(X))


@pytest.mark.parametrize("around", [lambda f: f, lambda f: lambda x: repeat(f, x)], ids=["plain", "loop"])
def test_a_rule_that_reads_a_value_is_told_of_numpy_func(around):
    sine = ec.custom_gradient(lambda x: (ec.sin(x), lambda g: g * np.cos(x.numpy())))
    with pytest.raises(TypeError, match=r"while the gradient rule of \S+ is traced.*numpy_func"):
        slope(ec.function(around(sine)))(X)


@both_ways
@pytest.mark.parametrize("fold", [ec.foldl, ec.foldr])
@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda state, row: state[0], "nested alike"),
        (lambda state, row: (*state, row), "nested alike"),
        (lambda state, row: (state[0], None), "None in the same places"),
        (lambda state, row: (state[0], ec.cast(row, "float32")), "tensor 1 is float64 and then float32"),
    ],
)
def test_a_fold_checks_its_state(step, message, fold, wrap):
    with pytest.raises(ec.errors.InvalidArgumentError, match=f"(?s){message}.*Op:Fold"):
        wrap(lambda rows: fold(step, rows, (f64(0), f64(0))))(X)


@both_ways
def test_a_number_that_a_fold_returns_takes_the_dtype_of_its_state(wrap):
    assert wrap(lambda rows: ec.foldl(lambda state, row: [1], rows, [f64(0)]))(X)[0].dtype == ec.float64


def test_planning_a_chain_of_branches_prunes_each_only_a_few_times():
    def chain(x, i):
        return x * x if i == 0 else ec.cond(x[0] > i, lambda: ec.sin(x * i), lambda: chain(x, i - 1))

    def prunings(depth):
        names = []
        sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
        try:
            assert_allclose(ec.function(slope(lambda x: chain(x, depth)))(X), 2 * X)
        finally:
            sys.setprofile(None)
        return names.count("prune")

    assert prunings(30) < 15 * prunings(3)


@pytest.mark.parametrize("inside", [lambda f: f, slope, tangent], ids=["value", "gradient", "tangent"])
@pytest.mark.parametrize("outside", [lambda f: f, slope], ids=["alone", "under a tape"])
def test_a_chain_of_branches_takes_six_python_frames_a_level(inside, outside):
    w, depth, limit = ec.Variable(f64(1)), 40, sys.getrecursionlimit()

    def chain(x, i=depth):
        return x * x * w.assign(1) if i == 0 else ec.cond(x[0] > i, lambda: -x, lambda: chain(x, i - 1))

    expected = outside(inside(chain))(X)
    outside(ec.function(inside(lambda x: chain(x, 1))))(X)  # Imports take frames too.
    sys.setrecursionlimit(len(inspect.stack(0)) + 6 * depth + 70)
    try:
        found = outside(ec.function(inside(chain)))(X)
    finally:
        sys.setrecursionlimit(limit)
    assert_allclose(found, expected)


def test_a_loop_refuses_a_body_that_gives_another_dtype():
    loop = Loop(None, PythonAction(lambda _: [ec.constant("a")]), 0, 0, False, [f64(0)], [False], {}, None)
    with pytest.raises(ec.errors.InternalError, match="string"):
        loop([ec.constant(2)])


def padded(f):
    """Make a function long enough to be recorded as one op."""
    return lambda x: functools.reduce(lambda y, _: -y, range(32), f(x))


@pytest.mark.parametrize("layers", [(ec.function, None), (None, ec.function)], ids=["tape outside", "tape inside"])
@pytest.mark.parametrize("around", ["call", "branch", "untaken branch", "loop", "branch in loop"])
def test_the_gradient_of_a_lookup_stays_sparse(around, layers):
    table = ec.Variable(np.arange(12.0).reshape(4, 3) / 9)

    def look_up(x):
        return ec.sin(x * ec.reduce_sum(ec.gather(table, [1, 3]), 0))

    def branch(x):
        return ec.cond(x[0] > 0.3, lambda: look_up(x), lambda: x * 2)

    def gradient(f):
        def run(x):
            with ec.GradientTape() as tape:
                y = f(x)
            return tape.gradient(y, table)

        return run

    f = {
        "call": padded(look_up),
        "branch": lambda x: branch(x * 2),
        "untaken branch": lambda x: look_up(branch(x)),
        "loop": lambda x: repeat(look_up, x),
        "branch in loop": lambda x: repeat(branch, x, 3),
    }[around]
    inner, outer = (layer or (lambda f: f) for layer in layers)
    found, expected = outer(gradient(inner(f)))(X), gradient(f)(X)
    assert sorted(found.indices.tolist()) == sorted(expected.indices.tolist())
    assert_allclose(found.numpy(), expected.numpy())


@both_places
def test_a_loop_sums_a_16_bit_gradient_in_single_precision(derive):
    def f(w):
        return ec.foldl(lambda s, row: s + ec.cast(w * row, "float32"), ec.ones([5000], "float16"), ec.zeros([]))

    assert float(derive(f)(ec.constant(1, "float16"))) == 5000


def test_a_loop_that_makes_no_turn_raises_nothing_for_a_bad_index():
    f = ec.function(lambda x, turns: repeat(lambda y: y * ec.gather(x, 7), x, turns))
    assert f(X, ec.constant(0)).tolist() == X.tolist()
    with pytest.raises(ValueError, match="out of range"):
        f(X, ec.constant(1))


def test_a_constant_that_only_the_trace_holds_passes_its_gradient_on():
    with ec.GradientTape() as tape:
        tape.watch(X)
        box = [X * 2]
        y = ec.function(lambda: box.pop() * 3)()
    assert tape.gradient(y, X).tolist() == [6, 6, 6]


def test_one_result_of_a_large_function_has_a_gradient_in_another():
    @ec.function
    def f(x):
        features = padded(ec.sin)(x)
        return features, features * features

    with ec.GradientTape() as tape:
        tape.watch(X)
        features, squares = f(X)
    assert_allclose(tape.gradient(squares, features), 2 * np.sin(X))


def test_any_integer_can_limit_a_loop():
    f = ec.function(lambda most: ec.while_loop(lambda i: i < 5, lambda i: [i + 1], [0], maximum_iterations=most)[0])
    assert [int(f(most)) for most in (ec.constant(2**64 - 1, "uint64"), ec.constant(-1))] == [5, 0]


def test_a_scan_over_no_rows_waits_for_the_sizes_of_a_queued_state():
    def f(x):
        state = ec.boolean_mask(x, x > 0.4)
        return ec.scan(lambda s, row: s * row, x[:0], state)

    executor = ec.runtime.Executor(is_async=True)
    with executor, ec.autodiff.ForwardAccumulator(X, X):
        y = ec.function(f)(X)
    assert y.numpy().shape == (0, 2)


def test_a_derivative_that_would_miss_a_python_op_is_an_error():
    reads_values = ec.custom_op(np.sin, name="ReadsValues")
    reads_values.defgrad(lambda g, out, x: g * np.cos(x.numpy()))

    def f(x):
        with ec.GradientTape() as tape:
            tape.watch(x)
            y = ec.py_func(ec.sin, [x], VECTOR)
        return ec.cond(x[0] > 0, lambda: reads_values(tape.gradient(y, x)), lambda: x)

    with pytest.raises(LookupError, match="gradient of a py_func again"):
        ec.function(slope(f))(X)


@both_places
def test_a_state_that_changes_rank_is_differentiated_as_a_graph(derive):
    def f(x):
        return ec.reduce_sum(repeat(lambda y: ec.sin(ec.stack([y, y * y])), x[0], 3))

    def first_slope(x):
        return ec.grad(f)(x)[0]

    assert_allclose(derive(first_slope)(X), ec.grad(first_slope)(X))
    assert op_names(ec.function(ec.grad(f)), X).count("Scan") == 1


def test_a_py_func_may_take_a_tensor_that_another_tape_has_watched():
    def f(x):
        with ec.GradientTape() as earlier:
            earlier.watch(X)
        with ec.GradientTape() as tape:
            tape.watch(x)
            y = x * ec.py_func(ec.sin, [X], VECTOR)
        return tape.gradient(y, x)

    assert_allclose(ec.function(f)(X * 2), np.sin(X))
