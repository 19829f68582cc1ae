"""The handler that gathers a thread's open device scopes, executors and cancellation managers.

It stands outermost, so a tracer sees an op first, and different kinds of scope may nest in any order.
"""

from __future__ import annotations

import functools
import threading
from typing import Any

from eagercy._devices import calls, placement, switches
from eagercy._devices.remotes import Concrete, resolved
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.thread import callbacks, handlers, is_recording, pop_handler, push_handler, share_handler
from eagercy._ext.foreign.hooks import as_result, renamed, runs_inline
from eagercy._ext.value.tensor import Tensor, proxy_of


class Scope:
    """Runs ops as its `setting` says. As a context manager it carries a setting into a kernel that runs ops."""

    def __init__(self, base: placement.Setting | None = None) -> None:
        self.carried = base is not None
        base = base or placement.Setting()
        self.fences = {} if base.fences is None else base.fences
        self.base = self.setting = base._replace(fences=self.fences)
        self.entries: list[tuple[str, Any]] = []

    def __enter__(self) -> None:
        push_handler(self)

    def __exit__(self, *exception: object) -> None:
        pop_handler(self)

    def refresh(self) -> None:
        """Work out the setting after `entries` has changed."""
        fields: dict[str, Any] = dict(self.entries)
        fields["managers"] = (*self.base.managers, *(value for field, value in self.entries if field == "managers"))
        self.setting = self.base._replace(**fields)

    def is_idle(self) -> bool:
        """Return whether ops would run just the same without this handler."""
        for worker, ticket in list(self.fences.items()):
            if worker.finished >= ticket:
                del self.fences[worker]
        return not (self.entries or self.fences or self.carried or switches.intercepting())

    def execute(self, op: Op, inputs: list[Tensor]) -> Any:
        """Queue an op, or run it."""
        if not self.entries and self.is_idle():
            return NotImplemented
        setting, definition = self.setting, op._definition
        setting.check_cancelled(op)
        for log in switches.op_logs:
            log.append(definition.name)
        if runs_inline(op) and is_recording():
            # Tapes belong to this thread, so the body runs here. Each op in it is placed and queued on its own.
            return as_result(op, placement.run_kernel(op, inputs, setting))
        return as_result(op, self._start(op, inputs))

    def call(self, function: Any, inputs: list[Tensor]) -> list[Tensor] | None:
        """Queue or run a concrete function as a whole, or return None to have its ops dispatched one by one."""
        if not self.entries or is_recording() or callbacks():
            return None
        op = calls.as_op(function)
        self.setting.check_cancelled(op)
        return [renamed(tensor) for tensor in self._start(op, inputs)]

    def _start(self, op: Op, inputs: list[Tensor]) -> list[Tensor]:
        setting = self.setting
        if setting.executor is not None and setting.executor._queues_here():
            return setting.executor._submit(op, inputs, setting)
        if self.fences and op._definition.stateful and op._definition.name not in placement.PYTHON_OPS:
            self.wait_for_stateful_ops()
        return placement.run(op, inputs, setting)

    def wait_for_stateful_ops(self) -> None:
        """Keep program order with what this thread has queued, even after it has left the executor."""
        for worker, ticket in list(self.fences.items()):
            worker.wait_for(ticket)

    def place(self, tensor: Tensor, variable: bool) -> Tensor:
        """Put a new constant, or the first value of a variable, on the scope's device."""
        device, remote = self.setting.device, proxy_of(tensor)
        if device is None or not (remote is None or isinstance(remote, Concrete)):
            return tensor
        return device._take(resolved(tensor)) if variable else device._take_new(tensor)


class _Open(threading.local):
    def __init__(self) -> None:
        self.entries: list[tuple[object, Scope, tuple[str, Any]]] = []


_open = _Open()


@functools.cache
def _shared() -> Scope:
    """The handler of threads with no scope of their own. It never gets entries or fences."""
    return Scope()


def _innermost() -> Scope | None:
    return next((handler for handler in reversed(handlers()) if type(handler) is Scope), None)


def current_setting() -> placement.Setting:
    """Return what this thread's scopes ask for."""
    return (_innermost() or _shared()).setting


def enter(owner: object, field: str, value: Any) -> None:
    """Set one field of this thread's setting, until `leave(owner)`."""
    scope = _innermost()
    if scope is None or scope is _shared():
        pop_handler(_shared())
        scope = Scope()
        push_handler(scope, outermost=True)
    entry = (field, value)
    scope.entries.append(entry)
    scope.refresh()
    _open.entries.append((owner, scope, entry))


def leave(owner: object) -> None:
    """Undo this thread's latest `enter(owner, ...)`. Scopes may end in any order."""
    places = [i for i, (entered, _, _) in enumerate(_open.entries) if entered is owner]
    if not places:
        raise RuntimeError(f"This thread is not in the scope of {owner!r}")
    _, scope, entry = _open.entries.pop(places[-1])
    scope.entries = [other for other in scope.entries if other is not entry]
    scope.refresh()
    retire()


def place_traced_variable(tensor: Tensor) -> Tensor:
    """Place a variable that is made while a tracer hides this thread's scopes."""
    scopes: list[Scope] = [scope for _, scope, (field, _) in _open.entries if field == "device"]
    return scopes[-1].place(tensor, True) if scopes else tensor


def retire() -> None:
    """Give this thread the default path back, if nothing needs its scope. Other threads do so at their next op."""
    scope = _innermost()
    if scope is not None and scope.is_idle():
        pop_handler(scope)


def publish_switches() -> None:
    """Call after changing a switch on which `switches.intercepting` depends."""
    share_handler(_shared() if switches.intercepting() else None)
    retire()
