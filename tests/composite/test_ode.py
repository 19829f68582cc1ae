import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
from numpy.testing import assert_allclose

import eagercy as ec
from tests.custom.derivatives import f64

T = np.array([0, 0.3, 1.0])
WRAPS = {"eager": lambda f: f, "traced": ec.function}
each_way = pytest.mark.parametrize("wrap", WRAPS.values(), ids=WRAPS)


def decay(rate):
    return ec.odeint(lambda y, t: -rate * y, f64(3), T)


def predators(y, t, p):
    return ec.stack([p[0] * y[0] - p[1] * y[0] * y[1], p[1] * y[0] * y[1] - y[1]])


@each_way
def test_against_scipy(wrap):
    times, start, p = np.linspace(0, 4, 6), np.array([3.0, 1.0]), np.array([1.1, 0.4])
    expected = scipy.integrate.odeint(predators, start, times, (p,), rtol=1e-11, atol=1e-11)
    assert_allclose(wrap(lambda y, p: ec.odeint(predators, y, times, p))(start, p), expected, rtol=2e-7)


@each_way
@pytest.mark.parametrize(
    ("transform", "order"),
    [(ec.jacrev, 1), (ec.jacfwd, 1), (lambda f: ec.jacrev(ec.function(f)), 1), (lambda f: ec.jacfwd(ec.jacrev(f)), 2)],
    ids=["reverse", "forward", "outer_tape", "second"],
)
def test_derivatives_in_a_closed_over_value(wrap, transform, order):
    assert_allclose(wrap(transform(decay))(f64(0.7)), 3 * (-T) ** order * np.exp(-0.7 * T), rtol=1e-5)


@each_way
def test_derivatives_in_the_start_the_times_and_a_variable(wrap):
    rate = ec.Variable(f64(2))

    def gradients(start, times):
        with ec.GradientTape() as tape:
            tape.watch([start, times])
            ys = ec.odeint(lambda y, t: rate * t * y, start, times)[1:]
        return tape.gradient(ys, [start, times, rate])

    times = np.array([0.5, 1.0, 1.0, 0.2])  # They repeat, and go back.
    ys = 3 * np.exp(times**2 - 0.25)[1:]
    expected = ys.sum() / 3, [-ys.sum(), *(2 * times[1:] * ys)], ys @ (times[1:] ** 2 - 0.25) / 2
    for got, want in zip(wrap(gradients)(f64(3), f64(times)), expected, strict=True):
        assert_allclose(got, want, rtol=1e-6)


@each_way
def test_derivatives_that_move_while_the_solution_rests(wrap):
    matrix = np.array([[-1.0, 5], [-5, -1]])
    flow = wrap(ec.jacrev(lambda y: ec.odeint(lambda y, t: matrix @ y, y, [0, 1.0])[1]))
    assert_allclose(flow(np.zeros(2)), scipy.linalg.expm(matrix), rtol=1e-4)
    forced = wrap(ec.grad(lambda a: ec.odeint(lambda y, t: a * ec.cos(20 * t), f64(1), T)[-1]))
    assert_allclose(forced(f64(0)), np.sin(20) / 20, rtol=1e-4)


def test_a_fast_decay_and_refused_steps_leave_the_gradient_right():
    relaxed = ec.grad(lambda level: ec.odeint(lambda y, t: 60 * (level - y), f64(0), T)[-1])
    assert_allclose(ec.function(relaxed)(f64(2)), 1, rtol=1e-6)
    # Long steps take the root of a negative number.
    drained = ec.grad(lambda w: ec.odeint(lambda y, t: w @ ec.sqrt(y) ** 2, f64([1.0]), [0, 9.0], atol=1e-3)[-1, 0])
    assert_allclose(ec.function(drained)(f64([[-3]])), 0, atol=1e-3)


