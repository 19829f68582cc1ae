"""NumPy kernels in a trace or on an executor that read what is not among their inputs."""

import functools
import threading

import pytest

import eagercy as ec
from tests.custom.derivatives import f64, gradient, tangent


def as_custom_op(kernel):
    op = ec.custom_op(kernel, numpy=True, name="hidden_reader")
    op.defgrad(lambda g, out, x: 2 * g)
    return op


def as_registered_op(kernel):
    return ec.register_op("HiddenReader", inputs=["x: float64"], outputs=["y: float64"], kernel=kernel)


KINDS = {
    "custom_op": as_custom_op,
    "register_op": as_registered_op,
    "numpy_func": lambda kernel: lambda x: ec.numpy_func(kernel, [x], x.dtype),
}
AROUND = {
    "plain": lambda op, x: op(x),
    "function": lambda op, x: ec.function(lambda x: op(x))(x),
    "cond": lambda op, x: ec.cond(x > 0, lambda: op(x), lambda: x),
    "loop": lambda op, x: ec.foldl(lambda x, _: ec.reshape(op(x), []), ec.range(1), x),
}


@pytest.mark.parametrize("derivative", [gradient, tangent])
@pytest.mark.parametrize("source", [ec.Variable, ec.identity])
@pytest.mark.parametrize("around", AROUND)
@pytest.mark.parametrize("kind", KINDS)
def test_the_run_decides(kind, around, source, derivative):
    w = source(f64(2.0))
    op = KINDS[kind](lambda x: x * (w.numpy() if x > 10 else 2.0))
    f = ec.function(lambda x: derivative(lambda _: AROUND[around](op, x) * w, w))
    assert float(f(f64(3.0))) == 6
    with pytest.raises(LookupError, match="not among its inputs"):
        f(f64(30.0))
    assert float(f(f64(3.0))) == 6


def test_a_read_matters_only_to_a_gradient_that_would_cross_it():
    w, other = ec.Variable(f64(2.0)), ec.Variable(f64(5.0))
    op = as_custom_op(lambda x: x * w.numpy())

    @ec.function
    def f(x):
        before = op(x)
        with ec.GradientTape(persistent=True) as tape:
            tape.watch(x)
            y = op(x) * other
            with tape.stop_recording():
                paused = op(x)
            z = (before + paused + ec.stop_gradient(op(x))) * w
        return [*tape.gradient(y, [x, other]), tape.gradient(z, w)]

    assert list(map(float, f(f64(3.0)))) == [10, 6, 18]


def test_a_kernel_that_only_reaches_a_variable_is_still_a_constant():
    class Model(ec.Module):
        def __init__(self):
            self.w, self.unused = ec.Variable(f64(2.0)), ec.Variable(f64(1.0))

        def prepare(self, x):
            return x + 1

    model = Model()

    @ec.function
    def f(x):
        with ec.GradientTape() as tape:
            y = ec.numpy_func(abs, [ec.numpy_func(model.prepare, [x], x.dtype)], x.dtype) * model.w
        return tape.gradient(y, [model.w, model.unused])

    found, unused = f(f64(-5.0))
    assert (float(found), unused) == (4, None)


PLACES = {
    "tape inside": lambda derive, f: ec.function(derive(f)),
    "tape outside": lambda derive, f: derive(ec.function(f)),
}


@pytest.mark.parametrize("derivative", [gradient, tangent])
@pytest.mark.parametrize("source", [ec.Variable, ec.identity])
@pytest.mark.parametrize("around", ["plain", "function", "cond"])
@pytest.mark.parametrize("place", PLACES)
def test_a_rule_does_not_hide_a_read_in_its_function(place, around, source, derivative):
    w = source(f64(2.0))
    kernel = KINDS["numpy_func"](lambda x: x * (w.numpy() if x > 10 else 2.0))
    op = ec.custom_gradient(lambda x: (ec.reshape(kernel(x), []), lambda g: 2 * g))

    def model(x):
        return AROUND[around](op, x) * w

    f = PLACES[place](lambda f: lambda x: derivative(lambda _: f(x), w), model)
    assert float(f(f64(3.0))) == 6
    with pytest.raises(LookupError, match="not among its inputs"):
        f(f64(30.0))
    assert float(PLACES[place](lambda f: lambda x: derivative(f, x), model)(f64(30.0))) == 4


@pytest.mark.parametrize("around", ["plain", "cond"])
@pytest.mark.parametrize("place", PLACES)
def test_a_rule_answers_for_a_variable_that_it_is_given(place, around):
    w = ec.Variable(f64(2.0))

    @ec.custom_gradient
    def scaled(x, _):
        return ec.numpy_func(lambda a: a * w.numpy(), [x], ec.TensorSpec([], x.dtype)), lambda g: (2 * g, g * x)

    f = PLACES[place](
        lambda f: lambda x: gradient(lambda _: f(x), w), lambda x: AROUND[around](lambda x: scaled(x, w), x)
    )
    assert float(f(f64(3.0))) == 3


@pytest.mark.parametrize("derivative", [gradient, tangent])
@pytest.mark.parametrize("source", [ec.Variable, ec.identity])
@pytest.mark.parametrize("kind", KINDS)
def test_a_queued_kernel_is_checked_too(kind, source, derivative):
    w = source(f64(2.0))
    op = KINDS[kind](lambda x: x * (w.numpy() if x > 10 else 2.0))
    op(f64(1.0))  # Its dtypes are then known, so that it can be queued.
    with ec.runtime.Executor(is_async=True):
        assert float(derivative(lambda _: op(f64(3.0)) * w, w)) == 6
        with pytest.raises(LookupError, match="not among its inputs"):
            derivative(lambda _: op(f64(30.0)) * w, w)


def test_a_queued_kernel_that_reads_from_afar_warns():
    w = ec.Variable(f64(2.0))
    chain = functools.reduce(lambda inner, _: [inner], range(100), w)
    executor = ec.runtime.Executor(is_async=True)
    with pytest.warns(ec.errors.GradientWarning, match=r"test_hidden_reads.py:\d+ reads a variable"):
        with executor, ec.GradientTape():
            y = ec.numpy_func(lambda: functools.reduce(lambda x, _: x[0], range(100), chain).numpy(), [], "float64")
        assert float(y) == 2


def test_a_queued_kernel_that_reaches_no_source_holds_no_tape_back():
    gate = threading.Event()
    with ec.runtime.Executor(is_async=True), ec.GradientTape() as tape:
        tape.watch(x := f64(3.0))
        y = ec.numpy_func(lambda a: a * gate.wait(60), [x], x.dtype)
        gate.set()
    assert float(y) == 3
