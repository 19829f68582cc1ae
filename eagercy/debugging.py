"""Watch ops as they run: callbacks, checks for inf and NaN, and memory."""

from eagercy._debugging.callbacks import add_op_callback, remove_op_callback
from eagercy._ext.tensor import live_tensors

__all__ = [
    "add_op_callback",
    "live_tensors",
    "remove_op_callback",
]
