"""The squared error of a predator-prey path at 50 times, by `odeint` at its default tolerances, and its gradient."""

import numpy as np

from bench.programs.loops import eager_and_traced, jitted_gradient, loop_row, value_and_gradient


def inputs(rng):
    return {
        "rates": np.array([1.1, 0.4, 0.4, 0.1]),
        "start": np.array([10.0, 5.0]),
        "times": np.linspace(0, 10, 50),
        "seen": 5 * rng.random((50, 2)),
    }


def squared_error(odeint, stack, total):
    def slope(z, t, rates):
        prey, predators = z[0], z[1]
        return stack([(rates[0] - rates[1] * predators) * prey, (rates[3] * prey - rates[2]) * predators])

    return lambda rates, start, times, seen: total((odeint(slope, start, times, rates) - seen) ** 2)


row = loop_row("odeint", inputs, bar=3, tolerance=1e-5)
ROWS = [row]


@eager_and_traced(row)
def _(ec, rates, start, times, seen):
    return value_and_gradient(ec, squared_error(ec.odeint, ec.stack, ec.reduce_sum), rates, start, times, seen)


@row.case("jax.jit")
def _(jax, rates, start, times, seen):
    from jax.experimental.ode import odeint

    return jitted_gradient(jax, squared_error(odeint, jax.numpy.stack, jax.numpy.sum), rates, start, times, seen)
