"""Shorten the interpreter's switch interval while a worker has jobs.

A worker needs the GIL before and after each kernel. Beside a busy Python thread it waits a whole interval each time,
5 ms by default, which is longer than most kernels and would leave little to overlap.
"""

import sys

from eagercy._base.locks import new_lock

_SHORT = 2e-4
_lock = new_lock()
_holders: set[int] = set()
_saved_interval = _our_interval = 0.0


def shorten(holder: object) -> None:
    """Keep the interval short until `restore(holder)`."""
    global _saved_interval, _our_interval
    with _lock:
        if not _holders:
            _saved_interval = sys.getswitchinterval()
            _set(min(_saved_interval, _SHORT))
            _our_interval = sys.getswitchinterval()
        _holders.add(id(holder))


def restore(holder: object) -> None:
    """Put the interval back after the last holder, unless the program has set its own meanwhile."""
    with _lock:
        _holders.discard(id(holder))
        if not _holders and sys.getswitchinterval() == _our_interval:
            _set(_saved_interval)


def _set(seconds: float) -> None:
    # The interpreter truncates to microseconds, so a value that it reported could come back one less.
    sys.setswitchinterval(seconds + 5e-7)
