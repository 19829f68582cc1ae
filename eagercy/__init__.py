"""An eager tensor runtime with automatic differentiation, which speaks TensorFlow 2's eager API."""

import importlib as _importlib
import typing as _typing_module

# isort: off
# Each of these fills in calls that the modules before it make, so they load first and in this order.
from eagercy._ext.autodiff import node as _nodes  # noqa: F401
from eagercy._ext.dispatch import entry as _entries  # noqa: F401
# isort: on

from eagercy import _members, errors, raw_ops  # noqa: F401
from eagercy._base.shape import TensorShape, TensorSpec
from eagercy._custom.gradients import custom_gradient
from eagercy._custom.python_ops import numpy_func, py_func
from eagercy._define.define import execute, register_op
from eagercy._devices.members import device
from eagercy._ext.autodiff.tape import GradientTape, UnconnectedGradients, record_operation, should_record
from eagercy._ext.dispatch.opdef import list_ops, op_def, prepare
from eagercy._ext.dispatch.operands import convert_to_tensor, register_tensor_conversion_function
from eagercy._ext.value.dtype import DType, as_dtype
from eagercy._ext.value.tensor import Tensor, tensor_id
from eagercy._numpy.protocols import register_ufunc
from eagercy._ops.arithmetic import (
    add,
    add_n,
    divide,
    multiply,
    negative,
    realdiv,
    scalar_mul,
    square,
    subtract,
    truediv,
)
from eagercy._ops.basic import (
    broadcast_to,
    cast,
    constant,
    expand_dims,
    fill,
    identity,
    is_tensor,
    ones,
    ones_like,
    reshape,
    shape,
    stack,
    stop_gradient,
    unstack,
    zeros,
    zeros_like,
)
from eagercy._ops.bitwise import logical_and, logical_not, logical_or
from eagercy._ops.comparison import equal, greater, greater_equal, less, less_equal, not_equal
from eagercy._ops.complex_parts import abs, complex, sign
from eagercy._ops.dlpack import from_dlpack
from eagercy._ops.exponential import exp, pow, sqrt
from eagercy._ops.gather import gather, gather_nd, scatter_nd
from eagercy._ops.indexed_slices import IndexedSlices
from eagercy._ops.indexing import boolean_mask, repeat
from eagercy._ops.joining import concat, split
from eagercy._ops.matmul import matmul
from eagercy._ops.reductions import (
    argmax,
    argmin,
    reduce_all,
    reduce_any,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_sum,
)
from eagercy._ops.rounding import floor, round, truncatediv, truncatemod
from eagercy._ops.scans import cumsum, reduce_prod
from eagercy._ops.scatter import tensor_scatter_nd_add, tensor_scatter_nd_sub, tensor_scatter_nd_update
from eagercy._ops.selection import clip_by_value, maximum, minimum, where
from eagercy._ops.sequences import eye, linspace, meshgrid, one_hot, range
from eagercy._ops.shaping import ensure_shape, rank, reverse, roll, size, squeeze, tile, transpose
from eagercy._ops.slicing import pad, slice, strided_slice
from eagercy._ops.trigonometric import acos, acosh, asin, asinh, atan, atan2, atanh, cos, cosh, sin, sinh, tan, tanh
from eagercy._ops.variables import Variable
from eagercy._transforms.recompute import recompute_grad
from eagercy._transforms.transforms import grad, hessian, jacobian, jvp, value_and_grad, vjp

if _typing_module.TYPE_CHECKING:
    from eagercy import (
        array_api,
        autodiff,
        bitwise,
        config,
        debugging,
        distribute,
        dtypes,
        linalg,
        math,
        monitoring,
        nest,
        nn,
        optimizers,
        random,
        runtime,
        signal,
        sparse,
    )
    from eagercy._custom.checks import check_gradients
    from eagercy._custom.ops import custom_op
    from eagercy._debugging.asserts import Assert, assert_equal, assert_greater, assert_less, assert_rank
    from eagercy._debugging.profiling import profile
    from eagercy._ext.program.signature import signature_key
    from eagercy._fitting.checkpoint import load, save
    from eagercy._fitting.minimize import minimize
    from eagercy._fitting.module import Module
    from eagercy._function.control_flow import cond, map_fn, scan, while_loop
    from eagercy._function.function import defun, function
    from eagercy._function.printing import print
    from eagercy._function.scopes import control_dependencies, executing_eagerly, inside_function, name_scope
    from eagercy._ops.contraction import einsum, tensordot
    from eagercy._ops.conveniences import broadcast_static_shape, get_static_value, sequence_mask, unique_with_counts
    from eagercy._ops.norms import clip_by_global_norm, clip_by_norm, norm
    from eagercy._ops.softmax import reduce_logsumexp
    from eagercy._ops.sorting import argsort, searchsorted, sort, unique
    from eagercy._ops.special import sigmoid