@each_way
def test_each_example_takes_its_own_steps(wrap):
    rates = np.array([0.1, 3.0])
    assert_allclose(wrap(ec.vmap(decay))(rates), [decay(rate) for rate in rates], rtol=1e-12)
    slopes = -3 * np.exp(-rates)
    assert_allclose(wrap(ec.vmap(ec.grad(lambda rate: decay(rate)[-1])))(rates), slopes, rtol=1e-6)
    assert_allclose(wrap(ec.grad(lambda r: ec.reduce_sum(ec.vmap(decay)(r)[:, -1])))(rates), slopes, rtol=1e-6)


def test_the_trace_of_a_batch_of_gradients_does_not_grow_with_it():
    batched = ec.function(ec.vmap(ec.grad(lambda rate: decay(rate)[-1])))
    small, large = (str(batched.get_concrete_function(np.ones(count))).count("\n") for count in (2, 5))
    assert small == large


def test_the_gradient_compiles_whole():
    slope, p = ec.grad(lambda p: ec.reduce_sum(ec.odeint(predators, f64([3, 1]), T, p))), f64([1.1, 0.4])
    fast = ec.function(slope, jit_compile=True)
    assert_allclose(fast(p), slope(p), rtol=1e-10)
    assert fast.get_concrete_function(p).fallbacks() == []


@pytest.mark.parametrize("wrap", [*WRAPS.values(), ec.function(jit_compile=True)], ids=[*WRAPS, "compiled"])
def test_failures_raise_even_if_only_the_gradient_is_used(wrap):
    slope = wrap(ec.grad(lambda y, most, end: ec.odeint(lambda y, t: y * y, y, [0, end], rtol=1e-3, mxstep=most)[1]))
    assert_allclose(slope(f64(0.5), f64(np.inf), f64(1)), 4, rtol=1e-2)
    for arguments, pattern in [
        ((0.5, 2, 1), "mxstep"),
        ((2, np.inf, 1), "blows up"),
        ((np.nan, np.inf, 1), "not finite"),
        ((0.5, np.inf, np.nan), "not finite"),
        ((0, np.inf, np.inf), "not finite"),
    ]:
        with pytest.raises(ec.errors.InvalidArgumentError, match=pattern):
            slope(*map(f64, arguments))


def test_structures_and_dtypes():
    def spring(state, t):
        return {"x": state["v"], "v": -state["x"], "none": None}

    path = ec.odeint(spring, {"x": ec.ones([2]), "v": ec.zeros([2]), "none": None}, T)
    assert (path["x"].dtype, path["none"]) == (ec.float32, None)
    assert_allclose(path["x"][:, 1], np.cos(T), rtol=1e-5)
    x, _ = ec.odeint(lambda y, t: ec.stack([y[1], -y[0]]), [1, 0.0], T)
    assert x.dtype == ec.float64
    assert_allclose(x, np.cos(T), rtol=1e-7)
    assert_allclose(ec.odeint(lambda y, t: 1j * y, 1.0, T), np.exp(1j * T), rtol=1e-7)
    assert ec.odeint(lambda y, t: -y, 2.0, [5.0]).tolist() == [2]
    any_length = ec.function(lambda y, t: ec.odeint(lambda y, t: -y, y, t), [ec.TensorSpec([None], ec.float64)] * 2)
    assert_allclose(any_length([1.0], T)[:, 0], np.exp(-T), rtol=1e-7)


def test_hmax_finds_a_short_pulse():
    area = ec.odeint(lambda y, t: ec.exp(-(((t - 0.77) / 0.01) ** 2)), f64(0), [0, 1.0], hmax=0.03, atol=1e-6)[1]
    assert_allclose(area, 0.01 * np.sqrt(np.pi), rtol=1e-3)


@each_way
def test_a_numpy_function_with_only_a_reverse_rule(wrap):
    slope = ec.custom_op(lambda y, k: -k * y, numpy=True, infer=lambda y, k: y, name="slope")
    end = lambda k: ec.odeint(lambda y, t: slope(y, k), f64(1), T)[-1]  # noqa: E731
    assert_allclose(wrap(end)(f64(0.5)), np.exp(-0.5), rtol=1e-7)
    slope.defgrad(lambda g, out, y, k: (-k * g, -y * g), numpy=True)
    assert_allclose(wrap(ec.grad(end))(f64(0.5)), -np.exp(-0.5), rtol=1e-6)


