"""An eager tensor runtime with automatic differentiation, which speaks TensorFlow 2's eager API."""

import typing as _typing

# isort: off
# Each of these fills in calls that the modules before it make, so they load first and in this order.
from eagercy._ext.autodiff import node as _nodes
from eagercy._ext.dispatch import entry as _entries
# isort: on

from eagercy import _members, _old_modules
from eagercy import errors as errors
from eagercy import raw_ops as raw_ops
from eagercy._base.shape import TensorShape as TensorShape
from eagercy._base.shape import UnknownRankError as _UnknownRankError
from eagercy._custom.python_ops import numpy_func as numpy_func
from eagercy._custom.python_ops import py_func as py_func
from eagercy._define.define import execute as execute
from eagercy._define.define import register_op as register_op
from eagercy._devices.members import device as device
from eagercy._exports import publish_lazily as _publish_lazily
from eagercy._ext.autodiff.tape import GradientTape as GradientTape
from eagercy._ext.autodiff.tape import UnconnectedGradients as UnconnectedGradients
from eagercy._ext.autodiff.user_rule import record_operation as record_operation
from eagercy._ext.dispatch.opdef import list_ops as list_ops
from eagercy._ext.dispatch.opdef import op_def as op_def
from eagercy._ext.dispatch.opdef import prepare as prepare
from eagercy._ext.dispatch.operands import convert_to_tensor as convert_to_tensor
from eagercy._ext.dispatch.operands import register_tensor_conversion_function as register_tensor_conversion_function
from eagercy._ext.dispatch.recorder import should_record as should_record
from eagercy._ext.value.dtype import DType as DType
from eagercy._ext.value.dtype import as_dtype as as_dtype
from eagercy._ext.value.spec import TensorSpec as TensorSpec
from eagercy._ext.value.tensor import Tensor as Tensor
from eagercy._ext.value.tensor import tensor_id as tensor_id
from eagercy._ops.arithmetic import add as add
from eagercy._ops.arithmetic import add_n as add_n
from eagercy._ops.arithmetic import divide as divide
from eagercy._ops.arithmetic import multiply as multiply
from eagercy._ops.arithmetic import negative as negative
from eagercy._ops.arithmetic import realdiv as realdiv
from eagercy._ops.arithmetic import scalar_mul as scalar_mul
from eagercy._ops.arithmetic import square as square
from eagercy._ops.arithmetic import subtract as subtract
from eagercy._ops.arithmetic import truediv as truediv
from eagercy._ops.basic import broadcast_to as broadcast_to
from eagercy._ops.basic import cast as cast
from eagercy._ops.basic import constant as constant
from eagercy._ops.basic import expand_dims as expand_dims
from eagercy._ops.basic import fill as fill
from eagercy._ops.basic import identity as identity
from eagercy._ops.basic import is_tensor as is_tensor
from eagercy._ops.basic import ones as ones
from eagercy._ops.basic import ones_like as ones_like
from eagercy._ops.basic import reshape as reshape
from eagercy._ops.basic import shape as shape
from eagercy._ops.basic import stack as stack
from eagercy._ops.basic import stop_gradient as stop_gradient
from eagercy._ops.basic import unstack as unstack
from eagercy._ops.basic import zeros as zeros
from eagercy._ops.basic import zeros_like as zeros_like
from eagercy._ops.bitwise import logical_and as logical_and
from eagercy._ops.bitwise import logical_not as logical_not
from eagercy._ops.bitwise import logical_or as logical_or
from eagercy._ops.comparison import equal as equal
from eagercy._ops.comparison import greater as greater
from eagercy._ops.comparison import greater_equal as greater_equal
from eagercy._ops.comparison import less as less
from eagercy._ops.comparison import less_equal as less_equal
from eagercy._ops.comparison import not_equal as not_equal
from eagercy._ops.complex_parts import abs as abs
from eagercy._ops.complex_parts import complex as complex
from eagercy._ops.complex_parts import sign as sign
from eagercy._ops.dlpack import from_dlpack as from_dlpack
from eagercy._ops.exponential import exp as exp
from eagercy._ops.exponential import pow as pow
from eagercy._ops.exponential import sqrt as sqrt
from eagercy._ops.gather import gather as gather
from eagercy._ops.gather import gather_nd as gather_nd
from eagercy._ops.gather import scatter_nd as scatter_nd
from eagercy._ops.indexed_slices import IndexedSlices as IndexedSlices
from eagercy._ops.indexing import boolean_mask as boolean_mask
from eagercy._ops.indexing import repeat as repeat
from eagercy._ops.joining import concat as concat
from eagercy._ops.joining import split as split
from eagercy._ops.matmul import matmul as matmul
from eagercy._ops.reductions import argmax as argmax
from eagercy._ops.reductions import argmin as argmin
from eagercy._ops.reductions import reduce_all as reduce_all
from eagercy._ops.reductions import reduce_any as reduce_any
from eagercy._ops.reductions import reduce_max as reduce_max
from eagercy._ops.reductions import reduce_mean as reduce_mean
from eagercy._ops.reductions import reduce_min as reduce_min
from eagercy._ops.reductions import reduce_sum as reduce_sum
from eagercy._ops.rounding import floor as floor
from eagercy._ops.rounding import round as round
from eagercy._ops.rounding import truncatediv as truncatediv
from eagercy._ops.rounding import truncatemod as truncatemod
from eagercy._ops.scatter import tensor_scatter_nd_add as tensor_scatter_nd_add
from eagercy._ops.scatter import tensor_scatter_nd_max as tensor_scatter_nd_max
from eagercy._ops.scatter import tensor_scatter_nd_min as tensor_scatter_nd_min
from eagercy._ops.scatter import tensor_scatter_nd_sub as tensor_scatter_nd_sub
from eagercy._ops.scatter import tensor_scatter_nd_update as tensor_scatter_nd_update
from eagercy._ops.selection import clip_by_value as clip_by_value
from eagercy._ops.selection import maximum as maximum
from eagercy._ops.selection import minimum as minimum
from eagercy._ops.selection import where as where
from eagercy._ops.shaping import ensure_shape as ensure_shape
from eagercy._ops.shaping import rank as rank
from eagercy._ops.shaping import reverse as reverse
from eagercy._ops.shaping import roll as roll
from eagercy._ops.shaping import size as size
from eagercy._ops.shaping import squeeze as squeeze
from eagercy._ops.shaping import tile as tile
from eagercy._ops.shaping import transpose as transpose
from eagercy._ops.slicing import pad as pad
from eagercy._ops.slicing import slice as slice
from eagercy._ops.slicing import strided_slice as strided_slice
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
from eagercy._ops.variables import Variable as Variable
from eagercy._transforms.transforms import grad as grad
from eagercy._transforms.transforms import hessian as hessian
from eagercy._transforms.transforms import jacfwd as jacfwd
from eagercy._transforms.transforms import jacobian as jacobian
from eagercy._transforms.transforms import jacrev as jacrev
from eagercy._transforms.transforms import jvp as jvp
from eagercy._transforms.transforms import value_and_grad as value_and_grad
from eagercy._transforms.transforms import vjp as vjp

