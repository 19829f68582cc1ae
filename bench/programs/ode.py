"""The squared error of a predator-prey path of 500 Runge-Kutta steps, and its gradient in the rates, in float64."""

import numpy as np

from bench.programs.loops import eager_and_traced, jax_fold, jitted_gradient, loop_row, value_and_gradient

STEPS, DT = 500, 0.02


def inputs(rng):
    return {"rates": np.array([1.1, 0.4, 0.4, 0.1]), "start": np.array([10.0, 5.0]), "seen": 5 * rng.random((STEPS, 2))}


def squared_error(fold, stack, total, rates, start, seen):
    a, b, c, d = rates

    def slope(z):
        prey, predators = z[0], z[1]
        return stack([a * prey - b * prey * predators, d * prey * predators - c * predators])

    def step(state, observed):
        z, error = state
        k1 = slope(z)
        k2 = slope(z + DT / 2 * k1)
        k3 = slope(z + DT / 2 * k2)
        k4 = slope(z + DT * k3)
        z = z + DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return z, error + total((z - observed) ** 2)

    return fold(step, seen, (start, 0.0))[1]


row = loop_row("ode", inputs, bar=20, tolerance=1e-9)
ROWS = [row]


@eager_and_traced(row)
def _(ec, rates, start, seen):
    def loss(rates):
        return squared_error(ec.foldl, ec.stack, ec.reduce_sum, ec.unstack(rates), start, seen)

    return value_and_gradient(ec, loss, rates)


@row.case("jax.jit")
def _(jax, rates, start, seen):
    def loss(rates, start, seen):
        return squared_error(jax_fold(jax), jax.numpy.stack, jax.numpy.sum, rates, start, seen)

    return jitted_gradient(jax, loss, rates, start, seen)
