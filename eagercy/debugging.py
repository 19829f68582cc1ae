"""Watch ops as they run: callbacks, checks for inf and NaN, and memory."""

from eagercy._debugging.callbacks import add_op_callback, remove_op_callback
from eagercy._ext.tensor import live_tensors
from eagercy._runtime.context import get_log_device_placement, set_log_device_placement

__all__ = [
    "add_op_callback",
    "get_log_device_placement",
    "live_tensors",
    "remove_op_callback",
    "set_log_device_placement",
]
