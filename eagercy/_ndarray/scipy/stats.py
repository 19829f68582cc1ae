"""The methods of `scipy.stats`'s distributions of one variable, frozen or not."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import numpy as np
from scipy import stats

from eagercy._ext.array.values import is_followed, map_leaves, numpy_value
from eagercy._ndarray.calls import implements
from eagercy._ndarray.creation import asarray
from eagercy._ndarray.scipy import multivariate  # noqa: F401 (it enters its functions in the table)
from eagercy._ndarray.scipy.define import answer, require
from eagercy._ndarray.scipy.distributions import CONTINUOUS, DISCRETE, Distribution


def _identity(distribution: Any) -> tuple[Any, ...]:
    """Instances of one class differ in their bounds, as `vonmises_line` does, and in their value for bad parameters."""
    return type(distribution), float(distribution.a), float(distribution.b), bool(np.isnan(distribution.badvalue))


_KNOWN = {_identity(getattr(stats, name)): (name, each) for name, each in (CONTINUOUS | DISCRETE).items()}
_MOMENTS = ("mean", "var", "std")
_METHODS = ("pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf", *_MOMENTS)
_INF = np.inf


@functools.cache
def _signature(name: str, first: str | None) -> inspect.Signature:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    required = [*([first] if first else []), *(getattr(stats, name).shapes or "").replace(",", " ").split()]
    optional = {"loc": 0} if name in DISCRETE else {"loc": 0, "scale": 1}
    return inspect.Signature(
        [inspect.Parameter(each, kind) for each in required]
        + [inspect.Parameter(each, kind, default=default) for each, default in optional.items()]
    )


def _formula(own: Distribution, method: str) -> Any:
    """Return the formula for a method, which may come from the others."""
    if method in ("logpdf", "logpmf"):
        return own.log_density
    if method in ("pdf", "pmf"):
        return own.density or (lambda *args: np.exp(own.log_density(*args)))
    if (found := getattr(own, method)) is not None:
        return found
    require(method not in ("cdf", "ppf", *_MOMENTS), f"there is no formula for {method}")
    if method == "sf":
        cdf = _formula(own, "cdf")
        return lambda *args: 1 - cdf(*args)
    if method == "isf":
        ppf = _formula(own, "ppf")
        return lambda q, *shapes: ppf(1 - q, *shapes)
    near, far = (_formula(own, name) for name in (("cdf", "sf") if method == "logcdf" else ("sf", "cdf")))

    def logarithm(*args: Any) -> Any:
        # Near 1 a probability has lost the digits that its complement keeps.
        value = near(*args)
        return np.where(value < 0.5, np.log(value), np.log1p(-far(*args)))

    return logarithm


def _within(formula: Any, inside: Any, x: Any, shapes: list[Any], ends: Any, outside: Any) -> Any:
    """Apply a formula where `inside` holds. Elsewhere it gets a point of the support, so that no slope is NaN."""
    low, high = (
        np.where(np.isfinite(end), end, other) for end, other in zip(ends, (ends[1] - 2, ends[0] + 2), strict=True)
    )
    middle = np.where(np.isfinite(low), (low + high) / 2, 0)
    return np.where(inside, formula(np.where(inside, x, middle), *shapes), outside)


def _at_points(own: Distribution, method: str, is_discrete: bool, z: Any, shapes: list[Any], ends: Any) -> Any:
    formula, (low, high) = _formula(own, method), ends
    zero, one = (-_INF, 0.0) if method.startswith("log") else (0.0, 1.0)
    if method.endswith(("pdf", "pmf")):
        if own.support == (-_INF, _INF):
            return formula(z, *shapes)
        outside = (z <= low) | (z >= high) if own.is_open else (z < low) | (z > high)
        outside = outside | (np.floor(z) < z) if is_discrete else outside
        return _within(formula, ~outside, z, shapes, ends, zero)
    if own.support == (-_INF, _INF):
        return formula(z, *shapes)
    z = np.floor(z) if is_discrete else z
    below, above = z < low if is_discrete else z <= low, z >= high
    beyond = np.where(above, one, zero) if method.endswith("cdf") else np.where(above, zero, one)
    return _within(formula, ~(below | above), z, shapes, ends, beyond)


def _evaluate(name: str, own: Distribution, method: str, /, *args: Any, **kwargs: Any) -> Any:
    is_discrete = name in DISCRETE
    first = None if method in _MOMENTS else "q" if method in ("ppf", "isf") else "k" if is_discrete else "x"
    try:
        given = _signature(name, first).bind(*args, **kwargs)
    except TypeError as error:
        require(False, str(error))
    given.apply_defaults()
    values = {key: asarray(value) for key, value in given.arguments.items()}
    require(all(each.dtype.kind != "c" for each in values.values()), "it needs real numbers")
    values = {key: asarray(value, float) for key, value in values.items()}
    loc, scale, x = values.pop("loc"), values.pop("scale", asarray(1.0)), values.pop(first or "", None)
    shapes = list(values.values())
    ends = own.support(*shapes) if callable(own.support) else own.support
    if x is None:
        moment = _formula(own, "mean" if method == "mean" else "var")(*shapes) + 0 * loc
        result = loc + scale * moment if method == "mean" else scale**2 * moment
        result = np.sqrt(result) if method == "std" else result
    elif first == "q":
        at_0, at_1 = ends if method == "ppf" else ends[::-1]
        at_ends = np.where(x == 0, at_0, np.where(x == 1, at_1, np.nan))
        result = loc + scale * _within(_formula(own, method), (x > 0) & (x < 1), x, shapes, (0, 1), at_ends)
    else:
        result = _at_points(own, method, is_discrete, (x - loc) / scale, shapes, ends)
        result = result - np.log(scale) if method == "logpdf" else result / scale if method == "pdf" else result
    # A product makes the slope NaN too.
    return result * np.where((scale > 0) & own.valid(*shapes), 1.0, np.nan)


def _quietly(*args: Any, **kwargs: Any) -> Any:
    with np.errstate(all="ignore"):
        return _evaluate(*args, **kwargs)


def _unknown(*_: Any, **__: Any) -> None:
    require(False, "there are no formulas for this distribution")


def _method(method: str, distribution: Any, /, *args: Any, **kwargs: Any) -> Any:
    known = _KNOWN.get(_identity(distribution))
    function = _unknown if known is None else functools.partial(_quietly, *known, method)
    return answer(getattr(distribution, method), f"scipy.stats.{distribution.name}.{method}", function, args, kwargs)


def _frozen_method(method: str, frozen: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _method(method, frozen.dist, *args, *kwargs.values(), *frozen.args, **frozen.kwds)


def _freeze(distribution: Any, /, *args: Any, **kwargs: Any) -> Any:
    """SciPy only keeps the parameters, so they may be tracked."""
    return distribution.freeze(*map_leaves(_kept, args), **{key: _kept(value) for key, value in kwargs.items()})


def _kept(value: Any) -> Any:
    return value if is_followed(value) else numpy_value(value)


for _cls in {key[0] for key in _KNOWN}:
    implements((_cls, "__call__"), (_cls, "freeze"))(_freeze)
    for _each in filter(functools.partial(hasattr, _cls), _METHODS):
        implements((_cls, _each))(functools.partial(_method, _each))
for _cls in (type(stats.norm()), type(stats.poisson(1))):
    for _each in filter(functools.partial(hasattr, _cls), _METHODS):
        implements((_cls, _each))(functools.partial(_frozen_method, _each))
