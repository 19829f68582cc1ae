"""A process that runs functions on request, so that libraries share no threads, heap or crash."""

import multiprocessing
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any


class WorkerError(Exception):
    """The function raised, hung, or took its process down."""


def serve(connection: Connection) -> None:
    while True:
        try:
            function, args = connection.recv()
        except (EOFError, KeyboardInterrupt):
            return
        try:
            connection.send((function(*args), None))
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            connection.send((None, f"{type(error).__name__}: {error} ({place.filename}:{place.lineno})"))


class Process:
    """Starts on the first call, and again after a crash or a timeout."""

    def __init__(self, timeout: float = 120.0) -> None:
        self.timeout = timeout
        self._process = None

    def call(self, function: Callable, *args: Any) -> Any:
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._connection, theirs = context.Pipe()
            self._process = context.Process(target=serve, args=(theirs,), daemon=True)
            self._process.start()
            theirs.close()
        try:
            self._connection.send((function, args))
            if not self._connection.poll(self.timeout):
                self.close()
                raise WorkerError(f"no answer in {self.timeout:g} s")
            value, error = self._connection.recv()
        except (EOFError, OSError):
            self._process.join(5)
            status = self._process.exitcode
            self.close()
            raise WorkerError(f"the process ended with status {status}") from None
        if error is not None:
            raise WorkerError(error)
        return value

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._connection.close()
            self._process = None
