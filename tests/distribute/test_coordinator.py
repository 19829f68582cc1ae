"""What one task sees, the same with and without a server."""

import copy
import math
import subprocess
import sys

import pytest

from eagercy import errors
from eagercy.distribute import Coordinator, TaskState
from tests.distribute.harness import LONG
from tests.scripts import ROOT

ODD_TEXT = ["*", "a?", "[a]", "a b\r\n", "{x}", "a:b", "\\", "%2A", "é𝄞", "\0", "\udc80", "\U0010ffff"]


@pytest.fixture(params=["local", "server"])
def task(request, join, cleanup):
    return cleanup.enter_context(Coordinator.local()) if request.param == "local" else join(0, 1)


def has(task, key):
    try:
        task.get(key, timeout=0)
    except errors.DeadlineExceededError:
        return False
    return True


def test_values_keep_their_type(task):
    for i, value in enumerate(["", b"", "bé\udc80", b"s\xff\0", b"x" * 2**20]):
        task.insert(str(i), value)
        assert task.get(str(i)) == value


def test_insert_refuses_a_key_until_it_is_deleted(task):
    task.insert("key", "first")
    with pytest.raises(errors.AlreadyExistsError, match="'key'"):
        task.insert("key", "second")
    assert task.get("key") == "first"
    task.delete("key")
    task.delete("key")
    task.insert("key", "third")
    assert task.get("key") == "third"


def test_get_waits_for_another_thread(task, background):
    waiting = background(task.get, "key")
    with pytest.raises(errors.DeadlineExceededError, match="'key'.*0.05 s"):
        task.get("key", timeout=0.05)
    task.insert("key", "value")
    assert waiting.result(LONG) == "value"


@pytest.mark.parametrize(("target", "left"), [("d/", ["d", "d0", "dd/a", "x/d/a"]), ("d", ["d0", "dd/a", "x/d/a"])])
def test_delete_a_directory(task, target, left):
    keys = ["d", "d/", "d/a", "d/a/b", "d/\U0010ffff", "d0", "dd/a", "x/d/a"]
    for key in keys:
        task.insert(key, "")
    task.delete(target)
    assert [key for key in keys if has(task, key)] == left


def test_keys_are_text_and_never_patterns(task):
    keys = [f"{text}/key" for text in ODD_TEXT]
    for key in keys:
        task.insert(key, key)
    for i, text in enumerate(ODD_TEXT):
        task.barrier(text, 0)
        task.delete(f"{text}/")
        assert [task.get(key) for key in keys if has(task, key)] == keys[i + 1 :]


def test_an_error_ends_waits_and_leaves_keys_readable(task, background):
    assert task.task_states() == [TaskState(0, "running", None, None)]
    task.insert("kept", "value")
    waiting = background(task.get, "never")
    task.report_error(errors.DataLossError("bad shard"))
    task.report_error(errors.InternalError("later"))
    with pytest.raises(errors.AbortedError, match="Task 0 failed with DataLossError: bad shard") as caught:
        waiting.result(LONG)
    assert isinstance(caught.value.__cause__, errors.DataLossError)
    with pytest.raises(errors.AbortedError):
        task.barrier("end", LONG)
    [state] = task.task_states()
    assert (state.state, type(state.error), state.source_task) == ("failed", errors.DataLossError, 0)
    assert task.get("kept") == "value"


def test_close_ends_waits_and_later_calls(task, background):
    waiting = background(task.get, "never")
    with pytest.raises(TimeoutError):
        waiting.result(0.1)
    task.close()
    task.close()
    assert isinstance(waiting.exception(LONG), errors.CancelledError | errors.FailedPreconditionError)
    with pytest.raises(errors.FailedPreconditionError, match="closed"):
        task.insert("key", "value")


@pytest.mark.parametrize(
    ("method", "args", "text"),
    [
        ("insert", (b"key", ""), "key must be a str"),
        ("insert", ("key", 1), "str or bytes"),
        ("delete", ("",), "empty"),
        ("get", ("key", -1), "timeout"),
        ("get", ("key", math.nan), "timeout"),
        ("barrier", ("name", "1"), "timeout"),
        ("report_error", ("text",), "exception"),
    ],
)
def test_bad_arguments(method, args, text):
    with pytest.raises(errors.InvalidArgumentError, match=text):
        getattr(Coordinator.local(), method)(*args)


@pytest.mark.parametrize(
    ("args", "text"),
    [
        (("", 0, 1), "job"),
        (("job", 2, 2), "task_id must be from 0 to 1"),
        (("job", "0", 2), "task_id must be an integer"),
        (("job", 0, 0), "num_tasks"),
        (("job", 0, 1, 0), "heartbeat_timeout"),
        (("job", 0, 1, math.inf), "heartbeat_timeout"),
    ],
)
def test_bad_construction(tmp_path, args, text):
    with pytest.raises(errors.InvalidArgumentError, match=text):
        Coordinator(f"unix://{tmp_path}/s", *args)


def test_a_task_cannot_be_copied():
    with pytest.raises(TypeError, match="one in each task"):
        copy.copy(Coordinator.local())


def test_only_a_server_needs_the_extra(tmp_path):
    source = (
        "import sys; sys.modules['redis'] = None\n"
        "from eagercy.distribute import Coordinator\n"
        "Coordinator.local().barrier('start', 1); print('local works')\n"
        f"Coordinator('unix://{tmp_path}/s', 'job', 0, 1)"
    )
    done = subprocess.run([sys.executable, "-c", source], cwd=ROOT, capture_output=True, text=True, timeout=LONG)
    assert done.stdout == "local works\n"
    assert 'pip install ".[redis]"' in done.stderr
