"""The derivatives of SciPy's special functions against mpmath's, in the tails and where closed forms cancel."""

import functools
import itertools

import mpmath as mp
import pytest
from scipy import special

import eagercy as ec


def lower_gamma(a, x):
    # Up to a constant, which keeps the digits of whichever tail is small.
    return mp.gammainc(a, 0, x, regularized=True) if x < a else -mp.gammainc(a, x, mp.inf, regularized=True)


def lower_beta(a, b, x):
    if x < a / (a + b):
        return x**a * (1 - x) ** b / (a * mp.beta(a, b)) * mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)
    return -((1 - x) ** b) * x**a / (b * mp.beta(a, b)) * mp.hyp2f1(a + b, 1, b + 1, 1 - x, maxterms=10**6)


def student(df, t):
    return -mp.sign(t) * mp.betainc(df / 2, 0.5, 0, df / (df + t * t), regularized=True) / 2


def log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


def at(*values):
    return [(value,) for value in values]


GAMMA_POINTS = [(0.3, 0.1), (1e-6, 3.0), (1e-6, 1e-3), (2.0, 1e-100), (3.0, 4.5), (5.0, 600.0), (200.0, 20.0)]
GAMMA_POINTS += [(1e4, 10050.0), (1e4, 9900.0), (40.0, 40.5)]
BETA_POINTS = [(0.4, 0.7, 0.2), (2.0, 3.0, 0.3), (2.0, 3.0, 0.9), (3.0, 2.0, 1e-60), (5.0, 30.0, 1 - 2.0**-20)]
BETA_POINTS += [(1e-3, 4.0, 0.4), (300.0, 500.0, 0.38), (300.0, 500.0, 0.05), (3.0, 1e10, 1e-10)]
SCALED = at(0.01, 3.0, 30.0, 250.0, 1e5, 1e12)
ORDERS = [(0.0, 2.0), (2.5, 1e-3), (-1.3, 40.0), (30.0, 8.0), (2.0, 400.0)]
# The ufunc, mpmath's version, the points, and the inputs to differentiate if not all.
CASES = [
    ("gamma", mp.gamma, at(1e-8, 0.7, 160.0, -3.5, -100.25)),
    ("rgamma", mp.rgamma, at(0.0, -1.0, -4.0, -3 + 1e-9, 0.49, 2.5, 150.0)),
    ("gammaln", lambda x: mp.log(abs(mp.gamma(x))), at(1e-9, 3.0, 1e15, -2.5)),
    ("psi", mp.digamma, at(1e-9, 3.0, 1e15, -2.4)),
    ("beta", mp.beta, [(0.5, 3.0), (2.0, 1e12), (-1.3, 4.0)]),
    ("betaln", lambda a, b: mp.log(mp.beta(a, b)), [(2.0, 1e18), (1e-12, 1.0), (1e3, 20.0), (700.0, 10.0)]),
    ("poch", mp.rf, [(3.5, 2.0), (1e12, 0.5), (2.0, 1e-12)]),
    ("binom", mp.binomial, [(7.5, 2.0), (1e12, 3.0)]),
    ("_riemann_zeta", mp.zeta, at(-30.3, -4.0, -1.5, -0.5, 0.0, 0.5, 1.001, 2.0, 30.0)),
    ("zetac", lambda s: mp.zeta(s, 2), at(3.0, 80.0, 250.0)),
    ("_zeta", mp.zeta, [(1.01, 0.3), (3.0, 1e8), (25.0, 4.0), (2.5, 1e-5)]),
    ("gammainc", lower_gamma, GAMMA_POINTS),
    ("gammaincc", lambda a, x: -lower_gamma(a, x), GAMMA_POINTS[::3]),
    ("betainc", lower_beta, BETA_POINTS),
    ("betaincc", lambda a, b, x: -lower_beta(a, b, x), BETA_POINTS[::4]),
    ("stdtr", student, [(3.0, 0.4), (0.5, -30.0), (8.0, 1e10), (200.0, -6.0), (4.0, 1e-3)]),
    ("erf", lambda x: mp.erfc(-x), at(1e-9, -25.0)),
    ("erfcx", lambda x: mp.exp(x * x) * mp.erfc(x), at(-20.0, 0.0, 5.0, 11.9, 12.1, 1e4, 1e12)),
    ("erfi", mp.erfi, at(0.3, 20.0)),
    ("dawsn", lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x), at(0.3, 11.9, -12.1, 1e9)),
    ("ndtr", lambda x: mp.ncdf(x) if x < 0 else -mp.ncdf(-x), at(-37.0, 0.5, 30.0)),
    ("log_ndtr", log_ndtr, at(-1e12, -200.0, -16.0, -1.0, 2.0, 30.0)),
    ("expit", lambda x: mp.sigmoid(x) if x < 0 else -mp.sigmoid(-x), at(-600.0, 0.3, 40.0, 600.0)),
    ("log_expit", lambda x: -mp.log1p(mp.exp(-x)), at(-40.0, 0.3, 600.0)),
    ("logit", lambda x: mp.log(x / (1 - x)), at(1e-100, 0.3, 1 - 1e-12)),
    ("entr", lambda x: -x * mp.log(x), at(1e-100, 2.0)),
    ("rel_entr", lambda x, y: x * mp.log(x / y), [(1e-20, 1e20), (2.0, 3.0)]),
    ("kl_div", lambda x, y: x * mp.log(x / y) - x + y, [(3.0, 3 + 1e-11), (1e20, 1e-20)]),
    ("pseudo_huber", lambda d, r: d * d * (mp.hypot(1, r / d) - 1), [(2.0, 1e-9), (0.5, -30.0)]),
    ("exprel", lambda x: mp.expm1(x) / x, at(1e-12, -0.99, 1.01, 600.0, -1e9)),
    ("boxcox", lambda x, p: mp.expm1(p * mp.log(x)) / p, [(3.0, 1e-12), (1 + 1e-9, 2.5), (1e-20, 0.5), (50.0, -2.0)]),
    ("boxcox1p", lambda x, p: mp.expm1(p * mp.log1p(x)) / p, [(1e-18, 2.5), (4.0, 0.7)]),
    ("j0", mp.j0, at(1e-9, 3.0, 1e4)),
    ("j1", mp.j1, at(1e-9, -3.0, 1e4)),
    ("y0", lambda x: mp.bessely(0, x), at(1e-9, 3.0, 1e4)),
    ("y1", lambda x: mp.bessely(1, x), at(1e-9, 3.0, 1e4)),
    ("i0", lambda x: mp.besseli(0, x), at(1e-9, -3.0, 700.0)),
    ("i1", lambda x: mp.besseli(1, x), at(1e-9, -3.0, 700.0)),
    ("k0", lambda x: mp.besselk(0, x), at(1e-9, 3.0, 600.0)),
    ("k1", lambda x: mp.besselk(1, x), at(1e-9, 3.0, 600.0)),
    ("i0e", lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), SCALED + at(-2.0, -1e6)),
    ("i1e", lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), SCALED + at(-2.0, -1e6)),
    ("k0e", lambda x: mp.besselk(0, x) * mp.exp(x), SCALED),
    ("k1e", lambda x: mp.besselk(1, x) * mp.exp(x), SCALED),
    ("jv", mp.besselj, ORDERS, [1]),
    ("yv", mp.bessely, ORDERS, [1]),
    ("iv", mp.besseli, ORDERS, [1]),
    ("kv", mp.besselk, ORDERS, [1]),
    ("ive", lambda v, x: mp.besseli(v, x) * mp.exp(-x), [*ORDERS, (3.5, 1e7)], [1]),
    ("kve", lambda v, x: mp.besselk(v, x) * mp.exp(x), [*ORDERS, (3.5, 1e7)], [1]),
    ("expi", mp.ei, at(1e-30, -600.0, 700.0)),
    ("exp1", mp.e1, at(1e-30, 600.0)),
    ("expn", mp.expint, [(0.0, 0.3), (1.0, 500.0), (4.0, 1e-3)], [1]),
    ("spence", lambda x: mp.polylog(2, 1 - x).real, at(1e-9, 0.5, 1 + 1e-9, 1.09, 1.11, 1e9)),
    ("ellipk", mp.ellipk, at(-1e6, -0.6, 1e-12, 0.49, 0.51, 1 - 1e-10)),
    ("ellipe", mp.ellipe, at(-1e6, -0.6, 1e-12, 0.49, 0.51, 1 - 1e-10)),
    ("wrightomega", lambda x: mp.lambertw(mp.exp(x)), at(-600.0, 0.5, 1e6)),
]


