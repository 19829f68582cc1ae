"""One task's membership of a run of a job: joining it, sending heartbeats, and leaving."""

import contextlib
import threading
import time
import urllib.parse
import uuid
from typing import Any

from eagercy._distribute import script
from eagercy._distribute.backend import wait_cancelled
from eagercy._distribute.connection import Connection
from eagercy.errors import AlreadyExistsError, InvalidArgumentError, OpError, UnavailableError

# A run's keys outlive its last heartbeat by this many heartbeat timeouts.
RETENTION = 10


class Membership:
    """Runs the operations of `script` as one task of the right run."""

    def __init__(self, url: str, job: str, task_id: int, num_tasks: int, heartbeat_timeout: float) -> None:
        self.connection = Connection(url, socket_timeout=min(max(heartbeat_timeout, 2.0), 10.0))
        # The time between heartbeats and the longest blocking read, which has to end well within the socket's timeout.
        self._interval = min(heartbeat_timeout / 8, self.connection.socket_timeout / 4, 1.0)
        self._script = self.connection.script(script.SOURCE)
        self._job = job
        self._task_id = task_id
        # Quoting keeps one job's name from running into another's keys.
        self._latest_run_key = f"eagercy:{{{urllib.parse.quote(job, safe='', errors='surrogatepass')}}}".encode()
        self._token = uuid.uuid4().hex.encode()
        self._join_arguments = (num_tasks, round(heartbeat_timeout * 500), round(heartbeat_timeout * 1000 * RETENTION))
        self._stopped = threading.Event()
        self._leaving = False
        self._run_lock = threading.Lock()
        try:
            self._show_presence()
            self._run, self._provisional = self._join()
        except BaseException:
            self.connection.end_presence()
            self.connection.disconnect()
            raise
        self._heartbeat_thread = threading.Thread(target=self._send_heartbeats, name="eagercy-heartbeat", daemon=True)
        self._heartbeat_thread.start()

    def call(self, op: str, *args: Any) -> list[Any]:
        """Run one operation and return its reply."""
        try:
            reply = self._call_in_own_run(op, *args)
        finally:
            self._release_if_stopped()
        if reply[0] != b"gone":
            return reply
        if self._leaving:
            raise wait_cancelled()
        raise UnavailableError(
            f"The coordination server at {self.connection.address} no longer holds this run of job {self._job!r}: "
            "the server was restarted or flushed, or the keys expired"
        )

    def wait_for_change(self, cursor: bytes, seconds: float) -> None:
        """Block until the run changes after `cursor`, for at most `seconds` or one heartbeat interval."""
        try:
            self.connection.wait_for_event(self._keys(self._run)[-1], cursor, min(seconds, self._interval))
        finally:
            self._release_if_stopped()
        if self._leaving:
            raise wait_cancelled()

    def abandon(self) -> None:
        """Stop the heartbeats without leaving, so that the other tasks see a failure."""
        self._stopped.set()

    def leave(self) -> None:
        """Tell the other tasks that this one is done, if the server can still be reached."""
        self._leaving = True
        try:
            with self._run_lock, contextlib.suppress(OpError):
                self._send(self._run, "close")
        finally:
            # Only now: a task that is disconnected before it has closed looks killed.
            self._stopped.set()
        self._heartbeat_thread.join()
        self.connection.disconnect()

    def _release_if_stopped(self) -> None:
        if self._stopped.is_set():
            self.connection.disconnect()

    def _keys(self, run: bytes) -> list[bytes]:
        return [self._latest_run_key, *(b":".join((self._latest_run_key, run, key)) for key in script.RUN_KEYS)]

    def _send(self, run: bytes, op: str, *args: Any) -> list[Any]:
        reply: list[Any] = self._script(self._keys(run), [op, run, self._task_id, self._token, *args])
        return reply

    def _show_presence(self) -> None:
        self.connection.show_presence(self._latest_run_key + b":" + self._token)

    def _join(self) -> tuple[bytes, bool]:
        """Enter the job's latest run or begin the next. Returns the run, and whether it may be a finished one."""
        holder_heartbeats = set()
        while True:
            run = self.connection.get(self._latest_run_key) or b""
            status, *details = self._send(run, "join", *self._join_arguments) if run else [b"over"]
            if status == b"over":
                previous, run = run, uuid.uuid4().hex.encode()
                status, *details = self._send(run, "start", *self._join_arguments, previous)
            if status == b"joined":
                return run, bool(details[0])
            if status == b"mismatch":
                raise InvalidArgumentError(
                    f"Job {self._job!r} is running with num_tasks={int(details[0])}, "
                    f"but task {self._task_id} has num_tasks={self._join_arguments[0]}"
                )
            if status == b"taken":
                # A holder on a crashed machine looks connected. Only new heartbeats prove that it lives.
                holder_heartbeats.add(details[0])
                if len(holder_heartbeats) > 2:
                    raise AlreadyExistsError(f"Task {self._task_id} of job {self._job!r} is already running")
                time.sleep(self._interval)

    def _call_in_own_run(self, op: str, *args: Any) -> list[Any]:
        """Send an operation to this task's run.

        A task that joined a failed or empty run may be late for it, or the first of a rerun. So its membership is
        provisional: until one of its calls has had an outcome, it moves to any newer run.
        """
        if not self._provisional:
            return self._send(self._run, op, *args)
        with self._run_lock:
            latest = self.connection.get(self._latest_run_key)
            if self._provisional and latest and latest != self._run and not self._leaving:
                status, *details = self._send(latest, "join", *self._join_arguments)
                if status == b"joined":
                    previous, self._run, self._provisional = self._run, latest, bool(details[0])
                    self._send(previous, "close")
            reply = self._send(self._run, op, *args)
            if op != "heartbeat" and reply[0] != b"wait":
                self._provisional = False
            return reply

    def _send_heartbeats(self) -> None:
        while not self._stopped.wait(self._interval):
            # An outage may pass, and the task's own calls report it meanwhile.
            with contextlib.suppress(OpError):
                if self._call_in_own_run("heartbeat")[0] != b"gone":
                    self._show_presence()
        self.connection.end_presence()
        self.connection.disconnect()
