"""What placement needs to know of a device, of a tensor on one, and of the open scopes."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from eagercy._devices.names import HOST_NAME, Name
from eagercy._devices.worker import Worker
from eagercy._ext.autodiff.user_rule import attach_rule
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.recorder import UserRule, should_record
from eagercy._ext.value.proxy import Proxy
from eagercy._ext.value.tensor import Tensor, proxy_of
from eagercy.errors import CancelledError


class Device:
    """A place where ops run and tensors live."""

    _name: Name | None = None
    _is_cpu = False  # Every CPU shares the host's memory and kernels.
    _components: Sequence[Device] = ()  # Those on which it runs each op, if it is parallel.

    @property
    def name(self) -> str:
        """The full name. A device that was never registered gets the next free `CUSTOM:n` on first use."""
        return str(self._full_name())

    def _full_name(self) -> Name:
        number = 0
        while self._name is None:
            name = HOST_NAME._replace(type="CUSTOM", number=number)
            if named_devices.setdefault(name, self) is self:
                self._name = name
            number += 1
        return self._name

    def _transfer_in(self, tensor: Tensor) -> Tensor:
        """Return the value of a tensor that is not pending, on this device."""
        raise NotImplementedError

    def _place_constant(self, tensor: Tensor) -> Tensor:
        """Return a constant that was made in this device's scope, where it should live."""
        return self._transfer_in(tensor)

    def _run(self, op: Op, inputs: list[Tensor], options: RunOptions) -> list[Tensor] | None:
        """Return an op's outputs, or None to leave it to the host's kernel."""
        return None

    def _inputs_for_tape(self, name: str | None, inputs: list[Tensor]) -> list[Tensor]:
        """Return what tapes should record as the inputs of an op that ran here."""
        return inputs

    def _pack_on_device(self, tensors: list[Tensor]) -> Tensor | None:
        """Return several of this device's tensors as one, if it has a way to."""
        return None

    def _component_of(self, tensor: Tensor, index: int) -> Tensor:
        """On a parallel device, return what one component sees of a tensor that is not pending."""
        raise NotImplementedError

    def _components_of(self, tensor: Tensor) -> list[Tensor]:
        """On a parallel device, return what each component sees of a tensor that is not pending."""
        return [self._component_of(tensor, index) for index in range(len(self._components))]

    def _from_components(self, parts: list[Tensor]) -> Tensor:
        """On a parallel device, return the tensor that has these values, one per component."""
        raise NotImplementedError


class Host(Device):
    """`CPU:0`, whose tensors have no proxy."""

    _name = HOST_NAME
    _is_cpu = True

    def _transfer_in(self, tensor: Tensor) -> Tensor:
        return on_host(tensor)


HOST = Host()
# A device that only named itself leaves the table with its last tensor.
named_devices: weakref.WeakValueDictionary[Name, Device] = weakref.WeakValueDictionary({HOST_NAME: HOST})


class DeviceValue(Proxy):
    """The proxy of a tensor that is on a device or pending. Unlike a traced one, it has a value or will have."""

    __slots__ = ("device",)
    device: Device | None
    is_pending = False
    attracts_ops = False  # Whether an op in no device scope follows this input to its device.

    def component_on(self, device: Device) -> Tensor | None:
        """Return the tensor that an op on `device` gets in place of this one, if there is one per device."""
        return None


class OpQueue(Protocol):
    """What the handler needs of an `Executor`."""

    def _should_queue(self) -> bool: ...

    def _submit(self, op: Op, inputs: list[Tensor], options: RunOptions) -> list[Tensor]: ...

    def _drop_cancelled(self) -> None: ...


class Cancellation(Protocol):
    """What ops need of a `CancellationManager`."""

    _requested: bool

    def _add_executor(self, executor: OpQueue) -> None: ...


class RunOptions(NamedTuple):
    """What the open scopes ask of an op. They go with the op to whichever thread runs it."""

    device: Device | None = None
    executor: OpQueue | None = None
    managers: tuple[Cancellation, ...] = ()
    component: tuple[Device, int] | None = None  # The parallel device and an index, while one component runs an op.
    stateful_tickets: dict[Worker, int] | None = None  # The last stateful op that this thread queued on each worker.

    def check_cancelled(self, op: Op) -> None:
        """Raise if a manager that covers `op` has been cancelled."""
        for manager in self.managers:
            if manager._requested:
                raise CancelledError(f"The op was cancelled [Op:{op._definition.name}]")


def device_of(tensor: Tensor) -> Device:
    """Return the device of a tensor that is not pending."""
    proxy = proxy_of(tensor)
    if isinstance(proxy, DeviceValue) and not proxy.is_pending:
        return HOST if proxy.device is None else proxy.device
    return HOST


def is_pending(tensor: Tensor) -> bool:
    """Return whether a tensor is the output of a queued op, finished or not."""
    proxy = proxy_of(tensor)
    return isinstance(proxy, DeviceValue) and proxy.is_pending


def resolved(tensor: Tensor) -> Tensor:
    """Wait for a pending tensor and return its value, which stays on its device."""
    while isinstance(proxy := proxy_of(tensor), DeviceValue) and proxy.is_pending:
        tensor = proxy.value()
    return tensor


def on_host(tensor: Tensor) -> Tensor:
    """Return the value in host memory. No tape records the copy."""
    while (proxy := proxy_of(tensor)) is not None:
        tensor = proxy.value()
    return tensor


def component_for(device: Device, tensor: Tensor) -> Tensor:
    """Return what an op on `device` should get for an input. A parallel device chooses for each component itself."""
    proxy = proxy_of(tensor)
    if not isinstance(proxy, DeviceValue) or device._components:
        return tensor
    component = proxy.component_on(device)
    return tensor if component is None else component


def record_transfer(
    name: str, outputs: list[Tensor], inputs: list[Tensor], backward: Callable[..., Any], forward: Callable[..., Any]
) -> None:
    """Record a linear map between devices, given as `forward(*tangents)` and its transpose `backward(*gradients)`.

    Forward mode cannot derive the one from the other here, since it would not know where its probes should live.
    """
    if should_record(inputs):
        attach_rule(UserRule(name, backward, lambda tangents, *_: forward(*tangents)), inputs, outputs)
