import contextlib
import gc
import math
import pickle
import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eagercy as ec
from tests.custom.derivatives import f64, gradient, second, tangent

X = f64(0.5)
SCALE = 1.5
each_op = pytest.mark.parametrize("run", [ec.py_func, ec.numpy_func])


@pytest.fixture(params=["direct", "dispatched"])
def _both_paths(request):
    """A callback makes py_func go through dispatch."""

    def ignore(*_):
        pass

    if request.param == "dispatched":
        ec.debugging.add_op_callback(ignore)
        request.addfinalizer(lambda: ec.debugging.remove_op_callback(ignore))


pytestmark = pytest.mark.usefixtures("_both_paths")


@each_op
def test_nested_inputs_and_outputs(run):
    def body(p, row):
        return {"sum": p["a"] + p["b"][0], "rest": (row, p["a"])}

    inputs = [{"a": X, "b": [X * 4]}, [1, 2]]
    for declared in (None, {"sum": ec.float64, "rest": (ec.int32, ec.TensorSpec([], ec.float64))}):
        result = run(body, inputs, declared)
        assert (result["sum"].numpy(), result["rest"][0].tolist(), result["rest"][1].numpy()) == (2.5, [1, 2], 0.5)


@each_op
def test_declared_outputs_are_checked(run):
    with pytest.raises(TypeError, match="float64, but float32"):
        run(lambda x: x, [X], ec.float32)
    with pytest.raises(ValueError, match="does not match Tout"):
        run(lambda x: (x, x, x), [X], [ec.float64] * 2)
    with pytest.raises(ValueError, match="shape"):
        run(lambda x: x, [X], ec.TensorSpec([2], ec.float64))
    with pytest.raises(TypeError, match="inp must be a list"):
        run(lambda x: x, X, ec.float64)
    assert run(lambda x: "anything", [X], []) == []


@each_op
def test_decorators(run):
    assert run(Tout=ec.float64)(lambda x, y: x - y)(y=X, x=f64(2)).numpy() == 1.5
    assert run(lambda x: 2 * x)(X).numpy() == 1


@each_op
def test_exception_keeps_its_type_and_nothing_is_kept_alive(run):
    def body(x):
        raise KeyError("mine")

    alive = weakref.ref(body)
    with ec.GradientTape() as tape:
        tape.watch(X)
        with pytest.raises(KeyError, match=r"(?s)mine.*ran as the op"):
            run(body, [X], ec.float64)
        y = X * X
    del body
    gc.collect()
    assert (alive(), tape.gradient(y, X).numpy()) == (None, 1)


def test_any_order_both_modes_and_closures():
    w = ec.Variable(3.0, dtype=ec.float64)
    ec.check_gradients(lambda x, c: ec.py_func(lambda a: ec.sin(a * c) * w, [x], ec.float64), [X, f64(2)], order=3)
    with ec.GradientTape() as tape:
        y = ec.py_func(lambda a: a * w * w, [X], ec.float64)
    assert tape.gradient(y, w).numpy() == 3


def test_arrays_cannot_change_tensors():
    x, kept = f64(np.arange(20.0)), np.ones(20)
    for write in (lambda a: a.fill(0), lambda a: np.add.at(a, [0], 1)):
        ec.numpy_func(write, [x], [])
        with contextlib.suppress(ValueError):
            ec.custom_op(write, numpy=True)(x)
    y = ec.numpy_func(lambda a: kept, [x], ec.float64)
    kept[:] = 7
    assert_array_equal([x.numpy(), y.numpy()], [np.arange(20), np.ones(20)])


@pytest.mark.parametrize("derivative", [gradient, tangent])
def test_numpy_func_blocks_only_a_gradient_that_crosses_it(derivative):
    with pytest.raises(LookupError, match=r"PyFunc at .*test_python_ops.py:\d+.*custom_gradient"):
        derivative(lambda x: x * ec.numpy_func(np.sin, [x], ec.float64), X)
    assert derivative(lambda x: x * ec.stop_gradient(ec.numpy_func(np.abs, [x], ec.float64)), X).numpy() == 0.5


