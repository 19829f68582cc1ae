import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eagercy as ec

M = np.arange(6.0).reshape(2, 3) / 5


def recorded(function, *arrays, persistent=False):
    xs = [ec.constant(array) for array in arrays]
    with ec.GradientTape(persistent) as tape:
        tape.watch(xs)
        y = function(*xs)
    return tape, y, *xs


def test_jacobian_has_the_target_axes_first():
    tape, y, a, b = recorded(lambda a, b: a @ b, M, M.T)
    found = tape.jacobian(y, {"a": a, "b": [b]}, parallel_iterations=2, experimental_use_pfor=False)
    assert_allclose(found["a"], np.einsum("ik,lj->ijkl", np.eye(2), M.T))
    assert_allclose(found["b"][0], np.einsum("ik,jl->ijkl", M, np.eye(2)))


def test_jacobian_counts_as_one_use():
    tape, y, x = recorded(ec.exp, M[0])
    tape.jacobian(y, x)
    with pytest.raises(RuntimeError, match="persistent"):
        tape.jacobian(y, x)
    tape, y, x = recorded(ec.exp, M[0], persistent=True)
    assert_array_equal(tape.jacobian(y, x), tape.jacobian(y, x))


def test_jacobian_of_variables_and_unconnected_sources():
    v, other = ec.Variable(M[0]), ec.Variable(M)
    with ec.GradientTape(persistent=True) as tape:
        y = v * v
    found = tape.jacobian(y, [v, other])
    assert_allclose(found[0], np.diag(2 * M[0]))
    assert found[1] is None
    assert_array_equal(tape.jacobian(y, other, ec.UnconnectedGradients.ZERO), np.zeros((3, 2, 3)), strict=True)
    assert_array_equal(tape.jacobian(v, v), np.eye(3))


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (1, 1)])
def test_jacobian_of_scalars_and_empty_tensors(shape):
    tape, y, x = recorded(lambda x: 3 * x, np.ones(shape))
    assert_array_equal(tape.jacobian(y, x), np.full(shape * 2, 3.0), strict=True)


def test_jacobian_is_differentiable_in_both_modes():
    x = ec.constant(M[1])
    with ec.GradientTape() as outer, ec.autodiff.ForwardAccumulator(x, np.ones(3)) as accumulator:
        outer.watch(x)
        with ec.GradientTape() as inner:
            inner.watch(x)
            y = x * x * x
        slopes = inner.jacobian(y, x)
    assert_allclose(accumulator.jvp(slopes), np.diag(6 * M[1]))
    assert_allclose(outer.gradient(slopes, x), 6 * M[1])


def test_batch_jacobian_keeps_rows_apart():
    tape, y, x = recorded(lambda x: ec.tanh(x @ M.T), M)
    assert_allclose(tape.batch_jacobian(y, x), (1 - np.tanh(M @ M.T) ** 2)[:, :, None] * M)
    tape, y, x = recorded(lambda x: ec.reduce_sum(x * x, 1), M)
    assert_allclose(tape.batch_jacobian(y, x), 2 * M)
    tape, y, x = recorded(ec.exp, np.ones((0, 3)))
    assert tape.batch_jacobian(y, x).shape == (0, 3, 3)


def test_bad_arguments_leave_the_tape_usable():
    tape, y, x = recorded(lambda x: M.T @ x, M)
    with pytest.raises(ValueError, match=r"\(3, 3\) and \(2, 3\)"):
        tape.batch_jacobian(y, x)
    with pytest.raises(TypeError, match="one tensor or variable, not a list"):
        tape.jacobian([y], x)
    with pytest.raises(ValueError, match="unconnected_gradients"):
        tape.jacobian(y, x, "zeros")
    assert tape.jacobian(y, x).shape == (3, 3, 2, 3)
