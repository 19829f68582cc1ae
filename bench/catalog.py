"""Every row, by suite, and the choice among them."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from bench import footprint
from bench.programs import convnet, garch, gru, hmc, kalman, kalman_4x4, ode, odeint, unchanged
from bench.rows import batches, custom, gradients, large, layers, numpy_functions, small, stages, sweep, traced

SUITES = {
    "main": [
        *small.ROWS,
        *numpy_functions.ROWS,
        *gradients.ROWS,
        *batches.ROWS,
        *custom.ROWS,
        *large.ROWS,
        *traced.ROWS,
        *layers.ROWS,
        *stages.ROWS,
        *footprint.ROWS,
    ],
    "sweep": sweep.ROWS,
    "programs": [
        *kalman.ROWS,
        *garch.ROWS,
        *ode.ROWS,
        *odeint.ROWS,
        *kalman_4x4.ROWS,
        *hmc.ROWS,
        *gru.ROWS,
        *convnet.ROWS,
    ],
    "unchanged": unchanged.ROWS,
}
ROWS = {row.name: row for rows in SUITES.values() for row in rows}


def select(suites: Iterable[str], patterns: Sequence[str]) -> list:
    """List the suites' rows that match any of the shell patterns, or all of them when there is no pattern."""
    rows = [row for suite in dict.fromkeys(suites) for row in SUITES[suite]]
    for pattern in patterns:
        if not any(fnmatchcase(row.name, pattern) for row in rows):
            raise ValueError(f"no row matches {pattern!r}; --list shows the rows")
    return [row for row in rows if not patterns or any(fnmatchcase(row.name, pattern) for pattern in patterns)]
