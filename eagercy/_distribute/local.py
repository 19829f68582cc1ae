"""A job of one task, held in this process."""

import threading

from eagercy._distribute.backend import TaskState, job_failed, key_timed_out, status_error, wait_cancelled


class LocalBackend:
    """Behaves as a server would for a single task, whose threads may wait for each other's keys."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._values: dict[str, str | bytes] = {}
        self._failure: tuple[int, str] | None = None
        self._closed = False

    def insert(self, key: str, value: str | bytes) -> bool:
        with self._changed:
            if key in self._values:
                return False
            self._values[key] = value
            self._changed.notify_all()
            return True

    def get(self, key: str, timeout: float) -> str | bytes:
        with self._changed:
            self._changed.wait_for(
                lambda: key in self._values or self._failure or self._closed, min(timeout, threading.TIMEOUT_MAX)
            )
            if key in self._values:
                return self._values[key]
            self._raise_if_over()
        raise key_timed_out(key, timeout)

    def delete(self, key: str, directory: str) -> None:
        with self._changed:
            self._values.pop(key, None)
            for name in [name for name in self._values if name.startswith(directory)]:
                del self._values[name]

    def barrier(self, name: str, timeout: float) -> None:
        self._raise_if_over()

    def report_error(self, code: int, message: str) -> None:
        with self._changed:
            self._failure = self._failure or (code, message)
            self._changed.notify_all()

    def task_states(self) -> list[TaskState]:
        if self._failure:
            return [TaskState(0, "failed", status_error(*self._failure), 0)]
        return [TaskState(0, "running")]

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _raise_if_over(self) -> None:
        if self._closed:
            raise wait_cancelled()
        if self._failure:
            raise job_failed(0, status_error(*self._failure))
