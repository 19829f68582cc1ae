"""The log posterior of a Gaussian mixture with a Wishart prior on its precisions, and its gradient."""

import math

import numpy as np

import eagercy as ec
from bench.gradbench.task import compiled, doubles


def factors(log_diagonals, below):
    """Return lower triangular matrices, whose elements below the diagonal are given column by column."""
    count, d = log_diagonals.shape
    places = np.diag(np.arange(1, d + 1))
    places.T[np.triu_indices(d, 1)] = d + 1 + np.arange(below.shape[1])
    elements = ec.concat([ec.zeros([count, 1], ec.float64), ec.exp(log_diagonals), below], 1)
    return ec.gather(elements, places, axis=1)


def log_multivariate_gamma(a, d):
    return d * (d - 1) / 4 * math.log(math.pi) + sum(math.lgamma(a - j / 2) for j in range(d))


def log_posterior(params, x, m, gamma):
    alpha, mu, q = params["alpha"], params["mu"], params["q"]
    (n, d), k = x.shape, alpha.shape[0]
    factor, log_determinants = factors(q, params["l"]), ec.reduce_sum(q, 1)
    whitened = factor @ (ec.transpose(x) - mu[:, :, None])
    beta = (alpha + log_determinants)[:, None] - ec.reduce_sum(ec.square(whitened), 1) / 2
    normaliser = d / 2 * math.log(2 * math.pi) + ec.reduce_logsumexp(alpha)
    likelihood = ec.reduce_sum(ec.reduce_logsumexp(beta, 0)) - n * normaliser

    freedom = d + m + 1
    constant = freedom * d * math.log(gamma / math.sqrt(2)) - log_multivariate_gamma(freedom / 2, d)
    prior = k * constant - gamma**2 / 2 * ec.reduce_sum(ec.square(factor)) + m * ec.reduce_sum(log_determinants)
    return likelihood + prior


def arguments(given):
    params = {name: doubles(given[name]) for name in ("alpha", "mu", "q", "l")}
    return params, doubles(given["x"]), given["m"], given["gamma"]


FUNCTIONS = {
    "objective": lambda given: compiled(log_posterior, *arguments(given)),
    "jacobian": lambda given: compiled(ec.grad(log_posterior), *arguments(given)),
}
