"""Jacobians, transforms and contractions on symbolic tensors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eagercy as ec

X = np.arange(1.0, 7.0).reshape(2, 3) / 4


def traced(function, shape):
    return ec.function(function, input_signature=[ec.TensorSpec(shape, ec.float64)])


def batch_jacobian(x):
    with ec.GradientTape() as tape:
        tape.watch(x)
        y = ec.tanh(x @ X.T)
    return tape.batch_jacobian(y, x)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (ec.hessian(lambda x: ec.reduce_sum(x**3)), [2, 3]),
        (ec.jacobian(lambda x: ec.reduce_sum(x * x, 0)), [None, 3]),
        (batch_jacobian, [None, 3]),
        (lambda x: ec.jvp(ec.grad(ec.norm), [x], [x * x])[1], [None, None]),
        (ec.grad(lambda x: ec.reduce_sum(ec.recompute_grad(ec.sin)(x * x))), [None, None]),
        (lambda x: ec.einsum("ab,cd,ed,ce->ba", x, x, x, x @ ec.transpose(x)), [None, None]),
        (lambda x: ec.tensordot(x[None, :, None], x[..., None] * x[:, None], [[1, 3], [0, 2]]), [None, None]),
        (lambda x: ec.linalg.diag(x, k=1, num_cols=5, padding_value=2), [None, None]),
        (lambda x: ec.clip_by_global_norm([x], 1.0)[0][0], None),
        (
            ec.grad(lambda x: ec.reduce_sum(ec.linalg.qr(x, True).r + ec.signal.irfft(ec.signal.rfft(x), 3))),
            [None, None],
        ),
    ],
)
def test_traced_result_is_the_eager_one(function, shape):
    assert_allclose(traced(function, shape)(X), function(ec.constant(X)), atol=1e-12)


def test_a_target_of_unknown_size_is_refused():
    with pytest.raises(ValueError, match="ensure_shape"):
        traced(ec.jacobian(ec.exp), [None])(X[0])


def test_recomputation_in_a_trace_sees_each_call_s_draws():
    @ec.function
    def both(x):
        y, pullback = ec.vjp(ec.recompute_grad(lambda x: x * ec.random.normal([5])), x)
        return y, pullback(x)[0]

    first, second = both(ec.ones([5])), both(ec.ones([5]))
    assert_allclose(*first)
    assert_allclose(*second)
    assert not np.allclose(first[0], second[0])


def test_recomputation_of_a_traced_function_and_a_py_func():
    v = ec.Variable(X)
    for body in (ec.function(lambda x: x * v * v), lambda x: ec.py_func(lambda x: x * v * v, [x], ec.float64)):
        with ec.GradientTape() as tape:
            y = ec.recompute_grad(body)(ec.constant(X))
        assert_allclose(tape.gradient(y, v), 2 * X * X)
