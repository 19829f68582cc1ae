"""Where and when ops run: the context, executors, cancellation and custom devices."""

from eagercy._devices.array_api import NamespaceDevice as _NamespaceDevice
from eagercy._devices.buffers import HostBuffer as HostBuffer
from eagercy._devices.buffers import allocate_host_tensor as allocate_host_tensor
from eagercy._devices.cancellation import CancellationManager as CancellationManager
from eagercy._devices.context import Context as Context
from eagercy._devices.context import context as context
from eagercy._devices.custom import ArrayApiDevice as ArrayApiDevice
from eagercy._devices.custom import CustomDevice as CustomDevice
from eagercy._devices.custom import Operation as Operation
from eagercy._devices.custom import register_device as register_device
from eagercy._devices.executor import Executor as Executor
from eagercy._devices.names import Name as _Name
from eagercy._devices.packing import pack_tensors as pack_tensors
from eagercy._devices.parallel import ParallelDevice as ParallelDevice
from eagercy._devices.payloads import PayloadDevice as _PayloadDevice
from eagercy._exports import publish as _publish

_publish(globals())
