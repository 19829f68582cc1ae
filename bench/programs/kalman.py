"""The negative log likelihood of a local-level model over 200 observations, and its gradient: a scalar loop."""

from functools import reduce

import numpy as np

from bench.programs.loops import eager_and_traced, jax_fold, jitted_gradient, loop_row, value_and_gradient
from bench.row import normal


def inputs(rng):
    y = np.cumsum(normal(rng, 200, scale=0.3)) + normal(rng, 200)
    return {"log_var": np.array([0.5, -1.0], np.float32), "y": y}


def update(log, state, obs, obs_var, level_var):
    level, p, total = state
    error, f = obs - level, p + obs_var
    gain = p / f
    return level + gain * error, p * (1 - gain) + level_var, total + 0.5 * (log(f) + error * error / f)


def likelihood(fold, log, y, obs_var, level_var):
    return fold(
        lambda state, obs: update(log, state, obs, obs_var, level_var), y[1:], (y[0], obs_var + level_var, 0.0)
    )[2]


row = loop_row("kalman", inputs, bar=3)
ROWS = [row]


@eager_and_traced(row)
def _(ec, log_var, y):
    def loss(log_var):
        return likelihood(ec.foldl, ec.math.log, y, *ec.unstack(ec.exp(log_var)))

    return value_and_gradient(ec, loss, log_var)


@row.case("torch")
def _(torch, log_var, y):
    log_var.requires_grad_()

    def run():
        loss = likelihood(reduce, torch.log, y, *log_var.exp())
        return loss, torch.autograd.grad(loss, log_var)

    return run


@row.case("jax.jit")
def _(jax, log_var, y):
    def loss(log_var, y):
        return likelihood(jax_fold(jax), jax.numpy.log, y, *jax.numpy.exp(log_var))

    return jitted_gradient(jax, loss, log_var, y)
