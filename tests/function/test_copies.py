"""Traced functions and custom ops in other processes, and in deep copies."""

import copy
import functools
import pickle
import threading

import cloudpickle
import numpy as np
import pytest

import eagercy as ec
from tests.scripts import run_script

SCRIPT = """
import pickle, sys
import joblib, numpy as np, eagercy as ec

@ec.custom_op(numpy=True, saves=True, infer=lambda x, *, k: x)
def grow(x, *, k=2.0):
    return np.exp(k * x), k

grow.defgrad(lambda g, out, x, *, saved: saved * g * grow(x))

@ec.custom_gradient
def double(x):
    return 2 * x, lambda g: double(g)

@ec.function
def power(x, n=2):
    return x if n == 1 else x * power(x, n - 1)

class Model(ec.Module):
    def __init__(self):
        self.w = ec.Variable(3.0)
        self.slope = ec.function(ec.grad(self.loss))

    @ec.function
    def loss(self, x):
        return self.w * power(double(grow(x)))

if __name__ == "__main__":
    assert all(pickle.loads(pickle.dumps(each)) is each for each in (grow, double, power))
    model = Model()
    model.slope(0.0)
    calls = [(model.loss, 0.0), (model.slope, 0.0), (power, 3.0), (grow, 0.0)]
    print(*map(float, joblib.Parallel(2, batch_size=4)(joblib.delayed(f)(x) for f, x in calls)))
"""


def test_joblib_runs_what_a_script_defines(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    assert run_script(tmp_path / "script.py", tmp_path).split() == ["12.0", "48.0", "9.0", "1.0"]


def sent(value):
    return pickle.loads(cloudpickle.dumps(value))


def test_options_and_rules_are_sent_along():
    function = sent(ec.function(lambda x: 2 * x, [ec.TensorSpec([None], ec.float64)], jit_compile=True))
    assert (function([1]).dtype, function([1, 2]).tolist(), function.trace_count) == (ec.float64, [2, 4], 1)
    op = ec.custom_op(lambda x: x**3, numpy=True, stateful=True, name="cube")
    op.defgrad(lambda g, out, x: 3 * g * x * x, numpy=True)
    op.defvmap(lambda in_axes, x: -x)
    op = sent(op.numeric_grad())
    assert op.definition.stateful and ec.vmap(op)(ec.ones([1])).tolist() == [-1]
    assert float(ec.hessian(op)(np.float64(2))) == pytest.approx(12)
    assert ec.grad(pickle.loads(pickle.dumps(ec.custom_op(np.sin).not_differentiable())))(1.0) == 0


class Layer(ec.Module):
    def __init__(self):
        self.w = ec.Variable(1.0)

    def __call__(self, x):
        return self.w * x

    @ec.function
    def decorated(self, x):
        return self.w * x


def with_closed_over_variable(layer):
    w = layer.w
    return ec.function(lambda x: w * x)


def with_rule(layer):
    op = ec.custom_op(lambda x: x * x / 2, name="half_square")
    op.defgrad(lambda g, out, x: g * layer.w * op(x) * 2)
    return ec.function(ec.grad(op))


WRAPPERS = {
    "method": lambda layer: ec.function(layer.__call__),
    "object": ec.function,
    "decorated": lambda layer: layer.decorated,
    "lambda": lambda layer: ec.function(lambda x: layer(x)),
    "default": lambda layer: ec.function(lambda x, w=layer.w: w * x),
    "variable": with_closed_over_variable,
    "partial": lambda layer: ec.function(functools.partial(Layer.__call__, layer)),
    "transformed": lambda layer: ec.function(ec.grad(ec.function(layer.decorated))),
    "untraced": lambda layer: ec.grad(layer.__call__),
    "custom_op": lambda layer: ec.custom_op(layer.__call__, name="scale"),
    "rule": with_rule,
    "custom_gradient": lambda layer: ec.custom_gradient(lambda x: (layer(x), lambda g, variables: (g, [None]))),
}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, sent])
@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_copy_computes_with_its_own_variables(wrap, duplicate):
    layer = Layer()
    layer.call = wrap(layer)
    x = ec.constant(1.0)
    layer.call(x)
    twin = duplicate(layer)
    twin.w.assign(5.0)
    assert (float(layer.call(x)), float(twin.call(x))) == (1, 5)


def test_a_copy_finds_closures_in_any_order_and_in_lists():
    module, w = ec.Module(), ec.Variable(1.0)
    module.traced, module.steps = ec.function(lambda: w + 0), [{"plain": (lambda: w + 0,)}]
    module.w = w
    twin = copy.deepcopy(module)
    twin.w.assign(5.0)
    assert [(float(each.traced()), float(each.steps[0]["plain"][0]())) for each in (module, twin)] == [(1, 1), (5, 5)]


def test_rewritten_functions_find_their_source_again():
    def magnitude(x):
        return x if x > 0 else -x

    for function in (ec.function(magnitude, autograph=True), ec.function(ec.differentiable(magnitude))):
        assert sent(function)(ec.constant(-2.0)) == 2


def test_op_definitions_are_sent_too():
    op = ec.register_op(
        "Twice",
        inputs=["x: T"],
        outputs=["y: T"],
        attrs=["T: type"],
        kernel=lambda x: 2 * x,
        grad=lambda g, y, x: op(g),
    )
    assert ec.grad(sent(op))(1.0) == 2
    assert sent(ec.op_def("Sin")) is ec.op_def("Sin")


def test_what_a_copy_does_not_own_is_shared():
    class Logger:
        lock = threading.Lock()

        def __init__(self):
            self.lock = threading.Lock()

        def identity(self, x):
            return x

    outside = ec.Variable(1.0)

    @ec.function
    def recursive(x, n=1):
        return recursive(x, n - 1) if n else outside * x

    for value in (recursive, ec.function(Logger().identity), ec.custom_op(np.sin), ec.sin):
        assert copy.deepcopy(value) is copy.copy(value) is value


@pytest.mark.parametrize("is_built", [True, False])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda layer: ec.function(lambda x: layer(x)),
        lambda layer: ec.function(lambda x, call=layer.__call__: call(x)),
        lambda layer: functools.partial(lambda _, x: layer(x), None),
        lambda layer: ec.custom_op(lambda x: layer(x), name="layer"),
    ],
    ids=["function", "method", "partial", "custom op"],
)
def test_a_closure_over_a_submodule_that_is_copied_later(wrap, is_built):
    class Layer(ec.Module):
        def __call__(self, x):
            return self.weight * x

    model, layer = ec.Module(), Layer()
    model.predict, model.layer = wrap(layer), layer
    if is_built:
        layer.weight = ec.Variable(1.0)
    twin = copy.deepcopy(model)
    layer.weight, twin.layer.weight = ec.Variable(2.0), ec.Variable(5.0)
    assert (model.predict(1.0).item(), twin.predict(1.0).item()) == (2, 5)