def test_bad_arguments():
    for arguments, options, pattern in [
        ((None, 1.0, T), {}, "callable"),
        ((ec.multiply, ec.constant(1), T), {}, "floating-point"),
        ((ec.multiply, 1.0, 1.0), {}, "vector"),
        ((ec.multiply, 1.0, []), {}, "vector"),
        ((ec.multiply, 1.0, T), {"rtol": -1}, "rtol"),
        ((ec.multiply, 1.0, T), {"hmax": 0}, "hmax"),
        ((lambda y, t: y[:1], f64([1, 2]), T), {}, "shape"),
        ((lambda y, t: y[0], (f64(1), f64(2)), T), {}, "nested"),
    ]:
        with pytest.raises((TypeError, ValueError), match=pattern):
            ec.odeint(*arguments, **options)


@pytest.mark.parametrize("numpy", [True, False])
@pytest.mark.parametrize("transform", [ec.grad, lambda f: ec.grad(ec.function(f))], ids=["eager", "traced"])
def test_an_equilibrium_of_a_custom_op(transform, numpy):
    slope = ec.custom_op(lambda y, force: force - 2 * y, numpy=True, infer=lambda y, force: y, name="slope")
    slope.defgrad(lambda g, out, y, force: (-2 * g, g), numpy=numpy)

    def end(x):
        return ec.odeint(lambda y, t: slope(y, x[1] * ec.cos(5 * t)), x[0], f64([0, 3]), rtol=1e-7, atol=1e-7)[-1]

    forced = (2 * np.cos(15) + 5 * np.sin(15) - 2 * np.exp(-6)) / 29
    assert_allclose(transform(end)(f64([0, 0])), [np.exp(-6), forced], rtol=1e-3)


@each_way
@pytest.mark.parametrize(("gain", "second"), [(1e9, 1), (0, 1e-9)], ids=["a large parameter", "a small solution"])
def test_a_force_that_is_off_in_other_units(wrap, gain, second):
    def end(p):
        def slope(y, t):
            return (p - gain) / (gain or 1) * ec.cos(20 * t / second)

        return ec.odeint(slope, f64(0), f64([0, second]), atol=1e-8 * second)[-1]

    assert_allclose(wrap(ec.grad(end))(f64(gain)), second / (gain or 1) * np.sin(20) / 20, rtol=1e-3)


@pytest.mark.parametrize("transform", [ec.grad, ec.jacfwd])
def test_a_value_that_is_first_used_after_the_start(transform):
    def end(a):
        times = np.array([0, 1, 2.0])
        return ec.odeint(lambda y, t: a * ec.sin(20 * t) if t > 1 else 0 * y, f64(0), times, rtol=1e-9, atol=1e-9)[-1]

    assert_allclose(transform(end)(f64(0)), (np.cos(20) - np.cos(40)) / 20, rtol=1e-3)


def test_numpys_functions_in_the_slope_keep_the_gradient():
    end = ec.grad(lambda w: ec.odeint(lambda y, t: np.dot(w, y), f64([1.0]), T)[-1, 0])
    assert_allclose(end(f64([[-1]])), np.exp(-1), rtol=1e-6)


def test_steps_that_were_traced_for_the_solution_alone_refuse_a_derivative():
    def end(start):
        slope = lambda y, t: ec.py_func(lambda y: -5 * y, [y], ec.TensorSpec([], ec.float64))  # noqa: E731
        return ec.odeint(slope, start, np.array([0, 2.0]), rtol=1e-6)[-1]

    traced = ec.function(end)
    assert traced(f64(0)) == 0
    for transform in (ec.grad, ec.jacfwd):
        with pytest.raises(LookupError, match=r"function\(grad\(f\)\)"):
            transform(traced)(f64(0))
    assert_allclose(ec.function(ec.grad(end))(f64(0)), np.exp(-10), atol=1e-5)