# These are imported on first use, to keep this import quick.
if _typing.TYPE_CHECKING:
    from eagercy import array_api as array_api
    from eagercy import autodiff as autodiff
    from eagercy import bitwise as bitwise
    from eagercy import config as config
    from eagercy import debugging as debugging
    from eagercy import distribute as distribute
    from eagercy import dtypes as dtypes
    from eagercy import linalg as linalg
    from eagercy import math as math
    from eagercy import monitoring as monitoring
    from eagercy import nest as nest
    from eagercy import nn as nn
    from eagercy import numpy as numpy
    from eagercy import optimizers as optimizers
    from eagercy import random as random
    from eagercy import runtime as runtime
    from eagercy import signal as signal
    from eagercy import sparse as sparse
    from eagercy._composite.implicit import custom_linear_solve as custom_linear_solve
    from eagercy._composite.implicit import custom_root as custom_root
    from eagercy._composite.ode import odeint as odeint
    from eagercy._control.api import cond as cond
    from eagercy._control.api import foldl as foldl
    from eagercy._control.api import foldr as foldr
    from eagercy._control.api import map_fn as map_fn
    from eagercy._control.api import scan as scan
    from eagercy._control.api import while_loop as while_loop
    from eagercy._control.recompute import recompute_grad as recompute_grad
    from eagercy._control.tensor_array import TensorArray as TensorArray
    from eagercy._custom.checks import _NoDerivativeError as _NoDerivativeError
    from eagercy._custom.checks import check_gradients as check_gradients
    from eagercy._custom.gradients import custom_gradient as custom_gradient
    from eagercy._custom.ops import custom_op as custom_op
    from eagercy._debugging.asserts import Assert as Assert
    from eagercy._debugging.asserts import assert_equal as assert_equal
    from eagercy._debugging.asserts import assert_greater as assert_greater
    from eagercy._debugging.asserts import assert_less as assert_less
    from eagercy._debugging.asserts import assert_rank as assert_rank
    from eagercy._debugging.profiling import OpStats as _OpStats
    from eagercy._debugging.profiling import Profile as _Profile
    from eagercy._debugging.profiling import profile as profile
    from eagercy._differentiable.api import differentiable as differentiable
    from eagercy._differentiable.api import register_function as register_function
    from eagercy._ext.program.signature import signature_key as signature_key
    from eagercy._fitting.checkpoint import load as load
    from eagercy._fitting.checkpoint import save as save
    from eagercy._fitting.minimize import minimize as minimize
    from eagercy._fitting.module import Module as Module
    from eagercy._function.function import defun as defun
    from eagercy._function.function import function as function
    from eagercy._function.printing import print as print
    from eagercy._function.scopes import control_dependencies as control_dependencies
    from eagercy._function.scopes import executing_eagerly as executing_eagerly
    from eagercy._function.scopes import inside_function as inside_function
    from eagercy._function.scopes import name_scope as name_scope
    from eagercy._numpy.ufuncs import register_ufunc as register_ufunc
    from eagercy._ops.contraction import einsum as einsum
    from eagercy._ops.contraction import tensordot as tensordot
    from eagercy._ops.conveniences import UniqueWithCounts as _UniqueWithCounts
    from eagercy._ops.conveniences import broadcast_static_shape as broadcast_static_shape
    from eagercy._ops.conveniences import get_static_value as get_static_value
    from eagercy._ops.conveniences import sequence_mask as sequence_mask
    from eagercy._ops.conveniences import unique_with_counts as unique_with_counts
    from eagercy._ops.norms import clip_by_global_norm as clip_by_global_norm
    from eagercy._ops.norms import clip_by_norm as clip_by_norm
    from eagercy._ops.norms import norm as norm
    from eagercy._ops.scans import cumsum as cumsum
    from eagercy._ops.scans import reduce_prod as reduce_prod
    from eagercy._ops.sequences import eye as eye
    from eagercy._ops.sequences import linspace as linspace
    from eagercy._ops.sequences import meshgrid as meshgrid
    from eagercy._ops.sequences import one_hot as one_hot
    from eagercy._ops.sequences import range as range
    from eagercy._ops.softmax import reduce_logsumexp as reduce_logsumexp
    from eagercy._ops.sorting import Unique as _Unique
    from eagercy._ops.sorting import argsort as argsort
    from eagercy._ops.sorting import searchsorted as searchsorted
    from eagercy._ops.sorting import sort as sort
    from eagercy._ops.sorting import unique as unique
    from eagercy._ops.special import sigmoid as sigmoid
    from eagercy._transforms.batching.api import vectorized_map as vectorized_map
    from eagercy._transforms.batching.api import vmap as vmap


__version__ = "0.1.0"

newaxis = None
py_function = py_func
numpy_function = numpy_func

bool = as_dtype("bool")
int8 = as_dtype("int8")
int16 = as_dtype("int16")
int32 = as_dtype("int32")
int64 = as_dtype("int64")
uint8 = as_dtype("uint8")
uint16 = as_dtype("uint16")
uint32 = as_dtype("uint32")
uint64 = as_dtype("uint64")
float16 = as_dtype("float16")
bfloat16 = as_dtype("bfloat16")
float32 = as_dtype("float32")
float64 = as_dtype("float64")
complex64 = as_dtype("complex64")
complex128 = as_dtype("complex128")
string = as_dtype("string")
half = float16
double = float64

__getattr__, __dir__ = _publish_lazily(globals())
