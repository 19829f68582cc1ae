import contextlib
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eagercy as ec
from eagercy.autodiff import ForwardAccumulator


def cube(x):
    return x * x * x


def test_tangents_are_nested_like_the_values():
    x, y = ec.constant([1.0, 2.0]), ec.constant(3.0)
    with ForwardAccumulator({"x": x, "y": y}, {"x": [1.0, 0.0], "y": 2.0}) as accumulator:
        results = {"product": x * y, "constant": ec.ones([2])}
    tangents = accumulator.jvp(results)
    assert_allclose(tangents["product"], [5, 4])
    assert tangents["constant"] is None
    assert_allclose(accumulator.jvp(results["constant"], "zero"), [0, 0])


def test_nested_accumulators_give_second_derivatives_one_way():
    x = ec.constant(2.0)
    with ForwardAccumulator(x, 1.0) as outer, ForwardAccumulator(x, 10.0) as inner:
        y = cube(x)
    assert [float(t) for t in (outer.jvp(y), inner.jvp(y), outer.jvp(inner.jvp(y)))] == [12, 120, 120]
    assert inner.jvp(outer.jvp(y)) is None


def test_forward_over_reverse():
    x = ec.constant([1.0, 2.0])
    with ForwardAccumulator(x, [1.0, -1.0]) as accumulator:
        with ec.GradientTape() as tape:
            tape.watch(x)
            y = ec.reduce_sum(cube(x))
        gradient = tape.gradient(y, x)
    assert_allclose(accumulator.jvp(gradient), [6, -12])


@pytest.mark.parametrize("tape_first", [True, False])
def test_reverse_over_forward(tape_first):
    x, v = ec.constant([1.0, 2.0]), ec.constant([1.0, -1.0])
    tape, accumulator = ec.GradientTape(), ForwardAccumulator(x, v)
    first, second = (tape, accumulator) if tape_first else (accumulator, tape)
    with first, second:
        tape.watch([x, v])
        y = ec.reduce_sum(cube(x))
    assert_allclose(tape.gradient(accumulator.jvp(y), [x, v]), [[6, -12], [3, 12]])


def test_a_variable_is_a_primal_on_every_read():
    v = ec.Variable(2.0)
    with ForwardAccumulator(v, 1.0) as accumulator:
        before = cube(v)
        v.assign(3.0)
        after = cube(v)
    assert [float(t) for t in accumulator.jvp([before, after, v])] == [12, 27, 1]


def test_a_missing_rule_raises_only_for_tangents_beyond_it():
    x = ec.constant(2.0)
    with ForwardAccumulator(x, 1.0) as accumulator:
        opaque = ec.numpy_function(np.sin, [x], ec.float32)
        beyond, beside, stopped = opaque * x, x * x, ec.stop_gradient(opaque) * x
    with pytest.raises(LookupError, match="gradient|rule"):
        accumulator.jvp(beyond)
    assert_allclose(accumulator.jvp([beside, stopped]), [4, np.sin(2)], rtol=1e-6)


def test_an_accumulator_sees_only_its_block_and_thread():
    x, elsewhere = ec.constant(2.0), []
    with ForwardAccumulator(x, 1.0) as accumulator:
        thread = threading.Thread(target=lambda: elsewhere.append(x * x))
        thread.start()
        thread.join()
        with pytest.raises(ValueError, match="already"):
            accumulator.__enter__()
    assert accumulator.jvp([*elsewhere, x * x]) == [None, None]


def test_bad_primals_and_tangents():
    x = ec.constant([1.0, 2.0])
    for primals, tangents, error, pattern in [
        (ec.constant(1), 1, TypeError, "int32"),
        (1.0, 1.0, TypeError, "tensor or a variable"),
        (x, ec.ones([3]), ValueError, r"\(3,\).*\(2,\)"),
        (x, ec.ones([2], ec.float64), TypeError, "float64"),
        ([x, x], [x, x], ValueError, "twice"),
    ]:
        with pytest.raises(error, match=pattern):
            ForwardAccumulator(primals, tangents)


DOUBLING_RULES = {
    "mask": lambda g: ec.where(g != 0, 2 * g, 0),
    "stop_gradient": lambda g: 2 * ec.stop_gradient(g),
    "partly stopped": lambda g: g + ec.stop_gradient(g),
    "cond": lambda g: ec.cond(ec.reduce_any(g != 0), lambda: 2 * g, lambda: ec.zeros_like(g)),
    "clipped": lambda g: ec.clip_by_value(2 * g, -0.001, 0.001),
    "clipped by norm": lambda g: ec.clip_by_norm(2 * g, 0.001),
    "clipped smoothly": lambda g: 2 * g * ec.math.rsqrt(1 + ec.reduce_sum(g * g)),
    "finite": lambda g: ec.where(ec.math.is_finite(g), 2 * g, 0),
    "guided": lambda g: 2 * ec.nn.relu(g),
    "straight through": lambda g: 2 * g + ec.stop_gradient(ec.clip_by_value(g, -1, 1) - g),
}


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("mode", ["eager", "tangent inside", "tangent outside"])
@pytest.mark.parametrize("rule", DOUBLING_RULES)
def test_a_rule_is_transposed_near_zero_and_not_at_it(rule, mode, dtype):
    double, x = ec.custom_gradient(lambda x: (2 * x, DOUBLING_RULES[rule])), ec.constant([3, 4], dtype)

    def tangent(x):
        return ec.jvp(ec.function(double) if mode == "tangent outside" else double, [x], [x])[1]

    assert_allclose((ec.function(tangent) if mode == "tangent inside" else tangent)(x), [6, 8])


