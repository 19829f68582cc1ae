"""The process's context, and the functions that set its switches."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator
from typing import Any

from eagercy._base.locks import new_lock
from eagercy._devices import scope, switches
from eagercy._devices.names import HOST_NAME
from eagercy._ext.program.interpreter import get_fusion_default, set_fusion_default
from eagercy.errors import NotFoundError

_changing = new_lock()
_SALT = int.from_bytes(os.urandom(5))


def _update_switch(name: str, change: Callable[[Any], Any]) -> None:
    with _changing:
        setattr(switches, name, change(getattr(switches, name)))
        scope.publish_switches()


@contextlib.contextmanager
def _collecting(name: str) -> Iterator[list[Any]]:
    log: list[Any] = []
    _update_switch(name, lambda logs: (*logs, log))
    try:
        yield log
    finally:
        _update_switch(name, lambda logs: tuple(other for other in logs if other is not log))


class Context:
    """The state that all threads of the process share. `context()` returns the only instance."""

    __slots__ = ()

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
        return _collecting("op_logs")

    def collect_graphs(self) -> contextlib.AbstractContextManager[list[dict[str, Any]]]:
        """Return a context manager that yields a list, which gets the `function_def()` of each traced call."""
        return _collecting("graph_logs")

    def function_def(self, name: str) -> dict[str, Any]:
        """Return the graph of the live concrete function with this `name`, as plain data."""
        from eagercy._function.concrete import library

        function = library.get(name)
        if function is None:
            raise NotFoundError(f"There is no traced function named {name!r}; a concrete function has its own `name`")
        return function.function_def()

    def list_function_names(self) -> list[str]:
        """Return the names of the concrete functions that are alive."""
        from eagercy._function.concrete import library

        return sorted(library)

    @property
    def run_ops_as_functions(self) -> bool:
        """Whether each built-in op without state runs as a cached traced function of that one op."""
        return switches.run_ops_as_functions

    @run_ops_as_functions.setter
    def run_ops_as_functions(self, enabled: bool) -> None:
        _update_switch("run_ops_as_functions", lambda _: bool(enabled))

    @property
    def jit_rewrite(self) -> bool:
        """Whether functions with `jit_compile=None` fuse elementwise ops."""
        return get_fusion_default()

    @jit_rewrite.setter
    def jit_rewrite(self, enabled: bool) -> None:
        set_fusion_default(enabled)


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
    """Choose whether every thread's ops log their device, at level INFO, to the logger `eagercy.placement`.

    If logging is not set up, the lines go to standard error.
    """
    if enabled and switches.logger.level == logging.NOTSET:
        switches.logger.setLevel(logging.INFO)
    _update_switch("log_placement", lambda _: bool(enabled))


def get_log_device_placement() -> bool:
    """Return whether placement is logged."""
    return switches.log_placement
