"""Many `py_func`s that reach the same sources: the graph stays linear, and derivatives are those of eager code."""

import contextlib

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eagercy as ec

N = 12
SHAPES = [(), (2,), (1, 2)]
SOURCES = {"variables": ec.Variable, "frozen": lambda x: ec.Variable(x, trainable=False), "tensors": ec.constant}


def weights(make=ec.Variable, count=N):
    rng = np.random.default_rng(0)
    return [make(rng.uniform(0.5, 1.5, SHAPES[i % 3])) for i in range(count)]


def chain(ws, x, layer=lambda i, x, w: ec.sin(x * ec.reduce_sum(w * w))):
    for i in range(len(ws)):
        x = ec.py_func(lambda x, i=i: layer(i, x, ws[i]), [x], ec.TensorSpec([], x.dtype))
    return x


def reverse(f, ws):
    with ec.GradientTape() as tape:
        tape.watch(ws)
        y = f()
    return tape.gradient(y, ws, unconnected_gradients="zero")


def forward(f, ws):
    with ec.autodiff.ForwardAccumulator(ws, [ec.ones_like(w) for w in ws]) as accumulator:
        y = f()
    return accumulator.jvp(y)


DERIVATIVES = {
    "reverse": reverse,
    "forward": lambda f, ws: [forward(f, ws)],
    "reverse twice": lambda f, ws: reverse(lambda: [g * g for g in reverse(f, ws)], ws),
    "forward over reverse": lambda f, ws: forward(lambda: reverse(f, ws), ws),
    "reverse over forward": lambda f, ws: reverse(lambda: forward(f, ws), ws),
}
AROUND = {
    "plain": lambda f, x: f(x),
    "function": lambda f, x: ec.function(f)(x),
    "cond": lambda f, x: ec.cond(x > 0, lambda: f(x), lambda: x),
    "loop": lambda f, x: ec.foldl(lambda x, _: f(x), ec.range(2), x),
}
X = ec.constant(0.7, ec.float64)


def assert_same(found, expected):
    for a, b in zip(found, expected, strict=True):
        assert_allclose(ec.convert_to_tensor(a), b, rtol=1e-9)


@pytest.mark.parametrize("around", AROUND)
@pytest.mark.parametrize("derivative", DERIVATIVES)
@pytest.mark.parametrize("source", SOURCES)
def test_derivatives_are_those_of_eager_code(source, derivative, around):
    ws = weights(SOURCES[source])

    def run(x):
        return DERIVATIVES[derivative](lambda: AROUND[around](lambda x: chain(ws, x), x), ws)

    assert_same(ec.function(run)(X), run(X))


def test_a_tape_outside():
    ws = weights()
    traced = ec.function(lambda x: chain(ws, x))
    assert_same(reverse(lambda: traced(X), ws), reverse(lambda: chain(ws, X), ws))


def test_the_graph_grows_linearly():
    def edges(count):
        ws = weights(count=count)
        graph = ec.function(lambda x: reverse(lambda: chain(ws, x), ws)).get_concrete_function(X)._graph
        return sum(len(node.inputs) + len(node.outputs) for node in graph.walk())

    assert edges(120) < 5 * edges(30)


@pytest.mark.parametrize("derivative", ["reverse", "forward"])
def test_a_source_with_no_gradient_is_an_error_only_if_it_is_asked_for(derivative):
    ws = weights()

    def layer(i, x, w):
        return x * ec.reduce_sum(ec.numpy_func(np.sqrt, [w], w.dtype) if i == N - 1 else w)

    def run(asked):
        return lambda x: DERIVATIVES[derivative](lambda: chain(ws, x, layer), asked)

    assert_same(ec.function(run(ws[:-1]))(X), run(ws[:-1])(X))
    with pytest.raises(LookupError, match="No gradient can cross"):
        ec.function(run(ws))(X)


@pytest.mark.parametrize("change", ["reset", "another tape", "watch"])
def test_a_carrier_does_not_outlast_its_recorders(change):
    ws = weights()

    def run(x):
        with ec.GradientTape(watch_accessed_variables=change != "watch") as tape:
            chain(ws, x)
            if change == "reset":
                tape.reset()
            elif change == "watch":
                tape.watch(ws)
            with ec.GradientTape() if change == "another tape" else contextlib.nullcontext(tape) as asked:
                y = chain(ws, x)
        return asked.gradient(y, ws)

    assert_same(ec.function(run)(X), run(X))
