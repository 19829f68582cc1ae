"""Devices, and the table that finds them by name."""

from __future__ import annotations

import functools
import importlib
import operator
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from eagercy._devices import switches
from eagercy._devices.names import HOST_NAME, Name, parse
from eagercy._devices.remotes import InHostMemory, Placed, on_host
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.value.tensor import Tensor, proxy_of, proxy_tensor
from eagercy.errors import AlreadyExistsError, InvalidArgumentError

if TYPE_CHECKING:
    from eagercy._devices.placement import Setting

_MAX_CPUS = 4096
_ACCELERATORS = ("GPU", "TPU")


class LogicalDevice(NamedTuple):
    """A device's full name and its type."""

    name: str
    device_type: str


class Device:
    """A place where ops run and tensors live."""

    _name: Name | None = None
    _components: Sequence[Device] = ()  # Those on which it runs each op, if it is parallel.

    @property
    def name(self) -> str:
        """The full name. A device that was never registered gets the next free `CUSTOM:n` on first use."""
        return str(self._full_name())

    def _full_name(self) -> Name:
        number = 0
        while self._name is None:
            name = HOST_NAME._replace(type="CUSTOM", number=number)
            if _table.setdefault(name, self) is self:
                self._name = name
            number += 1
        return self._name

    def _take(self, tensor: Tensor) -> Tensor:
        """Return the value of a tensor that is not pending, on this device."""
        raise NotImplementedError

    def _take_new(self, tensor: Tensor) -> Tensor:
        """Return a constant that was made in this device's scope, where it should live."""
        return self._take(tensor)

    def _run(self, op: Op, inputs: list[Tensor], setting: Setting) -> list[Tensor] | None:
        """Return an op's outputs, or None to leave it to the host's kernel."""
        return None

    def _recorded(self, name: str | None, inputs: list[Tensor]) -> list[Tensor]:
        """Return what tapes should take for the inputs of an op that ran here."""
        return inputs

    def _packed(self, tensors: list[Tensor]) -> Tensor | None:
        """Return several of this device's tensors as one, if it has a way to."""
        return None

    def _label(self, tensor: Tensor) -> Tensor:
        """Return a host tensor as one of this device's, with no copy."""
        if self is HOST or proxy_of(tensor) is not None:
            return tensor
        return proxy_tensor(InHostMemory(self, tensor), tensor.dtype, tensor.shape)


class Cpu(Device):
    """A logical CPU. All of them share the host's memory and kernels."""

    def __init__(self, name: Name) -> None:
        self._name = name

    def _take(self, tensor: Tensor) -> Tensor:
        return self._label(on_host(tensor))


HOST = Cpu(HOST_NAME)
# A device that only named itself leaves the table with its last tensor.
_table: weakref.WeakValueDictionary[Name, Device] = weakref.WeakValueDictionary({HOST_NAME: HOST})
_registered: dict[Name, Device] = {HOST_NAME: HOST}


def device_of(tensor: Tensor) -> Device:
    """Return the device of a tensor that is not pending."""
    remote = proxy_of(tensor)
    return remote.device if isinstance(remote, Placed) else HOST


def _enter(name: Name, device: Device) -> bool:
    """Register a device for good, and return whether the name was free."""
    if _table.setdefault(name, device) is not device:
        return False
    device._name, _registered[name] = name, device
    return True


def register(text: str, device: Device) -> None:
    """Give a custom device a name."""
    name = parse(text)
    if name.type in (None, "CPU") or name.number is None:
        raise InvalidArgumentError(f"A custom device needs a type other than CPU and a number, unlike {text!r}")
    name, old = name.over(HOST_NAME), device._name
    if old in _registered:
        raise AlreadyExistsError(f"This device is already registered as {old}")
    if not _enter(name, device):
        raise AlreadyExistsError(f"There is already a device named {name}")
    if old is not None and old != name:
        del _table[old]


@functools.cache
def _add_gpus() -> None:
    from eagercy._devices.array_api import CudaDevice

    try:
        cupy = importlib.import_module("cupy")
        count = cupy.cuda.runtime.getDeviceCount()
    except (ImportError, RuntimeError):
        # CuPy raises a RuntimeError where there is no driver or no card.
        return
    for number in range(count):
        _enter(HOST_NAME._replace(type="GPU", number=number), CudaDevice(cupy, number))


def find(target: object, outer: Device | None = None, *, soft: bool = False) -> Device:
    """Return the device that `target` is or names. The parts that a name leaves open are those of `outer`."""
    if isinstance(target, Device):
        return target
    text = target.name if isinstance(target, LogicalDevice) else target
    name = parse(text).over((outer or HOST)._full_name())
    if name.type == "GPU" and name not in _table:
        _add_gpus()
    found = _table.get(name)
    if found is not None:
        return found
    if soft and switches.soft_placement and name.type in _ACCELERATORS:
        return HOST
    names = ", ".join(device.name for device in list_logical_devices())
    raise InvalidArgumentError(f"Unknown device {text!r}. The devices are {names}")


def set_logical_cpu_devices(n: int, prefix: str | None = None) -> None:
    """Make sure that `CPU:0` to `CPU:n-1` exist. It may be called at any time, and never removes a device.

    `prefix`, such as `/job:worker/replica:0/task:1`, gives the devices another job, replica or task.
    """
    n, space = operator.index(n), parse("" if prefix is None else prefix)
    if not 1 <= n <= _MAX_CPUS:
        raise InvalidArgumentError(f"The number of CPU devices must be from 1 to {_MAX_CPUS}, not {n}")
    if space.type is not None:
        raise InvalidArgumentError(f"A prefix names a job, replica or task, but {prefix!r} names a device")
    for number in range(n):
        name = space.over(HOST_NAME)._replace(number=number)
        _enter(name, Cpu(name))


def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    """Return the CPUs, GPUs and registered custom devices, or only those of one type such as "CPU"."""
    if device_type in (None, "GPU"):
        _add_gpus()
    names = sorted(_registered, key=lambda name: (name[:3] != HOST_NAME[:3], name.type != "CPU", name))
    return [LogicalDevice(str(name), str(name.type)) for name in names if device_type in (None, name.type)]
