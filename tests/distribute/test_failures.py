import gc
import signal
import time

import pytest

from eagercy import errors
from eagercy.distribute import Coordinator
from tests.distribute.harness import LONG, until


def test_an_error_reaches_waiting_and_late_tasks(server, join, spawn, background):
    bystander = spawn("with c: c.barrier('b', 60)", 1, 4)
    watcher = join(0, 4)
    waiting = background(watcher.get, "never")
    server.await_waiters(2)
    with pytest.raises(ZeroDivisionError), join(2, 4):
        1 / 0
    message = "Task 2 failed with UnknownError: ZeroDivisionError: division by zero"
    with pytest.raises(errors.AbortedError, match=message):
        waiting.result(LONG)
    status, output = bystander.finish()
    assert status == 1
    assert f"AbortedError: {message}" in output
    assert [(s.task_id, s.state, type(s.error), s.source_task) for s in watcher.task_states()] == [
        (0, "running", type(None), None),
        (1, "failed", errors.AbortedError, 2),
        (2, "failed", errors.UnknownError, 2),
        (3, "not_started", type(None), None),
    ]
    with pytest.raises(errors.AbortedError, match=message):
        join(3, 4).barrier("b", LONG)


@pytest.mark.parametrize(("code", "state"), [(0, "closed"), (None, "closed"), (3, "failed")])
def test_exit_status_decides_the_state(join, code, state):
    watcher = join(0, 2)
    with pytest.raises(SystemExit), join(1, 2):
        raise SystemExit(code)
    assert watcher.task_states()[1].state == state


@pytest.mark.parametrize("how", ["SIGKILL", "SIGSTOP"], ids=["killed", "frozen"])
def test_a_silent_task_ends_all_waits(server, join, spawn, background, how):
    watcher = join(0, 2)
    victim = spawn("c.barrier('other', 60)", 1, 2, 1.0)
    waits = [background(watcher.get, "never"), background(watcher.barrier, "b", LONG)]
    server.await_waiters(3)
    victim.process.send_signal(signal.Signals[how])
    for waiting in waits:
        with pytest.raises(errors.AbortedError, match="Task 1 failed with UnavailableError: No heartbeat"):
            waiting.result(LONG)
    state = watcher.task_states()[1]
    assert (state.state, type(state.error), state.source_task) == ("failed", errors.UnavailableError, 1)


def test_a_dropped_coordinator_counts_as_killed(server, join, job):
    watcher = join(0, 2)
    Coordinator(server.url, job, 1, 2, 0.2)
    gc.collect()
    with pytest.raises(errors.AbortedError, match="without close"):
        watcher.get("never", LONG)


def test_idle_closed_and_reconnected_tasks_are_not_failures(server, join):
    watcher = join(0, 3, url=f"{server.url}?socket_timeout=1")
    join(1, 3, 1.5)
    join(2, 3, 1.5).close()
    server.admin.client_kill_filter(_type="pubsub")
    with pytest.raises(errors.DeadlineExceededError):
        watcher.get("never", 2.0)  # longer than the heartbeat timeout and the socket's
    assert [state.state for state in watcher.task_states()] == ["running", "running", "closed"]


def test_a_forked_child_neither_uses_nor_closes_the_task(spawn):
    body = """
import os
if os.fork() == 0:
    try:
        c.insert("key", "child")
    except Exception as error:
        print(type(error).__name__)
    c.close()
    sys.exit()
os.wait()
c.insert("key", "parent")
print(c.task_states()[0].state)
c.close()
"""
    status, output = spawn(body, 0, 1).finish()
    assert (status, output.splitlines()[-2:]) == (0, ["FailedPreconditionError", "running"])


@pytest.mark.parametrize("how", ["SIGKILL", "SIGSTOP"], ids=["killed", "frozen"])
def test_a_lost_server_ends_all_waits(own_server, join, background, how):
    server = own_server()
    task = join(0, 2, url=f"{server.url}?socket_timeout=0.5")
    waits = [background(task.get, "never"), background(task.barrier, "b", None)]
    server.await_waiters(2)
    server.process.send_signal(signal.Signals[how])
    for waiting in waits:
        with pytest.raises(errors.UnavailableError, match=f"127.0.0.1:{server.port}"):
            waiting.result(LONG)
    with pytest.raises(KeyError, match="the caller's own"), task:
        raise KeyError("the caller's own")


def test_a_server_that_comes_back_empty_is_noticed(own_server, join):
    server = own_server()
    task = join(0, 2, url=server.url)
    server.kill()
    with pytest.raises(errors.UnavailableError):
        join(1, 2, url=server.url)
    server.start()
    with pytest.raises(errors.UnavailableError, match="no longer holds"):
        task.get("never")
    assert server.admin.keys() == []


def test_a_restart_that_keeps_the_data_fails_no_task(own_server, join, job):
    server = own_server()
    tasks = [join(i, 3, 2.0, url=server.url) for i in range(2)]
    killed = Coordinator(server.url, job, 2, 3, 2.0)
    server.admin.save()
    server.kill()
    del killed
    time.sleep(1.9)
    server.start()
    server.await_listeners(2)
    until(lambda: tasks[0].task_states()[2].state == "failed")
    assert [task.state for task in tasks[1].task_states()] == ["running", "running", "failed"]
