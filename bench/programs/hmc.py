"""Hamiltonian Monte Carlo for a logistic regression with 100 points and 8 weights: 20 draws of 10 leapfrog steps.

The random numbers are inputs, so that every library walks the same chain.
"""

import numpy as np

from bench.programs.loops import eager_and_traced, loop_row
from bench.row import normal, uniform

DRAWS, LEAPS, STEP = 20, 10, 0.15


def inputs(rng):
    x = normal(rng, 100, 8)
    y = (x @ normal(rng, 8, 1) + normal(rng, 100, 1) > 0).astype(np.float32)
    start = np.zeros((8, 1), np.float32)
    return {"x": x, "y": y, "start": start, "momenta": normal(rng, DRAWS, 8, 1), "log_u": np.log(uniform(rng, DRAWS))}


def leap(potential, q, p, gradient):
    p = p - 0.5 * STEP * gradient
    q = q + STEP * p
    energy, gradient = potential(q)
    return q, p - 0.5 * STEP * gradient, energy, gradient


def sample(potential, total, q, momenta, log_u):
    """Walk the chain, given the potential's value and gradient, and a function that sums a tensor."""
    energy, gradient = potential(q)
    chain = []
    for p, threshold in zip(momenta, log_u, strict=True):
        new_q, new_p, new_gradient = q, p, gradient
        for _ in range(LEAPS):
            new_q, new_p, new_energy, new_gradient = leap(potential, new_q, new_p, new_gradient)
        if threshold < energy - new_energy + 0.5 * total(p * p - new_p * new_p):
            q, energy, gradient = new_q, new_energy, new_gradient
        chain.append(q)
    return chain


row = loop_row("hmc", inputs, bar=2, tolerance=1e-3)
ROWS = [row]


@eager_and_traced(row)
def _(ec, x, y, start, momenta, log_u):
    def potential(q):
        with ec.GradientTape() as tape:
            tape.watch(q)
            misfit = ec.nn.sigmoid_cross_entropy_with_logits(labels=y, logits=x @ q)
            energy = ec.reduce_sum(misfit) + 0.5 * ec.reduce_sum(q * q)
        return energy, tape.gradient(energy, q)

    def draw(state, noise):
        (q, energy, gradient), (p, threshold) = state, noise
        new_q, new_p, new_energy, new_gradient = ec.foldl(
            lambda s, _: leap(potential, s[0], s[1], s[3]), ec.range(LEAPS), (q, p, energy, gradient)
        )
        accept = threshold < energy - new_energy + 0.5 * ec.reduce_sum(p * p - new_p * new_p)
        return ec.cond(accept, lambda: (new_q, new_energy, new_gradient), lambda: state)

    return ec.scan(draw, (momenta, log_u), (start, *potential(start)))[0]


@row.case("torch")
def _(torch, x, y, start, momenta, log_u):
    def potential(q):
        q = q.detach().requires_grad_()
        misfit = torch.nn.functional.binary_cross_entropy_with_logits(x @ q, y, reduction="sum")
        energy = misfit + 0.5 * (q * q).sum()
        return energy.detach(), torch.autograd.grad(energy, q)[0]

    return lambda: torch.stack(sample(potential, torch.sum, start, momenta, log_u))


@row.case("jax.jit")
def _(jax, x, y, start, momenta, log_u):
    @jax.value_and_grad
    def potential(q):
        logits = x @ q
        return (jax.nn.softplus(logits) - y * logits).sum() + 0.5 * (q * q).sum()

    def draw(state, noise):
        (q, energy, gradient), (p, threshold) = state, noise
        new_q, new_p, new_energy, new_gradient = jax.lax.fori_loop(
            0, LEAPS, lambda _, s: leap(potential, s[0], s[1], s[3]), (q, p, energy, gradient)
        )
        accept = threshold < energy - new_energy + 0.5 * (p * p - new_p * new_p).sum()
        state = jax.lax.cond(accept, lambda: (new_q, new_energy, new_gradient), lambda: state)
        return state, state[0]

    run = jax.jit(lambda q, *noise: jax.lax.scan(draw, (q, *potential(q)), noise)[1])
    return lambda: run(start, momenta, log_u)
