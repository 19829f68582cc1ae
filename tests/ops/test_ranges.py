"""A result that fits its dtype comes out right, however large, small or long the way to it."""

import math

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import eagercy as ec
from eagercy import linalg as la

xp = ec.array_api
X, WEIGHTS = np.array([[3.0, -4.0, 1.0], [2.0, 0.5, -2.5]]), np.array([0.25, 0.5, -1.0])
SCALES = [("float16", 2.0**12), ("float32", 2.0**100), ("float32", 2.0**-100), ("complex64", 2.0**100)]
SCALES += [("float64", 2.0**900), ("float64", 2.0**-900)]


def value_and_slope(f, x):
    y, slope = f(x), ec.grad(lambda x: ec.reduce_sum(ec.math.real(f(x))))(x)
    return y.numpy().astype(complex), slope.numpy().astype(complex)


@pytest.mark.parametrize(
    "f",
    [
        ec.norm,
        lambda x: ec.norm(x, 3, 1),
        lambda x: ec.norm(x, "fro", (0, 1)),
        lambda x: ec.math.reduce_euclidean_norm(x, 0),
        lambda x: la.global_norm([x[0], x[1], 0 * x]),
        lambda x: xp.linalg.vector_norm(x, axis=(0, 1)),
        lambda x: xp.linalg.vector_norm(x, ord=-2),
        lambda x: ec.math.reduce_std(x, 1),
        lambda x: xp.std(x, correction=1),
        lambda x: x.std(where=X < 3),
    ],
)
def test_norms_and_deviations_scale_with_their_input(f):
    value, slope = value_and_slope(f, ec.constant(X))
    for dtype, scale in SCALES:
        found = value_and_slope(f, ec.constant((X * scale).astype(dtype)))
        tolerance = 20 * np.finfo(dtype).eps
        assert_allclose(found[0] / scale, value, rtol=tolerance)
        assert_allclose(found[1], slope, atol=tolerance)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, small: ec.math.l2_normalize(x, 1, epsilon=0.0),
        lambda x, small: la.normalize(x, axis=1)[0],
        lambda x, small: ec.clip_by_norm(x, small, [1]) / small,
    ],
)
def test_directions_do_not_depend_on_the_scale(f):
    value, slope = value_and_slope(lambda x: f(x, 1.0) * WEIGHTS, ec.constant(X))
    # In the last of these even the norm is out of range.
    for dtype, scale in [*SCALES[1:], ("float16", 15000), ("float32", 8e37), ("float64", 4e307)]:
        x, small = ec.constant((X * scale).astype(dtype)), min(scale, 1.0)
        found = value_and_slope(lambda x, small=small: f(x, small) * WEIGHTS, x)
        assert_allclose(found[0], value, atol=20 * np.finfo(dtype).eps)
        assert_allclose(found[1] * scale, slope, atol=1e-2 if dtype == "float16" else 1e-5)


def test_clipping_by_a_huge_global_norm():
    (a, b), norm = ec.clip_by_global_norm([ec.constant([3e37]), ec.constant([[4e37]])], 1e-10)
    assert_allclose([a[0], b[0, 0], norm], [0.6e-10, 0.8e-10, 5e37], rtol=1e-6)


def test_second_derivatives_of_a_norm_in_parts_that_are_zero():
    assert_allclose(ec.hessian(lambda x: la.global_norm([x, np.float64(2)]))(np.zeros(2)), np.eye(2) / 2)
    assert_allclose(ec.hessian(lambda x: ec.norm(ec.complex(np.array([2.0, 0]), x)))(np.zeros(2))[1, 1], 0.5)


def test_norms_keep_inf_and_nan():
    assert_array_equal(ec.norm([[np.inf, 1], [np.nan, np.inf], [0, 0], [3, 4]], axis=1), [np.inf, np.nan, 0, 5])


@pytest.mark.parametrize("transform", [lambda f: f, ec.function, lambda f: ec.function(f, jit_compile=True)])
@pytest.mark.parametrize("derivative", [ec.grad, ec.jacfwd])
@pytest.mark.parametrize(
    "f",
    [
        ec.norm,
        lambda x: la.global_norm([x[0], x[1]]),
        lambda x: xp.hypot(x[0], x[1]),
        lambda x: abs(ec.complex(x[0], x[1])),
        lambda x: ec.nn.fused_batch_norm(ec.reshape(x, [2, 1, 1, 1]), [1.0], [0.0])[0][0, 0, 0, 0],
    ],
)
def test_an_overflow_does_not_pass_for_a_slope_of_zero(f, derivative, transform):
    assert np.isnan(transform(derivative(f))(ec.constant([3e38, -2e38])).numpy()).all()


