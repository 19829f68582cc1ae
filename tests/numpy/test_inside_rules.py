"""Where a user's rule answers for the code, NumPy's functions give arrays, as they did in the first release."""

import math

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import eagercy as ec
from tests.custom.derivatives import f64, gradient, tangent

X = f64([1.0, 2.0])
W = np.array([[1.0, 2.0], [3.0, 4.0]])
FUNCTIONS = {
    "dot": lambda x: np.dot(W, x),
    "concatenate": lambda x: np.concatenate([x, x]),
    "where": lambda x: np.where(x > 1, x, 0.0),
    "copy": np.copy,
    "heaviside": lambda x: np.heaviside(x, 0.5),
    "accumulate": np.maximum.accumulate,
    "erf": scipy.special.erf,
    "no op": scipy.special.ber,
}


def with_custom_gradient(body, rule):
    return ec.custom_gradient(lambda x: (body(x), lambda g: rule(g, x)))


def with_custom_op(body, rule):
    op = ec.custom_op(body, name="ruled")
    op.defgrad(lambda g, out, x: rule(g, x))
    return op


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("define", [with_custom_gradient, with_custom_op])
def test_a_body_and_its_rule_get_arrays(define, name):
    seen = []

    def body(x):
        seen.append(FUNCTIONS[name](x))
        return ec.py_func(lambda x: seen.append(FUNCTIONS[name](x)) or 2 * x, [x], x.dtype)

    op = define(body, lambda g, x: seen.append(FUNCTIONS[name](x)) or 3 * g)
    with ec.GradientTape(persistent=True) as tape:
        tape.watch(X)
        assert tape.gradient(op(X), X).tolist() == [3, 3]
    assert tangent(op, X).tolist() == [3, 3]
    assert {type(each) for each in seen} == {np.ndarray}


def test_a_tape_inside_a_body_follows_numpy():
    weights = ec.Variable(W)

    def body(x):
        with ec.GradientTape() as tape:
            y = np.dot(weights, ec.stop_gradient(x))
        assert tape.gradient(y, weights).tolist() == [[1, 2], [1, 2]]
        return ec.grad(lambda x: np.dot(x, x))(x)

    with ec.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(X)
        y = ec.custom_gradient(lambda x: (body(x), lambda g, variables: (2 * g, [None])))(X)
    assert (y.tolist(), tape.gradient(y, X).tolist()) == ([2, 4], [2, 2])


def test_a_rule_in_numpy_gives_forward_mode_and_traces_but_refuses_a_higher_order():
    op = with_custom_gradient(lambda x: np.dot(W, x), lambda g, x: np.dot(g, W))
    assert_allclose(tangent(op, X), W.sum(1))
    assert_allclose(ec.function(lambda x: gradient(op, x))(X), W.sum(0))
    with pytest.raises(LookupError, match="first order"):
        ec.hessian(lambda x: ec.reduce_sum(op(x) ** 2))(X)


def test_no_rule_answers_for_a_recomputed_function():
    assert_allclose(gradient(ec.recompute_grad(FUNCTIONS["dot"]), X), W.sum(0))
    with pytest.warns(ec.errors.GradientWarning), pytest.raises(LookupError, match="whole gradient"):
        ec.grad(ec.recompute_grad(scipy.special.logsumexp))(X)
    with pytest.warns(ec.errors.ScalarWarning), pytest.raises(LookupError, match="whole gradient"):
        ec.grad(ec.recompute_grad(lambda x: math.hypot(*x)))(X)
