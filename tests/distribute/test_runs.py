"""Which tasks belong together."""

import signal

import pytest

from eagercy import errors
from tests.distribute.harness import LONG, until


def assert_fresh(tasks, background):
    for task in tasks:
        with pytest.raises(errors.DeadlineExceededError):
            task.get("key", timeout=0)
    for waiting in [background(task.barrier, "b", LONG) for task in tasks]:
        waiting.result(LONG)
    assert {state.state for state in tasks[0].task_states()} == {"running"}


def test_jobs_are_apart_whatever_their_names(join):
    names = ["a", "a:b", "a%3Ab", "a}", "{a}", "*", "a/", "A", "é \n\0", "\udc80"]
    tasks = [join(0, 1, job=name) for name in names]
    for task in tasks:
        task.insert("dir/key", task.job)
    tasks[0].delete("dir/")
    assert [task.get("dir/key", 0) for task in tasks[1:]] == names[1:]


def test_a_late_task_finds_the_keys_of_one_that_has_finished(server, join):
    with join(0, 2) as early:
        early.insert("key", "value")
    with join(1, 2) as late:
        assert late.get("key", 0) == "value"
    assert server.admin.keys() == []


def test_a_late_task_hears_of_an_error_just_reported(join):
    with join(0, 2) as early:
        early.report_error(errors.NotFoundError("no data"))
    with pytest.raises(errors.AbortedError, match="no data"):
        join(1, 2).get("key", LONG)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)])
def test_rerun_at_once_after_a_kill(server, join, spawn, background, order):
    """The old heartbeats are still fresh, task 0 is in a barrier, and task 2 never started."""
    old = [spawn("c.insert('key', 'old'); c.barrier('b', 60)", 0, 3), spawn("time.sleep(60)", 1, 3).expect("joined")]
    server.await_waiters()
    for task in old:
        task.kill()
    server.await_listeners(0)
    first = join(order[0], 3)
    with pytest.raises(errors.DeadlineExceededError):
        first.get("key", 0)
    assert_fresh([first, *(join(i, 3) for i in order[1:])], background)


def test_rerun_while_the_old_task_still_looks_connected(join, spawn, background):
    """As after a power cut, where the server sees no socket close."""
    old = spawn("c.insert('key', 'old'); print('inserted'); time.sleep(60)", 0, 1, 0.5)
    old.expect("joined").expect("inserted").process.send_signal(signal.SIGSTOP)
    assert_fresh([join(0, 1, 2.0)], background)


def test_a_survivor_stays_in_its_own_run(server, join, spawn, background):
    survivor = join(0, 2)
    spawn("time.sleep(60)", 1, 2, 1.0).expect("joined").kill()
    server.await_listeners(1)
    new = [join(0, 2), join(1, 2)]
    survivor.insert("key", "old")
    with pytest.raises(errors.AbortedError):
        survivor.barrier("b", LONG)
    survivor.close()
    assert_fresh(new, background)


def test_rerun_after_a_task_never_came(join, background):
    with pytest.raises(errors.DeadlineExceededError), join(0, 2) as old:
        old.insert("key", "old")
        old.barrier("b", 0)
    first = join(1, 2)
    with pytest.raises(errors.DeadlineExceededError):
        first.get("key", 0)
    assert_fresh([first, join(0, 2)], background)


def test_a_task_that_seemed_late_follows_the_rerun(server, join, background):
    with join(0, 2) as old:
        old.insert("key", "old")
    first = join(1, 2)
    waiting = background(first.barrier, "start", LONG)
    server.await_waiters()
    second = join(0, 2)
    second.barrier("start", LONG)
    waiting.result(LONG)
    assert_fresh([first, second], background)


def test_runs_back_to_back(server, join, background):
    def work(task_id):
        for run in range(15):
            with join(task_id, 3, url=server.url) as task:
                task.insert(str(task_id), str(run))
                task.barrier("b", LONG)
                assert [task.get(str(i), 0) for i in range(3)] == [str(run)] * 3

    for worker in [background(work, i) for i in range(3)]:
        worker.result(LONG)
    assert server.admin.keys() == []


def test_a_running_job_refuses_a_twin_and_another_size(join):
    task = join(0, 2, 2.0)
    task.insert("key", "value")
    with pytest.raises(errors.AlreadyExistsError, match="Task 0 .* already running"):
        join(0, 2, 2.0)
    with pytest.raises(errors.InvalidArgumentError, match="num_tasks=2.*num_tasks=3"):
        join(1, 3)
    assert join(1, 2).get("key", 0) == "value"


def test_a_rerun_may_have_another_size(join, background):
    with join(0, 2) as old:
        old.insert("key", "old")
    assert_fresh([join(i, 3) for i in (1, 2, 0)], background)


def test_keys_expire_after_an_unfinished_job_and_not_during_it(server, join):
    task = join(0, 2, 0.15)
    task.insert("key", "value")
    with pytest.raises(errors.DeadlineExceededError):
        task.barrier("b", 1.7)  # longer than the keys are kept
    assert task.get("key", 0) == "value"
    task.close()
    assert all(0 < server.admin.pttl(key) <= 1500 for key in server.admin.keys("*"))
    until(lambda: not server.admin.keys())
