"""The Python Array API standard, revision 2025.12, over differentiable tensors."""

from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from eagercy import bool as bool
from eagercy import complex64 as complex64
from eagercy import complex128 as complex128
from eagercy import float32 as float32
from eagercy import float64 as float64
from eagercy import int8 as int8
from eagercy import int16 as int16
from eagercy import int32 as int32
from eagercy import int64 as int64
from eagercy import newaxis as newaxis
from eagercy import uint8 as uint8
from eagercy import uint16 as uint16
from eagercy import uint32 as uint32
from eagercy import uint64 as uint64
from eagercy._array_api.creation import arange as arange
from eagercy._array_api.creation import asarray as asarray
from eagercy._array_api.creation import empty as empty
from eagercy._array_api.creation import empty_like as empty_like
from eagercy._array_api.creation import eye as eye
from eagercy._array_api.creation import from_dlpack as from_dlpack
from eagercy._array_api.creation import full as full
from eagercy._array_api.creation import full_like as full_like
from eagercy._array_api.creation import linspace as linspace
from eagercy._array_api.creation import meshgrid as meshgrid
from eagercy._array_api.creation import ones as ones
from eagercy._array_api.creation import ones_like as ones_like
from eagercy._array_api.creation import zeros as zeros
from eagercy._array_api.creation import zeros_like as zeros_like
from eagercy._array_api.dtypes import FloatInfo as _FloatInfo
from eagercy._array_api.dtypes import Info as _Info
from eagercy._array_api.dtypes import IntegerInfo as _IntegerInfo
from eagercy._array_api.dtypes import __array_namespace_info__ as __array_namespace_info__
from eagercy._array_api.dtypes import astype as astype
from eagercy._array_api.dtypes import can_cast as can_cast
from eagercy._array_api.dtypes import finfo as finfo
from eagercy._array_api.dtypes import iinfo as iinfo
from eagercy._array_api.dtypes import isdtype as isdtype
from eagercy._array_api.dtypes import result_type as result_type
from eagercy._array_api.views import clip as clip
from eagercy._array_api.views import concat as concat
from eagercy._array_api.views import diff as diff
from eagercy._array_api.views import isin as isin
from eagercy._array_api.views import searchsorted as searchsorted
from eagercy._array_api.views import stack as stack
from eagercy._array_api.views import tensordot as tensordot
from eagercy._array_api.views import unique_all as unique_all
from eagercy._array_api.views import unique_counts as unique_counts
from eagercy._array_api.views import unique_inverse as unique_inverse
from eagercy._array_api.views import unique_values as unique_values
from eagercy._array_api.views import vecdot as vecdot
from eagercy._array_api.views import where as where
from eagercy._exports import publish as _publish
from eagercy._numpy import shaping as _shaping
from eagercy._numpy.arithmetic import hypot as hypot
from eagercy._numpy.arithmetic import positive as positive
from eagercy._numpy.arithmetic import trunc as trunc
from eagercy._numpy.joining import unstack as unstack
from eagercy._numpy.matrices import tril as tril
from eagercy._numpy.matrices import triu as triu
from eagercy._numpy.operators import bitwise_and as bitwise_and
from eagercy._numpy.operators import bitwise_invert as bitwise_invert
from eagercy._numpy.operators import bitwise_or as bitwise_or
from eagercy._numpy.operators import bitwise_xor as bitwise_xor
from eagercy._numpy.rearranging import broadcast_arrays as broadcast_arrays
from eagercy._numpy.rearranging import broadcast_shapes as broadcast_shapes
from eagercy._numpy.rearranging import broadcast_to as broadcast_to
from eagercy._numpy.rearranging import flip as flip
from eagercy._numpy.rearranging import roll as roll
from eagercy._numpy.rearranging import tile as tile
from eagercy._numpy.reductions import all as all
from eagercy._numpy.reductions import any as any
from eagercy._numpy.reductions import argmax as argmax
from eagercy._numpy.reductions import argmin as argmin
from eagercy._numpy.reductions import count_nonzero as count_nonzero
from eagercy._numpy.reductions import cumulative_prod as cumulative_prod
from eagercy._numpy.reductions import cumulative_sum as cumulative_sum
from eagercy._numpy.reductions import max as max
from eagercy._numpy.reductions import mean as mean
from eagercy._numpy.reductions import min as min
from eagercy._numpy.reductions import prod as prod
from eagercy._numpy.reductions import std as std
from eagercy._numpy.reductions import sum as sum
from eagercy._numpy.reductions import var as var
from eagercy._numpy.selection import nonzero as nonzero
from eagercy._numpy.selection import take_along_axis as take_along_axis
from eagercy._numpy.shaping import expand_dims as expand_dims
from eagercy._numpy.shaping import moveaxis as moveaxis
from eagercy._numpy.shaping import repeat as repeat
from eagercy._numpy.shaping import reshape as reshape
from eagercy._numpy.shaping import squeeze as squeeze
from eagercy._numpy.shaping import take as take
from eagercy._numpy.sorting import UniqueAll as _UniqueAll
from eagercy._numpy.sorting import UniqueCounts as _UniqueCounts
from eagercy._numpy.sorting import UniqueInverse as _UniqueInverse
from eagercy._numpy.sorting import argsort as argsort
from eagercy._numpy.sorting import sort as sort
from eagercy._ops import bitwise as _bitwise
from eagercy._ops import comparison as _comparison
from eagercy._ops import matmul as _matmul
from eagercy._ops import rounding as _rounding
from eagercy._ops.arithmetic import add as add
from eagercy._ops.arithmetic import conj as conj
from eagercy._ops.arithmetic import divide as divide
from eagercy._ops.arithmetic import multiply as multiply
from eagercy._ops.arithmetic import negative as negative
from eagercy._ops.arithmetic import reciprocal as reciprocal
from eagercy._ops.arithmetic import square as square
from eagercy._ops.arithmetic import subtract as subtract
from eagercy._ops.bitwise import logical_and as logical_and
from eagercy._ops.bitwise import logical_not as logical_not
from eagercy._ops.bitwise import logical_or as logical_or
from eagercy._ops.bitwise import logical_xor as logical_xor
from eagercy._ops.comparison import equal as equal
from eagercy._ops.comparison import greater as greater
from eagercy._ops.comparison import greater_equal as greater_equal
from eagercy._ops.comparison import less as less
from eagercy._ops.comparison import less_equal as less_equal
from eagercy._ops.comparison import not_equal as not_equal
from eagercy._ops.complex_parts import abs as abs
from eagercy._ops.complex_parts import imag as imag
from eagercy._ops.complex_parts import real as real
from eagercy._ops.complex_parts import sign as sign
from eagercy._ops.exponential import exp as exp
from eagercy._ops.exponential import expm1 as expm1
from eagercy._ops.exponential import log as log
from eagercy._ops.exponential import log1p as log1p
from eagercy._ops.exponential import pow as pow
from eagercy._ops.exponential import sqrt as sqrt
from eagercy._ops.linalg.matrices import matrix_transpose as matrix_transpose
from eagercy._ops.numpy_math import copysign as copysign
from eagercy._ops.numpy_math import log2 as log2
from eagercy._ops.numpy_math import log10 as log10
from eagercy._ops.numpy_math import logaddexp as logaddexp
from eagercy._ops.numpy_math import signbit as signbit
from eagercy._ops.rounding import ceil as ceil
from eagercy._ops.rounding import floor as floor
from eagercy._ops.rounding import nextafter as nextafter
from eagercy._ops.rounding import round as round
from eagercy._ops.selection import maximum as maximum
from eagercy._ops.selection import minimum as minimum
from eagercy._ops.trigonometric import acos as acos
from eagercy._ops.trigonometric import acosh as acosh
from eagercy._ops.trigonometric import asin as asin
from eagercy._ops.trigonometric import asinh as asinh
from eagercy._ops.trigonometric import atan as atan
from eagercy._ops.trigonometric import atan2 as atan2
from eagercy._ops.trigonometric import atanh as atanh
from eagercy._ops.trigonometric import cos as cos
from eagercy._ops.trigonometric import cosh as cosh
from eagercy._ops.trigonometric import sin as sin
from eagercy._ops.trigonometric import sinh as sinh
from eagercy._ops.trigonometric import tan as tan
from eagercy._ops.trigonometric import tanh as tanh
from eagercy.array_api import fft as fft
from eagercy.array_api import linalg as linalg

__array_api_version__ = "2025.12"

bitwise_left_shift = _bitwise.left_shift
bitwise_right_shift = _bitwise.right_shift
floor_divide = _rounding.floordiv
isfinite = _comparison.is_finite
isinf = _comparison.is_inf
isnan = _comparison.is_nan
matmul = _matmul.numpy_matmul
permute_dims = _shaping.transpose
remainder = _rounding.floormod

_publish(globals())