def derivative(name, point, inputs, dtype="float64"):
    """Differentiate a ufunc once in each of `inputs`."""
    function = getattr(special._ufuncs, name)
    for i in inputs:
        function = ec.grad(function, i)
    return float(function(*(ec.constant(float(x), dtype) for x in point)))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_first_and_second_derivatives(case):
    name, reference, points, *moving = case
    moving = moving[0] if moving else range(len(points[0]))
    reference, wrong = functools.cache(reference), []
    for point, order in itertools.product(points, (1, 2)):
        for inputs in itertools.combinations_with_replacement(moving, order):
            got = derivative(name, point, inputs)
            expected = differences(reference, point, inputs)
            if got != pytest.approx(expected, rel=2e-11 if order == 1 else 2e-9, abs=0):
                wrong.append((point, inputs, got, expected))
    assert wrong == []


@pytest.mark.parametrize(
    ("name", "reference", "point"),
    [
        ("gammainc", lower_gamma, (3.0, 1.5)),
        ("gammainc", lower_gamma, (3.0, 7.0)),
        ("betainc", lower_beta, (2.0, 3.0, 0.3)),
        ("betainc", lower_beta, (1.5, 4.0, 0.8)),
        ("_zeta", mp.zeta, (2.5, 0.7)),
        ("_riemann_zeta", mp.zeta, (-3.3,)),
    ],
)
def test_fourth_derivatives(name, reference, point):
    for inputs in itertools.combinations_with_replacement(range(len(point)), 4):
        got = derivative(name, point, inputs)
        assert got == pytest.approx(differences(reference, point, inputs), rel=1e-9, abs=1e-12), inputs


