"""The formulas of `scipy.stats`'s distributions, in their standard form: at location 0 and scale 1.

Each takes a point and then the shape parameters. It is asked only inside the support, for valid parameters.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eagercy._ndarray.scipy.special import scipy_ufunc

betainc, betaincc, betaincinv, betaln = map(scipy_ufunc, ("betainc", "betaincc", "betaincinv", "betaln"))
gammainc, gammaincc, gammaincinv, gammaln = map(scipy_ufunc, ("gammainc", "gammaincc", "gammaincinv", "gammaln"))
ndtr, log_ndtr, ndtri, stdtr, stdtrit = map(scipy_ufunc, ("ndtr", "log_ndtr", "ndtri", "stdtr", "stdtrit"))
expit, log_expit, logit, xlogy, xlog1py = map(scipy_ufunc, ("expit", "log_expit", "logit", "xlogy", "xlog1py"))
gammainccinv, exprel, i0, i0e, poch = map(scipy_ufunc, ("gammainccinv", "exprel", "i0", "i0e", "poch"))

Formula = Callable[..., Any]
_LOG_2, _LOG_PI, _INF = math.log(2), math.log(math.pi), math.inf
_LOG_ROOT_2_PI = (_LOG_2 + _LOG_PI) / 2


def _positive(*shapes: Any) -> Any:
    return math.prod([each > 0 for each in shapes[1:]], start=shapes[0] > 0) if shapes else True


@dataclasses.dataclass(frozen=True)
class Distribution:
    """What is known of a distribution. `stats.py` derives what it can of the formulas that are None."""

    log_density: Formula
    support: Any = (-_INF, _INF)  # Its ends, or a function of the shape parameters that gives them.
    valid: Formula = _positive
    is_open: bool = False  # The ends are outside the support.
    density: Formula | None = None
    cdf: Formula | None = None
    sf: Formula | None = None
    logcdf: Formula | None = None
    logsf: Formula | None = None
    ppf: Formula | None = None
    isf: Formula | None = None
    mean: Formula | None = None
    var: Formula | None = None


def _symmetric(log_density: Formula, cdf: Formula, ppf: Formula, logcdf: Formula | None = None, **rest: Any) -> Any:
    return Distribution(
        log_density,
        cdf=cdf,
        sf=lambda x, *shapes: cdf(-x, *shapes),
        logcdf=logcdf,
        logsf=logcdf and (lambda x, *shapes: logcdf(-x, *shapes)),
        ppf=ppf,
        isf=lambda q, *shapes: -ppf(q, *shapes),
        **rest,
    )


def _by_hazard(log_density: Formula, hazard: Formula, inverse: Formula, support: Any = (0, _INF), **rest: Any) -> Any:
    """Describe a distribution by its cumulative hazard, which is `-log(sf)`, and the inverse of that."""
    return Distribution(
        log_density,
        support,
        cdf=lambda x, *shapes: -np.expm1(-hazard(x, *shapes)),
        sf=lambda x, *shapes: np.exp(-hazard(x, *shapes)),
        logsf=lambda x, *shapes: -hazard(x, *shapes),
        ppf=lambda q, *shapes: inverse(-np.log1p(-q), *shapes),
        isf=lambda q, *shapes: inverse(-np.log(q), *shapes),
        **rest,
    )


def _by_reversed_hazard(log_density: Formula, hazard: Formula, inverse: Formula, **rest: Any) -> Any:
    """The same for `-log(cdf)`."""
    own = _by_hazard(log_density, hazard, inverse, **rest)
    return dataclasses.replace(own, cdf=own.sf, sf=own.cdf, logcdf=own.logsf, logsf=None, ppf=own.isf, isf=own.ppf)


def _by_gamma(log_density: Formula, standard: Formula, inverse: Formula, **rest: Any) -> Any:
    """Describe a distribution by `standard(x, *shapes)`, which gives a gamma variable's shape and value."""
    return Distribution(
        log_density,
        (0, _INF),
        cdf=lambda x, *shapes: gammainc(*standard(x, *shapes)),
        sf=lambda x, *shapes: gammaincc(*standard(x, *shapes)),
        ppf=lambda q, *shapes: inverse(gammaincinv(standard(q, *shapes)[0], q), *shapes),
        isf=lambda q, *shapes: inverse(gammainccinv(standard(q, *shapes)[0], q), *shapes),
        **rest,
    )


