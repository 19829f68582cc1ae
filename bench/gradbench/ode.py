"""Runge-Kutta steps of y[0]' = x[0] and y[i]' = x[i] y[i - 1], and the gradient of the last element at the end."""

import eagercy as ec
from bench.gradbench.task import compiled, doubles

END = 2.0


def solve(x, steps):
    h = END / steps

    def slope(y):
        return x * ec.concat([doubles([1]), y[:-1]], 0)

    def step(y, _):
        k1 = slope(y)
        k2 = slope(y + h / 2 * k1)
        k3 = slope(y + h / 2 * k2)
        k4 = slope(y + h * k3)
        return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    return ec.foldl(step, ec.range(steps), ec.zeros_like(x))


gradient = ec.grad(lambda x, steps: solve(x, steps)[-1])

FUNCTIONS = {
    "primal": lambda given: compiled(solve, doubles(given["x"]), given["s"]),
    "gradient": lambda given: compiled(gradient, doubles(given["x"]), given["s"]),
}
