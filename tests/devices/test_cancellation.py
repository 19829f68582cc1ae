import threading

import pytest

import eagercy as ec
from eagercy.errors import CancelledError


@pytest.fixture
def manager():
    return ec.runtime.CancellationManager()


def test_callbacks_fire_once_unless_removed(manager):
    fired, tokens = [], [manager.get_token() for _ in range(3)]
    for token in tokens:
        assert manager.register_callback(token, lambda token=token: fired.append((token, manager.is_cancelling)))
    with pytest.raises(ec.errors.AlreadyExistsError):
        manager.register_callback(tokens[0], print)
    assert manager.deregister_callback(tokens[0]) and manager.try_deregister_callback(tokens[1])
    manager.start_cancel()
    manager.start_cancel()
    assert fired == [(tokens[2], True)]
    assert manager.is_cancelled and not manager.is_cancelling
    assert not manager.register_callback(manager.get_token(), print)


def test_only_deregister_waits_for_a_cancel_in_progress(manager, gate):
    token = manager.get_token()
    manager.register_callback(token, gate.hold)
    threading.Thread(target=manager.start_cancel).start()
    assert gate.reached.wait(30)
    assert not manager.try_deregister_callback(token) and manager.is_cancelling and not manager.is_cancelled
    gate.open_soon()
    assert not manager.deregister_callback(token) and manager.is_cancelled


def test_a_callback_may_raise_or_deregister(manager):
    results = []
    manager.register_callback(manager.get_token(), lambda: 1 / 0)
    manager.register_callback(manager.get_token(), lambda: results.append(manager.deregister_callback(0)))
    with pytest.raises(ZeroDivisionError):
        manager.start_cancel()
    assert results == [False] and manager.is_cancelled


def test_queued_ops_end_without_waiting_for_their_turn(manager, executor, gate):
    v = ec.Variable(1.0)
    with manager, executor:
        running = gate.through(1.0)
        queued = running + 1.0
        v.assign(2.0)
    assert gate.reached.wait(30)
    manager.start_cancel()
    assert isinstance(queued.status(), CancelledError) and not running.is_ready()
    gate.open()
    with pytest.raises(CancelledError, match=r"\[Op:Add\]"):
        executor.wait()
    assert (float(running), float(v)) == (1.0, 1.0)


def test_ops_in_a_cancelled_scope_and_in_its_python_ops_fail(manager):
    with pytest.raises(CancelledError, match="Mul"), manager, ec.runtime.CancellationManager():
        ec.py_func(lambda x: (manager.start_cancel(), x * x)[1], [2.0], ec.float32)
    with pytest.raises(CancelledError), manager:
        ec.add(1, 2)
    assert int(ec.add(1, 2)) == 3
