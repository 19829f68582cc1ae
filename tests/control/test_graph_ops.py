"""Branches, loops and calls are differentiated as graphs, and cost what the job needs."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eagercy as ec
from eagercy._ext.value.storage import live_tensors

both_ways = pytest.mark.parametrize("wrap", [lambda f: f, ec.function], ids=["eager", "traced"])
both_places = pytest.mark.parametrize(
    "derive",
    [lambda f: ec.function(ec.grad(f)), lambda f: ec.grad(ec.function(f))],
    ids=["tape inside", "tape outside"],
)


def f64(x):
    return ec.constant(x, ec.float64)


def tensors_made(f, *args):
    f(*args)
    before = ec.tensor_id(ec.constant(0))
    f(*args)
    return ec.tensor_id(ec.constant(0)) - before


def op_names(function, *args):
    return [node.name for node in function.get_concrete_function(*args)._graph.walk()]


@both_ways
def test_folds(wrap):
    x = ec.constant([1.0, 2.0, 3.0])
    digits = lambda s, row: 10 * s + row  # noqa: E731
    assert [float(wrap(lambda x, f=f: f(digits, x))(x)) for f in (ec.foldl, ec.foldr)] == [123, 321]
    assert float(wrap(lambda x: ec.foldl(digits, x, 4.0))(x[:0])) == 4
    total = wrap(lambda x: ec.foldr(lambda s, row: {"s": s["s"] + row[0] * row[1]}, (x, -x), {"s": 0.0}))(x)
    assert float(total["s"]) == -14
    with pytest.raises(ValueError, match="needs an initializer"):
        wrap(lambda x: ec.foldl(digits, x))(x[:0])


def test_the_gradient_of_a_loop_is_a_loop_with_no_python_in_it():
    f = ec.function(ec.grad(lambda x: ec.while_loop(lambda y: y < 100, lambda y: [y * x], [x])[0]))
    assert [name for name in op_names(f, f64(3)) if name in ("While", "Scan", "EagerPyFunc")] == ["While", "Scan"]
    assert [float(f(f64(x))) for x in (3, 20, 200)] == [5 * 3**4, 40, 1]


@both_places
def test_a_small_loop_makes_no_tensor_per_turn(derive):
    def made(n):
        rows = f64(np.linspace(0, 1, n))
        return tensors_made(derive(lambda x: ec.foldl(lambda s, r: ec.tanh(s * x + r), rows, x)), f64(0.5))

    assert made(10) == made(1000)


@both_places
def test_a_loop_that_reads_and_writes_rows_keeps_only_rows(derive):
    n, peak = 200, []

    def recurrence(x):
        def step(i, table):
            return i + 1, ec.tensor_scatter_nd_update(table, [[i]], ec.sin(table[i - 1] * x[i])[None])

        return ec.reduce_sum(ec.while_loop(lambda i, _: i < n, step, (1, ec.ones_like(x)))[1])

    def measured(x):
        return ec.custom_gradient(lambda y: (y, lambda g: ec.py_func(note, [g], g.dtype)))(recurrence(x))

    def note(g):
        peak.append(live_tensors()[1])
        return g

    x = f64(np.full((n, 100), 1.1))
    before = live_tensors()[1]
    assert_allclose(derive(measured)(x), ec.grad(recurrence)(x), rtol=1e-12)
    assert peak[0] - before < 12 * x.nbytes


@both_places
def test_states_that_grow_have_gradients_of_any_order(derive):
    def f(x):
        grow = lambda i, v: (i + 1, ec.concat([ec.sin(v) * x, [ec.reduce_sum(v * v)]], 0))  # noqa: E731
        return ec.reduce_sum(ec.while_loop(lambda i, _: i < 3, grow, (0, x[None]))[1])

    assert_allclose(derive(ec.grad(f))(f64(0.7)), ec.grad(ec.grad(f))(f64(0.7)), rtol=1e-12)


def test_a_tape_outside_records_a_large_function_as_one_op():
    w = ec.Variable(f64(0.9))

    def chain(x):
        for _ in range(50):
            x = ec.sin(x * w)
        return x

    x, traced = f64(0.5), ec.function(chain)
    with ec.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y, expected = traced(x), chain(x)
    assert "through Call" in tape.explain(y, x)
    assert_allclose(tape.gradient(y, [x, w]), tape.gradient(expected, [x, w]), rtol=1e-12)


@both_places
def test_a_variable_that_the_body_changes_gets_the_gradient_of_each_read(derive):
    w = ec.Variable(f64(2))

    def f(x):
        w.assign(f64(2))
        with ec.GradientTape() as tape:
            y = ec.foldl(lambda s, _: (s * w, w.assign_add(f64(1)))[0], ec.range(3), x)
        return tape.gradient(y, w)

    assert float(derive(f)(f64(5))) == 3 * 4 + 2 * 4 + 2 * 3


@both_places
def test_an_op_with_no_rule_matters_only_if_it_runs(derive):
    slope = derive(
        lambda x: ec.cond(x > 0, lambda: x * x, lambda: ec.numpy_func(np.sin, [x], ec.TensorSpec([], x.dtype)))
    )
    assert float(slope(f64(3))) == 6
    with pytest.raises(LookupError, match="no gradient rule"):
        slope(f64(-3))


@both_places
def test_a_rule_that_reads_values_still_works_in_a_loop(derive):
    square = ec.custom_op(lambda x: x * x, numpy=True, name="reading_square", infer=lambda x: x)
    square.defgrad(lambda g, out, x: 2 * g * x if x > 0 else g)
    assert float(derive(lambda x: ec.foldl(lambda s, _: square(s), ec.range(2), x))(f64(2))) == 32


def test_forward_mode_stacks_nothing():
    loop = lambda x: ec.while_loop(lambda y: y < 9, lambda y: [y * x], [x])[0]  # noqa: E731
    f = ec.function(lambda x: ec.jvp(loop, [x], [f64(1)]))
    (node,) = [node for node in f.get_concrete_function(f64(2))._graph.nodes if node.name == "While"]
    assert len(node.outputs) == 3  # The value, the tangent and the number of turns.
    assert list(map(float, f(f64(2)))) == [16, 32]


@both_ways
def test_python_floats_keep_their_digits_through_control_flow(wrap):
    def f(x):
        t, y = ec.while_loop(lambda t, y: t < 0.25, lambda t, y: (t + 0.1, y + x * t), (0.0, 0.0))
        return (
            x * t,
            y,
            x * ec.cond(x > 0, lambda: 0.1, lambda: 0.2),
            ec.scan(lambda s, r: s + r, ec.stack([x, x]), 0.1)[1],
        )

    assert [y.item() for y in wrap(f)(f64(1))] == [0.1 + 0.1 + 0.1, 0.1 + 0.2, 0.1, 0.1 + 1 + 1]


def test_an_outer_tape_watches_and_pauses_inside_a_function():
    x = f64(3)

    @ec.function
    def f(a):
        tape.watch(a)
        with tape.stop_recording():
            frozen = a * a
        return frozen * a

    with ec.GradientTape() as tape:
        y = f(x)
    assert float(tape.gradient(y, x)) == 9


def test_a_tape_in_a_trace_cannot_pause_inside_a_branch():
    def f(x):
        with ec.GradientTape() as tape:
            ec.cond(x > 0, lambda: tape.stop_recording().__enter__(), lambda: None)

    with pytest.raises(ValueError, match="cannot watch or stop recording"):
        ec.function(f)(f64(3))


def test_a_rule_sees_the_state_that_its_forward_pass_saw():
    def f(x):
        for k in (2.0, 5.0):
            x = ec.custom_gradient(lambda y: (y * k, lambda g: g * k))(x)  # noqa: B023
        return x

    assert float(ec.function(ec.grad(f))(f64(1))) == float(ec.grad(ec.function(f))(f64(1))) == 10


def test_no_effect_overtakes_an_error():
    v = ec.Variable(0.0)

    @ec.function(input_signature=[ec.TensorSpec([None])] * 2)
    def f(a, b):
        y = ec.sin(a) + b
        v.assign_add(1.0)
        return ec.cos(y)

    with pytest.raises(ec.errors.InvalidArgumentError):
        f(ec.ones([2]), ec.ones([3]))
    assert float(v) == 0


def test_a_plan_keeps_the_inputs_of_a_python_op_distinct():
    def first_slope(a, b):
        with ec.GradientTape() as tape:
            tape.watch([a, b])
            y = 3 * a + 5 * b
        return tape.gradient(y, a)

    f = ec.function(lambda x: ec.py_func(first_slope, [ec.sin(x), ec.stop_gradient(ec.sin(x))], x.dtype))
    assert float(f(f64(1))) == 3


def test_an_error_in_a_small_loop_names_its_op_and_line():
    table = f64([1, 2, 3])
    f = ec.function(lambda n: ec.while_loop(lambda i, s: i < n, lambda i, s: (i + 1, s + table[i]), (0, f64(0)))[1])
    assert float(f(ec.constant(3))) == 6
    with pytest.raises(IndexError, match=f"traced at {re.escape(__file__)}.*Op:Take"):
        f(ec.constant(4))


def test_a_variable_made_in_a_trace_follows_the_seed_before_it():
    def first_value(wrap):
        made = []

        def build():
            ec.random.set_seed(7)
            if not made:
                made.append(ec.Variable(ec.random.normal([2])))

        wrap(build)()
        ec.random.set_seed(None)
        return made[0].tolist()

    assert first_value(ec.function) == first_value(lambda f: f)