def solve_to_a_tolerance(g):
    def step(u):
        return g + 0.3 * u[::-1]

    return ec.while_loop(lambda u: ec.norm(step(u) - u) > 1e-5, lambda u: (step(u),), (g,))[0]


NONLINEAR_RULES = {
    "sign": ec.sign,
    "constant": lambda g: ec.fill([2], ec.cast(2, g.dtype)),
    "iteration": solve_to_a_tolerance,
    "threshold": lambda g: ec.where(abs(g) > 1e-8, g, 0),
    "square": lambda g: g * g,
    "normalised": lambda g: g / ec.reduce_max(abs(g)),
    "root": ec.sqrt,
    "in a branch": lambda g: ec.cond(ec.reduce_any(g != 0), lambda: g * g, lambda: g),
    "in a function": ec.function(lambda g: g * g),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("rule", NONLINEAR_RULES)
def test_a_rule_that_is_not_linear_has_no_forward_mode(rule, dtype):
    op, x = ec.custom_gradient(lambda x: (2 * x, NONLINEAR_RULES[rule])), ec.constant([3, 4], dtype)

    def tangent(x):
        return ec.jvp(op, [x], [x])[1]

    with pytest.raises(LookupError, match="not linear in the derivative"):
        tangent(x)
    with pytest.raises(LookupError, match="not linear in the derivative"):
        ec.jvp(ec.function(op), [x], [x])
    for transformed in (ec.function(tangent), ec.function(tangent, jit_compile=True)):
        assert ec.reduce_all(ec.math.is_nan(transformed(x)))
    assert ec.reduce_all(ec.math.is_nan(ec.vmap(tangent)(ec.stack([x, x]))))


def test_a_forward_rule_that_is_not_linear_has_no_reverse_mode():
    op = ec.custom_op(np.sin)
    op.defjvp(lambda tangents, out, x: tangents[0] ** 2)
    with pytest.raises(LookupError, match="rule of sin is not linear in the derivative"):
        ec.grad(op)(1.0)


def test_a_rule_that_is_not_linear_is_found_inside_a_traced_python_op():
    op = ec.custom_gradient(lambda x: (2 * x, lambda g: g * g))
    tangent = ec.function(lambda x: ec.jvp(lambda x: ec.py_func(op, [x], x.dtype), [x], [x])[1])
    assert ec.math.is_nan(tangent(ec.constant(3.0)))


def test_a_rule_that_can_run_only_once_is_transposed():
    @ec.custom_gradient
    def sine(x):
        with ec.GradientTape() as tape:
            tape.watch(x)
            y = ec.sin(x)
        return y, lambda g: tape.gradient(y, x, ec.clip_by_value(g, -1, 1))

    assert_allclose(ec.jvp(sine, [ec.ones([2])], [ec.ones([2])])[1], np.cos([1, 1]), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "complex128"])
@pytest.mark.parametrize("run", [lambda f: f, ec.function])
def test_a_linear_rule_that_looks_at_its_gradients_passes_the_checks(dtype, run):
    factor = ec.cast([2 + 1j, 3] if dtype == "complex128" else [2, 3], dtype)

    @ec.custom_gradient
    def op(x, unused):
        def rule(g, h, _):
            return ec.where(g != 0, g * factor.conj(), 0) + ec.IndexedSlices(h[None], [1], [2]), None

        return (x * factor, x[1], ec.constant(1)), rule

    x = ec.cast([1, -2], dtype)
    columns = run(ec.jacfwd(lambda t: op(ec.cast(t, dtype) * x, x)[:2]))(1.0)
    assert [each.tolist() for each in columns] == [(x * factor).tolist(), -2]


@pytest.mark.parametrize("run", [lambda f: f, ec.function])
def test_a_rule_of_zeros_gives_a_tangent_of_zero(run):
    op = ec.custom_gradient(lambda x: (2 * x, lambda g: ec.zeros_like(x)))
    assert run(ec.jacfwd(op))(3.0).item() == 0


def test_a_linear_rule_runs_once_in_forward_mode():
    calls = []
    op = ec.custom_gradient(lambda x: (x * x, lambda g: calls.append(g) or 2 * x * g))
    assert float(ec.jvp(op, [3.0], [1.0])[1]) == 6
    assert len(calls) == 1


def test_a_rule_that_skips_zeros_in_python_is_transposed():
    double = ec.custom_gradient(lambda x: (2 * x, lambda g: 2 * g if ec.reduce_any(g != 0) else ec.zeros_like(g)))
    assert float(ec.jvp(double, [3.0], [1.0])[1]) == 2


def test_accumulators_nested_too_deeply_raise():
    xs, errors = [ec.constant(1.0) for _ in range(3001)], []

    def work():
        with contextlib.ExitStack() as stack:
            for i in reversed(range(3000)):
                stack.enter_context(ForwardAccumulator(xs[i], xs[i + 1]))
            try:
                ec.negative(xs[0])
            except RecursionError as error:
                errors.append(error)

    usual = threading.stack_size(1 << 20)
    try:
        thread = threading.Thread(target=work)
        thread.start()
    finally:
        threading.stack_size(usual)
    thread.join()
    assert len(errors) == 1
