"""Traced functions under each kind of scope."""

import contextlib
import threading

import numpy as np
import pytest

import eagercy as ec
from eagercy.errors import CancelledError


@ec.function
def spin(x):
    return ec.while_loop(lambda y: y > 0.0, lambda y: [y * 1.0], [x])[0]


@ec.function
def halved(x):
    return ec.while_loop(lambda y: y > 1.0, lambda y: [y * 0.5], [x])[0]


SCOPES = {
    "async": lambda: ec.runtime.Executor(True),
    "manager": ec.runtime.CancellationManager,
    "cpu": lambda: ec.device("CPU:1"),
    "array_api": lambda: ec.device(ec.runtime.ArrayApiDevice(np)),
}


@pytest.mark.parametrize("scope", SCOPES.values(), ids=SCOPES)
def test_values_gradients_and_variables(scope):
    with scope():
        v = ec.Variable(3.0)

        @ec.function
        def step(x):
            v.assign_add(1.0)
            return halved(ec.exp(x - x) * x * v)

        first = step(ec.constant(1.5))
        with ec.GradientTape() as tape:
            second = step(ec.constant(1.0))
        gradient = tape.gradient(second, v)
        assert first.device == v.device
    assert [float(each) for each in (first, second, gradient, step(ec.constant(1.0)), v)] == [
        0.75,
        0.625,
        0.125,
        0.75,
        6,
    ]


def test_a_call_is_one_queued_op(executor, gate):
    with executor:
        gate.through(1.0)
        y = halved(ec.constant(3.0) * 2.0)
    assert not y.is_ready() and y.shape == ()
    gate.open()
    assert float(y) == 0.75


def test_a_pending_shape_is_waited_for_to_choose_the_trace(executor, gate):
    gate.open_soon()
    with executor:
        assert ec.function(lambda x: x * float(x.shape[0]))(gate.through([1.0, 2.0])).tolist() == [2.0, 4.0]


@pytest.mark.parametrize("watcher", [contextlib.nullcontext, ec.GradientTape])
def test_another_thread_can_cancel_a_loop(watcher):
    manager, x = ec.runtime.CancellationManager(), ec.constant(1.0)
    spin.get_concrete_function(x)
    threading.Timer(0.05, manager.start_cancel).start()
    with pytest.raises(CancelledError), manager, watcher():
        spin(x)


def test_a_queued_loop_can_be_cancelled_by_its_caller(executor, gate):
    gate.open()
    function = ec.function(lambda x: spin(ec.reshape(gate.through(x), [])))
    with executor, ec.runtime.CancellationManager() as manager:
        y = function(ec.constant(1.0))
    assert gate.reached.wait(30)
    manager.start_cancel()
    assert isinstance(y.status(), CancelledError)


def test_each_component_follows_its_own_control_flow():
    device, shared = ec.runtime.ParallelDevice(["CPU:0", "CPU:1"]), ec.Variable(1.0)
    with device:
        v = ec.Variable(1.0)
        step = ec.function(lambda x: v.assign_add(halved(x)) * shared)
        y = step(device.pack([3.0, 5.0]))
        with pytest.raises(ec.errors.FailedPreconditionError, match="Every component"):
            ec.function(lambda: shared.assign_add(1.0))()
    assert [float(part) for value in (y, v) for part in device.unpack(value)] == [1.75, 1.625] * 2


def test_a_failing_component_ends_the_loop_of_another():
    device = ec.runtime.ParallelDevice(["CPU:0", "CPU:1"])
    with pytest.raises(IndexError), device:
        ec.function(lambda i: spin(ec.gather([1.0], i)))(device.pack([0, 7]))
