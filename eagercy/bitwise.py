"""Operations on the bits of integers."""

from eagercy._exports import publish as _publish
from eagercy._ops.bitwise import bitwise_and as bitwise_and
from eagercy._ops.bitwise import bitwise_or as bitwise_or
from eagercy._ops.bitwise import bitwise_xor as bitwise_xor
from eagercy._ops.bitwise import invert as invert
from eagercy._ops.bitwise import left_shift as left_shift
from eagercy._ops.bitwise import right_shift as right_shift

_publish(globals())
