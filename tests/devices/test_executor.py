import gc
import os
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest

import eagercy as ec


def fail():
    raise KeyError("lost")


def test_ops_return_before_they_run(executor, gate):
    with executor:
        held = gate.through([1.0, 2.0])
        known = ec.matmul(ec.ones([2, 3]), ec.ones([3, 4]))
    assert (known.shape, known.device_id, held.dtype) == ((2, 4), 0, ec.float32)
    assert not held.is_ready() and not known.is_ready()
    assert float(ec.add(1.0, 2.0)) == 3.0
    gate.open_soon()
    assert held.shape == (2,)
    assert (held + 1.0).tolist() == [2.0, 3.0]
    assert known.status() is None and known.is_ready()


def test_an_executor_is_per_thread_and_nests(executor, gate):
    with executor:
        gate.through(1.0)
        results = []
        thread = threading.Thread(target=lambda: results.append(ec.add(1, 2).is_ready()))
        thread.start()
        thread.join()
        with ec.runtime.Executor(False):
            results.append(ec.add(1, 2).is_ready())
        assert [*results, ec.add(1, 2).is_ready()] == [True, True, False]


def test_the_limit_holds_the_caller_back(gate):
    with ec.runtime.Executor(True, in_flight_limit=2) as executor:
        first = gate.through(1.0)
        second = first + 1.0
        assert not first.is_ready()
        gate.open_soon()
        third = second + 1.0
        assert first.is_ready()
    executor.wait()
    assert float(third) == 3.0
    with pytest.raises(ec.errors.InvalidArgumentError, match="negative"):
        ec.runtime.Executor(True, -1)


def test_an_error_stays_until_it_is_cleared(executor):
    v = ec.Variable(1.0)
    with executor:
        before = ec.add(1, 2)
        failed = ec.numpy_func(fail, [], ec.float32) + 1.0
        v.assign(2.0)
        for _ in range(2):
            with pytest.raises(KeyError, match="lost") as caught:
                executor.wait()
        assert caught.traceback[-1].name == "fail"
        assert failed.status() is caught.value is ec.add(1, 2).status()
        executor.clear_error()
        assert (int(before), int(ec.add(1, 2)), float(v)) == (3, 3, 1.0)
    executor.wait()
    with pytest.raises(KeyError):
        failed * 2.0


def test_a_bad_shape_is_an_error_like_any_other(executor):
    with executor:
        y = ec.matmul(ec.ones([2, 3]), ec.ones([2, 3]))
    with pytest.raises(ec.errors.InvalidArgumentError, match=r"\[Op:MatMul\]$"):
        y.numpy()


def test_a_wrong_infer_is_an_error(executor):
    op = ec.register_op("Misinferred", inputs="x: float32", outputs="y: float32", kernel=ec.exp, infer=lambda x: (5,))
    with executor:
        assert "inferred to be float32 (5,)" in str(op([1.0]).status())


def test_a_cleared_error_keeps_no_tensor_alive(executor):
    def run():
        with executor:
            y = ec.numpy_func(fail, [], ec.float32) + ec.ones([100])
        try:
            y.numpy()
        except KeyError:
            executor.clear_error()

    run()
    gc.collect()
    before = ec.debugging.live_tensors()
    run()
    gc.collect()
    assert ec.debugging.live_tensors() == before


def test_variables_keep_program_order_beyond_the_scope(executor, gate):
    v = ec.Variable(1.0)
    with executor:
        v.assign(gate.through(2.0))
        read = v.read_value()
        v.assign_add(1.0)
    with ec.runtime.Executor(True):
        v.assign(v * 10.0)
    assert not v.is_ready()
    gate.open_soon()
    v.assign_add(0.5)
    assert (float(read), float(v)) == (2.0, 30.5)


def test_a_variable_prints_its_queued_value(executor, gate):
    v = ec.Variable(1.0)
    with executor:
        v.assign(gate.through(2.0))
    gate.open_soon()
    assert "numpy=2.0" in repr(v)


def test_draws_keep_their_order_with_set_seed(executor, gate):
    ec.random.set_seed(1)
    expected = ec.random.uniform([]).numpy()
    ec.random.set_seed(1)
    with executor:
        gate.through(1.0)
        drawn = ec.random.uniform([])
    gate.open_soon()
    ec.random.set_seed(2)
    assert drawn.numpy() == expected


