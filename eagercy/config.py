"""Settings for the whole process."""

from eagercy._devices.context import get_soft_device_placement, set_soft_device_placement
from eagercy._devices.devices import LogicalDevice, list_logical_devices, set_logical_cpu_devices
from eagercy._ext.kernels.native import get_num_threads, set_num_threads
from eagercy._ext.program.call import functions_run_eagerly, run_functions_eagerly

__all__ = [
    "LogicalDevice",
    "functions_run_eagerly",
    "get_num_threads",
    "get_soft_device_placement",
    "list_logical_devices",
    "run_functions_eagerly",
    "set_logical_cpu_devices",
    "set_num_threads",
    "set_soft_device_placement",
]
