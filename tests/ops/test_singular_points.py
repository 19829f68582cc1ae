"""Elementwise derivatives at zeros, ties, poles and extremes, in every mix of the two modes."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eagercy as ec
from tests.ops.checks import forward_derivative, reverse_derivative

INF, NAN = math.inf, math.nan


def partial(function, mode, i):
    """The derivative of a function of scalars in argument `i`, with the others held."""

    def derivative(*xs):
        def of_one(x):
            return [function(*xs[:i], x, *xs[i + 1 :])]

        return mode(of_one, [ec.ones_like(xs[i])])(xs[i])[0]

    return derivative


def check(function, point, arguments, expected, dtype="float64"):
    xs = [ec.constant(x, dtype) for x in point]
    for modes in itertools.product([forward_derivative, reverse_derivative], repeat=len(arguments)):
        derivative = function
        for mode, i in zip(modes, arguments, strict=True):
            derivative = partial(derivative, mode, i)
        tolerance = 1e-12 if dtype == "float64" else 1e-5
        assert_allclose(derivative(*xs).numpy(), expected, rtol=tolerance, err_msg=f"{arguments} by {modes}")


@pytest.mark.parametrize(
    ("function", "x", "derivatives"),
    [
        (lambda x: x**0, 0, [0, 0, 0]),
        (lambda x: x**1, 0, [1, 0, 0]),
        (lambda x: x**2, 0, [0, 2, 0]),
        (lambda x: x**3, 0, [0, 0, 6]),
        (lambda x: x**1.5, 0, [0, INF]),
        (lambda x: x**2, -3, [-6, 2, 0]),
        (lambda x: 0**x, 2, [0, 0]),
        (ec.sqrt, 0, [INF, -INF]),
        (ec.math.rsqrt, 0, [-INF, INF]),
        (ec.math.log, 0, [INF, -INF]),
        (ec.asin, 1, [INF]),
        (ec.abs, 0, [0, 0]),
        (ec.sign, 0, [0, 0]),
        (lambda x: ec.abs(ec.complex(x, 2 * x)), 0, [0, 0]),
        (lambda x: ec.math.angle(ec.complex(x, 2 * x)), 0, [0, 0]),
        (lambda x: ec.math.real(ec.sign(ec.complex(x, x))), 0, [0, 0]),
        (lambda x: ec.math.real(ec.complex(x, x) ** 2 * -1j), 0, [0, 4]),
        (lambda x: ec.maximum(x, x), 3, [1, 0]),
        (lambda x: ec.clip_by_value(x, 0, 1), 0, [1, 0]),
        (lambda x: ec.clip_by_value(x, 0, 1), 1, [1, 0]),
        (ec.nn.relu, 0, [0, 0]),
        (ec.nn.relu6, 0, [0, 0]),
        (ec.nn.relu6, 6, [0, 0]),
        (ec.nn.leaky_relu, 0, [0.2, 0]),
        (ec.nn.elu, 0, [1, 0]),
        (ec.nn.selu, 0, [1.0507009873554805, 0]),
        (ec.nn.softsign, 0, [1, 0]),
        (ec.nn.softplus, 0, [0.5, 0.25]),
        (ec.math.log_sigmoid, 0, [0.5, -0.25]),
        (lambda x: ec.nn.sigmoid_cross_entropy_with_logits(1.0, x), 0, [-0.5, 0.25]),
        (lambda x: ec.nn.sigmoid_cross_entropy_with_logits(1.0, x), 50, [-math.exp(-50), math.exp(-50)]),
        (ec.math.expm1, -50, [math.exp(-50)] * 2),
        (ec.nn.elu, -50, [math.exp(-50)] * 2),
        # A gradient of zero still has a slope.
        (lambda x: ec.square(ec.math.log(x)), 1, [0, 2]),
        (lambda x: ec.square(ec.tanh(x)), 0, [0, 2]),
        (lambda x: ec.square(ec.sigmoid(x) - 0.5), 0, [0, 0.125]),
        (lambda x: ec.square(x / (x + 2)), 0, [0, 0.5]),
    ],
)
def test_one_argument(function, x, derivatives):
    for order, expected in enumerate(derivatives, 1):
        check(function, [x], [0] * order, expected)


@pytest.mark.parametrize(
    ("function", "point", "gradient", "hessian"),
    [
        (ec.pow, (0, 2), (0, 0), (2, 0, 0)),
        (ec.pow, (0, 0), (0, 0), None),
        (ec.pow, (2, 0), (0, math.log(2)), (0, 0.5, math.log(2) ** 2)),
        (ec.pow, (-2, 2), (-4, 0), None),
        (ec.math.xlogy, (0, 4), (math.log(4), 0), (0, 0.25, 0)),
        (ec.math.xlogy, (0, 0), (-INF, 0), None),
        (ec.math.xlog1py, (0, 3), (math.log(4), 0), (0, 0.25, 0)),
        (ec.math.xlog1py, (0, -1), (-INF, 0), None),
        (ec.math.xdivy, (0, 2), (0.5, 0), (0, -0.25, 0)),
        (ec.math.xdivy, (0, 0), (0, 0), None),
        (ec.math.divide_no_nan, (3, 0), (0, 0), (0, 0, 0)),
        (ec.math.multiply_no_nan, (3, 0), (0, 3), (0, 1, 0)),
        (ec.divide, (0, 2), (0.5, 0), (0, -0.25, 0)),
        (ec.multiply, (0, 0), (0, 0), (0, 1, 0)),
        (ec.maximum, (1, 1), (1, 0), (0, 0, 0)),
        (ec.minimum, (1, 1), (1, 0), (0, 0, 0)),
        (ec.atan2, (0, 0), (0, 0), (0, 0, 0)),
        (ec.atan2, (1, INF), (0, 0), None),
        (ec.math.floormod, (6, 3), (1, -2), (0, 0, 0)),
    ],
)
def test_two_arguments(function, point, gradient, hessian):
    for i in range(2):
        check(function, point, [i], gradient[i])
    for i, j in itertools.product(range(2), repeat=2) if hessian else ():
        check(function, point, [i, j], hessian[i + j])


UNARY = """abs acos acosh asin asinh atan atanh cos cosh digamma erf erfc exp expm1 lgamma log log1p log_sigmoid
    reciprocal reciprocal_no_nan rsqrt sigmoid sin sinh softplus softsign sqrt square tan tanh"""
BINARY = (
    "atan2 divide divide_no_nan floormod maximum multiply multiply_no_nan pow squared_difference xdivy xlog1py xlogy"
)
BRANCHES = {
    **{name: getattr(ec.math, name) for name in UNARY.split()},
    **{name: getattr(ec.nn, name) for name in ["elu", "gelu", "leaky_relu", "relu", "relu6", "selu", "silu"]},
    **{name: lambda x, name=name: getattr(ec.math, name)(x + 1, x) for name in BINARY.split()},
    "gelu_tanh": lambda x: ec.nn.gelu(x, approximate=True),
    "logistic_loss": lambda x: ec.nn.sigmoid_cross_entropy_with_logits(x, x),
    "complex": lambda x: ec.abs(ec.math.log(1 / ec.sqrt(ec.complex(x, x)))),
}


@pytest.mark.parametrize("name", BRANCHES)
def test_untaken_branch_stays_out(name):
    def function(x):
        return ec.where(False, BRANCHES[name](x), ec.sin(ec.where(ec.math.is_finite(x), x, 0)))

    x = np.array([0, 1, -1, -2, 1e3, 1e300, -1e300, INF, -INF, NAN])
    finite = np.nan_to_num(x, posinf=0, neginf=0)
    check(function, [x], [0], np.cos(finite) * np.isfinite(x))
    check(function, [x], [0, 0], -np.sin(finite))


@pytest.mark.parametrize(
    ("function", "slopes"),
    [
        (ec.tanh, (0, 0)),
        (ec.sigmoid, (0, 0)),
        (ec.atan, (0, 0)),
        (ec.math.erf, (0, 0)),
        (ec.math.log_sigmoid, (1, 0)),
        (ec.nn.softplus, (0, 1)),
        (ec.nn.softsign, (0, 0)),
        (ec.nn.relu6, (0, 0)),
        (ec.nn.elu, (0, 1)),
        (ec.nn.selu, (0, 1.0507009873554805)),
        (ec.nn.silu, (0, 1)),
        (ec.nn.gelu, (0, 1)),
        (BRANCHES["gelu_tanh"], (0, 1)),
    ],
)
def test_saturated_functions_reach_their_limits(function, slopes):
    x = [-INF, -1e300, 1e300, INF]
    check(function, [x], [0], np.repeat(slopes, 2))
    check(function, [x], [0, 0], np.zeros(4))


@pytest.mark.parametrize(
    ("function", "point", "i", "expected"),
    [
        (ec.divide, (1e30, 1e30), 1, -1e-30),
        (ec.divide, (1e-30, 1e-30), 1, -1e30),
        (ec.atan2, (3e-30, 4e-30), 0, 1.6e29),
        (ec.atan2, (3e30, 4e30), 1, -1.2e-31),
        (ec.asinh, (1e30,), 0, 1e-30),
        (ec.acosh, (1e30,), 0, 1e-30),
        (ec.atanh, (1 - 2**-13,), 0, 1 / (2**-12 - 2**-26)),
        (lambda x: 1e-10 * ec.math.log(x), (2**-140,), 0, 1e-10 * 2**140),
    ],
)
def test_slopes_neither_overflow_nor_cancel(function, point, i, expected):
    slope = partial(function, reverse_derivative, i)(*(ec.constant(x, ec.float32) for x in point))
    assert_allclose(slope.numpy(), expected, rtol=1e-5)


def test_the_price_of_zero_times_infinity():
    # The limit is -1/2.
    check(lambda x: ec.cos(ec.sqrt(x)), [0], [0], 0)
