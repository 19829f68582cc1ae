"""The function of tensors that stands for each of NumPy's ufuncs."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from eagercy._array_api import elementwise as standard
from eagercy._array_api import statistics
from eagercy._base.typing import Operand
from eagercy._ext.dispatch.operands import convert_together
from eagercy._ext.value.tensor import Tensor
from eagercy._ops import arithmetic, bitwise, comparison, complex_parts, exponential, numpy_math, rounding, selection
from eagercy._ops import trigonometric as trig
from eagercy._ops.basic import cast, expand_dims
from eagercy._ops.matmul import numpy_matmul
from eagercy._ops.softmax import reduce_logsumexp


def _ignoring_nan(choose: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def function(x: Operand, y: Operand) -> Tensor:
        x, y = convert_together(x, y)
        return choose(selection.SELECT(comparison.is_nan(x), y, x), selection.SELECT(comparison.is_nan(y), x, y))

    return function


def _logaddexp2(x: Operand, y: Operand) -> Tensor:
    x, y = convert_together(x, y)
    return numpy_math.LOG_ADD_EXP(x * math.log(2), y * math.log(2)) / math.log(2)


def _float_power(x: Operand, y: Operand) -> Tensor:
    x, y = convert_together(x, y)
    dtype = "complex128" if x.dtype.is_complex else "float64"
    return cast(x, dtype) ** cast(y, dtype)


def _vecdot(x: Operand, y: Operand) -> Tensor:
    from eagercy._array_api.linalg import vecdot

    return vecdot(x, y)


def _matvec(matrix: Operand, vector: Operand) -> Tensor:
    matrix, vector = convert_together(matrix, vector)
    return numpy_matmul(matrix, expand_dims(vector, -1))[..., 0]


def _vecmat(vector: Operand, matrix: Operand) -> Tensor:
    vector, matrix = convert_together(vector, matrix)
    return numpy_matmul(expand_dims(arithmetic.conj(vector), -2), matrix)[..., 0, :]


# An array's operators call these, so they keep the dtype rules of a tensor's operators.
OPERATORS: dict[Any, Callable[..., Any]] = {
    np.add: arithmetic.add,
    np.subtract: arithmetic.subtract,
    np.multiply: arithmetic.multiply,
    np.divide: arithmetic.divide,
    np.floor_divide: rounding.floordiv,
    np.remainder: rounding.floormod,
    np.power: exponential.pow,
    np.matmul: numpy_matmul,
    np.bitwise_and: standard.bitwise_and,
    np.bitwise_or: standard.bitwise_or,
    np.bitwise_xor: standard.bitwise_xor,
    np.left_shift: bitwise.left_shift,
    np.right_shift: bitwise.right_shift,
    np.equal: comparison.equal,
    np.not_equal: comparison.not_equal,
    np.less: comparison.less,
    np.less_equal: comparison.less_equal,
    np.greater: comparison.greater,
    np.greater_equal: comparison.greater_equal,
}
CALLS: dict[Any, Callable[..., Any]] = {
    **OPERATORS,
    np.negative: arithmetic.negative,
    np.positive: operator.pos,
    np.square: arithmetic.square,
    np.reciprocal: arithmetic.reciprocal,
    np.conjugate: arithmetic.conj,
    np.absolute: complex_parts.abs,
    np.fabs: complex_parts.abs,
    np.sign: complex_parts.sign,
    np.signbit: standard.signbit,
    np.copysign: standard.copysign,
    np.nextafter: rounding.nextafter,
    np.floor: rounding.floor,
    np.ceil: rounding.ceil,
    np.trunc: standard.trunc,
    np.rint: rounding.round,
    np.fmod: rounding.truncatemod,
    np.divmod: lambda x, y: (rounding.floordiv(x, y), rounding.floormod(x, y)),
    np.maximum: selection.maximum,
    np.minimum: selection.minimum,
    np.fmax: _ignoring_nan(selection.maximum),
    np.fmin: _ignoring_nan(selection.minimum),
    np.sqrt: exponential.sqrt,
    np.cbrt: numpy_math.CBRT,
    np.float_power: _float_power,
    np.exp: exponential.exp,
    np.exp2: numpy_math.EXP2,
    np.expm1: exponential.expm1,
    np.log: exponential.log,
    np.log1p: exponential.log1p,
    np.log2: standard.log2,
    np.log10: standard.log10,
    np.logaddexp: standard.logaddexp,
    np.logaddexp2: _logaddexp2,
    np.sin: trig.sin,
    np.cos: trig.cos,
    np.tan: trig.tan,
    np.arcsin: trig.asin,
    np.arccos: trig.acos,
    np.arctan: trig.atan,
    np.arctan2: trig.atan2,
    np.hypot: standard.hypot,
    np.sinh: trig.sinh,
    np.cosh: trig.cosh,
    np.tanh: trig.tanh,
    np.arcsinh: trig.asinh,
    np.arccosh: trig.acosh,
    np.arctanh: trig.atanh,
    **dict.fromkeys([np.deg2rad, np.radians], lambda x: x * (math.pi / 180)),
    **dict.fromkeys([np.rad2deg, np.degrees], lambda x: x * (180 / math.pi)),
    np.isfinite: comparison.is_finite,
    np.isinf: comparison.is_inf,
    np.isnan: comparison.is_nan,
    np.invert: standard.bitwise_invert,
    np.logical_and: bitwise.logical_and,
    np.logical_or: bitwise.logical_or,
    np.logical_xor: bitwise.logical_xor,
    np.logical_not: bitwise.logical_not,
    np.vecdot: _vecdot,
    # These two came with NumPy 2.2.
    **{getattr(np, name): each for name, each in [("matvec", _matvec), ("vecmat", _vecmat)] if hasattr(np, name)},
}
LOGICAL = {np.logical_and, np.logical_or, np.logical_xor, np.logical_not}

# Each reduction, and the value that leaves its result as it is.
REDUCTIONS: dict[Any, tuple[Callable[..., Tensor], float]] = {
    np.add: (statistics.sum, 0),
    np.multiply: (statistics.prod, 1),
    np.maximum: (statistics.max, -math.inf),
    np.minimum: (statistics.min, math.inf),
    np.logaddexp: (reduce_logsumexp, -math.inf),
    np.logical_and: (statistics.all, True),
    np.logical_or: (statistics.any, False),
}
SCANS: dict[Any, Callable[..., Tensor]] = {np.add: statistics.cumulative_sum, np.multiply: statistics.cumulative_prod}