@pytest.mark.parametrize(("a", "x"), [(1e8, 1e8 + 3e4), (1e9, 1e9 - 2e5)])
def test_the_gamma_distribution_of_a_huge_shape(a, x):
    def density(t):
        return mp.exp((a - 1) * mp.log(t) - t - mp.loggamma(a))

    with mp.workdps(40):
        tail = mp.linspace(x, x + 20 * mp.sqrt(a) * mp.sign(x - a), 21)
        in_a = -mp.quad(lambda t: density(t) * (mp.log(t) - mp.digamma(a)), tail)
        expected = [float(in_a), float(density(x))]
    assert [derivative("gammainc", (a, x), [i]) for i in (0, 1)] == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("name", "forward", "point"),
    [
        ("gammaincinv", "gammainc", (4.0, 1e-80)),
        ("gammainccinv", "gammaincc", (0.5, 1e-200)),
        ("betaincinv", "betainc", (3.0, 40.0, 1e-90)),
        ("betainccinv", "betaincc", (3.0, 400.0, 1e-90)),
        ("stdtrit", "stdtr", (5.0, 1e-30)),
        ("ndtri_exp", "log_ndtr", (-1e5,)),
        ("ndtri", "ndtr", (1e-250,)),
        ("erfcinv", "erfc", (1e-250,)),
    ],
)
def test_an_inverse_undoes_its_function_far_in_the_tail(name, forward, point):
    parameters = point[:-1]
    x = getattr(special, name)(*point)
    slopes = [derivative(forward, (*parameters, x), [i]) for i in range(len(point))]
    expected = [-slope / slopes[-1] for slope in slopes[:-1]] + [1 / slopes[-1]]
    assert all(map(mp.isnormal, expected))
    assert [derivative(name, point, [i]) for i in range(len(point))] == pytest.approx(expected, rel=1e-10, abs=0)


