"""The interface of a backend, which stores a job's state, and the errors that backends share."""

from typing import Literal, NamedTuple, Protocol

from eagercy.errors import AbortedError, CancelledError, DeadlineExceededError, OpError, UnknownError

State = Literal["not_started", "running", "closed", "failed"]


class TaskState(NamedTuple):
    """One task of a job. A failed task has an `error`, and `source_task` is the task where that failure began.

    `state` is "not_started", "running", "closed" or "failed".
    """

    task_id: int
    state: State
    error: OpError | None = None
    source_task: int | None = None


class Backend(Protocol):
    """One task's access to its job. Arguments are already checked; a wait without a limit has an infinite timeout."""

    def insert(self, key: str, value: str | bytes) -> bool:
        """Store the value and return True, unless the key exists."""

    def get(self, key: str, timeout: float) -> str | bytes:
        """Wait for the key."""

    def delete(self, key: str, directory: str) -> None:
        """Remove `key` and every key that starts with `directory`."""

    def barrier(self, name: str, timeout: float) -> None:
        """Wait for all tasks."""

    def report_error(self, code: int, message: str) -> None:
        """Fail this task, unless it has failed already."""

    def task_states(self) -> list[TaskState]:
        """Describe every task."""

    def close(self) -> None:
        """Leave the job and end this task's waits."""


def status_error(code: int, message: str) -> OpError:
    """Rebuild a reported error from its status code."""
    classes = (cls for cls in OpError.__subclasses__() if cls.__module__ == OpError.__module__)
    return next((cls for cls in classes if cls.error_code == code), UnknownError)(message)


def job_failed(task_id: int, cause: OpError) -> AbortedError:
    """The error that ends a wait because of `cause` in task `task_id`."""
    error = AbortedError(f"Task {task_id} failed with {type(cause).__name__}: {cause}")
    error.__cause__ = cause
    return error


def key_timed_out(key: str, timeout: float) -> DeadlineExceededError:
    """The error for a key that did not come in time."""
    return DeadlineExceededError(f"Key {key!r} was not inserted within {timeout:g} s")


def wait_cancelled() -> CancelledError:
    """The error for a call that another thread's `close` cut short."""
    return CancelledError("The coordinator was closed during this call")
