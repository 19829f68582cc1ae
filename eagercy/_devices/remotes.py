"""What stands behind a tensor that is on a device, or that an executor has yet to compute."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from eagercy._base.shape import TensorShape
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.foreign.hooks import as_result
from eagercy._ext.value.dtype import as_dtype
from eagercy._ext.value.tensor import Proxy, Tensor, proxy_of, proxy_tensor

if TYPE_CHECKING:
    from eagercy._devices.devices import Device
    from eagercy._devices.worker import Job


class Concrete(Proxy):
    """A value that exists or will, unlike a symbol. Ops on it are placed even outside any scope."""

    __slots__ = ("_outline", "device")
    _outline: Tensor
    device: Device | None

    def recorded(self, name: str | None, inputs: list[Tensor]) -> list[Tensor]:
        return inputs if self.device is None else self.device._recorded(name, inputs)

    def beside(self, tensor: Tensor) -> Tensor:
        return self.device._take(resolved(tensor)) if self.device is not None and self.device._components else tensor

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

    def execute(self, op: Op, inputs: list[Tensor]) -> Any:
        from eagercy._devices import placement

        return as_result(op, placement.run(op, inputs, placement.Setting()))


class Placed(Concrete):
    """A value on a device, in whatever form that device keeps it."""

    __slots__ = ("payload",)
    device: Device

    def __init__(self, device: Device, payload: Any) -> None:
        self.device, self.payload = device, payload

    @property
    def at_hand(self) -> bool:
        """Whether there is one value, which can be read now."""
        return not self.device._components


class InHostMemory(Placed):
    """A host tensor that counts as being on another device."""

    __slots__ = ()

    def value(self) -> Tensor:
        tensor: Tensor = self.payload
        return tensor


class Pending(Concrete):
    """An output of a queued op. `device` is where it will be, if that is known in advance."""

    __slots__ = ("job", "result")
    result: Tensor

    def __init__(self, job: Job, device: Device | None) -> None:
        self.job, self.device = job, device

    def value(self) -> Tensor:
        self.job.wait()
        if self.job.failure is not None:
            raise self.job.failure.fresh()
        return self.result

    def shape(self, known: TensorShape) -> TensorShape:
        return self.value().shape

    def describe(self) -> str | None:
        self.job.wait()
        if self.job.failure is not None:
            return f"<failed: {self.job.failure.error!r}>"
        remote = proxy_of(self.result)
        return None if remote is None else remote.describe()


def resolved(tensor: Tensor) -> Tensor:
    """Wait for a pending tensor and return its value, which stays on its device."""
    while isinstance(remote := proxy_of(tensor), Pending):
        tensor = remote.value()
    return tensor


def on_host(tensor: Tensor) -> Tensor:
    """Return the value in host memory, outside the sight of any tape."""
    while (remote := proxy_of(tensor)) is not None:
        tensor = remote.value()
    return tensor
