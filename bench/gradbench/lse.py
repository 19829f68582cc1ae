"""LogSumExp from its parts, as the eval asks, and its gradient."""

import eagercy as ec
from bench.gradbench.task import compiled, doubles


def log_sum_exp(x):
    largest = ec.reduce_max(x)
    return largest + ec.math.log(ec.reduce_sum(ec.exp(x - largest)))


FUNCTIONS = {
    "primal": lambda given: compiled(log_sum_exp, doubles(given["x"])),
    "gradient": lambda given: compiled(ec.grad(log_sum_exp), doubles(given["x"])),
}
