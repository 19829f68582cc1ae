"""Watch ops as they run: callbacks, checks for inf and NaN, and memory."""

from eagercy._debugging.callbacks import add_op_callback, remove_op_callback
from eagercy._debugging.numerics import disable_check_numerics, enable_check_numerics
from eagercy._debugging.profiling import profile
from eagercy._ext.tensor import live_tensors
from eagercy._ops.checks import check_numerics
from eagercy._runtime.context import get_log_device_placement, set_log_device_placement

__all__ = [
    "add_op_callback",
    "check_numerics",
    "disable_check_numerics",
    "enable_check_numerics",
    "get_log_device_placement",
    "live_tensors",
    "profile",
    "remove_op_callback",
    "set_log_device_placement",
]
