"""Custom ops in traced functions, under an executor and on devices."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import eagercy as ec
from tests.custom.derivatives import f64, gradient

X = f64([0.3, -1.2, 2.0])


def ruled(op, **options):
    op.defgrad(lambda g, out, x: g * out * (1 - out), **options)
    return op


def on_arrays(**options):
    return ec.custom_op(lambda x: scipy.special.expit(x), numpy=True, **options)


OPS = {
    "tensors": (lambda: ec.custom_op(lambda x: ec.sigmoid(x)), 2),
    "tensors with a rule": (lambda: ruled(ec.custom_op(lambda x: ec.sigmoid(x))), 2),
    "arrays": (lambda: ruled(on_arrays()), 2),
    "arrays with infer": (lambda: ruled(on_arrays(infer=lambda x: x)), 2),
    "ufunc": (lambda: ruled(ec.custom_op(scipy.special.expit)), 2),
    "numeric": (lambda: on_arrays().numeric_grad(), 1),
    "numpy rule": (lambda: ruled(on_arrays(), numpy=True), 0),
}
each_kind = pytest.mark.parametrize(("make", "order"), OPS.values(), ids=OPS)
SLOPE = scipy.special.expit(X.numpy()) * scipy.special.expit(-X.numpy())


@each_kind
def test_traced_with_the_tape_inside_or_outside(make, order):
    op = make()
    traced = ec.function(lambda x: op(x))
    assert_allclose(ec.function(lambda x: gradient(op, x))(X), SLOPE, rtol=1e-6)
    assert_allclose(gradient(traced, X), SLOPE, rtol=1e-6)
    if order:
        ec.check_gradients(traced, [X], order=order)


@each_kind
def test_under_an_executor_and_on_a_device(make, order):
    for scope in (ec.runtime.Executor(True), ec.device("CPU:0")):
        op = make()
        with scope:
            slope = gradient(op, X)
        assert_allclose(slope, SLOPE, rtol=1e-6)


def test_executor_needs_no_infer():
    with ec.runtime.Executor(True):
        low, place = ec.custom_op(lambda x: (x.min(), x.argmin()), numpy=True)(X)
    assert (low.numpy(), place.numpy()) == (-1.2, 1)


def test_trace_takes_outputs_from_infer_or_an_earlier_call():
    def least(x, *, count=1):
        return np.sort(x)[:count], np.argsort(x)[:count]

    def infer(x, *, count):
        return [ec.TensorSpec([count], x.dtype), ec.TensorSpec([count], ec.int64)]

    def run(op):
        return ec.function(lambda x: op(x, count=2)[1] + 1)(X).tolist()

    assert run(ec.custom_op(least, numpy=True, infer=infer)) == [2, 1]
    op = ec.custom_op(least, numpy=True)
    with pytest.raises(TypeError, match="infer="):
        ec.function(lambda x: op(x))(X)
    op(X)
    assert run(op) == [2, 1]


def test_trace_refuses_a_shape_that_infer_did_not_give():
    op = ec.custom_op(lambda x: x[:1], numpy=True, infer=lambda x: x)
    with pytest.raises(ValueError, match=r"Output 0 has shape \(1,\)"):
        ec.function(lambda x: op(x) + x)(X)


def test_only_a_stateless_op_is_pruned_and_attributes_keep_calls_apart():
    calls = []

    def run(stateful):
        op = ec.custom_op(lambda x, *, k: calls.append(k) or x * k, numpy=True, stateful=stateful)
        calls.clear()
        assert_allclose(ec.function(lambda x: (op(x, k=1), op(x, k=2) + op(x, k=3))[1])(X), 5 * X)
        return calls

    assert run(False) == [2, 3]
    assert run(True) == [1, 2, 3]


def test_traced_op_on_tensors_does_not_lose_a_variable_that_it_closes_over():
    w = ec.Variable(2.0, dtype=ec.float64)
    op = ec.custom_op(lambda x: x * w)

    def slope(function):
        with ec.GradientTape() as tape:
            y = function(X)
        return tape.gradient(y, w)

    ways = [lambda: ec.function(lambda: slope(op))(), lambda: slope(ec.function(lambda x: op(x)))]
    assert_allclose([way() for way in ways], X.numpy().sum())
    op.defgrad(lambda g, out, x: g * w)
    for way in ways:
        with pytest.raises(LookupError, match="closes over"):
            way()


def test_traced_ufunc_with_unknown_sizes_and_several_outputs():
    hypot, frexp = ec.custom_op(np.hypot), ec.custom_op(np.frexp)
    hypot.defgrad(lambda g, out, x, y: (g * x / out, g * y / out))
    spec = ec.TensorSpec([None], ec.float64)
    traced = ec.function(lambda x, y: (*gradient(hypot, x, y), frexp(x)[1]), input_signature=[spec, spec])
    for got, want in zip(traced(X, X[:1]), (*gradient(hypot, X, X[:1]), frexp(X)[1]), strict=True):
        assert_allclose(got, want)
