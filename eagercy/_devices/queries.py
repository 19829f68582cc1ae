"""Where a tensor is, whether it is ready, and copying it elsewhere."""

import functools

from eagercy._devices import devices, packing, scope
from eagercy._devices.base import HOST, Device, component_for, device_of, record_transfer, resolved
from eagercy._devices.names import Name
from eagercy._devices.placement import DeviceHandler
from eagercy._devices.proxies import InHostMemory, Pending
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.recorder import should_record
from eagercy._ext.dispatch.thread import handlers
from eagercy._ext.dispatch.variable import stored_value
from eagercy._ext.value.storage import fresh
from eagercy._ext.value.tensor import Tensor, TensorLike, VariableBase, proxy_of
from eagercy._ops.basic import identity


def _tensor(value: TensorLike) -> Tensor:
    return stored_value(value) if isinstance(value, VariableBase) else convert_to_tensor(value)


def _device_of_value(value: TensorLike, backing: bool = False) -> Device:
    tensor = _tensor(value)
    proxy = proxy_of(tensor)
    if isinstance(proxy, Pending) and proxy.device is not None:
        return proxy.device
    tensor = resolved(tensor)
    found = device_of(tensor)
    if backing and isinstance(proxy_of(tensor), InHostMemory) and not found._is_cpu:
        return HOST
    return found


def name_of(value: TensorLike, backing: bool = False) -> Name:
    """Return the name of a value's device. For a pending tensor that is not sure to be on a CPU, this waits."""
    return _device_of_value(value, backing)._full_name()


def is_ready(value: TensorLike) -> bool:
    """Return whether reading a value would not wait."""
    if isinstance(value, VariableBase):
        stateful_tickets = scope.current_options().stateful_tickets or {}
        if any(worker.finished < ticket for worker, ticket in stateful_tickets.items()):
            return False
    proxy = proxy_of(_tensor(value))
    return not isinstance(proxy, Pending) or proxy.job.work is None


def status(value: TensorLike) -> BaseException | None:
    """Return the error of the op that makes a value, once that has ended."""
    proxy = proxy_of(_tensor(value))
    if not isinstance(proxy, Pending):
        return None
    proxy.job.wait()
    return None if proxy.job.failure is None else proxy.job.failure.error


def to_device(value: TensorLike, name: object) -> Tensor:
    """Copy a value to a device, differentiably."""
    target, tensor = devices.find(name), convert_to_tensor(value)
    if handlers() and not isinstance(handlers()[-1], DeviceHandler):
        # A traced function runs on one device as a whole.
        return identity(tensor)
    if target._components:
        with scope.on_device(target):
            return identity(tensor)
    if is_ready(tensor):
        copy = fresh(target._transfer_in(component_for(target, resolved(tensor))))
    else:
        with scope.on_device(target):
            copy = identity(tensor)
    if should_record(tensor):
        source = HOST if isinstance(proxy_of(tensor), packing.Packed) else _device_of_value(tensor)
        backward, forward = functools.partial(_move_derivative, source), functools.partial(_move_derivative, target)
        record_transfer("ToDevice", [copy], [tensor], backward, forward)
    return copy


def _move_derivative(target: Device, derivative: Tensor) -> list[Tensor]:
    """In a parallel device's scope every derivative has a value per component, and must stay there."""
    parallel = scope.current_options().device
    return [derivative if parallel is not None and parallel._components else to_device(derivative, target)]
