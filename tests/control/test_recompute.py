import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eagercy as ec
from eagercy._ext.value.storage import live_tensors
from eagercy.errors import FailedPreconditionError

X = np.array([0.5, -1.0, 2.0])


def test_intermediate_values_are_not_kept():
    def chain(x):
        for _ in range(20):
            x = ec.tanh(x)
        return x

    def held(function):
        x, before = ec.ones([10_000]), live_tensors()[1]
        with ec.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return live_tensors()[1] - before, tape.gradient(y, x)

    (plain, expected), (lean, found) = held(chain), held(ec.recompute_grad(chain))
    assert lean < plain / 10
    assert_array_equal(found, expected)


def test_arguments_closures_and_variables_get_gradients_of_any_order():
    def derivatives(decorate):
        v, frozen, x = ec.Variable(X), ec.Variable(2 * X, trainable=False), ec.constant(X)
        sources = [x, v, frozen]
        with ec.GradientTape() as outer, ec.GradientTape() as inner:
            outer.watch(sources)
            inner.watch(sources)
            closed = ec.exp(x)

            @decorate
            def f(parts, *, power):
                y = decorate(ec.sin)(parts["a"] * v * closed) * x**power * frozen
                return {"y": y, "again": y, "argument": parts["a"], "count": 3}

            out = f({"a": x}, power=2)
            first = inner.gradient(out["y"] * out["again"] + out["argument"] * out["count"], sources)
        return first + outer.gradient(first, sources)

    assert_allclose(derivatives(ec.recompute_grad), derivatives(lambda f: f))


def test_forward_mode_and_transforms():
    f = ec.recompute_grad(lambda x: ec.reduce_sum(x**3))
    assert_allclose(ec.jvp(f, [X], [X])[1], 3 * np.sum(X**3))
    assert_allclose(ec.jvp(ec.grad(f), [X], [X])[1], 6 * X**2)
    assert_allclose(ec.hessian(f)(X), np.diag(6 * X))


def test_the_second_run_sees_the_same_draws_and_leaves_the_stream_alone():
    generator = ec.random.Generator.from_seed(0)
    f = ec.recompute_grad(lambda x: ec.nn.dropout(x, 0.5) * generator.normal([50]))
    y, pullback = ec.vjp(f, ec.ones([50]))
    state = generator.state
    for _ in range(2):
        assert_allclose(pullback(ec.ones([50]))[0], y)
    assert_array_equal(generator.state, state)


def test_the_second_run_sees_old_values_and_assigns_nothing():
    v, calls = ec.Variable(3.0), ec.Variable(0)

    @ec.recompute_grad
    def f():
        calls.assign_add(1)
        return v * v

    with ec.GradientTape() as tape:
        y = f()
    v.assign(10.0)
    assert (float(tape.gradient(y, v)), int(calls)) == (6, 1)


def test_a_variable_made_by_the_first_run_and_a_sparse_gradient():
    made = []

    @ec.recompute_grad
    def lookup():
        if not made:
            made.append(ec.Variable(ec.random.normal([4, 2])))
        return ec.gather(made[0], [1, 1])

    with ec.GradientTape() as tape:
        y = lookup()
    gradient = tape.gradient(y, made[0])
    assert isinstance(gradient, ec.IndexedSlices)
    assert_array_equal(gradient.numpy()[:, 0], [0, 2, 0, 0])


def test_a_function_that_changes_is_an_error():
    rng = np.random.default_rng(0)
    with pytest.raises(FailedPreconditionError, match="another result"):
        ec.grad(ec.recompute_grad(lambda x: x * rng.random()))(1.0)


@pytest.mark.parametrize("scope", [lambda: ec.device("CPU:0"), lambda: ec.runtime.Executor(True)])
def test_a_python_op_is_replayed_when_only_the_first_run_is_in_a_scope(scope):
    w, calls, x = ec.Variable(3.0), ec.Variable(0), ec.constant(2.0)

    def body(x):
        calls.assign_add(1)
        return x * x * w

    with ec.GradientTape() as tape, scope():
        tape.watch(x)
        y = ec.recompute_grad(lambda x: ec.py_func(body, [x], ec.float32))(x)
    assert [float(gradient) for gradient in tape.gradient(y, [x, w])] == [12, 4]
    assert int(calls) == 1
