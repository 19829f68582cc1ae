import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from tests.ext.kernels.accuracy import HAS_LONG_DOUBLE, REFERENCES, case, ulps
from tests.ext.kernels.table import COMPLEX, DTYPES, FLOATS, INTEGERS, code, sample

EDGES = [0.0, -0.0, 1, -1, 0.3, -2.5, 7, 1e-42, 1e-310, 3e38, np.inf, -np.inf, np.nan]


def zero_mul(a, b):
    return np.where((a == 0) | (b == 0), 0, a * b)


UNARY = {
    "negative": np.negative,
    "absolute": np.absolute,
    "square": np.square,
    "sqrt": np.sqrt,
    "step": lambda x: x > 0,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
}
BINARY = {
    **{name: getattr(np, name) for name in ["add", "subtract", "multiply", "divide", "maximum", "minimum"]},
    "zero_mul": zero_mul,
    "zero_div": lambda a, b: np.where(a == 0, 0, a / b),
    "multiply_no_nan": lambda a, b: np.where(b == 0, 0, a * b),
    "divide_no_nan": lambda a, b: np.where(b == 0, 0, a / b),
    "squared_difference": lambda a, b: (a - b) ** 2,
    "leaky_relu": lambda x, alpha: np.where(x > 0, x, x * alpha),
    "tanh_grad": lambda y, g: zero_mul(g, 1 - y * y),
    "sigmoid_grad": lambda y, g: zero_mul(g, y * (1 - y)),
    "reaches_extremum": lambda x, extremum: np.where((x == extremum) | np.isnan(x), 1, 0),
    "relu_grad": lambda g, x: np.where(x > 0, g, 0),
}


def pairs(dtype):
    values = np.concatenate([EDGES, sample(10, dtype)]).astype(dtype)
    return np.repeat(values, values.size), np.tile(values, values.size)


@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_loops_match_numpy(kernels, dtype):
    a, b = pairs(dtype)
    for name, reference in UNARY.items():
        assert_array_equal(kernels.loop(name, b), reference(b), err_msg=name)
    for name, reference in BINARY.items():
        assert_array_equal(kernels.loop(name, a, b), reference(a, b), err_msg=name)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", REFERENCES)
def test_approximations_are_within_four_ulps(kernels, name, dtype):
    if dtype == "float64" and not HAS_LONG_DOUBLE:
        pytest.skip("the reference needs a long double that is wider than float64")
    x, exact = case(name, dtype, 30_000)
    actual = kernels.loop(name, x)
    errors = ulps(actual, exact)
    assert errors.max() <= 4, f"at {x[errors.argmax()]!r}"
    at_zero = (x == 0) & ~np.isnan(exact)
    assert_array_equal(np.signbit(actual[at_zero]), np.signbit(exact[at_zero]))


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_result_does_not_depend_on_length_position_or_step(kernels, dtype):
    x = sample(70, dtype) * 3
    x[[5, 40]] = 1e7, np.nan
    for name in [*UNARY, *REFERENCES]:
        whole = kernels.loop(name, x)
        for part in [*(slice(n, 2 * n) for n in (0, 1, 2, 3, 4, 7, 8, 9, 16, 17, 33)), slice(None, None, -3)]:
            assert np.array_equal(kernels.loop(name, x[part]), whole[part], equal_nan=True), (name, part)
        own = x.copy()
        assert_array_equal(kernels.loop(name, own, out=own), whole)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("n", [0, 1, 3, 16, 17, 300])
def test_binary_loops_take_scalars_strides_and_their_own_output(kernels, dtype, n):
    a, b = sample((2, n), dtype)
    scalar = np.broadcast_to(np.array(1.5, dtype), n)
    for x, y in [(a, b), (a, scalar), (scalar, b), (scalar, scalar), (a[::-1], b), (a[::2], b[::2])]:
        assert_array_equal(kernels.loop("subtract", x, y), x - y)
    expected = a - b
    assert_array_equal(kernels.loop("subtract", a, b, out=b), expected)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("label", [0, 1])
