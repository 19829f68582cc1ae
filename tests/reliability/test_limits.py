"""Past a limit, without memory and after Ctrl-C, there is an error and the process goes on."""

import contextlib
import functools
import gc
import importlib.util
import itertools
import signal
from _thread import interrupt_main

import numpy as np
import pytest

import eagercy as ec
from eagercy.errors import InvalidArgumentError, ResourceExhaustedError
from tests.reliability.children import isolated, memory_bytes, real_memory
from tests.reliability.random_programs import STEPS, closes_over_output

X = ec.constant(1.0, "float64")


def nest(depth):
    return functools.reduce(lambda inner, _: [inner], range(depth), X)


@pytest.mark.parametrize(
    "of_rank",
    [
        lambda rank: ec.zeros([1] * rank),
        lambda rank: ec.constant(nest(rank)),
        lambda rank: ec.constant(np.zeros([1] * rank)),
        lambda rank: ec.reshape(X, [1] * rank),
        lambda rank: X[(None,) * rank],
        lambda rank: ec.stack([ec.zeros([1] * (rank - 1))]),
        lambda rank: ec.function(lambda x: ec.expand_dims(x, 0))(ec.zeros([1] * (rank - 1))),
    ],
)
def test_rank(of_rank):
    assert of_rank(32).ndim == 32
    with pytest.raises(InvalidArgumentError, match="32"):
        of_rank(33)


@pytest.mark.parametrize("depth", [101, 100_000])
@pytest.mark.parametrize(
    "use",
    [ec.nest.flatten, ec.signature_key, ec.function(lambda x: X), ec.GradientTape().watch, ec.grad(lambda x: X)],
)
def test_depth(use, depth):
    use(nest(90))
    with pytest.raises(ValueError, match="limit of 100"):
        use(nest(depth))


@pytest.mark.parametrize("size", [2**25, 2**40])
def test_bytes(size):
    column = ec.zeros([size, 0])
    for make in (lambda: ec.ones([size, size]), lambda: ec.eye(size), lambda: ec.matmul(column, column.T)):
        with pytest.raises(ResourceExhaustedError, match="must fit in memory"):
            make()


@contextlib.contextmanager
def spare_memory(megabytes):
    """What `ulimit -v` does."""
    import resource

    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (memory_bytes()[0] + (megabytes << 20), limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def endless(step, x=X):
    with ec.GradientTape() as tape, ec.autodiff.ForwardAccumulator(x, x):
        tape.watch(x)
        while True:
            x = step(x)


def endless_loop(x):
    return ec.while_loop(lambda y: True, lambda y: [ec.sin(y)], [x])[0]


HOGS = {
    "small ops": lambda: endless(ec.sin),
    "large ops": lambda: endless(ec.sin, ec.ones([300_000])),
    "rules": lambda: endless(closes_over_output),
    "lists": lambda: endless(lambda x: ec.add_n(ec.unstack(ec.stack([x] * 20))) / 20),
    "traced loop": lambda: ec.function(ec.grad(endless_loop))(X),
    "conversion": lambda: ec.constant([[1.0] * 10_000] * 10_000),
    "NumPy's memory": lambda: ec.signal.fft(ec.ones([1_500_000], "complex128")),
}


@real_memory
@pytest.mark.parametrize("name", HOGS)
@isolated
def test_the_process_goes_on_when_memory_runs_out(name):
    ec.list_ops()
    ec.function(ec.grad(closes_over_output))(ec.sin(ec.ones([300_000]))[0])
    before = ec.debugging.live_tensors()[0]
    with spare_memory(32):
        for _ in range(2):
            with pytest.raises(MemoryError):
                HOGS[name]()
            gc.collect()
            assert float(ec.grad(lambda x: x * x)(X)) == 2
    assert ec.debugging.live_tensors()[0] < before + 100


@pytest.mark.skipif(not importlib.util.find_spec("_testcapi"), reason="needs CPython's test hooks")
@isolated
def test_any_one_allocation_may_fail():
    from _testcapi import remove_mem_hooks, set_nomemory

    x = ec.constant(np.eye(3) + 0.3)

    def run(step):
        with ec.GradientTape() as tape, ec.autodiff.ForwardAccumulator(x, x) as accumulator:
            tape.watch(x)
            y = step(step(x, x)[0], x)[0]
        return tape.gradient([accumulator.jvp(y), y], x)

    failures = 0
    for step in [STEPS[name] for name in ("mul", "closure", "gather", "stack")]:
        expected = run(step).numpy()
        for first, count in itertools.product(range(400), [1, 6]):
            set_nomemory(first, first + count)
            try:
                found = run(step)
            except (MemoryError, SystemError):  # CPython loses the error if it cannot make a frame for it.
                found = None
            finally:
                remove_mem_hooks()
            failures += found is None
            assert np.array_equal((run(step) if found is None else found).numpy(), expected)
    assert failures > 100


@real_memory
@isolated
def test_a_backward_pass_without_memory_leaves_the_tape_usable():
    with ec.GradientTape() as tape:
        tape.watch(X)
        y = functools.reduce(ec.add, [X] * 400_000)
    with spare_memory(2), pytest.raises(MemoryError):
        tape.gradient(y, X)
    assert float(tape.gradient(y, X)) == 400_000


@real_memory
@isolated
def test_cached_buffers_make_way_for_a_tensor():
    cached = [ec.ones([1 << 20]) for _ in range(30)]
    del cached
    with spare_memory(8):
        assert ec.ones([10 << 20]).nbytes == 40 << 20


@isolated
def test_ctrl_c_stops_a_backward_pass():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    reached = []
    with ec.GradientTape() as tape:
        tape.watch(X)
        first = X * 1
        ec.record_operation("First", [first], [X], reached.append)
        middle = functools.reduce(ec.add, [first] * 1000)
        last = X * 1
        ec.record_operation("Last", [last], [X], functools.partial(next, map(interrupt_main, [signal.SIGINT])))
    # No rule runs Python code, so only the sweep itself can notice the signal.
    with pytest.raises(KeyboardInterrupt):
        tape.gradient([middle, last], X)
    assert not reached
    assert float(tape.gradient(middle, first)) == 1000