@pytest.mark.parametrize("derivative", [gradient, tangent])
@pytest.mark.parametrize(
    "body",
    [
        lambda a: np.sin(a.numpy()),
        lambda a: math.sin(float(a)),
        lambda a: a.item(),
        lambda a: pickle.loads(pickle.dumps(a)),
        lambda a: ec.Variable(a.numpy(), trainable=False) * 1,
        lambda a: 2.0 * ec.sin(ec.constant(a.numpy())),
        lambda a: ec.reduce_sum(f64([1.0, a.tolist()])),
        lambda a: ec.py_func(lambda b: b.numpy(), [a], ec.float64),
    ],
)
def test_rebuilt_result_blocks_the_gradient(body, derivative):
    with pytest.raises(LookupError, match=r"py_func at .*test_python_ops.py:\d+.*stop_gradient"):
        derivative(lambda x: x * ec.py_func(body, [x], ec.float64), X)


def test_reading_a_trainable_variable_counts():
    w = ec.Variable(3.0)
    with ec.GradientTape() as tape:
        y = ec.py_func(lambda: w.numpy() * 2, [], ec.float32)
    with pytest.raises(LookupError, match="rebuilt"):
        tape.gradient(y, w)


@pytest.mark.parametrize(
    ("result", "slope"),
    [
        (lambda a, b: a * a * 2.0, 1.5),
        (lambda a, b: a * SCALE, 1.5),
        (lambda a, b: 3.0, 3),
        (lambda a, b: ec.reduce_sum(f64([1.0, 2.0])), 3),
        (lambda a, b: ec.ones_like(a), 1),
        (lambda a, b: ec.zeros([], ec.float64) + 1, 1),
        (lambda a, b: b, 4),
        (lambda a, b: ec.nn.dropout(a, 1e-300), 1),
        (lambda a, b: ec.sqrt(b) * 0.5, 1),
        (lambda a, b: ec.stop_gradient(a), 0.5),
        (lambda a, b: a * ec.stop_gradient(ec.constant(a.numpy())), 0.5),
    ],
)
def test_logging_never_blocks(result, slope):
    log = []

    def body(a, b):
        log.append((a.numpy(), float(a)))
        return result(a, b)

    assert gradient(lambda x: x * ec.py_func(body, [x, f64(4)], ec.float64), X).numpy() == slope


def test_feeding_a_numpy_value_back_warns_at_that_line():
    def body(a):
        factor = np.sin(a.numpy())
        return a * factor

    with pytest.warns(ec.errors.GradientWarning) as caught:
        assert_allclose(gradient(lambda x: ec.py_func(body, [x], ec.float64), X), np.sin(0.5))
    assert [(w.filename, w.lineno) for w in caught] == [(__file__, body.__code__.co_firstlineno + 2)]
    assert_allclose(ec.py_func(body, [X], ec.float64), 0.5 * np.sin(0.5))


def test_custom_gradient_answers_for_numpy_inside_it():
    @ec.custom_gradient
    def square(x):
        return ec.py_func(lambda a: a * np.asarray(a), [x], ec.float64), lambda g: 2 * g * x

    assert second(lambda x: ec.py_func(square, [x], ec.float64), X).numpy() == 2


def test_a_read_on_one_thread_does_not_touch_another():
    results = []

    def body(a):
        a.numpy()
        thread = threading.Thread(target=lambda: results.append(gradient(lambda x: x * np.float64(3), X).numpy()))
        thread.start()
        thread.join()
        return a * a

    assert (gradient(lambda x: ec.py_func(body, [x], ec.float64), X).numpy(), results) == (1, [3])


@pytest.mark.parametrize("use", [lambda w: w.numpy(), lambda w: (w * 1.0).numpy(), lambda w: np.asarray(w)])
@pytest.mark.parametrize("as_variable", [True, False])
def test_a_value_that_a_numpy_callable_closes_over_gets_an_error_not_silence(use, as_variable):
    x, w = ec.Variable(3.0), ec.Variable(2.0)
    op = ec.custom_op(lambda a: a * use(closed), numpy=True, name="Closes")
    op.defgrad(lambda g, out, a: g * 2)
    with ec.GradientTape(persistent=True) as tape:
        closed = w if as_variable else w * 1.0
        results = [op(x), ec.numpy_func(lambda: use(closed), [], ec.float32) * x]
    for y in results:
        assert tape.gradient(y, x).item() == 2
        with pytest.raises(LookupError, match="not among its inputs"):
            tape.gradient(y, w)
