import logging
import threading

import numpy as np
import pytest

import eagercy as ec

SPACE = "/job:localhost/replica:0/task:0"
CPU0, CPU1 = f"{SPACE}/device:CPU:0", f"{SPACE}/device:CPU:1"


def in_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def test_a_plain_tensor_is_on_the_host():
    x = ec.constant(1.0)
    assert (x.device, x.backing_device, x.device_type, x.device_id) == (CPU0, CPU0, "CPU", 0)
    assert x.is_ready() and x.status() is None


@pytest.mark.parametrize("name", [CPU1, "CPU:1", "cpu:1", "/cpu:1", "/device:CPU:1", "/task:0/device:CPU:1"])
def test_names(name):
    with ec.device(name):
        made = [ec.constant(1.0), ec.convert_to_tensor([1]), ec.add(1.0, 2.0), ec.Variable(1.0)]
    assert {(x.device, x.backing_device, x.device_id) for x in made} == {(CPU1, CPU1, 1)}


@pytest.mark.parametrize("name", ["CPU:99", "FPGA:0", "/job:other/device:CPU:0", "CPU:-1", "CPU:0:0", "/job:", "a b"])
def test_unknown_and_malformed_names_are_refused(name):
    with pytest.raises(ec.errors.InvalidArgumentError, match="Unknown device|not a device name"), ec.device(name):
        pass
    with pytest.raises(ec.errors.InvalidArgumentError, match=name):
        ec.constant(1.0).to_device(name)


def test_a_missing_gpu_follows_soft_placement():
    with ec.device("GPU:42"):
        assert ec.add(1, 2).device == CPU0


def test_strict_placement_refuses_a_missing_gpu(strict):
    with pytest.raises(ec.errors.InvalidArgumentError, match="Unknown device 'GPU:42'.*CPU:1"), ec.device("GPU:42"):
        pass


def test_scopes_nest_and_belong_to_their_thread():
    def here():
        return ec.add(1, 2).device_id

    with ec.device("CPU:1"):
        for name, expected in [("CPU:2", 2), (None, 0), ("", 1), ("/job:localhost", 1), ("CPU", 1)]:
            with ec.device(name):
                assert here() == expected
        assert (here(), in_thread(here)) == (1, 0)
    assert here() == 0


def test_scopes_may_end_in_any_order():
    first, second = ec.device("CPU:1"), ec.device("CPU:2")
    first.__enter__()
    with second:
        first.__exit__()
        assert ec.add(1, 2).device_id == 2
    with pytest.raises(RuntimeError, match="not in the scope"):
        first.__exit__()


def test_devices_are_added_and_never_removed():
    ec.config.set_logical_cpu_devices(2, prefix="/job:worker/task:1")
    ec.config.set_logical_cpu_devices(1)
    listed = ec.config.list_logical_devices("CPU")
    assert listed[:2] == [(CPU0, "CPU"), (CPU1, "CPU")]
    with ec.device(listed[-1]):
        assert ec.constant(1).device == "/job:worker/replica:0/task:1/device:CPU:1"
    for arguments in [(0,), (2, "CPU:0")]:
        with pytest.raises(ec.errors.InvalidArgumentError):
            ec.config.set_logical_cpu_devices(*arguments)


def test_to_device_is_differentiable_and_sends_the_gradient_back():
    x = ec.constant(3.0).to_device("CPU:1")
    with ec.autodiff.ForwardAccumulator(x, ec.constant(1.0)) as accumulator, ec.GradientTape() as outer:
        outer.watch(x)
        with ec.GradientTape() as tape:
            tape.watch(x)
            moved = (x * x).to_device("CPU:2")
            y = moved * x
        slope = tape.gradient(y, x)
    assert (moved.device_id, float(slope), float(outer.gradient(slope, x)), float(accumulator.jvp(y))) == (
        2,
        27,
        18,
        27,
    )
    with ec.GradientTape() as tape:
        tape.watch(x)
        y = x.to_device("CPU:0")
    assert (y.device, tape.gradient(y, x).device) == (CPU0, CPU1)


def test_a_variable_stays_on_its_device():
    with ec.device("CPU:1"):
        v = ec.Variable([1.0, 2.0])
    before = v.read_value()
    v.assign([3.0, 4.0]).assign_add(1.0)
    with ec.device("CPU:2"):
        v.assign_sub(v * 0.5)
    with pytest.raises(ec.errors.InvalidArgumentError, match="shape"):
        v.assign([1.0])
    assert (v.device, v.tolist(), before.tolist()) == (CPU1, [2.0, 2.5], [1.0, 2.0])


def test_placement_is_logged_for_every_thread(caplog):
    caplog.set_level(logging.INFO, "eagercy.placement")
    ec.debugging.set_log_device_placement(True)
    try:
        with ec.device("CPU:1"):
            ec.add(1, 2)
        in_thread(lambda: ec.exp(1.0))
        with ec.runtime.Executor(True):
            ec.tanh(1.0).numpy()
    finally:
        ec.debugging.set_log_device_placement(False)
    ec.add(1, 2)
    assert caplog.messages == [
        f"Executing op {op} in device {device}" for op, device in [("Add", CPU1), ("Exp", CPU0), ("Tanh", CPU0)]
    ]


@pytest.mark.parametrize("size", [2, 1000])
def test_a_host_buffer_becomes_a_tensor_without_a_copy(size):
    buffer = ec.runtime.allocate_host_tensor([size], ec.int32)
    buffer.array[1:] = 7
    buffer[0] = 1
    tensor = buffer.to_tensor()
    assert tensor.tolist() == [1] + [7] * (size - 1)
    assert tensor.data_ptr() == np.asarray(buffer).ctypes.data == ec.convert_to_tensor(buffer).data_ptr()
    with pytest.raises(ValueError, match="read-only"):
        buffer[0] = 2


@pytest.mark.parametrize(("shape", "dtype"), [([2], "string"), ([-1], "int8")])
def test_a_bad_host_buffer_is_refused(shape, dtype):
    with pytest.raises(ec.errors.InvalidArgumentError):
        ec.runtime.allocate_host_tensor(shape, dtype)


def test_a_packed_tensor_gives_each_device_its_own():
    x = ec.constant([1.0])
    with ec.GradientTape() as tape:
        tape.watch(x)
        packed = ec.runtime.pack_tensors([x, ec.constant([2.0]).to_device("CPU:1")])
        y = packed + 0.0
    assert (packed.shape, packed.device_type, y.tolist()) == ((1,), "COMPOSITE", [1.0])
    with ec.device("CPU:1"):
        assert (packed + 0.0).tolist() == packed.to_device("CPU:1").tolist() == [2.0]
    with pytest.raises(ec.errors.InvalidArgumentError, match="no component on .*CPU:2"), ec.device("CPU:2"):
        packed + 0.0
    with pytest.raises(ec.errors.InvalidArgumentError, match="no single value"):
        packed.numpy()
    with pytest.raises(LookupError, match="pack_tensors"):
        tape.gradient(y, x)
    for bad, message in [([], "at least one"), ([x, x], "per device"), ([x, 1], "one dtype and shape")]:
        with pytest.raises(ec.errors.InvalidArgumentError, match=message):
            ec.runtime.pack_tensors(bad)
