import math

import numpy as np
import pytest
import scipy.integrate
import scipy.special
from numpy.testing import assert_allclose

import eagercy as ec
from tests.custom.derivatives import f64

DATE, OMEGA = 2459000.3, 2 * np.pi / 3.5


def numeric(function, **options):
    return ec.custom_op(function, numpy=True, name="numeric").numeric_grad(**options)


def slopes(op, x):
    return [float(ec.grad(op)(f64(x))), float(ec.jvp(op, [f64(x)], [f64(1)])[1])]


def decay(rate):
    return scipy.integrate.solve_ivp(lambda t, y: -rate * y, (0, 1), [1.0], rtol=1e-6, atol=1e-9).y[0, -1]


SLOPES = {
    "nanometre": (lambda x: 1 / x, 1e-9, -1e18, 1e-9),
    "solar_mass": (np.log, 2e30, 5e-31, 1e-9),
    "date": (lambda t: np.sin(OMEGA * t), DATE, OMEGA * np.cos(OMEGA * DATE), 1e-5),
    "daily": (lambda t: np.sin(2 * np.pi * t), DATE, 2 * np.pi * np.cos(2 * np.pi * 0.3), 1e-5),
    "trend_and_wave": (lambda t: t + np.sin(OMEGA * t), DATE, 1 + OMEGA * np.cos(OMEGA * DATE), 1e-5),
    "pulse": (lambda t: np.exp(-((t - DATE + 0.01) ** 2) / 2e-4), DATE, -100 * np.exp(-0.5), 1e-5),
    "tiny_scale_at_zero": (lambda x: np.exp(1e19 * x), 0, 1e19, 1e-7),
    "huge_scale_at_zero": (lambda x: np.exp(x / 1e25), 0, 1e-25, 1e-6),
    "tiny_beside_offset": (lambda x: 1e6 + x, 1e-9, 1, 1e-6),
    "far_below_its_scale": (lambda x: 1 / (x + 1e-9), 1e-30, -1e18, 1e-6),
    "cancellation": (lambda x: np.exp(x) - 1, 1e-17, 1, 1e-6),
    "near_the_edge": (lambda x: math.log(x - 1), 1 + 1e-7, 1e7, 1e-6),
    "near_a_kink": (lambda x: abs(x - 1), 1 + 1e-7, 1, 1e-6),
    "at_a_kink": (lambda x: np.maximum(x, 0), 0, 0.5, 1e-9),
    "near_a_jump": (np.floor, 1 + 1e-6, 0, 0),
    "fine_staircase": (lambda x: 5 + np.floor(x * 1000) / 1000, 0.5005, 0, 0),
    "saturated": (lambda x: 5 + np.maximum(x, 0), -1, 0, 0),
    "single_precision_inside": (lambda x: float(np.sin(np.float32(x))), 1, np.cos(1), 1e-3),
    "single_precision_near_a_peak": (lambda x: float(np.float32(np.sin(x))), 1.55, np.cos(1.55), 1e-2),
    "adaptive_solver": (decay, 0.7, -np.exp(-0.7), 1e-4),
}


@pytest.mark.parametrize(("function", "x", "slope", "rtol"), SLOPES.values(), ids=SLOPES)
def test_slopes_in_any_units(function, x, slope, rtol):
    assert_allclose(slopes(numeric(function), x), slope, rtol=rtol)


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (np.cos, 0),
        (lambda x: x**3, 0),
        (lambda x: (x - 1) ** 4, 1),
        (lambda x: np.maximum(x, 0) ** 2, 0),
        (np.tanh, 30),
    ],
)
def test_a_slope_of_zero_is_no_failure(function, x):
    assert_allclose(slopes(numeric(function), x), 0, atol=1e-9)


def test_each_element_of_a_ufunc_has_its_own_step():
    x = np.array([1e-200, 1e-9, 1, 1e30])
    op = ec.custom_op(np.log, name="numeric").numeric_grad()
    assert_allclose(ec.grad(lambda v: ec.reduce_sum(op(v)))(x), 1 / x, rtol=1e-8)
    assert_allclose(ec.jvp(op, [x], [np.ones(4)])[1], 1 / x, rtol=1e-8)


def test_a_tangent_across_units():
    op, x = numeric(np.log), np.array([1e-12, 0.5, 1e12])
    assert_allclose(ec.jvp(op, [x], [np.ones(3)])[1], 1 / x, rtol=1e-7)


@pytest.mark.parametrize(
    ("function", "x"),
    [(lambda x: x + np.random.default_rng().normal(0, 0.3), 1), (np.sign, 0), (np.floor, 1), (math.sqrt, 0)],
    ids=["noise", "sign", "jump", "edge"],
)
def test_an_error_that_stays_large_raises(function, x):
    op = numeric(function)
    for derivative in (ec.grad(op), ec.jacfwd(op), ec.function(ec.grad(op))):
        with pytest.raises(ec.errors.InvalidArgumentError, match=r"no step.*\[Op:numeric\]"):
            derivative(f64(x))


def test_an_unused_output_may_be_rough():
    op = numeric(lambda x: np.stack([np.sign(x), 2 * x]))
    assert_allclose(ec.grad(lambda x: op(x)[1])(f64(0)), 2)


def test_a_given_step_is_taken_as_it_is():
    assert slopes(numeric(np.sign, step=0.25), 0) == [4, 4]


