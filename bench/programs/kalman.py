"""The negative log likelihood of a local-level model over 200 observations, and its gradient: a scalar loop."""

import numpy as np

from bench.row import TF_API, Row, normal


def inputs(rng):
    y = np.cumsum(normal(rng, 200, scale=0.3)) + normal(rng, 200)
    return {"log_var": np.array([0.5, -1.0], np.float32), "y": y}


def update(log, state, obs, obs_var, level_var):
    level, p, total = state
    error, f = obs - level, p + obs_var
    gain = p / f
    return level + gain * error, p * (1 - gain) + level_var, total + 0.5 * (log(f) + error * error / f)


def likelihood(log, y, obs_var, level_var):
    state = y[0], obs_var + level_var, 0.0
    for obs in y[1:]:
        state = update(log, state, obs, obs_var, level_var)
    return state[2]


row = Row("kalman", "programs", inputs, ("torch",), 10)
ROWS = [row]


@row.case(*TF_API)
def _(ec, log_var, y):
    def run():
        with ec.GradientTape() as tape:
            tape.watch(log_var)
            loss = likelihood(ec.math.log, y, *ec.unstack(ec.exp(log_var)))
        return loss, tape.gradient(loss, log_var)

    return run


@row.case("torch")
def _(torch, log_var, y):
    log_var.requires_grad_()

    def run():
        loss = likelihood(torch.log, y, *log_var.exp())
        return loss, torch.autograd.grad(loss, log_var)

    return run


@row.case("jax.jit")
def _(jax, log_var, y):
    @jax.jit
    @jax.value_and_grad
    def run(log_var, y):
        obs_var, level_var = jax.numpy.exp(log_var)

        def step(state, obs):
            return update(jax.numpy.log, state, obs, obs_var, level_var), None

        return jax.lax.scan(step, (y[0], obs_var + level_var, 0.0), y[1:])[0][2]

    return lambda: run(log_var, y)
