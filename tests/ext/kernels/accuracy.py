"""Measures the error of each approximation. Run as a module, it prints the table in docs/kernels.md."""

from functools import cache

import mpmath as mp
import numpy as np
from scipy import special

from tests.ext.kernels.table import FLOATS, LEVELS

LONG = np.longdouble
HAS_LONG_DOUBLE = np.finfo(LONG).nmant > 60
ROOT_2_OVER_PI = LONG("0.79788456080286535587989211986876")


def precisely(function, double):
    """Use SciPy for float32 input, which arrives as float64, and mpmath for float64, which arrives as long double."""

    def one(x):
        if not 0 < abs(x) < 1e30:
            return double(float(x))
        with mp.workdps(30):
            return LONG(mp.nstr(function(mp.mpf(float(x))), 25, min_fixed=0, max_fixed=0))

    return lambda x: double(x) if x.dtype == np.float64 else np.array([one(item) for item in x], LONG)


def finite(x):
    return np.maximum(x, -1e4)


def gelu_tanh(x):
    # Unlike the other references, this one amplifies rounding: 2 / 3 of an ulp of float64 at worst.
    u = (2 * ROOT_2_OVER_PI * (x + LONG("0.044715") * x.astype(LONG) ** 3)).astype(x.dtype)
    return finite(x) / (1 + np.exp(-u))


REFERENCES = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "log_sigmoid": lambda x: -np.logaddexp(0, -x),
    "softplus": lambda x: np.logaddexp(0, x),
    "softsign": lambda x: np.where(np.isinf(x), np.sign(x), x / (1 + abs(x))),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "selu": lambda x: np.where(x > 0, x * LONG("1.05070098735548049342"), np.expm1(x) * LONG("1.75809934084737685994")),
    "silu": lambda x: finite(x) / (1 + np.exp(-x)),
    "gelu_tanh": gelu_tanh,
    "gelu": precisely(lambda x: x * mp.ncdf(max(x, -50)), lambda x: finite(x) * special.ndtr(x)),
    "erf": precisely(mp.erf, special.erf),
    "erfc": precisely(lambda x: mp.erfc(min(x, 50)), special.erfc),
    "lgamma": precisely(lambda x: mp.loggamma(x), special.gammaln),
    "digamma": precisely(mp.digamma, special.digamma),
}
SLOW = {"gelu", "erf", "erfc", "lgamma", "digamma"}
POSITIVE_ONLY = {"lgamma", "digamma"}


def arguments(dtype, count):
    """Return edge values, random bit patterns, and uniform draws at every scale where a function changes regime."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    edges = np.array([0, 0.5, 1, 2, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal], dtype)
    thresholds = np.log(np.array([info.max, info.tiny, info.smallest_subnormal], dtype))
    edges = np.concatenate([edges, thresholds, np.nextafter(thresholds, 0), np.arange(1, 60) * np.pi / 2]).astype(dtype)
    scales = [0.01, 0.5, 1, 2, 4, 8, 16, 40, 110, 760, 7000, 2e6]
    share = count // (len(scales) + 2)
    patterns = np.frombuffer(rng.bytes(share * info.bits // 8), dtype)
    spread = np.exp(rng.uniform(-40, 5, share)) * rng.choice([-1, 1], share)
    draws = [rng.uniform(-scale, scale, share) for scale in scales]
    return np.concatenate([edges, -edges, patterns, spread, *draws], dtype=dtype)


@cache
def case(name, dtype, count):
    """Return arguments and the function's values at them, in a wider type."""
    with np.errstate(all="ignore"):
        x = arguments(dtype, count // 50 if name in SLOW and dtype == "float64" else count)
        x = abs(x) if name in POSITIVE_ONLY else x
        return x, REFERENCES[name](x.astype(np.float64 if dtype == "float32" else LONG))


def ulps(actual, exact):
    """Return each error in units in the last place. A wrong infinity or NaN is an infinite error."""
    with np.errstate(all="ignore"):
        info, rounded = np.finfo(actual.dtype), exact.astype(actual.dtype)
        exponent = np.maximum(np.frexp(np.where(exact == 0, info.tiny, exact))[1] - 1, info.minexp)
        error = np.ldexp(abs(actual - exact), info.nmant - exponent)
        same = (actual == rounded) | (np.isnan(actual) & np.isnan(rounded))
        return np.where(np.isfinite(actual) & np.isfinite(rounded), error, np.where(same, 0, np.inf)).astype(float)


def worst(name, dtype, count):
    x, exact = case.__wrapped__(name, dtype, count)
    return max(ulps(kernels.loop(name, x), exact).max() for kernels in LEVELS.values())


if __name__ == "__main__":
    print("| Function | float32 | float64 |\n| --- | --- | --- |")
    for name in REFERENCES:
        errors = [np.ceil(10 * worst(name, dtype, 2_000_000)) / 10 for dtype in FLOATS]
        print(f"| `{name}` | {errors[0]} | {errors[1]} |", flush=True)
