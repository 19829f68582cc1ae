"""Settings for the whole process."""

from eagercy._devices.context import get_soft_device_placement as get_soft_device_placement
from eagercy._devices.context import set_soft_device_placement as set_soft_device_placement
from eagercy._devices.devices import LogicalDevice as LogicalDevice
from eagercy._devices.devices import PhysicalDevice as PhysicalDevice
from eagercy._devices.devices import list_logical_devices as list_logical_devices
from eagercy._devices.devices import list_physical_devices as list_physical_devices
from eagercy._devices.devices import set_logical_cpu_devices as set_logical_cpu_devices
from eagercy._exports import publish as _publish
from eagercy._ext.kernels.native import get_num_threads as get_num_threads
from eagercy._ext.kernels.native import set_num_threads as set_num_threads
from eagercy._ext.program.call import functions_run_eagerly as functions_run_eagerly
from eagercy._ext.program.call import run_functions_eagerly as run_functions_eagerly
from eagercy._ext.value.dtype import get_default_float as get_default_float
from eagercy._ext.value.dtype import set_default_float as set_default_float

_publish(globals())