@pytest.mark.parametrize(
    ("name", "point", "inputs", "expected"),
    [
        ("gammainc", (1.0, 0.0), [1], 1),
        ("gammainc", (2.0, 0.0), [1, 1], 1),
        ("gammainc", (1.0, 0.0), [1, 1], -1),
        ("gammainc", (2.0, 0.0), [0], 0),
        ("gammainc", (2.0, mp.inf), [0], 0),
        ("gammainc", (2.0, mp.inf), [1], 0),
        ("betainc", (1.0, 3.0, 0.0), [2], 3),
        ("betainc", (2.0, 3.0, 0.0), [2, 2], 12),
        ("betainc", (3.0, 2.0, 1.0), [2, 2], -12),
        ("betainc", (2.0, 3.0, 0.0), [1, 2, 2], 7),
        ("betainc", (2.0, 3.0, 1.0), [0], 0),
        ("stdtr", (1.0, 0.0), [0, 1], (mp.log(2) - 0.5) / mp.pi),
        ("j1", (0.0,), [0], 0.5),
        ("i1", (0.0,), [0, 0, 0], 0.375),
        ("i1e", (0.0,), [0], 0.5),
        ("exprel", (0.0,), [0, 0], 1 / 3),
        ("spence", (1.0,), [0], -1),
        ("boxcox", (mp.e, 0.0), [1], 0.5),
        ("boxcox", (0.0, 2.0), [1], 0.25),
        ("ellipk", (0.0,), [0], mp.pi / 8),
        ("log_ndtr", (mp.inf,), [0], 0),
        ("expit", (-mp.inf,), [0], 0),
    ],
)
def test_points_where_a_closed_form_is_zero_over_zero(name, point, inputs, expected):
    assert derivative(name, point, inputs) == pytest.approx(float(expected), rel=1e-13, abs=0)


@pytest.mark.parametrize(("name", "x"), [("erfcx", 11.0), ("i0e", 90.0), ("dawsn", 10.0), ("log_ndtr", -15.0)])
def test_float32_loses_nothing_to_cancellation(name, x):
    for inputs in ([0], [0, 0]):
        assert derivative(name, [x], inputs, "float32") == pytest.approx(derivative(name, [x], inputs), rel=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_lbeta_of_unequal_sizes(dtype):
    rows = [[2.0, 0.5, 2.0**24], [2.0**60, 3.0, 1.0], [4.0, 4.0, 4.0], [-0.5, -1.5, 0.25], [-0.5, -1.5, -0.25]]
    with mp.workdps(50):
        expected = [float((sum(map(mp.loggamma, row)) - mp.loggamma(mp.fsum(row))).real) for row in rows]
    assert ec.math.lbeta(ec.constant(rows, dtype)).tolist() == pytest.approx(
        expected, rel=1e-7 if "32" in dtype else 1e-14
    )
    assert float(ec.math.lbeta(ec.zeros([0], dtype))) == -mp.inf
    assert float(ec.math.lbeta([1, 2])) == pytest.approx(-mp.log(2))
    assert ec.grad(ec.math.lbeta)(ec.constant([2.0, 2.0**60], dtype))[1].item() == pytest.approx(-(2.0**-59), abs=0)


def differences(function, point, inputs):
    """Nested central differences, with steps that are tiny beside each coordinate and digits to spare."""

    def nested(point, inputs):
        if not inputs:
            return function(*point)
        i, *rest = inputs
        ends = [nested([x + sign * steps[i] * (j == i) for j, x in enumerate(point)], rest) for sign in (1, -1)]
        return (ends[0] - ends[1]) / (2 * steps[i])

    with mp.workdps(130):
        steps = [mp.mpf(min(abs(x), 1) or 1) * 1e-20 for x in point]
        return float(nested(list(map(mp.mpf, point)), inputs))
