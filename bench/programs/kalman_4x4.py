"""The negative log likelihood of a model with 4 states, 2 of them observed, over 200 steps, in float64.

The gradient is in the transition matrix and both noise covariances.
"""

from functools import partial

import numpy as np

from bench.programs.loops import eager_and_traced, jax_fold, jitted_gradient, loop_row, value_and_gradient


def inputs(rng):
    return {
        "a": 0.9 * np.eye(4) + 0.1 * np.eye(4, k=2),
        "q": 0.1 * np.eye(4),
        "r": 0.5 * np.eye(2),
        "h": np.eye(2, 4),
        "mean": np.zeros((4, 1)),
        "cov": np.eye(4),
        "ys": rng.standard_normal((200, 2, 1)),
    }


def likelihood(fold, xp, params, h, mean, cov, ys):
    a, q, r = params

    def step(state, y):
        mean, cov, total = state
        mean, cov = a @ mean, a @ cov @ xp.transpose(a) + q
        error, projected = y - h @ mean, h @ cov
        s = projected @ xp.transpose(h) + r
        gain = xp.transpose(xp.linalg.solve(s, projected))
        misfit = (xp.transpose(error) @ xp.linalg.solve(s, error))[0, 0]
        return mean + gain @ error, cov - gain @ projected, total + 0.5 * (xp.linalg.slogdet(s)[1] + misfit)

    return fold(step, ys, (mean, cov, 0.0))[2]


row = loop_row("kalman_4x4", inputs, bar=20, tolerance=1e-9)
ROWS = [row]


@eager_and_traced(row)
def _(ec, a, q, r, h, mean, cov, ys):
    return value_and_gradient(ec, partial(likelihood, ec.foldl, ec), [a, q, r], h, mean, cov, ys)


@row.case("jax.jit")
def _(jax, a, q, r, h, mean, cov, ys):
    return jitted_gradient(jax, partial(likelihood, jax_fold(jax), jax.numpy), [a, q, r], h, mean, cov, ys)
