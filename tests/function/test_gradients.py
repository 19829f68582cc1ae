"""Derivatives of traced code agree with those of the same code run eagerly, wherever the trace starts."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eagercy as ec

W = ec.Variable(np.float64(0.7))
C = ec.constant(np.float64(1.3))


@ec.custom_gradient
def odd_square(x):
    y = x * x
    z = y * 3

    @ec.custom_gradient
    def slope(u):
        return 2 * u, lambda h: 7 * h * u

    return y, lambda g: g * slope(x) * z


@ec.custom_gradient
def reversed_identity(x):
    return x, lambda g: -g * x


@ec.custom_gradient
def weighted(x):
    return x * W, lambda g, variables: (g * W * 2, [g * x * 5])


def recorded(x):
    y = ec.stop_gradient(x * x)
    if ec.should_record([x, W]):
        ec.record_operation("Recorded", [y], [x, W], lambda g: [g * y * x, g * x])
    return y * x


def loop(x):
    return ec.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, ec.tanh(y * W) * x + C * y), (0, x))[1]


def rule_in_branch(x):
    outside = x * x

    @ec.custom_gradient
    def inner(y):
        return y * 2, lambda g: g * outside

    return ec.cond(x > 0, lambda: inner(x), lambda: x)


def tape_in_loop(x):
    return ec.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, reverse(loop)(y) * x), (0, x))[1]


def closes_over_tensors(x):
    y, pair = x * x, [x + 1, C]

    def scaled(a):
        return a * pair[0] * pair[1]

    for _ in range(2):
        y = ec.py_func(lambda a, start=x: scaled(y) * a * start, [x], ec.TensorSpec([], x.dtype))  # noqa: B023
    return y


PROGRAMS = {
    "py_func with a closure": closes_over_tensors,
    "plain": lambda x: ec.tanh(x * W) * C * ec.stop_gradient(x),
    "cond": lambda x: ec.cond(x > 0, lambda: x * x * x * W * C, lambda: x) + ec.cond(x < 0, lambda: W, lambda: x * x),
    "while": loop,
    "nested": lambda x: ec.cond(x > 0, lambda: loop(x * x), lambda: x),
    "scan": lambda x: ec.reduce_sum(ec.scan(lambda s, r: ec.tanh(s * r * W) + x * C, ec.stack([x, C, x * x]))),
    "map": lambda x: ec.reduce_sum(ec.map_fn(lambda r: r * r * x * W, ec.stack([x, C]))),
    "py_func": lambda x: ec.reshape(ec.py_func(lambda a, b: a * a * b * W * W * C, [x, x], x.dtype), []),
    "py_func in cond": lambda x: ec.cond(x > 0, lambda: x * ec.py_func(lambda: W * W, [], x.dtype), lambda: x),
    "custom": lambda x: odd_square(x) * reversed_identity(x) * x + weighted(x * x),
    "record_operation": recorded,
    "rule in branch": rule_in_branch,
    "tape in loop": tape_in_loop,
}


def reverse(f):
    def derivative(x):
        x = ec.identity(x)
        with ec.GradientTape() as tape:
            tape.watch([x, C])
            y = f(x)
        dx, dw, dc = tape.gradient(y, [x, W, C], unconnected_gradients="zero")
        return dx + 2 * dw + 3 * dc

    return derivative


def forward(f):
    def derivative(x):
        x = ec.identity(x)
        with ec.autodiff.ForwardAccumulator([x, W, C], [1.0, 2.0, 3.0]) as accumulator:
            y = f(x)
        return accumulator.jvp(y, unconnected_gradients="zero")

    return derivative


def compose(f, layers):
    for layer in layers:
        f = layer(f)
    return f


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("modes", [m for n in (1, 2) for m in itertools.product((reverse, forward), repeat=n)])
def test_derivatives_match_eager(name, modes):
    xs = [ec.constant(np.float64(value)) for value in (0.9, 0.4)]
    expected = [compose(PROGRAMS[name], modes)(x).numpy() for x in xs]
    stacks = [(*modes[:i], ec.function, *modes[i:]) for i in range(len(modes) + 1)]
    stacks.append((ec.function, *(layer for mode in modes for layer in (mode, ec.function))))
    for layers in stacks:
        f = compose(PROGRAMS[name], layers)
        assert_allclose([f(x).numpy() for x in xs], expected, rtol=1e-10, err_msg=str(layers))


def test_third_derivative_through_a_loop():
    x = ec.constant(np.float64(0.6))
    layers = (reverse, reverse, reverse)
    assert_allclose(ec.function(compose(loop, layers))(x).numpy(), compose(loop, layers)(x).numpy(), rtol=1e-10)


def test_a_copied_trace_gains_sources():
    def inner(x, scale):
        with ec.GradientTape() as tape:
            tape.watch(x)
            y = ec.cond(x > 0, lambda: x * x * scale * scale, lambda: x)
        return tape.gradient(y, x)

    traced = ec.function(inner)
    slope = ec.function(lambda x, scale: ec.grad(lambda s: traced(x, s))(scale))
    assert slope(ec.constant(3.0), ec.constant(5.0)).numpy() == 2 * 3 * 2 * 5


def test_effects_and_draws_run_once():
    calls, counter = [], ec.Variable(0)

    def body(i, y):
        counter.assign_add(1)
        return i + 1, ec.py_func(lambda a: calls.append(None) or a, [y], y.dtype) * ec.random.uniform([], 1, 2)

    @ec.function
    def f(x):
        with ec.GradientTape() as tape:
            tape.watch(x)
            y = ec.while_loop(lambda i, _: i < 3, body, (0, x))[1]
        return y, tape.gradient(y, x)

    y, slope = f(ec.constant(1.0))
    assert_allclose(slope.numpy(), y.numpy(), rtol=1e-6)
    assert (len(calls), int(counter)) == (3, 3)


def test_each_call_keeps_its_own_values_for_a_rule():
    f, xs = ec.function(odd_square), [ec.constant(1.0), ec.constant(2.0)]
    with ec.GradientTape() as tape:
        tape.watch(xs)
        ys = [f(x) for x in xs]
    assert [float(g) for g in tape.gradient(ys, xs)] == [6, 48]


@pytest.mark.parametrize("layers", [(reverse, ec.function), (ec.function, reverse)])
def test_a_gradient_that_cannot_be_given_is_an_error(layers):
    def closes_over(x):
        return ec.custom_gradient(lambda y: (y * x, lambda g: g))(ec.constant(np.float64(2)))

    def opaque(x):
        return ec.cond(x > 0, lambda: ec.numpy_func(np.sin, [x], x.dtype), lambda: x)

    def rebuilt(x):
        return ec.py_func(lambda a: np.sin(a.numpy()), [x], x.dtype)

    for f in (closes_over, opaque, rebuilt):
        with pytest.raises(LookupError):
            compose(f, layers)(ec.constant(np.float64(1)))


def test_an_unused_result_needs_no_rule():
    def f(x):
        return ec.cond(x > 0, lambda: (x * x, ec.numpy_func(np.sin, [x], x.dtype)), lambda: (x, x))[0]

    assert ec.function(reverse(f))(ec.constant(np.float64(3))).numpy() == 6


def test_a_variable_that_a_callable_finds_later_is_an_error():
    box, hidden = [], ec.Variable(2.0)

    @ec.function
    def f(x):
        with ec.GradientTape() as tape:
            y = ec.py_func(lambda a: a * box[0], [x], x.dtype) + hidden
        return tape.gradient(y, hidden)

    concrete = f.get_concrete_function(ec.TensorSpec([]))
    box.append(hidden)
    with pytest.raises(ValueError, match="Pass the variable in `inp`"):
        concrete(ec.constant(1.0))


def test_sparse_gradients_leave_a_trace():
    table = ec.Variable(ec.ones([5, 2]))

    @ec.function
    def f(rows):
        with ec.GradientTape() as tape:
            y = ec.gather(table, rows)
        return tape.gradient(y, table)

    gradient = f(ec.constant([1, 1]))
    assert isinstance(gradient, ec.IndexedSlices)
    assert gradient.numpy()[:, 0].tolist() == [0, 2, 0, 0, 0]


def test_a_tape_from_outside_cannot_answer_in_a_trace():
    x = ec.constant(2.0)
    with ec.GradientTape() as tape:
        tape.watch(x)
        y = x * x
    with pytest.raises(ValueError, match="opened outside"):
        ec.function(tape.gradient)(y, x)
    assert tape.gradient(y, x).numpy() == 4
