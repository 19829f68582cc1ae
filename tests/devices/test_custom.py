import itertools

import numpy as np
import pytest

import eagercy as ec

NUMBERS = itertools.count()


class Boxed(ec.runtime.CustomDevice):
    """Keeps each host tensor in a list, and never says a shape before it is asked."""

    def __init__(self):
        self.log = []

    def copy_in(self, tensor):
        self.log.append("in")
        return [tensor]

    def copy_out(self, payload):
        self.log.append("out")
        return payload[0]

    def shape(self, payload):
        self.log.append("shape")
        return payload[0].shape

    def execute(self, op, inputs):
        if op.name == "Tanh":
            return NotImplemented
        self.log.append(op.name)
        return [self.wrap([y], y.dtype) for y in op.run([self.unwrap(x)[0] for x in inputs])]


@pytest.fixture
def device():
    device = Boxed()
    ec.runtime.register_device(f"BOX:{next(NUMBERS)}", device)
    return device


def test_ops_follow_the_scope_or_their_inputs(device):
    with ec.device(device.name):
        x = ec.constant([1.0, 2.0])
        y = x * x
    z = y + 1.0
    assert device.log == ["in", "Mul", "Add", "in"]
    assert (z.device, z.backing_device, z.device_type) == (device.name, device.name, "BOX")
    assert (z.shape, z.ndim, z.tolist()) == ((2,), 1, [2.0, 5.0])
    assert device.log[4:] == ["shape", "out"]
    assert (device.name, "BOX") in ec.config.list_logical_devices()


def test_gradients_and_variables(device):
    with ec.device(device):
        v = ec.Variable([[1.0, 2.0]])
    with ec.GradientTape() as tape:
        y = ec.matmul(v * v, [[1.0], [10.0]])
    v.assign_sub(tape.gradient(y, v))
    v.assign_add(1.0)
    assert (v.device, v.tolist()) == (device.name, [[0.0, -37.0]])


def test_a_missing_op_runs_on_the_host(device):
    assert ec.tanh(ec.constant(0.0).to_device(device)).device_type == "CPU"


def test_a_missing_op_is_an_error_under_strict_placement(device, strict):
    with pytest.raises(ec.errors.UnimplementedError, match=r"BOX.*soft placement.*\[Op:Tanh\]"), ec.device(device):
        ec.tanh(0.0)


def test_inputs_on_two_devices_need_a_scope(device):
    x, y = ec.constant(1).to_device(device), ec.constant(2).to_device(Boxed())
    with pytest.raises(ec.errors.InvalidArgumentError, match="BOX.* and .*CUSTOM"):
        x + y
    with ec.device(device):
        assert int(x + y) == 3


def test_under_an_executor(device, executor):
    with executor, ec.device(device):
        y = ec.add([1], 2)
    assert (y.device, (y * y).device, y.tolist()) == (device.name, device.name, [3])


@pytest.mark.parametrize("outputs", [None, [], [1.0], [ec.constant(1)], [ec.constant(1.0)] * 2])
def test_bad_outputs_are_refused(device, outputs):
    device.execute = lambda op, inputs: outputs
    with pytest.raises(TypeError, match=r"execute of .*\[Op:Exp\]"), ec.device(device):
        ec.exp(1.0)


def test_bad_copies_and_inputs_are_refused(device):
    with pytest.raises(ec.errors.InvalidArgumentError, match="shape"):
        device.wrap([np.zeros(2)], "float64", [3]).numpy()
    with pytest.raises(TypeError, match="dtype"):
        device.wrap([ec.constant(1)], "float64").numpy()
    device.execute = lambda op, inputs: op.run([])
    with pytest.raises(TypeError, match="dtypes"), ec.device(device):
        ec.exp(1.0)


def test_pack_is_optional(device):
    parts = [ec.constant(i).to_device(device) for i in range(2)]
    with pytest.raises(ec.errors.InvalidArgumentError, match="one tensor per device"):
        ec.runtime.pack_tensors(parts)
    device.pack = lambda tensors: device.wrap([ec.stack([device.unwrap(x)[0] for x in tensors])], "int32")
    assert ec.runtime.pack_tensors(parts).tolist() == [0, 1]


def test_registration_is_checked(device):
    for name, other, error in [
        (device.name, Boxed(), ec.errors.AlreadyExistsError),
        ("OTHER:0", device, ec.errors.AlreadyExistsError),
        ("CPU:7", Boxed(), ec.errors.InvalidArgumentError),
        ("OTHER", Boxed(), ec.errors.InvalidArgumentError),
        ("OTHER:0", object(), TypeError),
    ]:
        with pytest.raises(error):
            ec.runtime.register_device(name, other)
