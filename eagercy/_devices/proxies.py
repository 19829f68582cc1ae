"""The proxies of tensors that are on a device, or that an executor has yet to compute."""

from typing import Any

from eagercy._base.shape import TensorShape
from eagercy._devices import placement
from eagercy._devices.base import Device, DeviceValue, RunOptions, resolved
from eagercy._devices.worker import Job
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.value.dtype import as_dtype
from eagercy._ext.value.proxy import Proxy
from eagercy._ext.value.storage import proxy_tensor
from eagercy._ext.value.tensor import Tensor, proxy_of


class DeviceProxy(DeviceValue):
    """Answers the core's questions about a device value. Ops on it are placed even outside any scope."""

    __slots__ = ("_outline",)
    _outline: Tensor

    def recorded(self, name: str | None, inputs: list[Tensor]) -> list[Tensor]:
        return inputs if self.device is None else self.device._inputs_for_tape(name, inputs)

    def like_gradient(self, tensor: Tensor) -> Tensor:
        if self.device is None or not self.device._components:
            return tensor
        return self.device._transfer_in(resolved(tensor))

    def outline(self, op: Op) -> Tensor | None:
        rule = op._definition._rule
        # Users' rules are not traced, and elementwise ones suit any rank.
        if rule is None or not rule.traced or rule.elementwise:
            return None
        if not hasattr(self, "_outline"):
            outline = proxy_tensor(Proxy(), as_dtype("bool"), self.shape(TensorShape(None)))
            # Another thread may have got here while this one waited, and a tensor may point into its result.
            if not hasattr(self, "_outline"):
                self._outline = outline
        return self._outline

    def handler(self) -> placement.DeviceHandler:
        return placement.DeviceHandler(RunOptions())


class OnDevice(DeviceProxy):
    """A value on a device, in whatever form that device keeps it."""

    __slots__ = ("payload",)
    device: Device

    def __init__(self, device: Device, payload: Any) -> None:
        self.device, self.payload = device, payload

    @property
    def is_readable(self) -> bool:
        """Whether there is one value, which can be read now."""
        return not self.device._components


class InHostMemory(OnDevice):
    """A host tensor that is labelled as being on another device."""

    __slots__ = ()

    def value(self) -> Tensor:
        tensor: Tensor = self.payload
        return tensor


class Pending(DeviceProxy):
    """An output of a queued op. `device` is where it will be, if that is known in advance."""

    __slots__ = ("job", "result")
    result: Tensor
    is_pending = True

    def __init__(self, job: Job, device: Device | None) -> None:
        self.job, self.device = job, device

    def value(self) -> Tensor:
        self.job.wait()
        if self.job.failure is not None:
            raise self.job.failure.to_raise()
        return self.result

    def shape(self, static_shape: TensorShape) -> TensorShape:
        return self.value().shape

    def describe(self) -> str | None:
        self.job.wait()
        if self.job.failure is not None:
            return f"<failed: {self.job.failure.error!r}>"
        proxy = proxy_of(self.result)
        return None if proxy is None else proxy.describe()


def labelled(device: Device, tensor: Tensor) -> Tensor:
    """Return a host tensor as one of a device other than the host, with no copy."""
    if proxy_of(tensor) is not None:
        return tensor
    return proxy_tensor(InHostMemory(device, tensor), tensor.dtype, tensor.shape)
