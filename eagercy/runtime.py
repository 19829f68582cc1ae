"""Where and when ops run: the context, executors, cancellation and custom devices."""

from eagercy._runtime.array_api import ArrayApiDevice
from eagercy._runtime.buffers import HostBuffer, allocate_host_tensor
from eagercy._runtime.cancellation import CancellationManager
from eagercy._runtime.context import Context, context
from eagercy._runtime.custom import CustomDevice, Operation, register_device
from eagercy._runtime.executor import Executor
from eagercy._runtime.packing import pack_tensors
from eagercy._runtime.parallel import ParallelDevice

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
