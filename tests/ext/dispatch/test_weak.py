"""Python floats keep their digits until they meet a float32 tensor."""

import contextlib
import math
import pickle

import numpy as np
import pandas as pd
import pytest

import eagercy as ec
from eagercy._ext.dispatch.weak import is_weak
from eagercy._graph.simplify import simplify
from tests.ops import checks
from tests.ops.rows import Draw, all_rows

ONE = ec.constant(1.0, ec.float64)


def digits(x):
    assert x.dtype == ec.float32
    return (ONE * x).item()


def exactly(value):
    return pytest.approx(value, rel=1e-13, abs=1e-15)


def traced(f):
    return lambda *args: ec.function(f)(*args)


def on_a_tape(f):
    def run(*args):
        with ec.GradientTape():
            return ec.function(f)(*args)

    return run


def asynchronous(f):
    def run(*args):
        with ec.runtime.Executor(is_async=True):
            return f(*args)

    return run


each_mode = pytest.mark.parametrize("mode", [lambda f: f, traced, on_a_tape, asynchronous])

COMPUTED = {
    "operand": (lambda: ec.sqrt(2.0), math.sqrt(2)),
    "integer": (lambda: ec.exp(1), math.e),
    "chain": (lambda: 3 * ec.sqrt(2.0) / 0.1 - ec.math.log(0.3), 3 * math.sqrt(2) / 0.1 - math.log(0.3)),
    "ufunc": (lambda: np.sin(ec.sqrt(2.0)) * np.sqrt(3) * np.int64(7), math.sin(math.sqrt(2)) * math.sqrt(3) * 7),
    "beyond float32": (lambda: ec.exp(200.0) / ec.exp(199.0), math.e),
    "composite": (lambda: ec.math.rsqrt(2.0), 2**-0.5),
    "reduction": (lambda: ec.reduce_max(ec.add_n([0.1, ec.sqrt(2.0)])).sum(), 0.1 + math.sqrt(2)),
    "copies": (lambda: ec.reshape(ec.stop_gradient(ec.identity(0.1)), ()), 0.1),
    "selection": (lambda: ec.where(ec.less(0.1, 0.1 + 1e-12), 0.1, 0.2), 0.1),
    "mask": (lambda: ec.cast(ec.less(0.1, 1.0) & ec.less(0.2, 1.0), ec.float32) * 0.1, 0.1),
    "like": (lambda: ec.zeros_like(0.1) + 0.1 * ec.ones_like(0.1), 0.1),
    "py_func": (lambda: ec.py_func(lambda x: x * 3, [0.1], ec.float32), 0.1 * 3),
    "custom_gradient": (lambda: ec.custom_gradient(lambda x: (ec.square(x), lambda g: g))(0.1), 0.1**2),
}


@each_mode
@pytest.mark.parametrize("name", COMPUTED)
def test_a_scalar_from_python_floats_keeps_its_digits(name, mode):
    compute, expected = COMPUTED[name]
    assert digits(mode(compute)()) == exactly(expected)
    assert mode(lambda x: x * compute())(ONE).item() == exactly(expected)


def test_on_its_own_it_is_float32():
    x, single = ec.sqrt(2.0), np.float32(math.sqrt(2))
    assert x.numpy().dtype == np.asarray(x).dtype == np.float32
    assert x.item() == float(x) == single
    assert repr(x) == repr(ec.constant(single))
    assert ec.numpy_function(lambda a: np.array(a.dtype == np.float32), [x], ec.bool)
    assert (x * 1j).dtype == ec.complex(x, x).dtype == ec.complex64
    assert ec.stack([x, x]).dtype == (x * np.ones(2)).dtype == ec.float32
    assert ec.math.is_inf(ec.exp(100.0))
    assert ec.math.nextafter(1.0, 2.0).item() == 1 + 2.0**-23


@each_mode
def test_every_wider_dtype_gets_the_digits(mode):
    x = ec.identity(1e9 + 10)
    assert mode(lambda x: x * ec.constant(1j))(x).item() == (1e9 + 10) * 1j
    assert mode(lambda x: ec.cast(x, ec.int64) + 1)(x).item() == 10**9 + 11
    assert mode(lambda x: ec.stack([x, ONE]))(x).tolist() == [1e9 + 10, 1]


@pytest.mark.parametrize(
    "make",
    [
        lambda: ec.constant(0.1),
        lambda: ec.constant(0.1, name="named"),
        lambda: ec.convert_to_tensor(0.1, ec.float32),
        lambda: ec.cast(0.1, ec.float32),
        lambda: ec.identity(np.float32(0.1)),
        lambda: ec.identity(0.1) * ec.constant(1.0),
        lambda: ec.Variable(0.1).read_value(),
        lambda: ec.Variable(0.0).assign(ec.identity(0.1)).read_value(),
        lambda: pickle.loads(pickle.dumps(ec.identity(0.1))),
    ],
)
@each_mode
def test_an_explicit_float32_stays_one(make, mode):
    x = make()
    assert digits(mode(lambda x: x + 0.0)(x)) == np.float32(0.1).item()


def test_it_serves_wherever_a_float64_is_wanted():
    x = ec.identity(0.1)
    assert ec.Variable(ONE).assign(x).assign_add(x).numpy() == 0.2
    assert ec.vjp(lambda y: y, ONE)[1](x)[0].item() == ec.jvp(lambda y: y, [ONE], [x])[1].item() == 0.1
    assert ec.convert_to_tensor(x, ec.float64).item() == 0.1


