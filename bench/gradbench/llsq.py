"""The squared error of a polynomial against the sign function at `n` points, and its gradient in the coefficients."""

import eagercy as ec
from bench.gradbench.task import compiled, doubles


def squared_error(coefficients, n):
    t = ec.range(n, dtype=ec.float64) * 2 / (n - 1) - 1
    polynomial = ec.foldr(lambda higher, coefficient: higher * t + coefficient, coefficients, ec.zeros_like(t))
    return ec.reduce_sum(ec.square(ec.sign(t) - polynomial)) / 2


FUNCTIONS = {
    "primal": lambda given: compiled(squared_error, doubles(given["x"]), given["n"]),
    "gradient": lambda given: compiled(ec.grad(squared_error), doubles(given["x"]), given["n"]),
}
