"""Devices written in Python."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from eagercy._base.shape import TensorShape
from eagercy._base.typing import DTypeLike, Operand
from eagercy._devices import devices, placement, switches
from eagercy._devices.devices import HOST, Device
from eagercy._devices.remotes import Placed, on_host, resolved
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.foreign.hooks import renamed, runs_inline
from eagercy._ext.value.dtype import DType, as_dtype
from eagercy._ext.value.tensor import Tensor, known_shape, proxy_of, proxy_tensor
from eagercy.errors import InvalidArgumentError, UnimplementedError, _BadTypeError


def _unseen() -> Suspension:
    """A device's own ops are not placed on it again, and no tape records them."""
    return Suspension(recording=True, handling=True, observing=True)


class _OnCustom(Placed):
    __slots__ = ("dtype", "sizes")
    device: CustomDevice

    def __init__(self, device: CustomDevice, payload: Any, dtype: DType, sizes: TensorShape | None) -> None:
        super().__init__(device, payload)
        self.dtype, self.sizes = dtype, sizes

    def value(self) -> Tensor:
        with _unseen():
            tensor = on_host(convert_to_tensor(self.device.copy_out(self.payload), self.dtype))
        if self.sizes is not None and not self.sizes.is_compatible_with(tensor.shape):
            raise InvalidArgumentError(
                f"copy_out of {self.device.name} gave shape {tensor.shape} for a tensor of shape {self.sizes}"
            )
        return tensor

    def shape(self, known: TensorShape) -> TensorShape:
        if self.sizes is None:
            with _unseen():
                self.sizes = TensorShape(self.device.shape(self.payload))
        return self.sizes

    def describe(self) -> str | None:
        with _unseen():
            return self.device.describe(self.payload)


class Operation:
    """An op, as a custom device is asked to run it."""

    def __init__(self, op: Op, inputs: list[Tensor], setting: placement.Setting) -> None:
        self._op, self._inputs, self._setting = op, inputs, setting

    @property
    def name(self) -> str:
        """The op's name, such as "MatMul"."""
        return self._op._definition.name

    @property
    def attrs(self) -> dict[str, Any]:
        """The attributes that are not inferred from the inputs."""
        return dict(self._op._attrs)

    @property
    def output_dtypes(self) -> list[DType]:
        """The dtype of each output."""
        return self._op._output_dtypes(self._inputs)

    def run(self, inputs: Sequence[Tensor], device: Any = "CPU:0") -> list[Tensor]:
        """Run the op on another device, with inputs of the dtypes that it was given, and return its outputs."""
        tensors = [convert_to_tensor(tensor) for tensor in inputs]
        given, wanted = ([tensor.dtype.name for tensor in each] for each in (tensors, self._inputs))
        if given != wanted:
            raise _BadTypeError(f"The inputs must have the dtypes {wanted}, not {given} [Op:{self.name}]")
        return placement.run(self._op, tensors, self._setting._replace(device=devices.find(device), executor=None))


class CustomDevice(Device):
    """The base of devices written in Python.

    A device keeps each tensor as a *payload*, which may be any object. Override `copy_in`, `copy_out` and `execute`,
    and where needed `shape`, `describe` and `pack`. They may be called from any thread, and outside every scope.
    """

    def copy_in(self, tensor: Tensor) -> Any:
        """Return the payload for a host tensor."""
        raise NotImplementedError(f"{type(self).__name__} must define copy_in")

    def copy_out(self, payload: Any) -> Operand:
        """Return a payload's value, as a host tensor or anything that converts to one."""
        raise NotImplementedError(f"{type(self).__name__} must define copy_out")

    def execute(self, op: Operation, inputs: list[Tensor]) -> Any:
        """Return the list of an op's outputs, made with `wrap`, or NotImplemented if the device lacks the op."""
        raise NotImplementedError(f"{type(self).__name__} must define execute")

    def shape(self, payload: Any) -> Iterable[int | None] | None:
        """Return the shape of a payload that was wrapped without one. It is asked for only when needed, and once."""
        return convert_to_tensor(self.copy_out(payload)).shape

    def describe(self, payload: Any) -> str | None:
        """Return text to print in place of a tensor's value, or None to copy the value out and print that."""
        return None

    def pack(self, tensors: Any) -> Any:
        """Return several of this device's tensors as one, for `pack_tensors`, or NotImplemented."""
        return NotImplemented

    def wrap(self, payload: Any, dtype: DTypeLike, shape: Iterable[int | None] | None = None) -> Tensor:
        """Return a tensor on this device. Without `shape`, the method of that name supplies it later."""
        dtype, sizes = as_dtype(dtype), None if shape is None else TensorShape(shape)
        return proxy_tensor(_OnCustom(self, payload, dtype, sizes), dtype, sizes)

    def unwrap(self, tensor: Tensor) -> Any:
        """Return a tensor's payload, copying it in if it is on another device."""
        remote = proxy_of(resolved(tensor))
        if isinstance(remote, _OnCustom) and remote.device is self:
            return remote.payload
        with _unseen():
            return self.copy_in(on_host(tensor))

    def _holds(self, tensor: Tensor) -> bool:
        remote = proxy_of(tensor)
        return isinstance(remote, _OnCustom) and remote.device is self

    def _take(self, tensor: Tensor) -> Tensor:
        if self._holds(tensor) and known_shape(tensor).rank is not None:
            return tensor
        return self.wrap(self.unwrap(tensor), tensor.dtype, tensor.shape)

    def _packed(self, tensors: list[Tensor]) -> Tensor | None:
        with _unseen():
            packed = self.pack(tensors)
        if packed is not NotImplemented and not isinstance(packed, Tensor):
            raise _BadTypeError(f"pack of {self.name} must return a tensor, not {packed!r:.60}")
        return None if packed is NotImplemented else renamed(packed)

    def _run(self, op: Op, inputs: list[Tensor], setting: placement.Setting) -> list[Tensor] | None:
        if runs_inline(op):
            # The ops in its body come here one by one.
            return placement.run_kernel(op, inputs, setting)
        return self._offer(op, inputs, setting)

    def _offer(self, op: Op, inputs: list[Tensor], setting: placement.Setting) -> list[Tensor] | None:
        name = op._definition.name
        with _unseen():
            outputs = self.execute(Operation(op, inputs, setting), list(inputs))
        if outputs is NotImplemented:
            if switches.soft_placement:
                return None
            dtypes = ", ".join(dict.fromkeys(tensor.dtype.name for tensor in inputs))
            raise UnimplementedError(
                f"{self.name} cannot run this op on ({dtypes}), and soft placement on {HOST.name} is off [Op:{name}]"
            )
        placement.report(op, self)
        if not isinstance(outputs, list | tuple) or not all(isinstance(tensor, Tensor) for tensor in outputs):
            raise _BadTypeError(f"execute of {self.name} must return a list of tensors [Op:{name}]")
        # Kernels trust the dtypes of what they are given.
        wanted = placement.declared_dtypes(op, inputs)
        if wanted is not None and wanted != [tensor.dtype for tensor in outputs]:
            given = [tensor.dtype.name for tensor in outputs]
            raise _BadTypeError(
                f"execute of {self.name} returned {given}, not {[dtype.name for dtype in wanted]} [Op:{name}]"
            )
        return [self._label(resolved(tensor)) for tensor in outputs]


def register_device(name: str, device: CustomDevice) -> None:
    """Make a custom device available under a name such as `CUSTOM:0`, for the life of the process."""
    if not isinstance(device, CustomDevice):
        raise TypeError(f"device must be a CustomDevice, not {device!r}")
    devices.register(name, device)
