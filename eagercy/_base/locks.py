"""Locks that a forked child can use. Only the forking thread goes on there, so no other will release what it held."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_locks: weakref.WeakSet[Any] = weakref.WeakSet()


def renew_after_fork(lock: T) -> T:
    """Have a lock of `threading` come free in a forked child, unless the forking thread can take it. Returns it."""
    _locks.add(lock)
    return lock


def new_lock() -> threading.RLock:
    """Return a reentrant lock that is safe across a fork."""
    return renew_after_fork(threading.RLock())


def _after_fork() -> None:
    for lock in list(_locks):
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()  # As `logging` does with its own.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

_bookkeeping = new_lock()
_waiting: dict[int, Callable[[], int | None]] = {}  # By thread: what tells which other thread it waits for now.
_RECHECK_SECONDS = 0.05


@contextlib.contextmanager
def waiting_for(blocker: Callable[[], int | None]) -> Iterator[None]:
    """Return the context in which this thread cannot go on before the thread that `blocker` names does."""
    thread = threading.get_ident()
    try:
        _waiting[thread] = blocker
        yield
    finally:
        _waiting.pop(thread, None)


class DeadlockFreeLock:
    """A lock for calling users' code, which may take others of its kind in any order, or wait for a queued op.

    A thread enters without the lock if the owner waits, directly or not, for this thread. The owner cannot go on until
    this thread is done, so that is no different from the owner's entering again.
    """

    def __init__(self) -> None:
        self._lock = new_lock()
        self._owner: int | None = None

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Return the context in which no other thread runs under this lock."""
        thread = threading.get_ident()
        if self._owner == thread:
            yield
            return
        try:
            with waiting_for(lambda: self._owner):
                # The owner may begin to wait for this thread at any time.
                while not self._enters_again(thread):
                    if self._lock.acquire(timeout=_RECHECK_SECONDS):
                        self._owner = thread
            yield
        finally:
            if self._owner == thread:
                self._owner = None
            with contextlib.suppress(RuntimeError):  # This thread did not take it.
                self._lock.release()

    def _enters_again(self, thread: int) -> bool:
        with _bookkeeping:
            owner = self._owner
            for _ in range(len(_waiting)):
                if owner is None or owner == thread or (blocker := _waiting.get(owner)) is None:
                    break
                owner = blocker()
            if owner == thread:
                _waiting.pop(thread, None)  # Or another thread of the cycle would enter too.
            return owner == thread


class cached_property(Generic[T]):
    """As in `functools`, where before Python 3.12 all instances share one lock, which a fork can leave held."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
