"""A thread's open device scopes, executors and cancellation managers, gathered in one `DeviceHandler`.

That handler stands outermost, so a tracer sees an op first, and different kinds of scope may nest in any order.
"""

import functools
from typing import Any

from eagercy._devices import switches
from eagercy._devices.base import Device, RunOptions
from eagercy._devices.placement import DeviceHandler
from eagercy._ext.dispatch.handler import Scope, innermost
from eagercy._ext.dispatch.thread import share_handler, withdraw


@functools.cache
def _shared_handler() -> DeviceHandler:
    """The handler of threads with no scope of their own. It never gets entries or tickets."""
    return DeviceHandler()


def current_options() -> RunOptions:
    """Return what this thread's scopes ask for."""
    return (innermost(DeviceHandler) or _shared_handler()).options


def opening(field: str, value: Any, result: Any = None) -> tuple[DeviceHandler, tuple[str, Any], Any]:
    """Return what a `Scope` needs in order to set one field of this thread's options."""
    handler = innermost(DeviceHandler)
    if handler is None or handler is _shared_handler():
        handler = DeviceHandler()
    return handler, (field, value), result


class OptionScope(Scope):
    """The base of the context managers that set a field of the options. They may end in any order."""

    def _closed(self) -> None:
        remove_idle_handler()


class on_device(OptionScope):
    """Runs this thread's ops on a device."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def _opening(self) -> tuple[Any, ...]:
        return opening("device", self._device)


def remove_idle_handler() -> None:
    """Remove this thread's handler, if nothing needs it. Other threads do so at their next op."""
    handler = innermost(DeviceHandler)
    if handler is not None and handler.is_idle():
        withdraw(handler)


def publish_switches() -> None:
    """Call after changing a switch on which `switches.intercepting` depends."""
    share_handler(_shared_handler() if switches.intercepting() else None)
    remove_idle_handler()