def test_a_variable_may_start_pending(executor, gate):
    with executor:
        gate.through(1.0)
        v = ec.Variable(ec.ones([2]))
    gate.open_soon()
    assert v.assign_add([1.0, 2.0]).tolist() == [2.0, 3.0]


def test_a_tape_records_pending_ops_without_waiting(executor, gate):
    v = ec.Variable([1.0, 2.0])
    with executor:
        with ec.GradientTape() as tape:
            y = v * v * gate.through(3.0)
        gradient = tape.gradient(y, v)
    assert not gradient.is_ready()
    gate.open()
    assert gradient.tolist() == [6.0, 12.0]


def test_a_rule_that_needs_a_rank_waits_for_it(executor, gate):
    v = ec.Variable([[1.0], [2.0]])
    gate.open_soon()
    with executor, ec.GradientTape() as tape:
        y = ec.matmul(gate.through([[3.0, 4.0]]), v)
    assert tape.gradient(y, v).tolist() == [[3.0], [4.0]]


def test_a_tape_sees_into_a_python_op(executor):
    v = ec.Variable(3.0)
    with executor, ec.GradientTape() as tape:
        y = ec.py_func(lambda x: x * v * v, [2.0], ec.float32)
    assert float(tape.gradient(y, v)) == 12.0


def test_a_python_op_may_run_ops_and_use_its_executor():
    executor, threads = ec.runtime.Executor(True, in_flight_limit=1), []

    def body(x):
        threads.append(threading.current_thread())
        with executor:
            y = x + 1.0
        executor.wait()
        return float(y) * ec.py_func(lambda a: a, [x], ec.float32)

    with executor:
        assert float(ec.py_func(body, [2.0], ec.float32)) == 6.0
    assert threads != [threading.current_thread()]


def test_waiting_for_a_later_op_is_an_error_and_no_deadlock(executor, gate):
    with executor:
        gate.through(1.0)
        y = ec.py_func(lambda: later * 2.0, [], ec.float32)
        later = ec.add(1.0, 1.0)
    gate.open()
    assert isinstance(y.status(), ec.errors.FailedPreconditionError)


def test_an_op_with_undeclared_outputs_runs_in_order(executor):
    order = []
    with executor:
        ec.numpy_func(lambda: order.append(1), [], [])
        result = ec.numpy_func(lambda a: {"a": a + len(order)}, [1])
        assert (int(result["a"]), int(ec.py_func(lambda x: x + 1, [1]))) == (2, 2)


def test_a_python_op_sees_the_callers_context_variables(executor):
    with executor, np.errstate(divide="raise"):
        y = ec.numpy_func(np.log, [0.0], ec.float32)
    assert isinstance(y.status(), FloatingPointError)


def test_the_switch_interval_is_short_only_while_ops_are_queued(executor, gate):
    before = sys.getswitchinterval()
    with executor:
        gate.through(1.0)
    assert sys.getswitchinterval() < before
    gate.open()
    executor.wait()
    assert sys.getswitchinterval() == before


def test_the_worker_ends_with_its_executor():
    with ec.runtime.Executor(True) as executor:
        ec.add(1, 2).numpy()
    thread = executor._worker.thread
    del executor
    thread.join(30)
    assert not thread.is_alive()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_and_exit():
    script = """
        import os, threading, time, eagercy as ec
        gate, executor = threading.Event(), ec.runtime.Executor(True)
        with executor:
            held = ec.numpy_func(lambda: float(gate.wait(30)), [], ec.float32)
            parent = ec.runtime.context().id
            if os.fork() == 0:
                print(type(held.status()).__name__, int(ec.add(1, 2)), ec.runtime.context().id != parent, flush=True)
                raise SystemExit
            print(os.wait()[1])
            gate.set()
            ec.numpy_func(lambda a: (time.sleep(0.05), print(a)), [held], [])
    """
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert (done.stdout.split(), done.stderr, done.returncode) == (["AbortedError", "3", "True", "0", "1.0"], "", 0)
