"""Print eagercy/_ext/kernels/real/coefficients.h: the polynomials behind the elementary functions."""

from collections.abc import Callable
from textwrap import fill
from typing import Any

import mpmath as mp
import numpy as np

mp.mp.dps = 60
Function = Callable[[Any], Any]
DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)


def on_root(f: Function) -> Function:
    """Turn an even function of x into a function of x squared."""
    return lambda z: f(mp.sqrt(z))


def on_ratio(f: Function, scale: int) -> Function:
    """Turn a function of x >= 0 into a function of x / (x + scale) - 1/2."""
    return lambda t: f(scale * (0.5 + t) / (0.5 - t))


def scaled_erfc(x: Any) -> Any:
    """Return erfc(x) * exp(x * x)."""
    return mp.erfc(x) * mp.exp(x * x)


# Name, function, interval, and the number of terms for float32 (0 for none) and for float64.
FITS: list[tuple[str, Function, tuple[float, float], int, int]] = [
    ("EXP", lambda r: (mp.expm1(r) - r) / r**2, (-0.3466, 0.34661), 5, 11),
    ("LOG", on_root(lambda s: (2 * mp.atanh(s) / s - 2) / s**2), (0, 0.02944), 3, 7),
    ("SIN", on_root(lambda r: (mp.sin(r) / r - 1) / r**2), (0, 0.618), 3, 6),
    ("COS", on_root(lambda r: (mp.cos(r) - 1) / r**2), (0, 0.618), 4, 7),
    ("ERF", on_root(lambda x: mp.erf(x) / x - 1), (0, 1), 7, 12),
    ("ERFC", on_ratio(lambda x: scaled_erfc(x) * (1 + 2 * x) - 1, 3), (-0.5, 0.404), 11, 23),
    ("GELU", on_ratio(lambda x: scaled_erfc(x / mp.sqrt(2)) * (1 + x) - 1, 4), (-0.5, 0.41), 11, 24),
    ("DIGAMMA", lambda t: mp.digamma(t + 1.5) * (t + 1.5) / (t + 1.5 - DIGAMMA_ROOT), (-0.5, 0.5), 0, 17),
]


def main() -> None:
    """Interpolate each function at Chebyshev nodes, which is close to the minimax fit."""
    print("/* Written by tools/fit_polynomials.py. Highest power first. */")
    for column, (opening, dtype) in enumerate([("#if EC_BITS == 32", np.float32), ("#else", np.float64)]):
        print(opening)
        for name, function, interval, *terms in FITS:
            if terms[column]:
                values = ", ".join(str(dtype(float(c))) for c in mp.chebyfit(function, interval, terms[column]))
                print(fill(f"static const real {name}_TERMS[] = {{{values}}};", 120, subsequent_indent="    "))
    print("#endif")


if __name__ == "__main__":
    main()
