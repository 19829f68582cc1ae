import threading

import pytest

import eagercy as ec
from eagercy._ext.dispatch.thread import handlers


class Gate:
    """Holds an op until the test opens it."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def hold(self, *arrays):
        self.reached.set()
        assert self.opened.wait(30)
        return arrays[0] if arrays else 0.0

    def through(self, value):
        return ec.numpy_func(self.hold, [value], ec.float32)

    def open(self):
        self.opened.set()

    def open_soon(self):
        threading.Timer(0.05, self.open).start()


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.open()


@pytest.fixture
def executor(gate):
    executor = ec.runtime.Executor(True)
    yield executor
    gate.open()
    executor._worker.wait_for(executor._worker.submitted)


@pytest.fixture
def strict():
    ec.config.set_soft_device_placement(False)
    yield
    ec.config.set_soft_device_placement(True)


@pytest.fixture(autouse=True)
def default_path_returns():
    ec.config.set_logical_cpu_devices(3)
    yield
    ec.identity(0.0)
    assert handlers() == ()
