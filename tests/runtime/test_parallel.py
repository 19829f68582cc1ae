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
