import threading

import numpy as np
import pytest

import eagercy as ec


@pytest.fixture
def device():
    return ec.runtime.ParallelDevice(["CPU:0", "CPU:1"])


def values(device, tensor):
    return [part.tolist() for part in device.unpack(tensor)]


def test_each_component_has_its_own_value(device):
    x = device.pack([[1.0], [2.0]])
    y = x * x + 1.0
    assert (y.device, y.shape, values(device, y)) == (device.name, (1,), [[2.0], [5.0]])
    assert [part.device for part in device.unpack(y)] == list(device.components)
    assert "CPU:1: [5.]" in repr(y) and ec.shape(y).tolist() == [1]
    with pytest.raises(ec.errors.InvalidArgumentError, match="use unpack"):
        y.numpy()


def test_shapes_may_differ(device):
    x = device.pack([[1.0], [2.0, 3.0]])
    with ec.GradientTape() as tape:
        tape.watch(x)
        y = ec.reduce_sum(x * x)
    assert (x.shape, values(device, y), values(device, tape.gradient(y, x))) == ((None,), [1, 13], [[2], [4, 6]])


def test_components_run_at_once(device):
    barrier = threading.Barrier(2, timeout=30)
    with device:
        assert sorted(values(device, ec.numpy_func(barrier.wait, [], ec.int32))) == [0, 1]


def test_a_python_op_sees_one_component(device):
    x = device.pack([1.0, 2.0])
    with device:
        assert values(device, ec.py_func(lambda a: float(a) + x, [x], ec.float32)) == [2.0, 4.0]
        with ec.GradientTape() as tape:
            tape.watch(x)
            y = ec.py_func(lambda a: a * a, [x], ec.float32)
    assert values(device, tape.gradient(y, x)) == [2.0, 4.0]


def test_gradients_cross_pack_and_unpack(device):
    a, b = ec.constant(2.0), ec.constant(5.0)
    with ec.GradientTape() as tape:
        tape.watch([a, b])
        x = device.pack([a, b])
        first, second = device.unpack(x * x)
        y = first * second
    assert [float(g) for g in tape.gradient(y, [a, b])] == [100.0, 40.0]


def test_a_value_that_all_components_share_gets_a_gradient_from_each(device):
    w, x = ec.constant(2.0), device.pack([3.0, 5.0])
    with ec.GradientTape(persistent=True) as tape:
        tape.watch(w)
        y = w * x
        total = sum(device.unpack(y))
        mixed = total + w
    assert [float(tape.gradient(target, w)) for target in (y, total, mixed)] == [8.0, 8.0, 9.0]


@ec.custom_gradient
def product_by_hand(a, b):
    return a * b, lambda g: (g * b, g * a)


@ec.custom_op
def product_op(a, b):
    return a * b


product_op.defgrad(lambda g, out, a, b: (g * b, g * a))


@ec.custom_op(numpy=True)
def product_in_numpy(a, b):
    return a * b


product_in_numpy.defgrad(lambda g, out, a, b: (g * b, g * a))


def closing_over(a, b):
    return ec.recompute_grad(lambda b: a * b)(b)


@pytest.mark.parametrize("scoped", [False, True])
@pytest.mark.parametrize("shared", [ec.constant, ec.Variable])
@pytest.mark.parametrize(
    "product",
    [ec.multiply, ec.function(ec.multiply), product_by_hand, product_op, product_in_numpy, closing_over],
    ids=["op", "function", "custom_gradient", "custom_op", "numpy", "recompute"],
)
def test_a_shared_value_under_every_kind_of_rule(device, product, shared, scoped):
    if product is closing_over and shared is ec.constant:
        product = ec.recompute_grad(ec.multiply)
    w, x = shared(2.0), device.pack([3.0, 5.0])
    with device if scoped else ec.device(None):
        with ec.autodiff.ForwardAccumulator(w, ec.constant(1.0)) as accumulator, ec.GradientTape() as tape:
            tape.watch([w, x])
            y = product(w, x) + w * x
        by_w, by_x = tape.gradient(y, [w, x])
    assert (float(by_w), values(device, by_x), values(device, accumulator.jvp(y))) == (16.0, [4, 4], [6, 10])


def test_draws_differ_between_components_and_repeat_with_the_seed(device):
    def draw():
        ec.random.set_seed(1)
        with device:
            return [values(device, ec.random.uniform([])) for _ in range(20)]

    assert draw() == draw() and all(a != b for a, b in draw())


def test_variables(device):
    x = device.pack([1.0, 2.0])
    with device:
        v = ec.Variable(10.0)
        before = v.read_value()
        with ec.GradientTape() as tape:
            y = v * x
        v.assign_sub(tape.gradient(y, v))
    v.assign_add(0.5)
    assert (v.device, values(device, v), values(device, before)) == (device.name, [9.5, 8.5], [10.0, 10.0])
    assert "CPU:1: 8.5" in repr(v)
    with pytest.raises(ec.errors.InvalidArgumentError, match="use unpack"):
        ec.Variable(0.0).assign(x)


def test_the_first_failure_cancels_the_rest(device):
    def body(x):
        if float(x):
            raise KeyError("first")
        while True:
            x + x

    with pytest.raises(KeyError, match="first"), device:
        ec.py_func(body, [device.pack([0.0, 1.0])], ec.float32)
    assert values(device, device.pack([1, 2]) + 1) == [2, 3]


def test_under_an_executor_and_over_a_custom_device(executor):
    device = ec.runtime.ParallelDevice(["CPU:1", ec.runtime.ArrayApiDevice(np)])
    with executor, device:
        y = device.pack([1.0, 2.0]) * 2.0
    assert [(part.device_type, float(part)) for part in device.unpack(y)] == [("CPU", 2.0), ("CUSTOM", 4.0)]


def test_bad_arguments(device):
    for components in ([], ["CPU:0", "CPU:0"], ["CPU:99"], [device]):
        with pytest.raises(ec.errors.InvalidArgumentError):
            ec.runtime.ParallelDevice(components)
    for tensors in ([1.0], [1.0, 1]):
        with pytest.raises(ec.errors.InvalidArgumentError, match="components"):
            device.pack(tensors)
