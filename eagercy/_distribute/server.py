"""A job held by a Valkey or Redis server."""

import math
import time
import weakref
from typing import Any

from eagercy._distribute.backend import TaskState, job_failed, key_timed_out, status_error
from eagercy._distribute.membership import Membership
from eagercy.errors import DeadlineExceededError, FailedPreconditionError

# The first byte of a stored value gives its type.
_TEXT, _BYTES = b"s", b"b"


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _decode(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


class ServerBackend:
    """Turns calls into the operations of `script`, and its replies into values and errors."""

    def __init__(self, url: str, job: str, task_id: int, num_tasks: int, heartbeat_timeout: float) -> None:
        self._member = Membership(url, job, task_id, num_tasks, heartbeat_timeout)
        self.address = self._member.connection.address
        # The heartbeat thread holds only the membership, so a coordinator that is dropped stops its heartbeats.
        weakref.finalize(self, self._member.abandon).atexit = False

    def insert(self, key: str, value: str | bytes) -> bool:
        data = _TEXT + _encode(value) if isinstance(value, str) else _BYTES + value
        return self._member.call("insert", _encode(key), data) == [b"ok"]

    def get(self, key: str, timeout: float) -> str | bytes:
        status, *details = self._wait("get", key, timeout)
        if status == b"timeout":
            raise key_timed_out(key, timeout)
        if status == b"others_closed":
            raise FailedPreconditionError(f"Key {key!r} was not inserted, and all other tasks have closed")
        data: bytes = details[0]
        return _decode(data[1:]) if data.startswith(_TEXT) else data[1:]

    def delete(self, key: str, directory: str) -> None:
        self._member.call("delete", _encode(key), _encode(directory))

    def barrier(self, name: str, timeout: float) -> None:
        status, *details = self._wait("barrier", name, timeout)
        if status == b"missing":
            raise DeadlineExceededError(
                f"Barrier {name!r} was not reached in time; missing tasks: {_decode(details[0])}"
            )

    def report_error(self, code: int, message: str) -> None:
        self._member.call("report", code, _encode(self._member.connection.redact(message)))

    def task_states(self) -> list[TaskState]:
        states = []
        for task_id, (state, *failure) in enumerate(self._member.call("states")[1:]):
            if failure:
                code, message, source = failure
                states.append(TaskState(task_id, "failed", status_error(int(code), _decode(message)), int(source)))
            else:
                states.append(TaskState(task_id, state.decode()))
        return states

    def close(self) -> None:
        self._member.leave()

    def _wait(self, op: str, name: str, timeout: float) -> list[Any]:
        """Repeat `op` until it has an outcome. The server decides on a timeout too, so that all tasks agree."""
        deadline = time.monotonic() + timeout
        wait_mode = {0: "poll", math.inf: "forever"}.get(timeout, "timed")
        while (reply := self._member.call(op, _encode(name), wait_mode))[0] == b"wait":
            self._member.wait_for_change(reply[1], max(0.0, deadline - time.monotonic()))
            if time.monotonic() >= deadline:
                wait_mode = "expired"
        if reply[0] == b"failed":
            _, task_id, code, message = reply
            raise job_failed(int(task_id), status_error(int(code), _decode(message)))
        return reply