def _anything(*shapes: Any) -> Any:
    return np.isfinite(sum(shapes))


def _normal(x: Any) -> Any:
    return -(x**2) / 2 - _LOG_ROOT_2_PI


def _log1p_over(c: Any, x: Any) -> Any:
    """Return `log1p(c * x) / c`, which is smooth at `c = 0`."""
    is_small = abs(c * x) < 1e-4
    small, divisor = np.where(is_small, c * x, 0), np.where(is_small, 1, c)
    series = x * (1 - small * (1 / 2 - small * (1 / 3 - small * (1 / 4 - small / 5))))
    return np.where(is_small, series, np.log1p(np.where(is_small, 0, c * x)) / divisor)


def _reciprocal_or(limit: float, condition: Any, c: Any) -> Any:
    return np.where(condition, 1 / np.where(condition, c, 1), limit)


def _laplace_cdf(x: Any) -> Any:
    tail = np.exp(np.where(x > 0, -x, x)) / 2
    return np.where(x > 0, 1 - tail, tail)


def _log_normal_mass(a: Any, b: Any) -> Any:
    """Return the log of the normal probability between two points, from the nearer tail."""
    low, high = np.where(a > 0, -b, a), np.where(a > 0, -a, b)
    return log_ndtr(high) + np.log1p(-np.exp(log_ndtr(low) - log_ndtr(high)))


def _invgauss_term(x: Any, mu: Any) -> Any:
    return np.exp(2 / mu + log_ndtr(-(x / mu + 1) / np.sqrt(x)))


def _log_choose(n: Any, k: Any) -> Any:
    return -np.log1p(n) - betaln(n - k + 1, k + 1)


def _log_successes(k: Any, n: Any, p: Any) -> Any:
    """Return the log of the negative binomial probability, without the factor for its `k` failures."""
    return gammaln(n + k) - gammaln(k + 1) - gammaln(n) + n * np.log(p)


def _is_count(n: Any) -> Any:
    return (n >= 0) & (n == np.floor(n))


def power(k: Any, p: Any, complement: bool = False) -> tuple[Any, Any]:
    """Split `p ** k`, or `(1 - p) ** k`, into a logarithm and a factor, which is 1 unless the power is 0.

    The logarithm of a power that is 0 would lose its slopes.
    """
    base = 1 - p if complement else p
    is_zero = (base == 0) & (k > 0)
    logarithm = xlog1py(k, np.where(is_zero, 0, -p)) if complement else xlogy(k, np.where(is_zero, 1, p))
    return logarithm, np.where(is_zero, base, 1) ** np.where(is_zero, k, 1)


def exp_times(logarithm: Any, *powers: tuple[Any, Any]) -> Any:
    """Return `exp(logarithm)` times some results of `power`."""
    logarithm, factor = sum((each[0] for each in powers), logarithm), math.prod(each[1] for each in powers)
    # What multiplies a high power of zero may overflow.
    return np.exp(np.where((factor == 0) & (logarithm > 600), 600, logarithm)) * factor


def _geometric_sf(k: Any, p: Any) -> Any:
    return exp_times(0, power(k, p, complement=True))


def _von_mises(x: Any, kappa: Any) -> Any:
    # `i0e` has a kink at 0.
    is_zero = kappa == 0
    scaled = np.where(is_zero, np.log(i0(np.where(is_zero, kappa, 0))) - kappa, np.log(i0e(kappa)))
    return -2 * kappa * np.sin(x / 2) ** 2 - _LOG_2 - _LOG_PI - scaled


