"""Zero wins over inf and NaN in the derivatives of products and solvers, so masked data cannot spoil them."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eagercy as ec
from eagercy import linalg as la

RNG = np.random.default_rng(0)
KEEP = np.array([True, False, True])
EYE = 3 * np.eye(3)

# Each takes data whose first axis has three examples, and parameters. Then come their shapes.
MODELS = {
    "matmul": (lambda x, w: x @ w, (3, 2), (2, 4)),
    "transposed": (lambda x, w: ec.transpose(ec.matmul(w, x, transpose_a=True, adjoint_b=True)), (3, 2), (2, 4)),
    "vector": (lambda x, w: x @ w, (3, 2), (2,)),
    "stack": (lambda x, w: w @ x, (3, 2, 2), (4, 2)),
    "layers": (lambda x, w: ec.tanh(x @ w) @ w, (3, 2), (2, 2)),
    "vmap": (lambda x, w: ec.vmap(lambda row: w @ row)(x), (3, 2), (4, 2)),
    "einsum": (lambda x, w: ec.einsum("bij,jk,ik->b", x, w, w), (3, 2, 2), (2, 3)),
    "cross": (la.cross, (3, 3), (3,)),
    "conv": (lambda x, w: ec.nn.conv1d(x, w, 1, "SAME"), (3, 4, 2), (2, 2, 2)),
    "channels_first": (lambda x, w: ec.nn.conv2d(x, w, 1, "VALID", "NCHW"), (3, 2, 3, 2), (2, 1, 2, 2)),
    "depthwise": (lambda x, w: ec.nn.depthwise_conv2d(x, w, 1, "SAME"), (3, 2, 2, 2), (2, 2, 2, 1)),
    "conv_transpose": (lambda x, w: ec.nn.conv1d_transpose(x, w, [3, 4, 2], 2), (3, 2, 2), (2, 2, 2)),
    "solve": (lambda x, w: la.solve(x + EYE, w), (3, 3, 3), (3, 2)),
    "solve_sides": (lambda x, w: la.solve(w + EYE, x), (3, 3, 1), (3, 3)),
    "triangular": (lambda x, w: la.triangular_solve(x * w + EYE, w), (3, 3, 3), (3, 3)),
    "inv": (lambda x, w: la.inv(x + w + EYE), (3, 3, 3), (3, 3)),
    "det": (lambda x, w: la.det(x + w), (3, 3, 3), (3, 3)),
    "slogdet": (lambda x, w: la.slogdet(x + w + EYE)[1], (3, 3, 3), (3, 3)),
    "qr": (lambda x, w: la.qr(x + w + EYE).r, (3, 3, 3), (3, 3)),
    "lu": (lambda x, w: la.lu(x + w + EYE).lu, (3, 3, 3), (3, 3)),
    "sqrtm": (lambda x, w: la.sqrtm(x + w + EYE), (3, 3, 3), (3, 3)),
    "expm": (lambda x, w: la.expm(x + w + EYE), (3, 3, 3), (3, 3)),
    "lstsq": (lambda x, w: la.lstsq(w + EYE, x), (3, 3, 1), (3, 3)),
}


def problem(name, bad):
    """Return a loss that masks the second example, data that is bad there, clean data, and parameters."""
    model, *shapes = MODELS[name]
    clean, w = (RNG.uniform(-0.5, 0.5, shape) for shape in shapes)
    spoiled = clean.copy()
    spoiled[1].flat[0] = bad

    def loss(w, x):
        y = model(x, w)
        return ec.reduce_sum(ec.where(KEEP.reshape(-1, *[1] * (y.ndim - 1)), y * y, 0.0))

    return loss, *map(ec.constant, (spoiled, clean, w))


@pytest.mark.parametrize("name", MODELS)
def test_a_masked_example_changes_no_derivative(name):
    loss, spoiled, clean, w = problem(name, np.nan)
    slope = ec.grad(loss)
    derivatives = [
        slope,
        ec.function(slope),
        lambda w, x: ec.jvp(lambda w: slope(w, x), [w], [w])[1],
        ec.grad(lambda w, x: ec.reduce_sum(slope(w, x) * w)),
        lambda w, x: ec.vmap(slope, (0, None))(ec.stack([w, -w]), x),
    ]
    for derivative in derivatives:
        assert_allclose(derivative(w, spoiled), derivative(w, clean), rtol=1e-9, atol=1e-12, equal_nan=False)


@pytest.mark.parametrize("name", ["matmul", "vector", "conv", "cross", "solve", "triangular"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64"])
def test_a_masked_infinity_in_other_dtypes(name, dtype):
    if name == "conv" and dtype == "complex64":
        dtype = "bfloat16"
    loss, *values = problem(name, np.inf)
    spoiled, clean, w = (ec.cast(each, dtype) for each in values)
    slope = ec.grad(lambda w, x: ec.math.real(loss(w, x)))
    assert_allclose(*(ec.cast(slope(w, x), "complex128") for x in (spoiled, clean)), rtol=1e-2, equal_nan=False)


@pytest.mark.parametrize("name", ["matmul", "conv", "solve", "triangular", "inv", "slogdet", "expm"])
def test_a_nan_that_is_not_masked_still_shows(name):
    model, *shapes = MODELS[name]
    x, w = np.full(shapes[0], np.nan), np.ones(shapes[1])
    assert np.isnan(ec.grad(lambda w: ec.reduce_sum(model(x, w)))(w)).any()


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 3, 1), (1, 4, 6), (7, 2, 3), (3, 5, 40)])
def test_the_product_is_a_sum_of_zero_products(shape):
    (m, k, n), choices = shape, [0.0, 0.0, 0.0, 1.0, -2.0, 3.0, np.inf, -np.inf, np.nan]
    product = functools.partial(ec.raw_ops.MatMul, zero_wins=True)
    traced = ec.function(lambda a, b: product(a + a, b) * 0.5)
    for trial in range(30):
        a, b = (RNG.choice(choices[:6], size) for size in [(m, k), (k, n)])
        for x in [(a,), (b,), (a, b, a)][trial % 3]:
            x.flat[RNG.integers(x.size)] = RNG.choice(choices[6:])
        expected = ec.reduce_sum(ec.raw_ops.ZeroMul(a[:, :, None], b), 1)
        assert_array_equal(product(a, b), expected)
        assert_array_equal(traced(a, b), expected)


def test_a_tangent_of_zero_wins():
    w = np.array([[np.nan, 1.0], [2.0, 3.0]])
    assert_array_equal(ec.jvp(lambda x: x @ w, [np.ones((1, 2))], [np.array([[0.0, 1]])])[1], [[2, 3]])
    batched = ec.jvp(lambda x: ec.raw_ops.BatchMatMulV2(x=x, y=w), [np.ones((1, 2))], [np.array([[0.0, 1]])])
    assert_array_equal(batched[1], [[2, 3]])
    convolved = ec.jvp(lambda x: ec.nn.conv1d(x, w[None], 1, "SAME"), [np.ones((1, 1, 2))], [np.array([[[0.0, 1]]])])
    assert_array_equal(convolved[1], [[[2, 3]]])


def test_masked_steps_of_a_traced_loop():
    rows = np.array([[[1.0, 2]], [[np.nan, 1]], [[3, 5]]])

    def loss(w):
        return ec.foldl(lambda total, each: total + ec.where(each[1], each[0] @ w, 0.0), (rows, KEEP), np.zeros((1, 1)))

    for jit_compile in (False, True):
        slope = ec.function(ec.grad(lambda w: loss(w)[0, 0]), jit_compile=jit_compile)
        assert_array_equal(slope(np.ones((2, 1))), [[4], [7]])


@pytest.mark.parametrize("finish", [lambda slope: slope, lambda slope: ec.maximum(slope, 0) > 0])
def test_a_long_traced_chain_of_products(finish):
    def loss(w, h):
        for _ in range(8):
            h = ec.tanh(h @ w)
        return h

    def slope(w, h):
        return finish(ec.vjp(lambda w: loss(w, h), w)[1](ec.constant([[1.0, 1], [0, 0]]))[0])

    w, h = ec.constant([[0.5, 0.25], [0.125, 0.75]]), ec.constant([[1.0, 2], [np.nan, 1]])
    assert_allclose(ec.function(slope)(w, h), slope(w, ec.where(h == h, h, 0)), rtol=1e-5)


def test_the_rows_of_a_triangular_system_before_a_nan():
    a = np.tril(np.ones((20, 20)))
    spoiled = np.where(np.arange(20)[:, None] < 18, a, np.nan)
    slope = ec.grad(lambda a, b: ec.reduce_sum(la.triangular_solve(a, b)[:18] ** 2), (0, 1))
    for found, expected in zip(slope(spoiled, a[:, 3:5]), slope(a, a[:, 3:5]), strict=True):
        assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
@pytest.mark.parametrize("place", range(4))
def test_a_matrix_with_a_nan_gives_nan_and_is_not_singular(dtype, place):
    x = np.stack([np.ones((2, 2)), np.eye(2)]).astype(dtype)
    x[0].flat[place] = np.nan
    for result in (la.det(x), *la.slogdet(x), la.inv(x), la.solve(x, x[1])):
        assert np.isnan(result[0]).all()
        assert np.isfinite(result[1]).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize("spoiler", [None, (0, 0), (69, 69), (40, 1)])
def test_rows_with_one_element_give_the_same_product_as_any_other(dtype, transpose_b, spoiler):
    rng = np.random.default_rng(0)
    a = (np.eye(70)[rng.permutation(70)] * rng.normal(size=70)).astype(dtype)
    a[3], a[5, a[5] != 0] = 0, np.inf
    if spoiler:
        a[spoiler] = 2
    b = rng.normal(size=(70, 80)).astype(dtype)
    b[7, 9], b[0, 4], b[:, 2] = np.nan, np.inf, 0
    with np.errstate(invalid="ignore"):
        expected = np.where((a[..., None] == 0) | (b == 0), 0, a[..., None] * b).sum(1)
    found = ec.raw_ops.MatMul(a=a, b=b.T if transpose_b else b, transpose_b=transpose_b, zero_wins=True)
    assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
