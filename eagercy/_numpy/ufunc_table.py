"""The function of tensors that stands for each of NumPy's ufuncs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eagercy._base.typing import Operand
from eagercy._define.elementwise import UFUNC_OPS
from eagercy._ext.dispatch.operands import convert_together
from eagercy._ext.value.precision import double_of
from eagercy._ext.value.tensor import Tensor
from eagercy._numpy import arithmetic, operators, reductions
from eagercy._ops import comparison, complex_parts, rounding, selection
from eagercy._ops.arithmetic import conj
from eagercy._ops.basic import cast, expand_dims
from eagercy._ops.matmul import numpy_matmul
from eagercy._ops.numpy_math import EXP2, logaddexp
from eagercy._ops.softmax import reduce_logsumexp


def _ignoring_nan(choose: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def function(x: Operand, y: Operand) -> Tensor:
        x, y = convert_together(x, y)
        return choose(selection.SELECT(comparison.is_nan(x), y, x), selection.SELECT(comparison.is_nan(y), x, y))

    return function


def _logaddexp2(x: Operand, y: Operand) -> Tensor:
    x, y = convert_together(x, y)
    return logaddexp(x * math.log(2), y * math.log(2)) / math.log(2)


def _float_power(x: Operand, y: Operand) -> Tensor:
    x, y = convert_together(x, y)
    dtype = double_of(x.dtype)
    return cast(x, dtype) ** cast(y, dtype)


def _heaviside(x: Tensor, at_zero: Tensor) -> Tensor:
    return selection.SELECT(x == 0, at_zero, selection.SELECT(comparison.is_nan(x), math.nan, cast(x > 0, x.dtype)))


def _ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    # In two steps, since a power of two can overflow where the product does not.
    half = exponent // 2
    return x * EXP2(cast(half, x.dtype)) * EXP2(cast(exponent - half, x.dtype))


def _modf(x: Tensor) -> tuple[Tensor, Tensor]:
    whole = arithmetic.trunc(x)
    return selection.SELECT(comparison.is_inf(x), 0, x - whole), whole


# The next two import on use, since an array's operators load this table and must not wait for all of linear algebra.
def _vecdot(x: Operand, y: Operand) -> Tensor:
    from eagercy._numpy.linalg import vecdot

    return vecdot(*convert_together(x, y))


def _reduce_ignoring_nan(name: str, x: Operand, **options: Any) -> Any:
    from eagercy._numpy import statistics

    return getattr(statistics, name)(x, **options)


def _matvec(matrix: Operand, vector: Operand) -> Tensor:
    matrix, vector = convert_together(matrix, vector)
    return numpy_matmul(matrix, expand_dims(vector, -1))[..., 0]


def _vecmat(vector: Operand, matrix: Operand) -> Tensor:
    vector, matrix = convert_together(vector, matrix)
    return numpy_matmul(expand_dims(conj(vector), -2), matrix)[..., 0, :]


# An array's operators call these, so they keep the dtype rules of a tensor's operators.
OPERATORS = {
    *(np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder, np.power, np.matmul),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift, np.right_shift),
    *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
}
LOGICAL = {np.logical_and, np.logical_or, np.logical_xor, np.logical_not}
CALLS: dict[Any, Callable[..., Any]] = {
    **UFUNC_OPS,
    # The rest are not simply the loop of one op.
    np.add: operators.add,
    np.subtract: operators.subtract,
    np.multiply: operators.multiply,
    np.divide: operators.divide,
    np.floor_divide: rounding.floordiv,
    np.remainder: rounding.floormod,
    np.fmod: rounding.truncatemod,
    np.divmod: lambda x, y: (rounding.floordiv(x, y), rounding.floormod(x, y)),
    np.power: operators.power,
    np.float_power: _float_power,
    np.bitwise_and: operators.bitwise_and,
    np.bitwise_or: operators.bitwise_or,
    np.bitwise_xor: operators.bitwise_xor,
    np.invert: operators.bitwise_invert,
    np.positive: arithmetic.positive,
    np.conjugate: conj,
    np.absolute: complex_parts.abs,
    np.fabs: complex_parts.abs,
    np.sign: complex_parts.sign,
    np.floor: rounding.floor,
    np.ceil: rounding.ceil,
    np.trunc: arithmetic.trunc,
    np.rint: rounding.round,
    np.fmax: _ignoring_nan(selection.maximum),
    np.fmin: _ignoring_nan(selection.minimum),
    np.logaddexp2: _logaddexp2,
    **dict.fromkeys([np.deg2rad, np.radians], lambda x: x * (math.pi / 180)),
    **dict.fromkeys([np.rad2deg, np.degrees], lambda x: x * (180 / math.pi)),
    np.matmul: operators.matmul,
    np.vecdot: _vecdot,
    # These two came with NumPy 2.2.
    **{getattr(np, name): each for name, each in [("matvec", _matvec), ("vecmat", _vecmat)] if hasattr(np, name)},
}
REDUCTIONS: dict[Any, Callable[..., Tensor]] = {
    np.add: reductions.sum,
    np.multiply: reductions.prod,
    np.maximum: reductions.max,
    np.minimum: reductions.min,
    np.logaddexp: reductions.reducer(reduce_logsumexp, logaddexp, -math.inf),
    np.logical_and: reductions.all,
    np.logical_or: reductions.any,
}
SCANS: dict[Any, Callable[..., Tensor]] = {np.add: reductions.cumulative_sum, np.multiply: reductions.cumulative_prod}

# The ufuncs and methods below have always given arrays, and still do unless an input is tracked or traced.
TRACKED_CALLS: dict[Any, Callable[..., Any]] = {np.heaviside: _heaviside, np.ldexp: _ldexp, np.modf: _modf}
TRACKED_REDUCTIONS: dict[Any, Callable[..., Tensor]] = {
    np.fmax: functools.partial(_reduce_ignoring_nan, "nanmax"),
    np.fmin: functools.partial(_reduce_ignoring_nan, "nanmin"),
}
ASSOCIATIVE = {np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp, np.logaddexp2, np.hypot}
