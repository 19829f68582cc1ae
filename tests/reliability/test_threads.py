"""Threads with tapes of their own, over shared variables, tensors and functions."""

import contextlib
import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import eagercy as ec
from tests.reliability import random_programs
from tests.reliability.children import isolated

THREADS = 8


def together(work):
    """Run `work(index)` in each thread, switching between them as often as Python can."""
    barrier, interval = threading.Barrier(THREADS), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(lambda index: (barrier.wait(), work(index))[1], range(THREADS)))
    finally:
        sys.setswitchinterval(interval)


def queued(variable, ones):
    with ec.runtime.Executor(is_async=True) as executor:
        variable.assign_add(ones)
    executor.wait()


def on_a_device(variable, ones):
    with ec.device("CPU:0"):
        variable.assign_add(ones)


UPDATES = {
    "plain": ec.Variable.assign_add,
    "subtracted": lambda variable, ones: variable.assign_sub(-ones),
    "operator": ec.Variable.__iadd__,
    "while read": lambda variable, ones: (variable.read_value(), variable.assign_add(ones)),
    "sparse": lambda variable, ones: variable.scatter_add(ec.IndexedSlices(ones, [1, 0])),
    "sparse while read": lambda variable, ones: (+variable, variable.scatter_add(ec.IndexedSlices(ones, [1, 0]))),
    "traced": ec.function(lambda variable, ones: variable.assign_add(ones, read_value=False)),
    "queued": queued,
    "device": on_a_device,
}


@pytest.mark.filterwarnings("ignore:.*has been traced")
@pytest.mark.parametrize("width", [1, 100_000])  # Large kernels let go of the GIL.
@pytest.mark.parametrize("name", [*UPDATES, "mixed"])
def test_no_update_is_lost(name, width):
    variable, ones, repeats = ec.Variable(ec.zeros([2, width])), ec.ones([2, width]), 20

    def work(index):
        for i in range(repeats):
            UPDATES[list(UPDATES)[(index + i) % len(UPDATES)] if name == "mixed" else name](variable, ones)

    together(work)
    assert np.unique(variable.numpy()).tolist() == [THREADS * repeats]


def test_a_value_that_was_read_is_whole_and_never_changes():
    variable = ec.Variable(ec.zeros([200_000]))

    def work(index):
        for _ in range(20):
            value = variable.read_value()
            first = float(value[0])
            variable.assign_add(1.0)
            assert float(ec.reduce_min(value)) == float(ec.reduce_max(value)) == first

    together(work)


def test_each_thread_assigns_to_its_own_slices():
    variables = [ec.Variable(ec.zeros([3])) for _ in range(THREADS)]
    barrier = threading.Barrier(THREADS)

    def work(index):
        place = variables[index][1:]
        barrier.wait()
        place.assign([index, index])

    together(work)
    assert [each.numpy().tolist() for each in variables] == [[0, i, i] for i in range(THREADS)]


@isolated
def test_gradients_through_shared_tensors_rules_and_traces():
    # In a new process, the threads also race to import modules and to trace each rule for the first time.
    x, variable = ec.constant(np.eye(3) + 0.3), ec.Variable(np.full((3, 3), 0.2))
    steps = list(random_programs.STEPS.values())
    functions = [lambda x, step=step: ec.reduce_sum(step(x, variable * 1)[0]) for step in steps]
    functions += [ec.function(function) for function in functions]

    def work(index):
        found = []
        for function in functions:
            with ec.GradientTape() as tape, ec.autodiff.ForwardAccumulator(x, x) as accumulator:
                tape.watch(x)
                y = function(x) * (index + 1)
            random_programs.free_cycles()
            found += [accumulator.jvp(y), *tape.gradient(y, [x, variable], unconnected_gradients="zero")]
        return np.concatenate([ec.convert_to_tensor(each).numpy().ravel() for each in found]) / (index + 1)

    np.testing.assert_allclose(together(work), [work(0)] * THREADS, atol=1e-12)
    assert {function.trace_count for function in functions[len(steps) :]} == {1}


@isolated
def test_threads_share_one_persistent_tape():
    x = y = ec.constant(1.0, "float64")
    with ec.GradientTape(persistent=True) as tape:
        tape.watch(x)
        for _ in range(200):
            y = ec.custom_gradient(lambda v: (v + 0, lambda g: g + 0))(y) + x
    assert together(lambda index: {float(tape.gradient(y, x)) for _ in range(10)}) == [{201}] * THREADS


@isolated
def test_a_thread_may_end_with_its_tape_open():
    x = ec.constant(1.0)

    def work():
        tape = ec.GradientTape().__enter__()
        tape.watch(x)
        tape.y = ec.exp(x)

    counts = []
    for _ in range(50):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        counts.append(ec.debugging.live_tensors()[0])
    gc.collect()
    assert ec.debugging.live_tensors()[0] <= counts[0]


def test_threads_that_share_an_optimizer_get_slots_of_their_own():
    for _ in range(10):
        optimizer, variables = ec.optimizers.SGD(1.0, 0.5), [ec.Variable(ec.zeros([50_000])) for _ in range(THREADS)]
        together(lambda i, o=optimizer, v=variables: o.apply([ec.ones([50_000])], [v[i]]))
        assert [variable[0].item() for variable in variables] == [-1] * THREADS


@isolated
def test_a_trace_waits_for_a_queued_op_that_calls_the_same_function():
    has_begun = threading.Event()

    @ec.function
    def f(x):
        if x.shape.rank:
            return x + 1
        has_begun.set()
        return x * float(queued)

    with ec.runtime.Executor(is_async=True):
        queued = ec.py_func(lambda: (has_begun.wait(60), f(ec.ones([3]))[0])[1], [], "float32")
        assert f(ec.constant(3.0)).item() == 6


@pytest.mark.parametrize("count", [2, 3])
def test_threads_first_trace_functions_that_call_each_other(count):
    barrier, results = threading.Barrier(count), {}

    def make(index):
        def body(x, outermost):
            if not outermost:
                return x + index
            barrier.wait(60)
            return functions[(index + 1) % count](x, False)

        return ec.function(body)

    def work(index):
        results[index] = functions[index](ec.constant(10), True).item()

    functions = [make(index) for index in range(count)]
    threads = [threading.Thread(target=work, args=[index], daemon=True) for index in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
    assert results == {index: 10 + (index + 1) % count for index in range(count)}


@isolated
def test_shared_indices_may_change_while_a_kernel_runs():
    indices, counts, x = np.zeros(200_000, np.int64), np.zeros(200_000, np.int64), ec.ones([4, 4])
    shared, repeats, stop = ec.from_dlpack(indices, copy=False), ec.from_dlpack(counts, copy=False), threading.Event()
    logits, rows = ec.ones([200_000, 2]), ec.ones([200_000])

    def scribble():
        while not stop.is_set():
            indices[-20_000:], counts[:] = 1 << 40, 3
            indices[-20_000:], counts[:] = 0, 0

    sys.setswitchinterval(1e-5)
    thread = threading.Thread(target=scribble)
    thread.start()
    for _ in range(30):
        for call in [
            lambda: ec.gather(x, shared),
            lambda: ec.gather_nd(x, ec.reshape(shared, [-1, 2])),
            lambda: x[shared],
            lambda: ec.nn.sparse_softmax_cross_entropy_with_logits(shared, logits) / np.log(2),
            lambda: ec.repeat(rows, repeats),
        ]:
            with contextlib.suppress(ec.errors.InvalidArgumentError):
                assert (abs(call().numpy() - 1) < 1e-5).all()
    stop.set()
    thread.join()
