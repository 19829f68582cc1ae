"""`Coordinator`: argument checks and lifecycle, over either backend."""

import contextlib
import math
import numbers
import os
import threading
from types import TracebackType
from typing import Self

from eagercy._distribute.backend import Backend, TaskState
from eagercy._distribute.local import LocalBackend
from eagercy.errors import (
    UNKNOWN,
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    OpError,
    _BadTypeError,
)

MAX_TASKS = 100_000
MIN_HEARTBEAT_TIMEOUT = 0.1
MAX_HEARTBEAT_TIMEOUT = 1e6


class Coordinator:
    """One task's link to the other tasks of a job: shared keys, barriers and failure reports.

    `url` names a Valkey or Redis 7 server (`redis://`, `rediss://` for TLS, or `unix://`) and needs the `redis` extra.
    Each of the job's `num_tasks` tasks makes one coordinator with its own `task_id`, from 0, in any order. A task that
    is silent for `heartbeat_timeout` seconds has failed. Threads may share a coordinator; processes may not.

    End with `close()`, or use a `with` block, which also reports an exception that leaves it.

    It connects at once, and does not wait for other tasks. Keys, barrier names and job names are any non-empty text,
    and values are `str` or `bytes`. A timeout of None has no limit. Waiting tasks notice a failure within an eighth of
    their own `heartbeat_timeout`, or a second if that is less. After a restart of the server, the heartbeat timeouts
    start again when the first task reconnects.
    """

    def __init__(self, url: str, job: str, task_id: int, num_tasks: int, heartbeat_timeout: float = 10.0) -> None:
        from eagercy._distribute.server import ServerBackend  # keeps its imports out of `import eagercy`

        _check_text("url", url)
        _check_text("job", job)
        num_tasks = _check_integer("num_tasks", num_tasks, 1, MAX_TASKS)
        task_id = _check_integer("task_id", task_id, 0, num_tasks - 1)
        seconds = _check_seconds("heartbeat_timeout", heartbeat_timeout, MIN_HEARTBEAT_TIMEOUT, MAX_HEARTBEAT_TIMEOUT)
        backend = ServerBackend(url, job, task_id, num_tasks, seconds)
        self._attach(backend, backend.address, job, task_id, num_tasks)

    @classmethod
    def local(cls) -> Self:
        """A coordinator for a job of one task, which needs no server and no extra."""
        self = cls.__new__(cls)
        self._attach(LocalBackend(), "this process", "local", 0, 1)
        return self

    def _attach(self, backend: Backend, address: str, job: str, task_id: int, num_tasks: int) -> None:
        self._backend = backend
        self._address = address
        self._job = job
        self._task_id = task_id
        self._num_tasks = num_tasks
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._barriers: set[str] = set()
        self._closed = False

    @property
    def job(self) -> str:
        """The job's name."""
        return self._job

    @property
    def task_id(self) -> int:
        """This task's number, from 0."""
        return self._task_id

    @property
    def num_tasks(self) -> int:
        """The number of tasks in the job."""
        return self._num_tasks

    def insert(self, key: str, value: str | bytes) -> None:
        """Store `value` for all tasks. Raises `AlreadyExistsError` if `key` has a value."""
        _check_text("key", key)
        if not isinstance(value, str | bytes):
            raise _BadTypeError(f"value must be str or bytes, got {type(value).__name__}")
        if not self._open().insert(key, value):
            raise AlreadyExistsError(f"Key {key!r} already exists; delete it first to replace it")

    def get(self, key: str, timeout: float | None = None) -> str | bytes:
        """Wait until `key` has a value and return it, with the type that it was inserted with.

        Raises `DeadlineExceededError` after `timeout` seconds, and `AbortedError` if a task fails first.
        """
        _check_text("key", key)
        return self._open().get(key, _check_timeout(timeout))

    def delete(self, key: str) -> None:
        """Remove `key` and all keys under `key/`. With `"dir/"`, the key `"dir"` stays. A missing key is no error."""
        _check_text("key", key)
        self._open().delete(key, key if key.endswith("/") else f"{key}/")

    def barrier(self, name: str, timeout: float | None) -> None:
        """Wait until every task has called `barrier` with this name as often as this task has.

        Once any task's `timeout` passes, all get a `DeadlineExceededError` that lists the missing tasks, and so do
        those when they arrive. Raises `AbortedError` if a task fails first.
        """
        _check_text("name", name)
        seconds = _check_timeout(timeout)
        backend = self._open()
        with self._lock:
            if name in self._barriers:
                raise FailedPreconditionError(f"Another thread of this task is already waiting at barrier {name!r}")
            self._barriers.add(name)
        try:
            backend.barrier(name, seconds)
        finally:
            self._barriers.discard(name)

    def report_error(self, error: BaseException) -> None:
        """Mark this task as failed, which ends all present and future waits of the job with `AbortedError`.

        A task's first error is kept. One that is not an `OpError` reaches the others as an `UnknownError`.
        """
        if not isinstance(error, BaseException):
            raise _BadTypeError(f"error must be an exception, got {type(error).__name__}")
        if isinstance(error, OpError):
            self._open().report_error(error.error_code, error.message)
        else:
            self._open().report_error(UNKNOWN, f"{type(error).__name__}: {error}")

    def task_states(self) -> list[TaskState]:
        """The state of every task, in the order of their ids."""
        return self._open().task_states()

    def close(self) -> None:
        """Leave the job. Waits in other threads end with `CancelledError`. Safe to repeat, and with a lost server."""
        if self._pid != os.getpid():
            return  # a forked child must not close its parent's task
        with self._lock:
            was_closed, self._closed = self._closed, True
        if not was_closed:
            self._backend.close()

    def __enter__(self) -> Self:
        self._open()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if error is not None and not (isinstance(error, SystemExit) and error.code in (None, 0)):
                with contextlib.suppress(OpError):  # a lost server must not hide the caller's own exception
                    self.report_error(error)
        finally:
            self.close()

    def __repr__(self) -> str:
        closed = ", closed" if self._closed else ""
        return (
            f"<Coordinator: task {self._task_id} of {self._num_tasks} in job {self._job!r} at {self._address}{closed}>"
        )

    def __reduce__(self) -> str:
        raise TypeError("A Coordinator cannot be pickled or copied; make one in each task")

    def _open(self) -> Backend:
        if self._closed:
            raise FailedPreconditionError("The coordinator is closed")
        if self._pid != os.getpid():
            raise FailedPreconditionError("A coordinator cannot be used after a fork; make one in each process")
        return self._backend


# These checks give the type of a wrong argument and not its value, which could be a misplaced URL.


def _check_text(name: str, value: object) -> None:
    if not isinstance(value, str):
        raise _BadTypeError(f"{name} must be a str, got {type(value).__name__}")
    if not value:
        raise InvalidArgumentError(f"{name} cannot be empty")


def _check_integer(name: str, value: object, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise _BadTypeError(f"{name} must be an integer, got {type(value).__name__}")
    if not low <= int(value) <= high:
        raise InvalidArgumentError(f"{name} must be from {low} to {high}, got {value}")
    return int(value)


def _check_seconds(name: str, value: object, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise _BadTypeError(f"{name} must be a number of seconds, got {type(value).__name__}")
    if not low <= float(value) <= high:
        raise InvalidArgumentError(f"{name} must be from {low:g} to {high:g} seconds, got {value}")
    return float(value)


def _check_timeout(timeout: object) -> float:
    return math.inf if timeout is None else _check_seconds("timeout", timeout, 0, math.inf)
