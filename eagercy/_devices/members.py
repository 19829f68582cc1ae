"""The runtime's names on tensors and at the top level. The rest of the runtime is imported when one is first used."""

from __future__ import annotations

import importlib
from typing import Any

from eagercy._ext.dispatch.handler import Scope
from eagercy._ext.value.tensor import TensorLike


class device(Scope):
    """A context manager in which this thread's ops run, and its new constants and variables live, on one device.

    `device_name` is a full or partial name, whose open parts come from the enclosing scope, or a device. None undoes
    the enclosing scopes. With soft placement, a GPU or TPU that is missing means `CPU:0`.

    >>> with ec.device("CPU:0"):
    ...     x = ec.ones([2])
    >>> x.device
    '/job:localhost/replica:0/task:0/device:CPU:0'
    """

    def __init__(self, device_name: Any) -> None:
        self._target = device_name

    def _opening(self) -> tuple[Any, ...]:
        from eagercy._devices import devices, scope

        found = outer = scope.current_options().device
        if self._target != "":
            found = None if self._target is None else devices.find(self._target, outer, soft=True)
        return scope.opening("device", found)

    def _closed(self) -> None:
        from eagercy._devices import scope

        scope.remove_idle_handler()


def _queries() -> Any:
    return importlib.import_module("eagercy._devices.queries")


def device_name(self: TensorLike) -> str:
    """The full name of the device that holds the value."""
    return str(_queries().name_of(self))


def backing_device(self: TensorLike) -> str:
    """The full name of the device whose memory has the data. For a shape made on a GPU, that is the host."""
    return str(_queries().name_of(self, backing=True))


def device_type(self: TensorLike) -> Any:
    """The type of the device, such as "CPU"."""
    return _queries().name_of(self).type


def device_id(self: TensorLike) -> Any:
    """The number of the device among those of its type."""
    return _queries().name_of(self).number


def to_device(self: TensorLike, name: Any, *, stream: None = None) -> Any:
    """Return the value on another device. The gradient is copied back. The Array API's `stream` must be None."""
    if stream is not None:
        raise ValueError(f"to_device takes no stream, but got {stream!r}")
    return _queries().to_device(self, name)


def is_ready(self: TensorLike) -> Any:
    """Return whether the op that makes the value has ended, well or not. This never waits."""
    return _queries().is_ready(self)


def status(self: TensorLike) -> Any:
    """Wait for the value, and return None, or the exception that reading it would raise."""
    return _queries().status(self)
