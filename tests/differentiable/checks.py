"""Compare a NumPy function under `differentiable` with the same function as it is."""

import numpy as np
from numpy.testing import assert_allclose

import eagercy as ec

WAYS = {
    "eager": lambda f: f,
    "traced": ec.function,
    "compiled": lambda f: ec.function(f, jit_compile=True),
    "batched": lambda f: lambda x: [y[0] for y in ec.vmap(f)(np.stack([x, 1.03 * x]))],
}


def differences(f, x, step=1e-6):
    return np.array([(f(x + h) - f(x - h)) / (2 * step) for h in step * np.eye(len(x))])


def check(f, *points, way="eager"):
    """Check the value and the gradient at each point, with one trace for all."""
    both = WAYS[way](ec.value_and_grad(ec.differentiable(f)))
    for point in points:
        x = np.array(point, float)
        value, gradient = both(x.copy())
        assert_allclose(value, f(x.copy()), rtol=1e-9, atol=1e-12)
        assert_allclose(gradient, differences(f, x), rtol=1e-4, atol=1e-6)
    return both


def size_of(traced, *args):
    """Return how many ops a trace has, with those in its branches and loops."""
    return sum(1 for _ in traced.get_concrete_function(*args)._graph.walk())
