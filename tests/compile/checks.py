"""Compare a compiled function with its eager run."""

import functools

import numpy as np
from numpy.testing import assert_allclose

import eagercy as ec

compiled = functools.partial(ec.function, jit_compile=True)
RNG = np.random.default_rng(0)


def normal(*shape):
    return ec.constant(RNG.normal(size=shape))


def check(function, *inputs, signature=None, rtol=1e-9):
    """It must compile whole, give the eager results, and leave its inputs as they were."""
    fast, before = compiled(function, signature), [np.array(x) for x in inputs]
    for found, expected in zip(*map(ec.nest.flatten, (fast(*inputs), function(*inputs))), strict=True):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert_allclose(found, expected, rtol=rtol, atol=rtol / 100 * (found.dtype.is_floating))
    assert all(np.array_equal(x, old, equal_nan=True) for x, old in zip(inputs, before, strict=True))
    assert fast.get_concrete_function(*inputs).fallbacks() == []