@pytest.fixture
def model():
    def curve(p, t):
        curve.calls += 1
        return p[0] * np.exp(-p[1] * t)

    curve.calls = 0
    return curve, ec.custom_op(curve, numpy=True, infer=lambda p, t: t).numeric_grad()


T, P = np.linspace(0, 5, 40), np.array([0.3, 0.5])
JACOBIAN = np.stack([np.exp(-P[1] * T), -P[0] * T * np.exp(-P[1] * T)], 1)


@pytest.mark.parametrize("wrap", [lambda f: f, ec.function], ids=["eager", "traced"])
@pytest.mark.parametrize("transform", [ec.jacobian, ec.jacfwd])
def test_a_jacobian_differences_only_its_inputs_and_only_once(model, transform, wrap):
    curve, op = model
    jacobian = wrap(transform(lambda p: op(p, T)))
    assert_allclose(jacobian(P), JACOBIAN, rtol=1e-8, atol=1e-12)
    assert curve.calls <= 11
    assert_allclose(jacobian(P * [2, 1]), JACOBIAN * [1, 2], rtol=1e-8, atol=1e-12)


def test_a_watched_input_that_is_not_asked_for_is_not_differenced(model):
    (curve, op), p, t = model, f64(P), f64(T)
    with ec.GradientTape() as tape:
        tape.watch([p, t])
        y = op(p, t)
    assert_allclose(tape.gradient(y, p), JACOBIAN.sum(0), rtol=1e-8)
    assert curve.calls <= 10


@pytest.mark.parametrize("wrap", [lambda f: f, ec.function], ids=["eager", "traced"])
def test_with_vmap(model, wrap):
    (curve, op), batch = model, np.stack([P, P * [2, 1]])
    expected = np.stack([JACOBIAN, JACOBIAN * [1, 2]])
    assert_allclose(wrap(ec.vmap(ec.jacobian(lambda p: op(p, T[:3]))))(batch), expected[:, :3], rtol=1e-8, atol=1e-12)
    op.defvmap(lambda in_axes, p, t: p[:, :1] * ec.exp(-p[:, 1:] * t))
    curve.calls = 0
    total = wrap(ec.grad(lambda ps: ec.reduce_sum(ec.vmap(lambda p: op(p, T))(ps))))
    assert_allclose(total(batch), expected.sum(1), rtol=1e-8)
    assert curve.calls <= 20


def test_a_function_that_changes_between_calls_is_differenced_again():
    factor = [2.0]
    slope = ec.function(ec.grad(numeric(lambda x: factor[0] * x)))
    assert_allclose(slope(f64(0)), 2)
    factor[0] = 3.0
    assert_allclose(slope(f64(0)), 3)


@pytest.mark.parametrize("given", ["grad", "jvp", "both"])
@pytest.mark.parametrize(
    "x", [f64([0.3, -1.2]), ec.constant([0.3 + 1j, -0.5j], ec.complex128)], ids=["real", "complex"]
)
def test_next_order_of_a_numpy_rule(given, x):
    @ec.custom_op(numpy=True)
    def waves(x, n, *, k=2.0):
        return np.cumsum(np.sin(k * x)), n + 1

    if given != "jvp":
        waves.defgrad(
            lambda g, out, x, n, *, k: (np.cumsum(g[0][::-1])[::-1] * np.conj(k * np.cos(k * x)), None), numpy=True
        )
    if given != "grad":
        waves.defjvp(lambda t, out, x, n: (np.cumsum(t[0] * 2 * np.cos(2 * x)), None), numpy=True)
    waves.numeric_grad()
    ec.check_gradients(lambda v: waves(v, ec.constant(1))[0] ** 2, [x], order=2)


def test_a_hessian_takes_a_few_calls_and_the_third_order_is_refused(model):
    curve, op = model
    op.defgrad(lambda g, out, p, t: ([g @ out / p[0], -g @ (t * out)], -g * p[1] * out), numpy=True)
    hessian = ec.hessian(lambda p: ec.reduce_sum(op(p, T) ** 2))
    expected = ec.hessian(lambda p: ec.reduce_sum((p[0] * ec.exp(-p[1] * T)) ** 2))(P)
    assert_allclose(hessian(P), expected, rtol=1e-8)
    assert curve.calls <= 40
    assert_allclose(ec.function(hessian)(P), expected, rtol=1e-8)
    with pytest.raises(LookupError, match="NumPy code"):
        ec.jacobian(hessian)(P)


def test_next_order_of_a_ufunc():
    op = ec.custom_op(np.hypot, name="numeric")
    op.defgrad(lambda g, out, x, y: (g * x / out, g * y / out), numpy=True)
    ec.check_gradients(op.numeric_grad(), [f64([0.3, 2.0]), f64([[1.0], [-2.0]])], order=2)


def test_a_zero_that_shows_only_the_rounding_of_other_results_has_no_slope():
    # Below a step of 1e-15, the SVD puts the step itself into an entry that should stay zero.
    op = ec.custom_op(np.linalg.pinv, numpy=True)
    op.numeric_grad()
    np.testing.assert_allclose(ec.jacobian(op)(np.eye(2, 3)), ec.jacobian(ec.linalg.pinv)(np.eye(2, 3)), atol=1e-9)
