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


def queued(function):
    def call(*args):
        with ec.runtime.Executor(True):
            return function(*args)

    return call


MODES = {"eager": lambda function: function, "queued": queued, "traced": ec.function}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("weights", [(1.0, 1.0), (2.0, 5.0)])
def test_a_closure_keeps_the_loop_variable_of_its_call(mode, weights):
    def loss(ws):
        h = ec.constant(3.0)
        for scale, w in enumerate(ws, 1):
            h = ec.recompute_grad(lambda h: h * w * scale)(h)  # noqa: B023
        return h

    found = MODES[mode](ec.grad(loss))([ec.constant(w) for w in weights])
    assert list(map(float, found)) == [6 * weights[1], 6 * weights[0]]


@pytest.mark.parametrize("mode", ["eager", "queued"])
@pytest.mark.parametrize("later", [(1, 0), (0, 0), (2, 1)])
def test_other_tensors_with_equal_values_are_an_error(mode, later):
    def loss(ws):
        chosen = [ws[0], ws[1]]
        y = ec.recompute_grad(lambda: 2 * chosen[0] + 3 * chosen[1])()
        chosen[:] = [ws[i] for i in later]
        return y

    with pytest.raises(FailedPreconditionError, match="other tensors"):
        MODES[mode](ec.grad(loss))([ec.constant(1.0) for _ in range(3)])


def test_queued_results_are_compared():
    rng = np.random.default_rng(0)
    with pytest.raises(FailedPreconditionError, match="another result"):
        queued(ec.grad(ec.recompute_grad(lambda x: x * rng.random())))(1.0)


def test_a_constant_that_is_watched_later_and_a_counter_are_no_change():
    x, c, calls = ec.constant(2.0), ec.constant(3.0), 0

    @ec.recompute_grad
    def f(x):
        nonlocal calls
        calls += 1
        return x * c

    with ec.GradientTape() as tape:
        tape.watch(x)
        y = f(f(x))
        tape.watch(c)
    assert (float(tape.gradient(y, x)), calls) == (9, 4)


AROUND = {
    "function": lambda body, h: ec.function(body)(h),
    "py_func": lambda body, h: ec.py_func(body, [h], ec.TensorSpec(h.shape, h.dtype)),
    "cond": lambda body, h: ec.cond(h[0] > 0, lambda: body(h), lambda: h),
    "loop": lambda body, h: ec.foldl(lambda h, _: body(h), ec.range(2), h),
    "traced loop": lambda body, h: ec.function(lambda h: ec.foldl(lambda h, _: body(h), ec.range(2), h))(h),
    "traced py_func": lambda body, h: ec.function(lambda h: ec.py_func(body, [h], h.dtype))(h),
    "recompute_grad": lambda body, h: ec.recompute_grad(body)(h),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("around", AROUND)
def test_draws_writes_and_closures_inside_other_constructs(mode, around):
    def results(decorate, transform):
        v, c, generator = ec.Variable(2.0), ec.constant(3.0), ec.random.Generator.from_seed(0)

        def body(h):
            y = h * v * c * generator.uniform([4], 1.0, 2.0)
            v.assign_add(1.0)
            return y

        def run(x):
            with ec.GradientTape() as tape:
                tape.watch([x, c])
                y = decorate(lambda h: AROUND[around](body, h))(x)
            return [y, *tape.gradient(y, [x, v, c])]

        return [*transform(run)(ec.ones([4])), v, generator.state]

    for found, expected in zip(results(ec.recompute_grad, MODES[mode]), results(lambda f: f, lambda f: f), strict=True):
        assert_allclose(found, expected, rtol=1e-5)