# Submodules that are imported on first use, to keep this import quick.
_LAZY = {
    "linalg",
    "signal",
    "array_api",
    "autodiff",
    "bitwise",
    "config",
    "debugging",
    "distribute",
    "dtypes",
    "math",
    "monitoring",
    "nest",
    "nn",
    "optimizers",
    "random",
    "runtime",
    "sparse",
}
# The same for single names, with the module that defines each.
_LAZY_NAMES = {
    "Assert": "_debugging.asserts",
    "Module": "_fitting.module",
    "argsort": "_ops.sorting",
    "assert_equal": "_debugging.asserts",
    "assert_greater": "_debugging.asserts",
    "assert_less": "_debugging.asserts",
    "assert_rank": "_debugging.asserts",
    "broadcast_static_shape": "_ops.conveniences",
    "check_gradients": "_custom.checks",
    "clip_by_global_norm": "_ops.norms",
    "clip_by_norm": "_ops.norms",
    "cond": "_function.control_flow",
    "control_dependencies": "_function.scopes",
    "custom_op": "_custom.ops",
    "defun": "_function.function",
    "einsum": "_ops.contraction",
    "executing_eagerly": "_function.scopes",
    "function": "_function.function",
    "get_static_value": "_ops.conveniences",
    "inside_function": "_function.scopes",
    "load": "_fitting.checkpoint",
    "map_fn": "_function.control_flow",
    "minimize": "_fitting.minimize",
    "name_scope": "_function.scopes",
    "norm": "_ops.norms",
    "print": "_function.printing",
    "profile": "_debugging.profiling",
    "reduce_logsumexp": "_ops.softmax",
    "save": "_fitting.checkpoint",
    "scan": "_function.control_flow",
    "searchsorted": "_ops.sorting",
    "sequence_mask": "_ops.conveniences",
    "sigmoid": "_ops.special",
    "signature_key": "_ext.program.signature",
    "sort": "_ops.sorting",
    "tensordot": "_ops.contraction",
    "unique": "_ops.sorting",
    "unique_with_counts": "_ops.conveniences",
    "while_loop": "_function.control_flow",
}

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


def __getattr__(name: str) -> _typing_module.Any:
    if name in _LAZY:
        return _importlib.import_module(f"{__name__}.{name}")
    if name in _LAZY_NAMES:
        globals()[name] = getattr(_importlib.import_module(f"{__name__}.{_LAZY_NAMES[name]}"), name)
        return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)


__all__ = [
    "Assert",
    "DType",
    "GradientTape",
    "IndexedSlices",
    "Module",
    "Tensor",
    "TensorShape",
    "TensorSpec",
    "UnconnectedGradients",
    "Variable",
    "abs",
    "acos",
    "acosh",
    "add",
    "add_n",
    "argmax",
    "argmin",
    "argsort",
    "array_api",
    "as_dtype",
    "asin",
    "asinh",
    "assert_equal",
    "assert_greater",
    "assert_less",
    "assert_rank",
    "atan",
    "atan2",
    "atanh",
    "autodiff",
    "bfloat16",
    "bitwise",
    "bool",
    "boolean_mask",
    "broadcast_static_shape",
    "broadcast_to",
    "cast",
    "check_gradients",
    "clip_by_global_norm",
    "clip_by_norm",
    "clip_by_value",
    "complex",
    "complex64",
    "complex128",
    "concat",
    "cond",
    "config",
    "constant",
    "control_dependencies",
    "convert_to_tensor",
    "cos",
    "cosh",
    "cumsum",
    "custom_gradient",
    "custom_op",
    "debugging",
    "defun",
    "device",
    "distribute",
    "divide",
    "double",
    "dtypes",
    "einsum",
    "ensure_shape",
    "equal",
    "errors",
    "execute",
    "executing_eagerly",
    "exp",
    "expand_dims",
    "eye",
    "fill",
    "float16",
    "float32",
    "float64",
    "floor",
    "from_dlpack",
    "function",
    "gather",
    "gather_nd",
    "get_static_value",
    "grad",
    "greater",
    "greater_equal",
    "half",
    "hessian",
    "identity",
    "inside_function",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_tensor",
    "jacobian",
    "jvp",
    "less",
    "less_equal",
    "linalg",
    "linspace",
    "list_ops",
    "load",
    "logical_and",
    "logical_not",
    "logical_or",
    "map_fn",
    "math",
    "matmul",
    "maximum",
    "meshgrid",
    "minimize",
    "minimum",
    "monitoring",
    "multiply",
    "name_scope",
    "negative",
    "nest",
    "newaxis",
    "nn",
    "norm",
    "not_equal",
    "numpy_func",
    "numpy_function",
    "one_hot",
    "ones",
    "ones_like",
    "op_def",
    "optimizers",
    "pad",
    "pow",
    "prepare",
    "print",
    "profile",
    "py_func",
    "py_function",
    "random",
    "range",
    "rank",
    "raw_ops",
    "realdiv",
    "recompute_grad",
    "record_operation",
    "reduce_all",
    "reduce_any",
    "reduce_logsumexp",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
    "register_op",
    "register_tensor_conversion_function",
    "register_ufunc",
    "repeat",
    "reshape",
    "reverse",
    "roll",
    "round",
    "runtime",
    "save",
    "scalar_mul",
    "scan",
    "scatter_nd",
    "searchsorted",
    "sequence_mask",
    "shape",
    "should_record",
    "sigmoid",
    "sign",
    "signal",
    "signature_key",
    "sin",
    "sinh",
    "size",
    "slice",
    "sort",
    "sparse",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "stop_gradient",
    "strided_slice",
    "string",
    "subtract",
    "tan",
    "tanh",
    "tensor_id",
    "tensor_scatter_nd_add",
    "tensor_scatter_nd_sub",
    "tensor_scatter_nd_update",
    "tensordot",
    "tile",
    "transpose",
    "truediv",
    "truncatediv",
    "truncatemod",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unique",
    "unique_with_counts",
    "unstack",
    "value_and_grad",
    "vjp",
    "where",
    "while_loop",
    "zeros",
    "zeros_like",
]