def test_logistic_loss_keeps_its_digits_in_the_tails(kernels, dtype, label):
    x, sign = np.linspace(-80, 80, 321, dtype=dtype), 1 - 2 * label
    labels, margin, tolerance = np.full_like(x, label), sign * x.astype(float), 4 * np.finfo(dtype).eps
    assert_allclose(kernels.loop("logistic_loss", labels, x), np.logaddexp(0, margin), rtol=tolerance)
    assert_allclose(kernels.loop("logistic_slope", labels, x), sign * special.expit(margin), rtol=tolerance)


@pytest.mark.parametrize("dtype", FLOATS)
def test_xlogy_is_zero_where_x_is(kernels, dtype):
    x, y = pairs(dtype)
    info = np.finfo(dtype)
    for name, log in [("xlogy", np.log), ("xlog1py", np.log1p)]:
        expected = np.where(x == 0, 0, x * log(y))
        assert_allclose(kernels.loop(name, x, y), expected, rtol=4 * info.eps, atol=info.smallest_subnormal)


def test_gamma_functions_left_of_zero(kernels):
    x = np.concatenate([-abs(sample(200, "float64")) * 20, [-1e-20, -0.5, -3, -1e300, -0.0]])
    assert_allclose(kernels.loop("digamma", x), special.digamma(x), rtol=1e-12, atol=1e-13)
    assert_allclose(kernels.loop("lgamma", x), special.gammaln(x), rtol=1e-13, atol=1e-14)


@pytest.mark.parametrize("n", [1, 2, 3, 6, 20, 100])
def test_polygamma(kernels, n):
    x = np.array([0.1, 0.5, 1, 1.7, 3.3, 9.9, 12.1, 37.7, 131.9, 1000.1, -0.3, -1.25, -7.9])
    with mp.workdps(40):
        expected = np.array([float(mp.polygamma(n, item)) for item in x])
    actual = kernels.loop("polygamma", np.full_like(x, n), x)
    assert_allclose(actual, expected, rtol=1e-15 if n <= 20 else 1e-12)


def test_polygamma_edges(kernels):
    n, x, expected = np.array(
        [
            (0, 1, -np.euler_gamma),
            (1, 0, np.inf),
            (2, -3, -np.inf),
            (1, np.inf, 0),
            (1, 1e200, 1e-200),
            (1, 1e-200, np.inf),
            (3, 5e-324, np.inf),
            (300, 200, float(mp.polygamma(300, 200))),
            (1e300, 2, -np.inf),
            (1, -1e15 - 0.5, np.pi**2),
            (1.5, 1, np.nan),
            (-1, 1, np.nan),
            (np.nan, 1, np.nan),
            (1, np.nan, np.nan),
        ]
    ).T
    assert_allclose(kernels.loop("polygamma", n, x), expected, rtol=1e-12)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_loops(kernels, dtype):
    a, b = sample((2, 150), dtype)
    a[:10] = np.arange(10)
    for part in (slice(None), slice(None, None, 2)):
        for name in ["relu", "relu6", "step"]:
            assert_array_equal(kernels.loop(name, a[part]), UNARY[name](a[part]))
        assert_array_equal(kernels.loop("squared_difference", a[part], b[part]), (a - b)[part] ** 2)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_complex_loops(kernels, dtype):
    a, b = sample((2, 40), dtype)
    a[:5], b[:5] = [0, np.inf, np.nan, 1e-30, 2j], [3, 0, 0, 1e30j, 1j]
    for name in ["zero_mul", "zero_div", "multiply_no_nan", "divide_no_nan"]:
        assert_allclose(kernels.loop(name, a, b), BINARY[name](a, b), rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", DTYPES[:-1], ids=str)
def test_select(kernels, dtype):
    flags, (a, b) = sample(150, bool), sample((2, 150), dtype, seed=1)
    for inputs in [(flags, a, b), (flags, a[:1], b), (flags, a, b[:1]), (flags, a[:1], b[:1]), (flags[:1], a, b)]:
        assert kernels.map("select", *inputs).tobytes() == np.where(*inputs).tobytes()


def test_find_loop(kernels):
    find = kernels.table.find_loop
    assert find(b"select", code(object)) == find(b"select", code(np.intp))
    assert find(b"exp", code("float16")) is None
    assert find(b"no such loop", code("float32")) is None
