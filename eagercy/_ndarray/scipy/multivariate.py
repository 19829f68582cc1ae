"""The densities of `scipy.stats`'s multivariate distributions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from eagercy._ext.array.ndarray import unwrap
from eagercy._ext.array.values import is_followed, run_on_values
from eagercy._ndarray.calls import implements
from eagercy._ndarray.creation import asarray
from eagercy._ndarray.scipy.define import answer, require
from eagercy._ndarray.scipy.distributions import exp_times, gammaln, power, xlogy
from eagercy._ndarray.scipy.linalg import solve_triangular
from eagercy._numpy.arguments import known_value


def _whitened(x: Any, mean: Any, cov: Any, allow_singular: bool) -> tuple[Any, Any, int]:
    """Return the squared Mahalanobis distances, half the log determinant, and the dimension."""
    require(not allow_singular and not isinstance(cov, stats.Covariance), "it needs an invertible covariance matrix")
    cov = asarray(1.0 if cov is None else cov, float)
    mean = asarray(np.zeros(len(cov) if cov.ndim else 1) if mean is None else mean, float)
    size, points = mean.size, asarray(x, float)
    cov = cov.reshape(1, 1) if size == 1 == cov.size else cov * np.eye(size) if cov.ndim < 2 else cov
    require(cov.shape == (size, size) and (mean.ndim == 1 or size == 1), "the shapes do not fit")
    if points.ndim < 2:
        points = points.reshape(-1, 1) if size == 1 or not points.ndim else points[None]
    factor, deviations = np.linalg.cholesky(cov), points - mean.ravel()
    white = solve_triangular(factor, deviations.reshape(-1, size).T, lower=True)
    distances = np.sum(white**2, 0).reshape(deviations.shape[:-1])
    return np.squeeze(distances), np.sum(np.log(np.diagonal(factor))), size


def _normal(is_log: bool, /, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    distances, log_root, size = _whitened(x, mean, cov, allow_singular)
    result = -(size * math.log(2 * math.pi) + distances) / 2 - log_root
    return result if is_log else np.exp(result)


def _student(
    is_log: bool, /, x: Any, loc: Any = None, shape: Any = 1, df: Any = 1, allow_singular: bool = False
) -> Any:
    _check((asarray(df) > 0) & np.isfinite(df), "df must be positive and finite")
    distances, log_root, size = _whitened(x, loc, shape, allow_singular)
    half = (df + size) / 2
    result = (
        gammaln(half) - gammaln(df / 2) - size / 2 * np.log(df * math.pi) - log_root - half * np.log1p(distances / df)
    )
    return result if is_log else np.exp(result)


def _check(condition: Any, reason: str) -> None:
    """Leave the call to SciPy, which raises, if a condition is known to fail."""
    value = known_value(unwrap(asarray(condition)))
    require(value is None or value.all(), reason)


def _with_powers(is_log: bool, logarithm: Any, exponents: Any, bases: Any) -> Any:
    """Return `exp(logarithm)` times the powers along the last axis, or the log of that."""
    if is_log:
        return logarithm + np.sum(xlogy(exponents, bases), -1)
    logarithms, factors = power(exponents, bases)
    return exp_times(logarithm, (np.sum(logarithms, -1), np.prod(factors, -1)))


def _dirichlet(is_log: bool, /, x: Any, alpha: Any) -> Any:
    alpha, points = asarray(alpha, float), asarray(x, float)
    require(alpha.ndim == 1 and points.ndim in (1, 2) and len(alpha) - len(points) in (0, 1), "the shapes do not fit")
    if len(points) < len(alpha):
        points = np.concatenate([points, 1 - np.sum(points, 0, keepdims=True)])
    _check(np.all(alpha > 0) & np.all(points >= 0) & np.all(abs(np.sum(points, 0) - 1) <= 1e-9), "it is not valid")
    return np.squeeze(_with_powers(is_log, gammaln(np.sum(alpha)) - np.sum(gammaln(alpha)), alpha - 1, points.T))[()]


def _multinomial(is_log: bool, /, x: Any, n: Any, p: Any) -> Any:
    counts, n, p = asarray(x, float), asarray(n, float), asarray(p, float)
    _check(np.all(p >= 0) & np.all(abs(np.sum(p, -1) - 1) <= 1e-15) & np.all(n >= 0), "p must add up to 1")
    possible = np.all((counts >= 0) & (counts == np.floor(counts)), -1) & (np.sum(counts, -1) == n)
    result = _with_powers(is_log, gammaln(n + 1) - np.sum(gammaln(counts + 1), -1), counts, p)
    return np.where(possible, result, -np.inf if is_log else 0.0)[()]


# The density or log density of each, and how to read its arguments from SciPy's frozen form.
_FAMILIES: dict[str, tuple[Callable[..., Any], Callable[[Any], tuple[Any, ...]]]] = {
    "multivariate_normal": (_normal, lambda frozen: (frozen.mean, frozen.cov, frozen.allow_singular)),
    "multivariate_t": (_student, lambda frozen: (frozen.loc, frozen.shape, frozen.df)),
    "dirichlet": (_dirichlet, lambda frozen: (frozen.alpha,)),
    "multinomial": (_multinomial, lambda frozen: (frozen.n, frozen.p)),
}
_METHODS = ("pdf", "logpdf", "pmf", "logpmf")


def _method(name: str, method: str, distribution: Any, /, *args: Any, **kwargs: Any) -> Any:
    function = functools.partial(_FAMILIES[name][0], method.startswith("log"))
    return answer(getattr(distribution, method), f"scipy.stats.{name}.{method}", function, args, kwargs)


def _frozen_method(name: str, method: str, frozen: Any, /, x: Any) -> Any:
    if not is_followed(x):
        return run_on_values(getattr(frozen, method), [x], {})
    return _method(name, method, getattr(stats, name), x, *_FAMILIES[name][1](frozen))


class Frozen:
    """A distribution whose parameters are followed, which SciPy's frozen form would convert. It has only densities."""

    def __init__(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._name, self._args, self._kwargs = name, args, kwargs

    def __getattr__(self, method: str) -> Any:
        if method not in _METHODS:
            raise AttributeError(f"A frozen distribution with tracked parameters has only its density, not {method!r}")
        return lambda x: _method(self._name, method, getattr(stats, self._name), x, *self._args, **self._kwargs)


def _freeze(name: str, distribution: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not is_followed([args, list(kwargs.values())]):
        return run_on_values(distribution, args, kwargs)
    # SciPy keeps copies, which later writes do not reach.
    kept = {key: _copied(value) for key, value in kwargs.items() if key != "seed"}
    return Frozen(name, tuple(map(_copied, args)), kept)


def _copied(value: Any) -> Any:
    return value.copy() if hasattr(value, "dtype") else value


for _name, _sample in [
    ("multivariate_normal", ()),
    ("multivariate_t", ()),
    ("dirichlet", ([1.0, 1.0],)),
    ("multinomial", (1, [1.0])),
]:
    _family = getattr(stats, _name)
    implements((type(_family), "__call__"))(functools.partial(_freeze, _name))
    for _each in filter(functools.partial(hasattr, _family), _METHODS):
        implements((type(_family), _each))(functools.partial(_method, _name, _each))
        implements((type(_family(*_sample)), _each))(functools.partial(_frozen_method, _name, _each))