def test_a_plan_keeps_a_chain_of_weak_scalars_in_float64():
    concrete = ec.function(lambda x: ec.sin(x * 0.3) + x).get_concrete_function(ec.identity(2.0))
    assert [node.name for node in simplify(concrete._graph).nodes] == [
        "_WidenScalar",
        "Mul",
        "Sin",
        "Add",
        "_NarrowScalar",
    ]


def test_a_variable_does_not_keep_stale_digits():
    v = ec.Variable(ec.identity(0.1))
    v.assign_add(1.0)
    assert digits(v.read_value()) == v.numpy().item()


def test_one_function_serves_weak_and_explicit_arguments():
    f = ec.function(lambda x: ONE * (x + 0.1) + ONE * ec.constant(0.1) - ONE * ec.identity(0.1))
    for x in [ec.identity(0.2), ec.constant(0.2)] * 3:
        assert f(x).item() == exactly(f.python_function(x).item())
    assert f.trace_count == 2


def test_a_traced_scalar_knows_whether_it_is_weak():
    seen = []
    ec.function(lambda x, y: seen.extend(map(is_weak, [x, y, x * 2, x * y, x > 0])))(ec.sqrt(2.0), ec.constant(2.0))
    assert seen == [True, False, True, False, False]


def test_a_callback_sees_one_float32_op():
    seen = []
    with checks.observed(lambda name, inputs, attrs, outputs, _: seen.append((name, attrs["T"], outputs[0].dtype))):
        ec.add(0.1, 0.2)
    assert seen == [("Add", ec.float32, ec.float32)]


def test_an_eager_loop_counts_as_python_does():
    t, y = ec.while_loop(lambda t, y: t < 1.0, lambda t, y: (ec.add(t, 0.1), y + ONE * t), (0.0, 0.0))
    assert (digits(t), y.item()) == (exactly(1.1), exactly(5.5))


def slope_forward(f):
    return lambda x: ec.jvp(f, [x], [1.0])[1]


def slope_pulled_back(f):
    return lambda x: ec.vjp(f, x)[1](1.0)[0]


@each_mode
@pytest.mark.parametrize("slope", [ec.grad, ec.jacobian, slope_forward, slope_pulled_back])
def test_derivatives_are_computed_in_double(slope, mode):
    def f(x):
        return ec.sin(x * 0.3) * ec.sqrt(x) + x

    for derivative in (slope(f), slope(slope(f)), ec.grad(slope(f))):
        assert digits(mode(derivative)(1e9 + 10)) == exactly(derivative(np.float64(1e9 + 10)).item())


@each_mode
def test_a_gradient_cancels_before_it_is_rounded(mode):
    times = ec.constant([1e9, 1e9 + 1], ec.float64)
    value, slope = mode(ec.value_and_grad(lambda t: ec.reduce_sum((times - t) ** 2)))(1e9 + 10)
    assert (value.item(), digits(slope)) == (181, 38)
    assert mode(ec.grad(lambda t: t * (ONE + 1e12) - t * (ONE * 1e12)))(2.0).item() == 1


def scalar_rows():
    """The rows of the op table that also map scalars to a scalar, with a point for each."""
    for row in all_rows():
        draws = all(isinstance(x, Draw) and x.then is None for x in row.inputs)
        elementwise = all(getattr(ec.op_def(name)._rule, "elementwise", False) for name in row.ops.split())
        if not (row.ops and draws and elementwise and {"float32", "float64"} <= set(row.dtypes)):
            continue
        point = [x.ravel()[0] for x in row.arrays("float64")]
        with contextlib.suppress(ec.errors.InvalidArgumentError):  # It needs an axis.
            result = row.function(*map(ec.constant, point))
            if isinstance(result, ec.Tensor) and not result.ndim and row.ops != "NextAfter" and "norm" not in row.name:
                yield pytest.param(row.function, point, id=row.name)


@pytest.mark.parametrize(("f", "point"), list(scalar_rows()))
def test_elementwise_ops_and_their_rules_keep_the_digits(f, point):
    def results(*xs):
        every = tuple(range(len(xs)))
        return [f(*xs), *ec.grad(f, every)(*xs), ec.jvp(f, xs, [0.3] * len(xs))[1]]

    expected = [y.item() for y in results(*map(ec.constant, point))]
    got = [(ONE * y).item() for y in results(*[ec.identity(float(x)) for x in point])]
    assert got == exactly(expected)


@pytest.mark.parametrize("wrap", [lambda f: f, traced])
@pytest.mark.parametrize("container", [np.array, pd.Series])
@pytest.mark.parametrize("subtract", [lambda a, t: a - t, lambda a, t: t - a, np.subtract, ec.subtract])
def test_an_op_with_an_array_of_doubles_rounds_only_its_result(subtract, container, wrap):
    times, start = container([1e9, 1e9 + 1]), 1e9 + 10
    loss = wrap(lambda t: np.sum(subtract(times, t) ** 2))
    results = [*ec.value_and_grad(loss)(start), ec.jvp(loss, [start], [1.0])[1], ec.hessian(loss)(start)]
    assert [each.item() for each in results] == [181, 38, 38, 4]
    assert {each.dtype for each in results} == {ec.float32}
    assert (ec.convert_to_tensor(start) > np.array([start - 1, start + 1])).tolist() == [True, False]
