"""Watch ops as they run: callbacks, checks for inf and NaN, and memory."""

from eagercy._debugging.asserts import (
    Assert,
    assert_all_finite,
    assert_equal,
    assert_greater,
    assert_greater_equal,
    assert_less,
    assert_less_equal,
    assert_near,
    assert_negative,
    assert_non_negative,
    assert_non_positive,
    assert_none_equal,
    assert_positive,
    assert_rank,
    assert_rank_at_least,
    assert_type,
)
from eagercy._debugging.callbacks import add_op_callback, remove_op_callback
from eagercy._debugging.numerics import disable_check_numerics, enable_check_numerics
from eagercy._debugging.profiling import profile
from eagercy._devices.context import get_log_device_placement, set_log_device_placement
from eagercy._ext.value.tensor import live_tensors
from eagercy._ops.checks import check_numerics

__all__ = [
    "Assert",
    "add_op_callback",
    "assert_all_finite",
    "assert_equal",
    "assert_greater",
    "assert_greater_equal",
    "assert_less",
    "assert_less_equal",
    "assert_near",
    "assert_negative",
    "assert_non_negative",
    "assert_non_positive",
    "assert_none_equal",
    "assert_positive",
    "assert_rank",
    "assert_rank_at_least",
    "assert_type",
    "check_numerics",
    "disable_check_numerics",
    "enable_check_numerics",
    "get_log_device_placement",
    "live_tensors",
    "profile",
    "remove_op_callback",
    "set_log_device_placement",
]
