"""The process's context, and the functions that set its switches."""

from __future__ import annotations

import contextlib
import logging
import os
import threading
from collections.abc import Iterator
from typing import Any

from eagercy._runtime import scope, switches
from eagercy._runtime.names import HOST_NAME

_changing = threading.Lock()
_SALT = int.from_bytes(os.urandom(5))


@contextlib.contextmanager
def _filling(switch: str) -> Iterator[list[Any]]:
    log: list[Any] = []
    with _changing:
        setattr(switches, switch, (*getattr(switches, switch), log))
        scope.publish_switches()
    try:
        yield log
    finally:
        with _changing:
            setattr(switches, switch, tuple(other for other in getattr(switches, switch) if other is not log))
            scope.publish_switches()


class Context:
    """The state that all threads of the process share. `context()` returns the only instance."""

    @property
    def id(self) -> int:
        """A positive number that differs between processes, forked ones included."""
        return _SALT << 23 | os.getpid()

    @property
    def host_address_space(self) -> str:
        """The job, replica and task with which the names of this process's devices begin."""
        return str(HOST_NAME).partition("/device:")[0]

    def executed_ops(self) -> contextlib.AbstractContextManager[list[str]]:
        """Return a context manager that yields a list, which gets the name of each op that any thread starts."""
        return _filling("op_logs")


_context = Context()


def context() -> Context:
    """Return the process's context."""
    return _context


def set_soft_device_placement(enabled: bool) -> None:
    """Choose whether a missing GPU, and an op that a device lacks, fall back on the host (the default) or raise."""
    switches.soft_placement = bool(enabled)


def get_soft_device_placement() -> bool:
    """Return whether soft placement is on."""
    return switches.soft_placement


def set_log_device_placement(enabled: bool) -> None:
    """Choose whether every thread's ops log their device, at level INFO, to the logger `eagercy.placement`."""
    if enabled and switches.logger.level == logging.NOTSET:
        switches.logger.setLevel(logging.INFO)
    with _changing:
        switches.log_placement = bool(enabled)
        scope.publish_switches()


def get_log_device_placement() -> bool:
    """Return whether placement is logged."""
    return switches.log_placement