CONTINUOUS: dict[str, Distribution] = {
    "norm": _symmetric(_normal, ndtr, ndtri, log_ndtr, mean=lambda: 0.0, var=lambda: 1.0),
    "logistic": _symmetric(
        lambda x: log_expit(x) + log_expit(-x), expit, logit, log_expit, mean=lambda: 0.0, var=lambda: math.pi**2 / 3
    ),
    "cauchy": _symmetric(
        lambda x: -_LOG_PI - 2 * np.log(np.hypot(1, x)),
        lambda x: np.arctan2(1, -x) / math.pi,
        lambda q: -1 / np.tan(math.pi * q),
    ),
    "laplace": _symmetric(
        lambda x: -abs(x) - _LOG_2,
        _laplace_cdf,
        lambda q: np.where(q > 0.5, -np.log(2 * (1 - q)), np.log(2 * q)),
        mean=lambda: 0.0,
        var=lambda: 2.0,
    ),
    "t": _symmetric(
        lambda x, df: np.where(
            df == _INF,
            _normal(x),
            np.log(poch(df / 2, 0.5)) - (np.log(df) + _LOG_PI) / 2 - (df + 1) / 2 * np.log1p(x * x / df),
        ),
        lambda x, df: stdtr(df, x),
        lambda q, df: stdtrit(df, q),
    ),
    "uniform": Distribution(
        lambda x: 0 * x, (0, 1), cdf=lambda x: x, ppf=lambda q: q, mean=lambda: 0.5, var=lambda: 1 / 12
    ),
    "expon": _by_hazard(lambda x: -x, lambda x: x, lambda h: h, mean=lambda: 1.0, var=lambda: 1.0),
    "rayleigh": _by_hazard(
        lambda x: np.log(x) - x * x / 2, lambda x: x * x / 2, lambda h: np.sqrt(2 * h), is_open=True
    ),
    "weibull_min": _by_hazard(
        lambda x, c: np.log(c) + xlogy(c - 1, x) - x**c,
        lambda x, c: x**c,
        lambda h, c: h ** (1 / c),
        mean=lambda c: np.exp(gammaln(1 + 1 / c)),
        var=lambda c: np.exp(gammaln(1 + 2 / c)) - np.exp(2 * gammaln(1 + 1 / c)),
    ),
    "pareto": _by_hazard(
        lambda x, b: np.log(b) - (b + 1) * np.log(x), lambda x, b: b * np.log(x), lambda h, b: np.exp(h / b), (1, _INF)
    ),
    "lomax": _by_hazard(
        lambda x, c: np.log(c) - (c + 1) * np.log1p(x), lambda x, c: c * np.log1p(x), lambda h, c: np.expm1(h / c)
    ),
    "fisk": _by_hazard(
        lambda x, c: np.log(c) + xlogy(c - 1, x) - 2 * np.log1p(x**c),
        lambda x, c: np.log1p(x**c),
        lambda h, c: np.expm1(h) ** (1 / c),
    ),
    "gompertz": _by_hazard(
        lambda x, c: np.log(c) + x - c * np.expm1(x), lambda x, c: c * np.expm1(x), lambda h, c: np.log1p(h / c)
    ),
    "genpareto": _by_hazard(
        lambda x, c: -(c + 1) * _log1p_over(c, x),
        lambda x, c: _log1p_over(c, x),
        lambda h, c: h * exprel(c * h),
        lambda c: (0, _reciprocal_or(_INF, c < 0, -c)),
        valid=_anything,
    ),
    "gumbel_l": _by_hazard(lambda x: x - np.exp(x), np.exp, np.log, (-_INF, _INF)),
    "gumbel_r": _by_reversed_hazard(
        lambda x: -x - np.exp(-x), lambda x: np.exp(-x), lambda h: -np.log(h), support=(-_INF, _INF)
    ),
    "genextreme": _by_reversed_hazard(
        lambda x, c: (1 - c) * _log1p_over(c, -x) - np.exp(_log1p_over(c, -x)),
        lambda x, c: np.exp(_log1p_over(c, -x)),
        lambda h, c: -np.log(h) * exprel(c * np.log(h)),
        support=lambda c: (_reciprocal_or(-_INF, c < 0, c), _reciprocal_or(_INF, c > 0, c)),
        valid=_anything,
    ),
    "gamma": _by_gamma(
        lambda x, a: xlogy(a - 1, x) - x - gammaln(a),
        lambda x, a: (a, x),
        lambda g, a: g,
        mean=lambda a: a,
        var=lambda a: a,
    ),
    "chi2": _by_gamma(
        lambda x, df: xlogy(df / 2 - 1, x) - x / 2 - gammaln(df / 2) - _LOG_2 * df / 2,
        lambda x, df: (df / 2, x / 2),
        lambda g, df: 2 * g,
        mean=lambda df: df,
        var=lambda df: 2 * df,
    ),
    "chi": _by_gamma(
        lambda x, df: xlogy(df - 1, x) - x * x / 2 - gammaln(df / 2) - _LOG_2 * (df / 2 - 1),
        lambda x, df: (df / 2, x * x / 2),
        lambda g, df: np.sqrt(2 * g),
    ),
    "maxwell": _by_gamma(
        lambda x: _LOG_2 + 2 * np.log(x) + _normal(x), lambda x: (1.5, x * x / 2), lambda g: np.sqrt(2 * g)
    ),
    "nakagami": _by_gamma(
        lambda x, nu: _LOG_2 + xlogy(nu, nu) - gammaln(nu) + xlogy(2 * nu - 1, x) - nu * x * x,
        lambda x, nu: (nu, nu * x * x),
        lambda g, nu: np.sqrt(g / nu),
    ),
    "invgamma": Distribution(
        lambda x, a: -(a + 1) * np.log(x) - gammaln(a) - 1 / x,
        (0, _INF),
        is_open=True,
        cdf=lambda x, a: gammaincc(a, 1 / x),
        sf=lambda x, a: gammainc(a, 1 / x),
        ppf=lambda q, a: 1 / gammainccinv(a, q),
        isf=lambda q, a: 1 / gammaincinv(a, q),
    ),
    "lognorm": Distribution(
        lambda x, s: _normal(np.log(x) / s) - np.log(s * x),
        (0, _INF),
        is_open=True,
        cdf=lambda x, s: ndtr(np.log(x) / s),
        sf=lambda x, s: ndtr(-np.log(x) / s),
        logcdf=lambda x, s: log_ndtr(np.log(x) / s),
        logsf=lambda x, s: log_ndtr(-np.log(x) / s),
        ppf=lambda q, s: np.exp(s * ndtri(q)),
        isf=lambda q, s: np.exp(-s * ndtri(q)),
        mean=lambda s: np.exp(s * s / 2),
        var=lambda s: np.exp(s * s) * np.expm1(s * s),
    ),
    "halfnorm": Distribution(
        lambda x: _LOG_2 + _normal(x),
        (0, _INF),
        cdf=lambda x: scipy_ufunc("erf")(x / math.sqrt(2)),
        sf=lambda x: 2 * ndtr(-x),
        ppf=lambda q: ndtri((1 + q) / 2),
        isf=lambda q: -ndtri(q / 2),
    ),
    "halfcauchy": Distribution(
        lambda x: _LOG_2 - _LOG_PI - np.log1p(x * x),
        (0, _INF),
        cdf=lambda x: 2 / math.pi * np.arctan(x),
        sf=lambda x: 2 / math.pi * np.arctan2(1, x),
        ppf=lambda q: np.tan(math.pi / 2 * q),
    ),
    "beta": Distribution(
        lambda x, a, b: xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b),
        (0, 1),
        cdf=lambda x, a, b: betainc(a, b, x),
        sf=lambda x, a, b: betaincc(a, b, x),
        ppf=lambda q, a, b: betaincinv(a, b, q),
        mean=lambda a, b: a / (a + b),
        var=lambda a, b: a * b / ((a + b) ** 2 * (a + b + 1)),
    ),
    "f": Distribution(
        lambda x, n, m: (
            (xlogy(m, m) + xlogy(n, n) + xlogy(n - 2, x) - (n + m) * np.log(m + n * x)) / 2 - betaln(n / 2, m / 2)
        ),
        (0, _INF),
        cdf=lambda x, n, m: betainc(n / 2, m / 2, n * x / (m + n * x)),
        sf=lambda x, n, m: betainc(m / 2, n / 2, m / (m + n * x)),
        ppf=lambda q, n, m: m / n / (1 / betaincinv(n / 2, m / 2, q) - 1),
    ),
    "invgauss": Distribution(
        lambda x, mu: -_LOG_ROOT_2_PI - 1.5 * np.log(x) - (x / mu - 1) ** 2 / (2 * x),
        (0, _INF),
        is_open=True,
        cdf=lambda x, mu: ndtr((x / mu - 1) / np.sqrt(x)) + _invgauss_term(x, mu),
        sf=lambda x, mu: ndtr((1 - x / mu) / np.sqrt(x)) - _invgauss_term(x, mu),
    ),
    "skewnorm": Distribution(lambda x, a: _LOG_2 + _normal(x) + log_ndtr(a * x), valid=_anything),
    "truncnorm": Distribution(
        lambda x, a, b: _normal(x) - _log_normal_mass(a, b),
        lambda a, b: (a, b),
        lambda a, b: a < b,
        cdf=lambda x, a, b: np.exp(_log_normal_mass(a, x) - _log_normal_mass(a, b)),
        sf=lambda x, a, b: np.exp(_log_normal_mass(x, b) - _log_normal_mass(a, b)),
        ppf=lambda q, a, b: np.where(
            a > 0, -ndtri(q * ndtr(-b) + (1 - q) * ndtr(-a)), ndtri(q * ndtr(b) + (1 - q) * ndtr(a))
        ),
    ),
    "vonmises": Distribution(_von_mises, valid=lambda kappa: kappa >= 0),
    "vonmises_line": Distribution(_von_mises, (-math.pi, math.pi), lambda kappa: kappa >= 0),
}

