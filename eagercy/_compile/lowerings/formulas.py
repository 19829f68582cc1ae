"""The elementwise ops that take a few instructions, on scalars and on vectors."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from eagercy._compile.ir import HALVES, Scalar
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.value.dtype import DType

Formula = Callable[..., Scalar]


def maximum(a: Scalar, b: Scalar) -> Scalar:
    """A NaN wins."""
    return (a.differs(a) | (a > b)).select(a, b)


def minimum(a: Scalar, b: Scalar) -> Scalar:
    """A NaN wins."""
    return (a.differs(a) | (a < b)).select(a, b)


def zero_mul(a: Scalar, b: Scalar) -> Scalar:
    """A zero wins, even over inf and NaN."""
    if a.is_ordinary or b.is_ordinary:
        return a * b + 0.0  # The sum turns minus zero into zero.
    return (a.differs(0) & b.differs(0)).select(a * b, 0)


def is_finite(x: Scalar) -> Scalar:
    """Neither infinite nor NaN."""
    return abs(x) < math.inf


def total(*terms: Scalar) -> Scalar:
    """Add from the left."""
    return functools.reduce(Scalar.__add__, terms)


def intrinsic(name: str) -> Formula:
    """Return the formula that calls one of LLVM's functions."""
    return lambda x, *others: x.intrinsic(name, *others)


def _sign(x: Scalar) -> Scalar:
    rest = x.differs(x).select(x, 0)
    return (x > 0).select(x.like(1), (x < 0).select(x.like(-1), rest) if x.is_signed else rest)


_COMPARISONS: dict[str, Formula] = {
    "Equal": Scalar.equals,
    "NotEqual": Scalar.differs,
    "Less": operator.lt,
    "LessEqual": operator.le,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
    "SelectV2": Scalar.select,
}
_OF_BOOLS: dict[str, Formula] = {
    **_COMPARISONS,
    "LogicalAnd": operator.and_,
    "LogicalOr": operator.or_,
    "LogicalXor": operator.xor,
    "LogicalNot": operator.invert,
}
# These follow `kernels/real/arithmetic.c`.
_OF_NUMBERS: dict[str, Formula] = {
    **_COMPARISONS,
    "Add": operator.add,
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Abs": abs,
    "Sign": _sign,
    "Square": lambda x: x * x,
    "SquaredDifference": lambda a, b: (difference := a - b) * difference,
    "Maximum": maximum,
    "Minimum": minimum,
    "Relu": lambda x: (x <= 0).select(x.like(0), x),
}
OF_INTEGERS: dict[str, Formula] = {
    **_OF_NUMBERS,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "Invert": operator.invert,
}
OF_FLOATS: dict[str, Formula] = {
    **_OF_NUMBERS,
    **{name: intrinsic(name.lower()) for name in ("Sqrt", "Floor", "Ceil", "Trunc", "Rint", "CopySign")},
    "Round": intrinsic("rint"),
    "RealDiv": operator.truediv,
    "Reciprocal": lambda x: 1 / x,
    "Rsqrt": lambda x: 1 / x.intrinsic("sqrt"),
    "DivNoNan": lambda a, b: b.differs(0).select(a / b, 0),
    "MulNoNan": lambda a, b: b.differs(0).select(a * b, 0),
    "ZeroMul": zero_mul,
    "ZeroDiv": lambda a, b: a.differs(0).select(a / b, 0),
    "TanhGrad": lambda y, g: zero_mul(g, 1 - y * y),
    "SigmoidGrad": lambda y, g: zero_mul(g, y * (1 - y)),
    "ReluGrad": lambda g, x: (x > 0).select(g, 0),
    "LeakyRelu": lambda x, alpha: (x > 0).select(x, x * alpha),
    "IsNan": lambda x: x.differs(x),
    "IsInf": lambda x: abs(x).equals(math.inf),
    "IsFinite": is_finite,
}
# These are calls of the C library, which pay only for a few elements.
OF_FEW_FLOATS: dict[str, Formula] = {name: intrinsic(name.lower()) for name in ("Exp", "Log", "Sin", "Cos")}


def power_formula(exponent: Any) -> Formula | None:
    """Return the formula of `Pow` if its exponent, a NumPy array or None, is one small natural number."""
    if exponent is None or exponent.size != 1 or exponent.item() not in range(5):
        return None
    return lambda x, _: functools.reduce(operator.mul, [x] * int(exponent.item()) or [x.like(1)])


def formula_of(op: Any, dtype: DType) -> Formula | None:
    """Return the formula of an op whose last input has this dtype, if it has one."""
    if not isinstance(op, Op) or not op._definition._builtin or dtype in HALVES:
        return None
    return (OF_FLOATS if dtype.is_floating else _OF_BOOLS if dtype.is_bool else OF_INTEGERS).get(op._definition.name)
