import pytest

from eagercy import errors
from eagercy._distribute.membership import Membership
from tests.distribute.harness import LONG

LOCKSTEP = """
with c:
    for step in range(40):
        c.insert(f"{step}/{c.task_id}", str(c.task_id))
        c.barrier("step", 60)
        assert [c.get(f"{step}/{i}", timeout=0) for i in range(3)] == ["0", "1", "2"]
"""


def meet(background, tasks, name):
    for waiting in [background(task.barrier, name, LONG) for task in tasks]:
        waiting.result(LONG)


def test_processes_stay_in_step_and_leave_nothing_behind(server, spawn):
    tasks = [spawn(LOCKSTEP, i, 3) for i in (2, 0, 1)]
    assert [task.finish() for task in tasks] == [(0, "joined\n")] * 3
    assert server.admin.keys() == []


def test_a_timeout_fails_every_task_and_names_the_missing(server, join, background):
    patient, hasty, slow = (join(i, 4) for i in range(3))
    waiting = background(patient.barrier, "start", LONG)
    server.await_waiters()
    message = r"'start'.*missing tasks: 2, 3 \(not started\)$"
    with pytest.raises(errors.DeadlineExceededError, match=message):
        hasty.barrier("start", 0.05)
    with pytest.raises(errors.DeadlineExceededError, match=message):
        waiting.result(LONG)
    late = join(3, 4)
    for task in (slow, late):
        with pytest.raises(errors.DeadlineExceededError, match=message):
            task.barrier("start", LONG)
    meet(background, [patient, hasty, slow, late], "start")


def test_a_retry_does_not_meet_the_round_that_failed(server, join, background):
    first, second = join(0, 2), join(1, 2)
    with pytest.raises(errors.DeadlineExceededError):
        first.barrier("b", 0)
    retry = background(first.barrier, "b", LONG)
    server.await_waiters()
    with pytest.raises(errors.DeadlineExceededError):
        second.barrier("b", LONG)
    assert not retry.done()
    second.barrier("b", LONG)
    retry.result(LONG)


def test_tasks_agree_when_a_timeout_races_an_arrival(join, background):
    def outcomes(task):
        passed = []
        for _ in range(100):
            try:
                task.barrier("race", 0.001)
                passed.append(True)
            except errors.DeadlineExceededError:
                passed.append(False)
        return passed

    runs = [background(outcomes, task) for task in [join(i, 3) for i in range(3)]]
    assert runs[0].result(LONG) == runs[1].result(LONG) == runs[2].result(LONG)


def test_passed_barriers_take_no_room(server, join, background):
    tasks = [join(i, 2) for i in range(2)]
    for name in ("a", "b", "a"):
        meet(background, tasks, name)
    assert server.admin.keys("*:barriers") == []


def test_names_are_independent_and_a_task_counts_once(server, join, background):
    first, second = join(0, 2), join(1, 2)
    waiting = background(first.barrier, "a", LONG)
    server.await_waiters()
    with pytest.raises(errors.FailedPreconditionError, match="already waiting"):
        first.barrier("a", LONG)
    meet(background, [first, second], "b")
    assert not waiting.done()
    second.barrier("a", 0)
    waiting.result(LONG)


def test_an_interrupted_wait_is_resumed(join, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    first, second = join(0, 2), join(1, 2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Membership, "wait_for_change", interrupt)
        first.barrier("b", LONG)
    second.barrier("b", 0)
    first.barrier("b", 0)
    with pytest.raises(errors.DeadlineExceededError, match="missing tasks: 1$"):
        first.barrier("b", 0)


def test_endless_waits_for_a_closed_task_end(server, join, background):
    first, second = join(0, 2), join(1, 2)
    at_barrier, at_key = background(first.barrier, "b", None), background(first.get, "key")
    server.await_waiters(2)
    second.close()
    with pytest.raises(errors.DeadlineExceededError, match=r"1 \(closed\)"):
        at_barrier.result(LONG)
    with pytest.raises(errors.FailedPreconditionError, match="all other tasks have closed"):
        at_key.result(LONG)
