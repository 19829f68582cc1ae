"""One tensor per device, held as a single value."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from eagercy._base.typing import Operand
from eagercy._devices.base import Device, device_of, resolved
from eagercy._devices.names import HOST_NAME
from eagercy._devices.proxies import OnDevice
from eagercy._ext.autodiff.user_rule import record_operation
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.storage import fresh, proxy_tensor
from eagercy._ext.value.tensor import Tensor
from eagercy.errors import InvalidArgumentError


class _Composite(Device):
    _name = HOST_NAME._replace(type="COMPOSITE")


class Packed(OnDevice):
    """The proxy of the result of `pack_tensors`. Its payload is the list of tensors."""

    __slots__ = ()

    def component_on(self, device: Device) -> Tensor:
        """Return the component for a device."""
        tensors: list[Tensor] = self.payload
        for tensor in tensors:
            if device_of(tensor) is device:
                return tensor
        raise InvalidArgumentError(f"A tensor {self.describe()} has no component on {device.name}")

    def value(self) -> Tensor:
        raise InvalidArgumentError(f"A tensor {self.describe()} has no single value; choose one with to_device")

    def describe(self) -> str:
        return f"<packed from {', '.join(device_of(tensor).name for tensor in self.payload)}>"


def _no_gradient(*_: Any) -> Any:
    raise LookupError("No gradient can cross pack_tensors; use ParallelDevice.pack, or cut the path with stop_gradient")


def pack_tensors(tensors: Iterable[Operand]) -> Tensor:
    """Hold tensors of one dtype and shape, each on a different device, as one. An op gets the one on its own device.

    If instead they are all on one custom device, that device's `pack` makes the value.

    No gradient can cross a value that is packed from different devices.
    """
    given = [convert_to_tensor(tensor) for tensor in tensors]
    parts = [fresh(resolved(tensor)) for tensor in given]
    if not parts:
        raise InvalidArgumentError("pack_tensors needs at least one tensor")
    kinds = dict.fromkeys(f"{part.dtype.name} {part.shape}" for part in parts)
    if len(kinds) > 1:
        raise InvalidArgumentError(f"Packed tensors must have one dtype and shape, not {' and '.join(kinds)}")
    devices = {id(device): device for device in map(device_of, parts)}
    first = device_of(parts[0])
    packed = first._pack_on_device(parts) if len(devices) == 1 else None
    if packed is None:
        if len(devices) < len(parts):
            names = ", ".join(device_of(part).name for part in parts)
            raise InvalidArgumentError(f"pack_tensors takes one tensor per device, but these are on {names}")
        packed = proxy_tensor(Packed(_Composite(), parts), parts[0].dtype, parts[0].shape)
    record_operation("PackTensors", [packed], given, _no_gradient)
    return packed