# Here `cdf` and `sf` get whole numbers, below the upper end.
DISCRETE: dict[str, Distribution] = {
    "poisson": Distribution(
        lambda k, mu: xlogy(k, mu) - gammaln(k + 1) - mu,
        (0, _INF),
        lambda mu: mu >= 0,
        density=lambda k, mu: exp_times(-gammaln(k + 1) - mu, power(k, mu)),
        cdf=lambda k, mu: gammaincc(k + 1, mu),
        sf=lambda k, mu: gammainc(k + 1, mu),
        mean=lambda mu: mu,
        var=lambda mu: mu,
    ),
    "bernoulli": Distribution(
        lambda k, p: xlogy(k, p) + xlog1py(1 - k, -p),
        (0, 1),
        lambda p: (p >= 0) & (p <= 1),
        density=lambda k, p: np.where(k == 1, p, 1 - p),
        cdf=lambda k, p: 1 - p + 0 * k,
        sf=lambda k, p: p + 0 * k,
        mean=lambda p: p,
        var=lambda p: p * (1 - p),
    ),
    "binom": Distribution(
        lambda k, n, p: _log_choose(n, k) + xlogy(k, p) + xlog1py(n - k, -p),
        lambda n, p: (0, n),
        lambda n, p: _is_count(n) & (p >= 0) & (p <= 1),
        density=lambda k, n, p: exp_times(_log_choose(n, k), power(k, p), power(n - k, p, complement=True)),
        cdf=lambda k, n, p: betaincc(k + 1, n - k, p),
        sf=lambda k, n, p: betainc(k + 1, n - k, p),
        mean=lambda n, p: n * p,
        var=lambda n, p: n * p * (1 - p),
    ),
    "nbinom": Distribution(
        lambda k, n, p: _log_successes(k, n, p) + xlog1py(k, -p),
        (0, _INF),
        lambda n, p: (n > 0) & (p > 0) & (p <= 1),
        density=lambda k, n, p: exp_times(_log_successes(k, n, p), power(k, p, complement=True)),
        cdf=lambda k, n, p: betainc(n, k + 1, p),
        sf=lambda k, n, p: betaincc(n, k + 1, p),
        mean=lambda n, p: n * (1 - p) / p,
        var=lambda n, p: n * (1 - p) / p**2,
    ),
    "geom": Distribution(
        lambda k, p: xlog1py(k - 1, -p) + np.log(p),
        (1, _INF),
        lambda p: (p > 0) & (p <= 1),
        density=lambda k, p: p * _geometric_sf(k - 1, p),
        cdf=lambda k, p: np.where(p == 1, 1 - _geometric_sf(k, p), -np.expm1(k * np.log1p(-p))),
        sf=_geometric_sf,
        logsf=lambda k, p: k * np.log1p(-p),
        mean=lambda p: 1 / p,
        var=lambda p: (1 - p) / p**2,
    ),
    "betabinom": Distribution(
        lambda k, n, a, b: _log_choose(n, k) + betaln(k + a, n - k + b) - betaln(a, b),
        lambda n, a, b: (0, n),
        lambda n, a, b: _is_count(n) & (a > 0) & (b > 0),
    ),
}
