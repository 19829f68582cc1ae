"""Differentiate through SciPy's sparse LU solver, and find a rod's conductivity from its temperatures.

The steady heat equation, -(k u')' = 1 with cold ends, is a tridiagonal system in the temperatures u. SciPy solves it.
`custom_linear_solve` takes the derivatives from the equation, which is written in ops, so each costs one more solve.
"""

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

import eagercy as ec

CELLS = 200
PLACES = (np.arange(CELLS) + 0.5) / CELLS
MODES = np.cos(np.pi * np.outer(PLACES, np.arange(4)))


@ec.custom_op(numpy=True, infer=lambda k, heat: heat)
def sparse_solve(k, heat):
    matrix = scipy.sparse.diags_array([-k[1:-1], k[:-1] + k[1:], -k[1:-1]], offsets=[-1, 0, 1], format="csc")
    return scipy.sparse.linalg.spsolve(matrix, heat)


def temperatures(weights):
    k = ec.exp(MODES @ weights)

    def heat_flow(u):
        u = ec.pad(u, [[1, 1]])
        flux = k * (u[1:] - u[:-1])
        return flux[:-1] - flux[1:]

    heat = np.full(CELLS - 1, CELLS**-2.0)
    return ec.custom_linear_solve(heat_flow, heat, lambda _, b: sparse_solve(k, b), symmetric=True)


def main():
    true, noise = np.array([0.2, 0.8, -0.5, 0.3]), 1e-4
    seen = temperatures(ec.constant(true)).numpy() + np.random.default_rng(0).normal(0, noise, CELLS - 1)

    def misfit(weights):
        return ec.reduce_sum(((temperatures(weights) - seen) / noise) ** 2) / 2

    fit = ec.minimize(ec.function(misfit), np.zeros(4))
    errors = np.sqrt(np.diag(np.linalg.inv(ec.hessian(misfit)(fit.x))))
    for fitted, error, value in zip(fit.x, errors, true, strict=True):
        print(f"{float(fitted):.4f} +- {error:.4f}, true {value}")


if __name__ == "__main__":
    main()
