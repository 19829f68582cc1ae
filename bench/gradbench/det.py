"""A determinant by expansion in minors, with all its n! terms, and its gradient."""

import numpy as np

import eagercy as ec
from bench.gradbench.task import compiled, doubles

LARGEST_BATCHED = 7  # A larger matrix takes its minors one by one, and expands them again in the backward pass.


def expand(matrix):
    size = matrix.shape[0]
    if size == 1:
        return matrix[0, 0]
    # The transposes of the minors, which have the same determinants.
    minors = ec.gather(ec.transpose(matrix[1:]), [np.delete(np.arange(size), column) for column in range(size)])
    determinants = ec.vmap(expand)(minors) if size <= LARGEST_BATCHED else ec.map_fn(ec.recompute_grad(expand), minors)
    return ec.reduce_sum((-1.0) ** np.arange(size) * matrix[0] * determinants)


def determinant(elements, size):
    return expand(ec.reshape(elements, [size, size]))


FUNCTIONS = {
    "primal": lambda given: compiled(determinant, doubles(given["A"]), given["ell"]),
    "gradient": lambda given: compiled(ec.grad(determinant), doubles(given["A"]), given["ell"]),
}
