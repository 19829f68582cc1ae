"""`reduce_retracing`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eagercy as ec

W = ec.Variable(np.arange(6.0).reshape(3, 2) / 10)


def batch(n, width=3):
    return ec.constant(np.linspace(0.1, 1, n * width).reshape(n, width))


def loss(x):
    return ec.reduce_mean(ec.nn.softmax(ec.tanh(x @ W))[:, 0] ** 2)


def gradient(x):
    with ec.GradientTape() as tape:
        value = loss(x)
    return tape.gradient(value, W)


def tolerant(x):
    try:
        return x * int(ec.shape(x)[0])
    except TypeError:
        return x


def swallowing(x):
    try:
        return x * len(x)
    except BaseException:
        return x


GENERAL = {
    "loss": loss,
    "gradient": gradient,
    "shape op": lambda x: x / ec.cast(ec.shape(x)[0], x.dtype),
    "rank": lambda x: x * x.ndim,
    "indexing": lambda x: ec.concat([x[1:, ::-1], x[0][None]], 0).T.sum(0),
    "scan": lambda x: ec.scan(lambda total, row: total * row, x),
    "numpy": lambda x: np.sum(np.sin(x), axis=0),
    "inner function": lambda x: ec.function(lambda y: y * 2)(x),
}
SPECIFIC = {
    "shape": lambda x: x * (x.shape[0] or 100),
    "get_shape": lambda x: x * (x.get_shape()[0] or 100),
    "len": lambda x: x * len(x),
    "size": lambda x: x * (x.size or 100),
    "derived": lambda x: x * ((x * 2).T.shape[1] or 100),
    "np.shape": lambda x: x * (np.shape(x)[0] or 100),
    "np.size": lambda x: x * (np.size(x) or 100),
    "spec": lambda x: x * (ec.TensorSpec.from_tensor(x).shape[0] or 100),
    "element_shape": lambda x: x * (ec.TensorArray(x.dtype, 1).write(0, x).element_shape[0] or 100),
    "iteration": lambda x: sum(row for row in x),
    "unstack": lambda x: ec.unstack(x)[-1],
    "caught": tolerant,
    "swallowed": swallowing,
    "inner function": lambda x: ec.function(lambda y: y * (y.shape[0] or 100))(x),
    "branch": lambda x: ec.cond(x[0, 0] > 0, lambda: x * (x.shape[0] or 100), lambda: x),
    "rule": ec.custom_gradient(lambda x: (x * 2, lambda g: g * (g.shape[0] or 100))),
    "rule that unstacks": ec.custom_gradient(lambda x: (x * 2, lambda g: ec.stack(ec.unstack(g)) * 3)),
}


def check(function, traces):
    traced = ec.function(reduce_retracing=True)(function)
    for n in (2, 3, 4, 5, 2):
        assert_allclose(traced(batch(n)).numpy(), function(batch(n)).numpy())
        got, want = (ec.grad(lambda x, f=f: ec.reduce_sum(f(x) ** 2))(batch(n)) for f in (traced, function))
        assert_allclose(got.numpy(), want.numpy())
    assert traced.trace_count == traces


@pytest.mark.parametrize("function", GENERAL.values(), ids=GENERAL)
def test_sizes_that_vary_become_unknown(function):
    check(function, traces=2)


@pytest.mark.parametrize("function", SPECIFIC.values(), ids=SPECIFIC)
def test_a_function_that_reads_a_size_keeps_a_trace_for_each_shape(function):
    check(function, traces=4)


def test_python_never_sees_an_unknown_size():
    seen = []
    traced = ec.function(lambda x: seen.append(x.shape), reduce_retracing=True)
    for n in (1, 2, 3):
        traced(batch(n))
    assert seen == [(1, 3), (2, 3), (3, 3)]


def test_only_what_has_varied_is_relaxed():
    traced = ec.function(lambda x, factor: x * factor, reduce_retracing=True)
    calls = [(batch(1), 2), (batch(2), 2), (batch(3), 2), (batch(3, 4), 2), (batch(5, 5), 2), (batch(2), 3), (W[0], 2)]
    counts = []
    for x, factor in calls:
        assert_allclose(traced(x, factor).numpy(), x.numpy() * factor)
        counts.append(traced.trace_count)
    assert counts == [1, 2, 2, 3, 3, 4, 5]


def test_other_traces_and_concrete_functions_get_known_sizes():
    traced = ec.function(lambda x: ec.map_fn(ec.sin, x), reduce_retracing=True)
    traced(batch(1)), traced(batch(2)), traced(constant := batch(3))
    assert int(ec.function(lambda: traced(constant).shape[0])()) == 3
    assert traced.get_concrete_function(batch(4)).structured_outputs.shape == (4, 3)


def test_a_method_that_makes_variables():
    class Dense:
        w = None

        @ec.function(reduce_retracing=True)
        def __call__(self, x):
            if self.w is None:
                self.w = ec.Variable(ec.ones([x.shape[-1]], x.dtype))
            return x @ self.w

    dense = Dense()
    assert [len(dense(batch(n))) for n in (1, 2, 3, 4)] == [1, 2, 3, 4] and dense.__call__.trace_count == 3
