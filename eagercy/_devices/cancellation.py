"""Cancelling ops that are queued or looping, and telling others of it."""

import itertools
import threading
import weakref
from collections.abc import Callable
from typing import Any

from eagercy._base.locks import new_lock
from eagercy._devices import scope
from eagercy._devices.base import OpQueue
from eagercy.errors import AlreadyExistsError, InvalidArgumentError


class CancellationManager(scope.OptionScope):
    """A context manager whose ops any thread can cancel, once and for good.

    They then end with `CancelledError`: those that are queued, traced loops that are running, and any started later. A
    kernel that has begun runs to its end.
    """

    def __init__(self) -> None:
        self._lock = new_lock()
        self._tokens = itertools.count()
        self._callbacks: dict[int, Callable[[], object]] = {}
        self._executors: weakref.WeakSet[OpQueue] = weakref.WeakSet()
        self._requested = False
        self._canceller: int | None = None
        self._done = threading.Event()

    def _opening(self) -> tuple[Any, ...]:
        return scope.opening("managers", self, self)

    @property
    def is_cancelled(self) -> bool:
        """Whether `start_cancel` has run every callback."""
        return self._done.is_set()

    @property
    def is_cancelling(self) -> bool:
        """Whether `start_cancel` is running the callbacks."""
        return self._requested and not self._done.is_set()

    def start_cancel(self) -> None:
        """Cancel the ops and run each callback on this thread. A second call does nothing.

        If callbacks raise, the rest still run, and then the first exception is raised.
        """
        with self._lock:
            if self._requested:
                return
            self._requested, self._canceller = True, threading.get_ident()
            callbacks, self._callbacks = self._callbacks, {}
            executors = list(self._executors)
        errors = []
        try:
            for executor in executors:
                executor._drop_cancelled()
            for callback in callbacks.values():
                try:
                    callback()
                except Exception as error:
                    errors.append(error)
        finally:
            self._done.set()
        if errors:
            raise errors[0]

    def _add_executor(self, executor: OpQueue) -> None:
        with self._lock:
            self._executors.add(executor)

    def get_token(self) -> int:
        """Return a new token, under which to register one callback."""
        return next(self._tokens)

    def register_callback(self, token: int, fn: Callable[[], object]) -> bool:
        """Have `fn()` called on cancellation. If that has begun, return False and never call it."""
        if not isinstance(token, int):
            raise InvalidArgumentError(f"A token must come from get_token, unlike {token!r}")
        if not callable(fn):
            raise TypeError(f"fn must be callable, not {fn!r}")
        with self._lock:
            if self._requested:
                return False
            if token in self._callbacks:
                raise AlreadyExistsError(f"Token {token} already has a callback; get a new one from get_token")
            self._callbacks[token] = fn
            return True

    def deregister_callback(self, token: int) -> bool:
        """Remove a callback. If cancellation has begun, wait until all callbacks have run and return False.

        Called from a callback, it does not wait.
        """
        if self.try_deregister_callback(token):
            return True
        if self._canceller != threading.get_ident():
            self._done.wait()
        return False

    def try_deregister_callback(self, token: int) -> bool:
        """Remove a callback. If cancellation has begun, return False at once, though the callback may be running."""
        with self._lock:
            self._callbacks.pop(token, None)
            return not self._requested
