"""The negative log likelihood of a GARCH(1,1) model over 2,000 returns, and its gradient, in float64."""

import numpy as np

from bench.programs.loops import eager_and_traced, jax_fold, jitted_gradient, loop_row, value_and_gradient


def inputs(rng):
    return {"params": np.array([0.1, 0.15, 0.75]), "returns": rng.standard_normal(2000)}


def likelihood(fold, log, returns, omega, alpha, beta):
    def step(state, r):
        variance, total = state
        return omega + alpha * r * r + beta * variance, total + 0.5 * (log(variance) + r * r / variance)

    return fold(step, returns, (omega / (1 - alpha - beta), 0.0))[1]


row = loop_row("garch", inputs, bar=1.3, tolerance=1e-9)
ROWS = [row]


@eager_and_traced(row)
def _(ec, params, returns):
    return value_and_gradient(ec, lambda p: likelihood(ec.foldl, ec.math.log, returns, *ec.unstack(p)), params)


@row.case("jax.jit")
def _(jax, params, returns):
    return jitted_gradient(jax, lambda p, r: likelihood(jax_fold(jax), jax.numpy.log, r, *p), params, returns)
