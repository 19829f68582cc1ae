"""The functions of `scipy.special` that are not ufuncs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from eagercy._ext.array.values import is_followed
from eagercy._ndarray.creation import asarray
from eagercy._ndarray.scipy.define import by_ops, inexact, replaces, require
from eagercy._numpy.ufuncs import run_ufunc
from eagercy._ops import softmax
from eagercy._ops.basic import stop_gradient
from eagercy._ops.special import polygamma


def scipy_ufunc(name: str) -> Any:
    """Return one of SciPy's ufuncs. Its public name is a wrapper if SCIPY_ARRAY_API is set."""
    return getattr(special._ufuncs, name)


gamma, gammaln = scipy_ufunc("gamma"), scipy_ufunc("gammaln")


def _shift(x: Any, axis: Any) -> Any:
    """Return the largest real part, or 0 if that is not finite, as a constant."""
    largest = np.max(by_ops(stop_gradient, x.real), axis, keepdims=True, initial=-np.inf)
    return np.where(np.isfinite(largest), largest, 0)


@replaces(special.logsumexp)
def _logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False) -> Any:
    x, *weights = map(np.atleast_1d, inexact(a) if b is None else inexact(a, b))
    if not weights and x.dtype.kind == "f" and not return_sign:
        return by_ops(softmax.reduce_logsumexp, x, axis=axis, keepdims=bool(keepdims))
    weight = weights[0] if weights else 1
    # A term of weight 0 counts for nothing, however large. A finite one still has a slope in its weight.
    shift = _shift(np.where(weight == 0, -np.inf, x), axis)
    exponents = x - shift
    fits = exponents.real < math.log(np.finfo(x.dtype).max)
    total = np.sum(weight * np.exp(np.where((weight == 0) & ~fits, -np.inf, exponents)), axis, keepdims=keepdims)
    shift = shift if keepdims else np.squeeze(shift, axis)
    return (np.log(np.abs(total)) + shift, np.sign(total)) if return_sign else np.log(total) + shift


def _along(function: Any, x: Any, axis: Any) -> Any:
    (x,) = inexact(x)
    require(x.dtype.kind == "f", "it needs real numbers")
    axes = np.lib.array_utils.normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if len(axes) == 1:
        return by_ops(function, x, axis=axes[0])
    ends = range(-len(axes), 0)
    moved = np.moveaxis(x, axes, ends)
    rows = by_ops(function, moved.reshape(*moved.shape[: x.ndim - len(axes)], -1))
    return np.moveaxis(rows.reshape(moved.shape), ends, axes)[()]


@replaces(special.softmax)
def _softmax(x: Any, axis: Any = None) -> Any:
    return _along(softmax.softmax, x, axis)


@replaces(special.log_softmax)
def _log_softmax(x: Any, axis: Any = None) -> Any:
    return _along(softmax.log_softmax, x, axis)


@replaces(special.polygamma)
def _polygamma(n: Any, x: Any) -> Any:
    require(not is_followed(n) or asarray(n).dtype.kind in "iu", "there is no derivative in the order")
    return asarray(by_ops(polygamma, asarray(n, float), asarray(x, float)))


@replaces(special.multigammaln)
def multigammaln(a: Any, d: Any) -> Any:
    """Return the log of the multivariate gamma function, or NaN outside its domain."""
    require(not is_followed(d) and d == int(d), "the dimension must be a constant integer")
    x, d = asarray(a, float), int(d)
    total = np.sum(gammaln(x[..., None] - np.arange(d) / 2), -1) + d * (d - 1) / 4 * math.log(math.pi)
    return np.where(x > (d - 1) / 2, total, np.nan)[()]


@replaces(special.factorial)
def _factorial(n: Any, exact: bool = False, extend: str = "zero") -> Any:
    require(not exact and extend == "zero", "only the default options have ops")
    x = asarray(n, float)
    return np.where(x < 0, 0, gamma(np.where(x < 0, 0, x) + 1))[()]


def _counting(value: Any, N: Any, k: Any) -> Any:
    return np.where((k <= N) & (N >= 0) & (k >= 0), value, 0)[()]


@replaces(special.comb)
def _comb(N: Any, k: Any, *, exact: bool = False, repetition: bool = False) -> Any:
    require(not exact and not repetition, "only the default options have ops")
    N, k = inexact(N, k)
    return _counting(scipy_ufunc("binom")(N, k), N, k)


@replaces(special.perm)
def _perm(N: Any, k: Any, exact: bool = False) -> Any:
    require(not exact, "an exact count has no op")
    N, k = inexact(N, k)
    return _counting(scipy_ufunc("poch")(N - k + 1, k), N, k)


@replaces(special.zeta)
def _zeta(x: Any, q: Any = None) -> Any:
    return scipy_ufunc("_riemann_zeta")(x) if q is None else scipy_ufunc("_zeta")(x, q)


@replaces(special.lambertw)
def _lambertw(z: Any, k: Any = 0, tol: float = 1e-8) -> Any:
    return by_ops(lambda *inputs: run_ufunc(scipy_ufunc("_lambertw"), "__call__", inputs, {}), asarray(z), k, tol)


def _spherical(bessel: str, sign: int) -> Any:
    """Make a spherical Bessel function from the ordinary one. `sign` is that of the next order in its derivative."""

    def function(n: Any, z: Any, derivative: bool = False) -> Any:
        order, x = asarray(n).astype(np.int64), asarray(z)
        require(x.dtype.kind != "c", "it needs real numbers")
        if derivative:
            below = function(np.maximum(order - 1, 0), x) * (-1 if bessel == "kv" else 1)
            return (order * below + sign * (order + 1) * function(order + 1, x)) / (2 * order + 1)
        if bessel in ("jv", "iv"):  # This form is smooth at 0, and has the right symmetry.
            scale = math.sqrt(math.pi) / 2 * scipy_ufunc("rgamma")(order + 1.5)
            return scale * (x / 2) ** order * scipy_ufunc("hyp0f1")(order + 1.5, sign * x * x / 4)
        parity = np.where(x < 0, (-1.0) ** (order + 1) if bessel == "yv" else np.nan, 1)
        return parity * np.sqrt(math.pi / 2 / abs(x)) * scipy_ufunc(bessel)(order + 0.5, abs(x))

    return function


replaces(special.spherical_jn)(_spherical("jv", -1))
replaces(special.spherical_yn)(_spherical("yv", -1))
replaces(special.spherical_in)(_spherical("iv", 1))
replaces(special.spherical_kn)(_spherical("kv", -1))
