"""A thread's open device scopes, executors and cancellation managers, gathered in one `DeviceHandler`.

That handler stands outermost, so a tracer sees an op first, and different kinds of scope may nest in any order.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

from eagercy._devices import switches
from eagercy._devices.base import Device, RunOptions
from eagercy._devices.placement import DeviceHandler
from eagercy._ext.dispatch.thread import handlers, pop_handler, push_handler, share_handler
from eagercy._ext.value.tensor import Tensor


class _OpenScopes(threading.local):
    def __init__(self) -> None:
        self.entries: list[tuple[object, DeviceHandler, tuple[str, Any]]] = []


_open = _OpenScopes()


@functools.cache
def _shared_handler() -> DeviceHandler:
    """The handler of threads with no scope of their own. It never gets entries or tickets."""
    return DeviceHandler()


def _innermost_handler() -> DeviceHandler | None:
    return next((handler for handler in reversed(handlers()) if type(handler) is DeviceHandler), None)


def current_options() -> RunOptions:
    """Return what this thread's scopes ask for."""
    return (_innermost_handler() or _shared_handler()).options


def enter(owner: object, field: str, value: Any) -> None:
    """Set one field of this thread's options, until `leave(owner)`."""
    handler = _innermost_handler()
    if handler is None or handler is _shared_handler():
        pop_handler(_shared_handler())
        handler = DeviceHandler()
        push_handler(handler, outermost=True)
    entry = (field, value)
    handler.entries.append(entry)
    handler.refresh()
    _open.entries.append((owner, handler, entry))


def leave(owner: object) -> None:
    """Undo this thread's latest `enter(owner, ...)`. Scopes may end in any order."""
    positions = [i for i, (entered, _, _) in enumerate(_open.entries) if entered is owner]
    if not positions:
        raise RuntimeError(f"This thread is not in the scope of {owner!r}")
    _, handler, entry = _open.entries.pop(positions[-1])
    handler.entries = [other for other in handler.entries if other is not entry]
    handler.refresh()
    remove_idle_handler()


@contextlib.contextmanager
def on_device(device: Device) -> Iterator[None]:
    """Run this thread's ops on `device`."""
    owner = object()
    enter(owner, "device", device)
    try:
        yield
    finally:
        leave(owner)


def place_traced_variable(tensor: Tensor) -> Tensor:
    """Place a variable that is made while a tracer hides this thread's scopes."""
    with_device = [handler for _, handler, (field, _) in _open.entries if field == "device"]
    return with_device[-1].place(tensor, True) if with_device else tensor


def remove_idle_handler() -> None:
    """Remove this thread's handler, if nothing needs it. Other threads do so at their next op."""
    handler = _innermost_handler()
    if handler is not None and handler.is_idle():
        pop_handler(handler)


def publish_switches() -> None:
    """Call after changing a switch on which `switches.intercepting` depends."""
    share_handler(_shared_handler() if switches.intercepting() else None)
    remove_idle_handler()
