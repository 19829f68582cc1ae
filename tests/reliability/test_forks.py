"""A forked child goes on working, whatever the parent's other threads were doing."""

import contextlib
import os
import signal
import sys
import threading
import time
import warnings

import numpy as np
import pytest

import eagercy as ec
from tests.reliability.children import isolated

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def in_a_child(work):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if not pid:
        status = 1
        try:
            signal.alarm(60)
            work()
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(pid, 0)[1] == 0


@contextlib.contextmanager
def paused(work):
    """Run `work(pause)` in a thread, which stays in `pause` for the length of the block."""
    reached, done, parent = threading.Event(), threading.Event(), os.getpid()

    def pause():
        reached.set()
        if os.getpid() == parent:
            done.wait()

    thread = threading.Thread(target=work, args=[pause])
    thread.start()
    reached.wait()
    try:
        yield
    finally:
        done.set()
        thread.join()


@isolated
def test_while_another_thread_traces():
    traced = ec.function(lambda x, pause: (pause(), x + 1)[1])
    with paused(lambda pause: traced(ec.ones([]), pause)):
        in_a_child(lambda: traced(ec.ones([2]), int))


@isolated
def test_while_other_threads_are_busy():
    generator, cpu = ec.random.Generator.from_seed(1), ec.runtime.ArrayApiDevice(np)
    variable, counter = ec.Variable(ec.zeros([500_000])), ec.monitoring.Counter("/forks", "", "label")
    with ec.device(cpu):
        on_device = ec.Variable(ec.zeros([500_000]))
    ec.random.set_seed(1)
    jobs = [
        lambda: ec.random.normal([300_000]),
        lambda: ec.random.normal([300_000], seed=5),
        lambda: generator.normal([300_000]),
        lambda: (variable.assign_add(1.0), on_device.assign_add(1.0), counter.get_cell(os.urandom(1).hex())),
        lambda: ec.function(lambda x: ec.sin(x) * x, jit_compile=True)(ec.ones([2])),
    ]
    stop = threading.Event()

    def repeat(job):
        while not stop.is_set():
            job()

    for job in jobs:
        job()
    threads = [threading.Thread(target=repeat, args=[job]) for job in jobs]
    for thread in threads:
        thread.start()
    try:
        for _ in range(3):
            in_a_child(lambda: [job() for job in jobs])
    finally:
        stop.set()
        for thread in threads:
            thread.join()


@isolated
def test_while_another_thread_loads_part_of_the_package():
    loading = threading.Event()

    class Slow:
        def find_spec(self, name, *_):
            if name == "eagercy._fitting.restoring" and not loading.is_set():
                loading.set()
                time.sleep(0.3)

    sys.meta_path.insert(0, Slow())
    thread = threading.Thread(target=lambda: ec.save)
    thread.start()
    loading.wait()
    in_a_child(lambda: ec.save)
    thread.join()
