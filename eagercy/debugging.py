"""Watch ops as they run: callbacks, checks for inf and NaN, and memory."""

from eagercy._debugging.asserts import Assert as Assert
from eagercy._debugging.asserts import assert_all_finite as assert_all_finite
from eagercy._debugging.asserts import assert_equal as assert_equal
from eagercy._debugging.asserts import assert_greater as assert_greater
from eagercy._debugging.asserts import assert_greater_equal as assert_greater_equal
from eagercy._debugging.asserts import assert_less as assert_less
from eagercy._debugging.asserts import assert_less_equal as assert_less_equal
from eagercy._debugging.asserts import assert_near as assert_near
from eagercy._debugging.asserts import assert_negative as assert_negative
from eagercy._debugging.asserts import assert_non_negative as assert_non_negative
from eagercy._debugging.asserts import assert_non_positive as assert_non_positive
from eagercy._debugging.asserts import assert_none_equal as assert_none_equal
from eagercy._debugging.asserts import assert_positive as assert_positive
from eagercy._debugging.asserts import assert_rank as assert_rank
from eagercy._debugging.asserts import assert_rank_at_least as assert_rank_at_least
from eagercy._debugging.asserts import assert_type as assert_type
from eagercy._debugging.callbacks import add_op_callback as add_op_callback
from eagercy._debugging.callbacks import remove_op_callback as remove_op_callback
from eagercy._debugging.numerics import disable_check_numerics as disable_check_numerics
from eagercy._debugging.numerics import enable_check_numerics as enable_check_numerics
from eagercy._debugging.profiling import OpStats as _OpStats
from eagercy._debugging.profiling import Profile as _Profile
from eagercy._debugging.profiling import profile as profile
from eagercy._devices.context import get_log_device_placement as get_log_device_placement
from eagercy._devices.context import set_log_device_placement as set_log_device_placement
from eagercy._exports import publish as _publish
from eagercy._ext.value.storage import live_tensors as live_tensors
from eagercy._ops.checks import check_numerics as check_numerics

_publish(globals())
