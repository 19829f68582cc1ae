"""Compare a function of tensors with the same function of arrays."""

import numpy as np
import pytest

import eagercy as ec

X = np.array([[0.3, 0.7, 0.45], [0.9, 0.2, 0.6]])
Y = np.array([[0.8, 0.15, 0.35], [0.25, 0.55, 0.95]])


def assert_like_numpy(function, *arrays):
    """The value is a tensor equal to NumPy's, and its gradient matches differences of NumPy's values."""
    expected, result = np.asarray(function(*arrays)), function(*map(ec.constant, arrays))
    assert isinstance(result, ec.Tensor)
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(result.numpy(), expected, rtol=1e-10, atol=1e-13)
    if expected.dtype.kind not in "fc" or arrays[0].dtype.kind != "f":
        return
    rng = np.random.default_rng(0)
    weights = rng.normal(size=expected.shape) * (1 + 2j if expected.dtype.kind == "c" else 1)
    steps = [rng.normal(size=each.shape) for each in arrays]
    tensors = [ec.constant(each) for each in arrays]
    with ec.GradientTape() as tape:
        tape.watch(tensors)
        loss = ec.math.real(ec.reduce_sum(function(*tensors) * weights))
    grads = tape.gradient(loss, tensors, unconnected_gradients="zero")
    ends = [function(*[a + h * step for a, step in zip(arrays, steps, strict=True)]) for h in (1e-6, -1e-6)]
    slope = sum(np.vdot(ec.convert_to_tensor(g).numpy(), step) for g, step in zip(grads, steps, strict=True))
    assert slope == pytest.approx(np.sum((ends[0] - ends[1]) * weights).real / 2e-6, rel=1e-5, abs=1e-8)
