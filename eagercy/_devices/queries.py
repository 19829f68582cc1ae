"""Where a tensor is, whether it is ready, and copying it elsewhere."""

from __future__ import annotations

import functools

from eagercy._devices import devices, packing, scope
from eagercy._devices.devices import HOST, Cpu, Device
from eagercy._devices.members import device
from eagercy._devices.names import Name
from eagercy._devices.remotes import InHostMemory, Pending, resolved
from eagercy._ext.autodiff.tape import should_record
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.thread import handlers
from eagercy._ext.foreign.hooks import record_transfer, renamed, stored_value
from eagercy._ext.value.tensor import Tensor, TensorLike, VariableBase, proxy_of
from eagercy._ops.basic import identity


def _tensor(value: TensorLike) -> Tensor:
    return stored_value(value) if isinstance(value, VariableBase) else convert_to_tensor(value)


def _device_of(value: TensorLike, backing: bool = False) -> Device:
    tensor = _tensor(value)
    remote = proxy_of(tensor)
    if isinstance(remote, Pending) and remote.device is not None:
        return remote.device
    tensor = resolved(tensor)
    found = devices.device_of(tensor)
    return HOST if backing and isinstance(proxy_of(tensor), InHostMemory) and not isinstance(found, Cpu) else found


def name_of(value: TensorLike, backing: bool = False) -> Name:
    """Return the name of a value's device. For a pending tensor that is not sure to be on a CPU, this waits."""
    return _device_of(value, backing)._full_name()


def is_ready(value: TensorLike) -> bool:
    """Return whether reading a value would not wait."""
    if isinstance(value, VariableBase):
        fences = scope.current_setting().fences or {}
        if any(worker.finished < ticket for worker, ticket in fences.items()):
            return False
    remote = proxy_of(_tensor(value))
    return not isinstance(remote, Pending) or remote.job.work is None


def status(value: TensorLike) -> BaseException | None:
    """Return the error of the op that makes a value, once that has ended."""
    remote = proxy_of(_tensor(value))
    if not isinstance(remote, Pending):
        return None
    remote.job.wait()
    return None if remote.job.failure is None else remote.job.failure.error


def to_device(value: TensorLike, name: object) -> Tensor:
    """Copy a value to a device, differentiably."""
    target, tensor = devices.find(name), convert_to_tensor(value)
    if handlers() and not isinstance(handlers()[-1], scope.Scope):
        # A traced function runs on one device as a whole.
        return identity(tensor)
    if target._components:
        with device(target):
            return identity(tensor)
    if is_ready(tensor):
        copy = renamed(target._take(packing.component_for(target, resolved(tensor))))
    else:
        with device(target):
            copy = identity(tensor)
    if should_record(tensor):
        source = HOST if isinstance(proxy_of(tensor), packing.Packed) else _device_of(tensor)
        backward, forward = (functools.partial(_moved, place) for place in (source, target))
        record_transfer("ToDevice", [copy], [tensor], backward, forward)
    return copy


def _moved(target: Device, derivative: Tensor) -> list[Tensor]:
    """In a parallel device's scope every derivative has a value per component, and must stay there."""
    parallel = scope.current_setting().device
    return [derivative if parallel is not None and parallel._components else to_device(derivative, target)]
