"""Where and when ops run: the context, executors, cancellation and custom devices."""

from eagercy._devices.buffers import HostBuffer, allocate_host_tensor
from eagercy._devices.cancellation import CancellationManager
from eagercy._devices.context import Context, context
from eagercy._devices.custom import ArrayApiDevice, CustomDevice, Operation, register_device
from eagercy._devices.executor import Executor
from eagercy._devices.packing import pack_tensors
from eagercy._devices.parallel import ParallelDevice

__all__ = [
    "ArrayApiDevice",
    "CancellationManager",
    "Context",
    "CustomDevice",
    "Executor",
    "HostBuffer",
    "Operation",
    "ParallelDevice",
    "allocate_host_tensor",
    "context",
    "pack_tensors",
    "register_device",
]