def test_a_mean_or_variance_that_fits_where_its_sum_does_not():
    x = ec.constant([[3e38, 3e38], [1e-30, 3e-30], [np.inf, 1]])
    assert_allclose(ec.reduce_mean(x, 1), [3e38, 2e-30, np.inf], rtol=1e-6)
    assert_allclose(ec.reduce_mean(x[0]), 3e38, rtol=1e-6)
    assert_allclose(ec.math.segment_mean(x[0], [0, 0]), [3e38], rtol=1e-6)
    assert_allclose(ec.math.reduce_variance([2e19, -2e19, 0, 0]), 2e38, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize("f", [np.nanmean, np.nanstd])
@pytest.mark.parametrize(
    "transform",
    [
        lambda f: lambda x: f(x, 1),
        lambda f: ec.function(lambda x: f(x, 1)),
        lambda f: ec.function(lambda x: f(x, 1), jit_compile=True),
        ec.vmap,
    ],
)
def test_a_masked_mean_that_fits_where_its_sum_does_not(transform, f, dtype):
    # Only the first row overflows, and the second would vanish if it were scaled too.
    data, info = np.array([[0.5, np.nan, 0.75, 0.875], [5, 6, 9, np.nan]]), np.finfo(dtype)
    scales = np.array([float(info.max), 2.0**12 * float(info.tiny)])
    x = ec.constant((data * scales[:, None]).astype(dtype))
    with ec.GradientTape() as tape:
        tape.watch(x)
        y = transform(f)(x)
    assert_allclose(y.numpy() / scales, f(data, 1), rtol=20 * info.eps)
    assert_allclose(tape.gradient(y, x), ec.grad(lambda x: f(x, 1).sum())(ec.constant(data)), atol=20 * info.eps)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
@pytest.mark.parametrize(
    "f", [ec.math.reduce_std, ec.math.reduce_variance, lambda x: x.std(0, ddof=1), lambda x: x.std(where=[True, False])]
)
def test_constant_data_has_no_spread_and_no_slope(f, dtype):
    for value, count in [(0.1, 7), (0.7, 100), (-1234.567, 3001)]:
        x = ec.constant(np.full((count, 2), value, dtype))
        for result in (*value_and_slope(f, x), ec.jvp(f, [x], [ec.cumsum(x / value)])[1]):
            assert_array_equal(result, 0)


def test_constant_data_has_no_correlation():
    value, slope = ec.value_and_grad(lambda x: np.corrcoef(x, np.arange(7.0))[0, 1])(ec.constant(np.full(7, 0.3)))
    assert np.isnan(value.item()) and np.isnan(slope.numpy()).all()


def test_the_spread_of_data_that_differs_by_a_few_roundings():
    x = np.float32(1e6) + np.arange(1001, dtype=np.float32) ** 2 % 3 / 16
    assert_allclose(ec.math.reduce_std(x), x.astype(float).std(), rtol=1e-5)


COUNT = 100_000
ZEROS = np.zeros(COUNT, np.int32)


def added_to_a_variable(x):
    variable = ec.Variable(ec.zeros([2 * COUNT], x.dtype))
    return variable.scatter_add(ec.IndexedSlices(x, ZEROS))[0]


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64"])
@pytest.mark.parametrize(
    "total",
    [
        lambda x: ec.cumsum(x)[-1],
        lambda x: ec.cumsum(ec.stack([x, x, x], 1), reverse=True, exclusive=True)[0, 2] + x[0],
        lambda x: ec.grad(lambda y: ec.math.real(ec.reduce_sum(ec.cumsum(y) * x)))(x)[0],
        lambda x: ec.math.segment_sum(x, ZEROS)[0],
        lambda x: ec.math.unsorted_segment_mean(x, ZEROS, 2)[0].numpy().astype(complex) * COUNT,
        lambda x: ec.scatter_nd(ZEROS[:, None], x, [3])[0],
        lambda x: -ec.tensor_scatter_nd_sub(ec.zeros([2, 2], x.dtype), ZEROS[:, None], ec.stack([x, x], 1))[0, 1],
        lambda x: ec.grad(lambda y: ec.math.real(ec.reduce_sum(y[ZEROS] * x)))(x[:2])[0],
        lambda x: x.mean(where=ZEROS == 0).numpy().astype(complex) * COUNT,
        added_to_a_variable,
    ],
)
def test_long_sums_do_not_drift(total, dtype):
    x = np.full(COUNT, 0.1, dtype)
    assert_allclose(complex(total(ec.constant(x))), COUNT * complex(x[0]), rtol=4 * np.finfo(dtype).eps)


def test_the_mean_of_a_long_window():
    assert ec.nn.avg_pool1d(ec.fill([1, COUNT, 1], 0.1), COUNT, 1, "VALID") == np.float32(0.1)


def test_a_half_precision_total_that_fits_once_it_is_divided():
    x = ec.ones([COUNT], "float16")
    for total in (ec.math.unsorted_segment_sqrt_n(x, ZEROS, 1), ec.sparse.segment_sqrt_n(x, ZEROS, ZEROS)):
        assert_allclose(total, [COUNT**0.5], rtol=1e-3)


def test_running_sums_of_many_columns():
    x = np.arange(2 * 3 * 1025, dtype=np.float32).reshape(2, 3, 1025)
    assert_array_equal(ec.cumsum(x, 1), x.cumsum(1))


@pytest.mark.parametrize(("dtype", "margin"), [("float32", 30.0), ("float64", 100.0)])
@pytest.mark.parametrize("classes", [2, 37])
@pytest.mark.parametrize(
    "loss",
    [
        lambda x, hot: ec.nn.sparse_softmax_cross_entropy_with_logits(np.argmax(hot), x),
        lambda x, hot: ec.nn.softmax_cross_entropy_with_logits(hot, x),
        lambda x, hot: -ec.nn.log_softmax(x)[-1],
    ],
)
def test_a_confident_loss_keeps_its_digits(loss, classes, dtype, margin):
    hot = np.eye(classes, dtype=dtype)[-1]
    x, tail = ec.constant(margin * hot), math.exp(-margin)
    assert_allclose(loss(x, hot), (classes - 1) * tail, rtol=1e-5)
    assert_allclose(ec.reduce_logsumexp(x - margin), (classes - 1) * tail, rtol=1e-5)
    for derivative in (ec.grad, ec.jacfwd):
        assert_allclose(derivative(lambda x: loss(x, hot))(x), tail * (1 - classes * hot), rtol=1e-5)


def test_expm_keeps_slow_rates_beside_fast_ones():
    rates = np.array([[-1e15, 0, 0], [1e15, -0.3, 0], [0, 0.3, -60.0]])
    assert_allclose(np.diag(la.expm(rates)), [0, math.exp(-0.3), math.exp(-60)], rtol=1e-12)
    assert_allclose(ec.grad(lambda a: la.expm(a)[1, 0])(rates)[1, 1], math.exp(-0.3), rtol=1e-12)
    a, units = np.array([[0.1, 1], [-2, -0.5]]), np.array([[1, 1e12], [1e-12, 1]])
    assert_allclose(ec.function(la.expm)(np.stack([a * units, a])) / [units, units**0], [scipy.linalg.expm(a)] * 2)


@pytest.mark.parametrize("fast", [True, False])
def test_a_long_float32_fit_keeps_its_rank(fast):
    design = np.vander(np.arange(20_000, dtype=np.float32), 2)
    assert_allclose(la.lstsq(design, design @ np.float32([[2], [70]]), fast=fast), [[2], [70]], rtol=1e-5)


@pytest.mark.parametrize("derivative", [ec.grad, ec.jacfwd])
@pytest.mark.parametrize("shape", ["square", "tall", "wide"])
def test_the_gradient_of_an_ill_conditioned_fit(shape, derivative):
    rng = np.random.default_rng(0)
    rows, columns = {"square": (3, 3), "tall": (6, 3), "wide": (3, 6)}[shape]
    u, v = (np.linalg.qr(rng.normal(size=(size, 3)))[0] for size in (rows, columns))
    a, s, weights = u * [1, 1e-4, 1e-9] @ v.T, np.array([1, 1e-4, 1e-9]), v @ [1.0, 2.0, 3.0]
    x = v @ [3.0, 1.0, 2.0]
    # With no residual, and weights in the span of the rows, only the term of a plain solve is left.
    expected = -np.outer(u @ (v.T @ weights / s), x)
    found = derivative(lambda m: (la.pinv(m) @ (a @ x)) @ weights)(ec.constant(a))
    assert_allclose(found, expected, atol=1e-4 * abs(expected).max())


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_the_gradient_of_a_fit_at_any_scale(scale):
    a, b = np.float32([[scale], [2 * scale]]), np.float32([[3 * scale], [scale]])
    assert_allclose(ec.grad(lambda a: (la.pinv(a) @ b)[0, 0])(ec.constant(a)).numpy() * scale, [[0.2], [-0.6]], 1e-5)


@pytest.mark.parametrize("is_tall", [True, False])
def test_the_gradient_of_a_long_fit_makes_no_square_matrix(is_tall):
    a = ec.ones([300_000, 1] if is_tall else [1, 300_000], "float64")
    assert_allclose(ec.grad(lambda a: ec.reduce_sum(la.pinv(a)))(a), -1 / 300_000)


@pytest.mark.parametrize("phase", [1, 1j])
@pytest.mark.parametrize(("rows", "columns"), [(1e9, 1e9), (1e40, 1), (1, 1e12), (1e-9, 1e9)])
def test_the_derivatives_of_a_badly_scaled_determinant(rows, columns, phase):
    rng = np.random.default_rng(0)
    base, direction = rng.normal(size=(2, 4, 4)) + np.reshape([phase, 0], (2, 1, 1))
    scales = np.outer(rows ** np.array([-1.0, 0, 0, 1]), columns ** np.array([-1.0, 0, 0, 1]))
    slope = ec.grad(lambda a: ec.math.real(la.det(a)))
    expected = ec.jvp(slope, (ec.constant(base),), (ec.constant(direction),))
    found = ec.jvp(slope, (ec.constant(base * scales),), (ec.constant(direction * scales),))
    assert_allclose(np.array(found) * scales, expected, rtol=1e-11)


def test_the_hessian_of_a_determinant_with_a_tiny_row():
    a = np.array([[2, 1, 0.5], [1, 3, 1], [1e-30, 2e-30, 4e-30]])
    found = ec.jvp(ec.grad(la.det), (ec.constant(a),), (ec.ones([3, 3], "float64"),))[1]
    assert_allclose(found, [[2, 0, -2], [-0.5, 1.5, -1], [-1.5, -1.5, 3]], atol=1e-14)


def test_qr_has_no_derivative_where_rounding_hides_a_dependent_column():
    def f(a):
        q, r = la.qr(a)
        return ec.reduce_sum((q @ r) ** 2)

    a = np.array([[1.0, 2], [2, 4], [3, 6]])
    assert np.isnan(ec.hessian(f)(ec.constant(a)).numpy()).any()
    assert np.isnan(ec.grad(lambda a: la.qr(a)[0][0, 1])(ec.constant(a)).numpy()).any()
    for derivative in ec.grad, ec.jacfwd:
        assert_allclose(derivative(lambda a: ec.reduce_sum(la.qr(a)[1] ** 2))(ec.constant(a)), 2 * a)
    small = np.array([[1.0, 1e-30], [2, 0], [3, 0]])
    assert_allclose(ec.grad(f)(ec.constant(small)), 2 * small, atol=1e-12)


def test_columns_that_differ_by_rounding_are_one():
    column = np.linspace(1, 2, 500)[:, None]
    for dtype in (np.float32, np.float64):
        design = (column * [1, 0.3]).astype(dtype)
        assert_allclose(la.lstsq(design, 1.09 * column.astype(dtype), fast=False), [[1], [0.3]], rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_uniform_never_reaches_maxval(dtype):
    low = 2.0 ** {"float16": 8, "bfloat16": 5, "float32": 21, "float64": 50}[dtype]  # There are four values from here.
    for bounds in [(low, low + 1), (ec.constant(low, dtype), ec.constant([low + 1], dtype))]:
        for draw in (ec.random.uniform, lambda shape, *rest: ec.random.stateless_uniform(shape, [1, 2], *rest)):
            values, counts = np.unique(ec.cast(draw([4000], *bounds, dtype), "float64"), return_counts=True)
            assert_array_equal(values - low, [0, 0.25, 0.5, 0.75])
            assert counts.min() > 800


def test_uniform_stays_below_a_subnormal_maxval():
    assert ec.reduce_max(ec.random.uniform([1000], 0, 1e-6, "float16")) < ec.constant(1e-6, "float16")


def test_uniform_over_a_span_that_does_not_fit():
    values = ec.random.uniform([1000], -3e38, 3e38).numpy()
    assert -3e38 <= values.min() < -2e38 < 2e38 < values.max() < 3e38
