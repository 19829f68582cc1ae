"""The dtypes and their conversions, which the top level has too."""

from eagercy import DType as DType
from eagercy import as_dtype as as_dtype
from eagercy import bfloat16 as bfloat16
from eagercy import bool as bool
from eagercy import cast as cast
from eagercy import complex as complex
from eagercy import complex64 as complex64
from eagercy import complex128 as complex128
from eagercy import double as double
from eagercy import float16 as float16
from eagercy import float32 as float32
from eagercy import float64 as float64
from eagercy import half as half
from eagercy import int8 as int8
from eagercy import int16 as int16
from eagercy import int32 as int32
from eagercy import int64 as int64
from eagercy import string as string
from eagercy import uint8 as uint8
from eagercy import uint16 as uint16
from eagercy import uint32 as uint32
from eagercy import uint64 as uint64
from eagercy._exports import publish as _publish

_publish(globals())
