"""An eager tensor runtime with automatic differentiation, which speaks TensorFlow 2's eager API."""

import importlib as _importlib
import typing as _typing_module

# isort: off
# Each of these fills in calls that the modules before it make, so they load first and in this order.
from eagercy._ext import nodes as _nodes, entries as _entries  # noqa: F401
# isort: on

from eagercy import errors, math, nest, raw_ops
from eagercy._autodiff.transforms import grad, hessian, jacobian, jvp, value_and_grad, vjp
from eagercy._custom.gradients import custom_gradient
from eagercy._custom.python_ops import numpy_func, py_func
from eagercy._ext.dtype import DType, as_dtype
from eagercy._ext.operands import convert_to_tensor, register_tensor_conversion_function
from eagercy._ext.registry import list_ops, op_def, prepare
from eagercy._ext.tape import GradientTape, UnconnectedGradients, record_operation, should_record
from eagercy._ext.tensor import Tensor, tensor_id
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
from eagercy._ops.exponential import exp, pow, sqrt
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
from eagercy._ops.selection import clip_by_value, maximum, minimum, where
from eagercy._ops.softmax import reduce_logsumexp
from eagercy._ops.sorting import argsort, searchsorted, sort, unique
from eagercy._ops.special import sigmoid
from eagercy._ops.trigonometric import acos, acosh, asin, asinh, atan, atan2, atanh, cos, cosh, sin, sinh, tan, tanh
from eagercy._registry import execute, register_op
from eagercy._shape import TensorShape, TensorSpec
from eagercy._variable import Variable

if _typing_module.TYPE_CHECKING:
    from eagercy import autodiff, bitwise, config, debugging, distribute, monitoring, nn, random, sparse

# Submodules that are imported on first use, to keep this import quick.
_LAZY = {
    "autodiff",
    "bitwise",
    "config",
    "debugging",
    "distribute",
    "monitoring",
    "nn",
    "random",
    "sparse",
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
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)


__all__ = [
    "DType",
    "GradientTape",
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
    "as_dtype",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "autodiff",
    "bfloat16",
    "bitwise",
    "bool",
    "broadcast_to",
    "cast",
    "clip_by_value",
    "complex",
    "complex64",
    "complex128",
    "config",
    "constant",
    "convert_to_tensor",
    "cos",
    "cosh",
    "cumsum",
    "custom_gradient",
    "debugging",
    "distribute",
    "divide",
    "double",
    "equal",
    "errors",
    "execute",
    "exp",
    "expand_dims",
    "fill",
    "float16",
    "float32",
    "float64",
    "floor",
    "grad",
    "greater",
    "greater_equal",
    "half",
    "hessian",
    "identity",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_tensor",
    "jacobian",
    "jvp",
    "less",
    "less_equal",
    "list_ops",
    "logical_and",
    "logical_not",
    "logical_or",
    "math",
    "matmul",
    "maximum",
    "minimum",
    "monitoring",
    "multiply",
    "negative",
    "nest",
    "newaxis",
    "nn",
    "not_equal",
    "numpy_func",
    "numpy_function",
    "ones",
    "ones_like",
    "op_def",
    "pow",
    "prepare",
    "py_func",
    "py_function",
    "random",
    "raw_ops",
    "realdiv",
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
    "reshape",
    "round",
    "scalar_mul",
    "searchsorted",
    "shape",
    "should_record",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "sort",
    "sparse",
    "sqrt",
    "square",
    "stack",
    "stop_gradient",
    "string",
    "subtract",
    "tan",
    "tanh",
    "tensor_id",
    "truediv",
    "truncatediv",
    "truncatemod",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unique",
    "unstack",
    "value_and_grad",
    "vjp",
    "where",
    "zeros",
    "zeros_like",
]
