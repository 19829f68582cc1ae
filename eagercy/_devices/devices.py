"""The registry of devices: logical CPUs, GPUs, and finding a device by name."""

import functools
import importlib
import operator
from typing import NamedTuple

from eagercy._devices import switches
from eagercy._devices.base import HOST, Device, named_devices, on_host
from eagercy._devices.names import HOST_NAME, Name, parse
from eagercy._devices.proxies import labelled
from eagercy._ext.value.tensor import Tensor
from eagercy.errors import AlreadyExistsError, InvalidArgumentError

_MAX_CPUS = 4096
_ACCELERATORS = ("GPU", "TPU")


class LogicalDevice(NamedTuple):
    """A device's full name and its type."""

    name: str
    device_type: str


class PhysicalDevice(NamedTuple):
    """The name and the type of a piece of hardware."""

    name: str
    device_type: str


class Cpu(Device):
    """A logical CPU other than the host."""

    _is_cpu = True

    def __init__(self, name: Name) -> None:
        self._name = name

    def _transfer_in(self, tensor: Tensor) -> Tensor:
        return labelled(self, on_host(tensor))


_registered: dict[Name, Device] = {HOST_NAME: HOST}


def _add(name: Name, device: Device) -> bool:
    """Register a device for the life of the process, and return whether the name was free."""
    if named_devices.setdefault(name, device) is not device:
        return False
    device._name, _registered[name] = name, device
    return True


def register(text: str, device: Device) -> None:
    """Give a custom device a name."""
    name = parse(text)
    if name.type in (None, "CPU") or name.number is None:
        raise InvalidArgumentError(f"A custom device needs a type other than CPU and a number, unlike {text!r}")
    name, old = name.merged_with(HOST_NAME), device._name
    if old in _registered:
        raise AlreadyExistsError(f"This device is already registered as {old}")
    if not _add(name, device):
        raise AlreadyExistsError(f"There is already a device named {name}")
    if old is not None and old != name:
        del named_devices[old]


@functools.cache
def _add_gpus() -> int:
    """Register the cards that CuPy finds, and return their number."""
    from eagercy._devices.cuda import CudaDevice

    try:
        cupy = importlib.import_module("cupy")
        count = cupy.cuda.runtime.getDeviceCount()
    except (ImportError, RuntimeError):
        # CuPy raises a RuntimeError where there is no driver or no card.
        return 0
    for number in range(count):
        _add(HOST_NAME._replace(type="GPU", number=number), CudaDevice(cupy, number))
    return int(count)


def find(target: object, outer: Device | None = None, *, soft: bool = False) -> Device:
    """Return the device that `target` is or names. The parts that a name leaves open are those of `outer`."""
    if isinstance(target, Device):
        return target
    text = target.name if isinstance(target, LogicalDevice) else target
    name = parse(text).merged_with((outer or HOST)._full_name())
    if name.type == "GPU" and name not in named_devices:
        _add_gpus()
    found = named_devices.get(name)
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
    n, address_space = operator.index(n), parse("" if prefix is None else prefix)
    if not 1 <= n <= _MAX_CPUS:
        raise InvalidArgumentError(f"The number of CPU devices must be from 1 to {_MAX_CPUS}, not {n}")
    if address_space.type is not None:
        raise InvalidArgumentError(f"A prefix names a job, replica or task, but {prefix!r} names a device")
    for number in range(n):
        name = address_space.merged_with(HOST_NAME)._replace(number=number)
        _add(name, Cpu(name))


def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    """Return the CPUs, GPUs and registered custom devices, or only those of one type such as "CPU"."""
    if device_type in (None, "GPU"):
        _add_gpus()
    names = sorted(_registered, key=lambda name: (name[:3] != HOST_NAME[:3], name.type != "CPU", name))
    return [LogicalDevice(str(name), str(name.type)) for name in names if device_type in (None, name.type)]


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """Return the host's CPU, which counts as one, and the GPUs that CuPy finds, or only those of one type."""
    gpus = _add_gpus() if device_type in (None, "GPU") else 0
    counts = {"CPU": int(device_type in (None, "CPU")), "GPU": gpus}
    return [PhysicalDevice(f"/physical_device:{kind}:{i}", kind) for kind in counts for i in range(counts[kind])]
