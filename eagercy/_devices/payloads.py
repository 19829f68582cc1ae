"""The base of custom devices and GPUs, which keep each tensor as a Python object."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from eagercy._base.shape import TensorShape
from eagercy._base.typing import DTypeLike, Operand
from eagercy._devices import placement, switches
from eagercy._devices.base import HOST, Device, RunOptions, on_host, resolved
from eagercy._devices.proxies import OnDevice, labelled
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.value.dtype import DType, as_dtype
from eagercy._ext.value.storage import fresh, proxy_tensor
from eagercy._ext.value.tensor import Tensor, known_shape, proxy_of
from eagercy.errors import InvalidArgumentError, UnimplementedError, _BadTypeError


def _suspended() -> Suspension:
    """A device's own ops are not placed on it again, and no tape records them."""
    return Suspension(recording=True, handling=True, observing=True)


class _PayloadProxy(OnDevice):
    __slots__ = ("dtype", "sizes")
    device: PayloadDevice
    attracts_ops = True

    def __init__(self, device: PayloadDevice, payload: Any, dtype: DType, sizes: TensorShape | None) -> None:
        super().__init__(device, payload)
        self.dtype, self.sizes = dtype, sizes

    def value(self) -> Tensor:
        with _suspended():
            tensor = on_host(convert_to_tensor(self.device.copy_out(self.payload), self.dtype))
        if self.sizes is not None and not self.sizes.is_compatible_with(tensor.shape):
            raise InvalidArgumentError(
                f"copy_out of {self.device.name} gave shape {tensor.shape} for a tensor of shape {self.sizes}"
            )
        return tensor

    def shape(self, static_shape: TensorShape) -> TensorShape:
        if self.sizes is None:
            with _suspended():
                self.sizes = TensorShape(self.device.shape(self.payload))
        return self.sizes

    def describe(self) -> str | None:
        with _suspended():
            return self.device.describe(self.payload)


class PayloadDevice(Device):
    """A device that keeps each tensor as a Python object of its own choosing, the payload."""

    def copy_in(self, tensor: Tensor) -> Any:
        """Return the payload for a host tensor."""
        raise NotImplementedError(f"{type(self).__name__} must define copy_in")

    def copy_out(self, payload: Any) -> Operand:
        """Return a payload's value, as a host tensor or anything that converts to one."""
        raise NotImplementedError(f"{type(self).__name__} must define copy_out")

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
        return proxy_tensor(_PayloadProxy(self, payload, dtype, sizes), dtype, sizes)

    def unwrap(self, tensor: Tensor) -> Any:
        """Return a tensor's payload, copying it in if it is on another device."""
        proxy = proxy_of(resolved(tensor))
        if isinstance(proxy, _PayloadProxy) and proxy.device is self:
            return proxy.payload
        with _suspended():
            return self.copy_in(on_host(tensor))

    def _owns_tensor(self, tensor: Tensor) -> bool:
        proxy = proxy_of(tensor)
        return isinstance(proxy, _PayloadProxy) and proxy.device is self

    def _transfer_in(self, tensor: Tensor) -> Tensor:
        if self._owns_tensor(tensor) and known_shape(tensor).rank is not None:
            return tensor
        return self.wrap(self.unwrap(tensor), tensor.dtype, tensor.shape)

    def _pack_on_device(self, tensors: list[Tensor]) -> Tensor | None:
        with _suspended():
            packed = self.pack(tensors)
        if packed is not NotImplemented and not isinstance(packed, Tensor):
            raise _BadTypeError(f"pack of {self.name} must return a tensor, not {packed!r:.60}")
        return None if packed is NotImplemented else fresh(packed)

    def _run(self, op: Op, inputs: list[Tensor], options: RunOptions) -> list[Tensor] | None:
        if op._definition._runs_ops:
            # The ops in its body come here one by one.
            return placement.run_kernel(op, inputs, options)
        return self._execute_checked(op, inputs, options)

    def _execute_op(self, op: Op, inputs: list[Tensor], options: RunOptions) -> Any:
        """Return the list of an op's outputs, or NotImplemented if the device lacks the op."""
        raise NotImplementedError

    def _execute_checked(self, op: Op, inputs: list[Tensor], options: RunOptions) -> list[Tensor] | None:
        """Return the checked outputs of `_execute_op`, or None for soft placement on the host."""
        name = op._definition.name
        with _suspended():
            outputs = self._execute_op(op, inputs, options)
        if outputs is NotImplemented:
            if switches.soft_placement:
                return None
            dtypes = ", ".join(dict.fromkeys(tensor.dtype.name for tensor in inputs))
            raise UnimplementedError(
                f"{self.name} cannot run this op on ({dtypes}), and soft placement on {HOST.name} is off [Op:{name}]"
            )
        switches.report_placement(op, self)
        if not isinstance(outputs, list | tuple) or not all(isinstance(tensor, Tensor) for tensor in outputs):
            raise _BadTypeError(f"execute of {self.name} must return a list of tensors [Op:{name}]")
        # Kernels trust the dtypes of what they are given.
        wanted = placement.declared_dtypes(op, inputs)
        if wanted is not None and wanted != [tensor.dtype for tensor in outputs]:
            given = [tensor.dtype.name for tensor in outputs]
            raise _BadTypeError(
                f"execute of {self.name} returned {given}, not {[dtype.name for dtype in wanted]} [Op:{name}]"
            )
        return [labelled(self, resolved(tensor)) for tensor in outputs]
