"""Comparisons, and tests for infinity and NaN."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from eagercy._base.typing import Operand
from eagercy._define.define import elementwise
from eagercy._ext.dispatch.elementwise import Elementwise
from eagercy._ext.dispatch.entry import fast, set_operator
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.value.tensor import Tensor
from eagercy._ops.basic import constant
from eagercy.errors import InvalidArgumentError

EQUAL = elementwise("Equal", Elementwise(np.equal), "bool, numeric, string", None, inputs="x y", output="bool")
NOT_EQUAL = elementwise(
    "NotEqual", Elementwise(np.not_equal), "bool, numeric, string", None, inputs="x y", output="bool"
)
LESS = elementwise("Less", Elementwise(np.less), "real", None, inputs="x y", output="bool")
LESS_EQUAL = elementwise("LessEqual", Elementwise(np.less_equal), "real", None, inputs="x y", output="bool")
GREATER = elementwise("Greater", Elementwise(np.greater), "real", None, inputs="x y", output="bool")
GREATER_EQUAL = elementwise("GreaterEqual", Elementwise(np.greater_equal), "real", None, inputs="x y", output="bool")
IS_FINITE = elementwise("IsFinite", Elementwise(np.isfinite), "numeric", None, output="bool")
IS_INF = elementwise("IsInf", Elementwise(np.isinf), "numeric", None, output="bool")
IS_NAN = elementwise("IsNan", Elementwise(np.isnan), "numeric", None, output="bool")


@fast(EQUAL)
def equal(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x == y` for each element."""
    return EQUAL(x, y)


@fast(NOT_EQUAL)
def not_equal(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x != y` for each element."""
    return NOT_EQUAL(x, y)


@fast(LESS)
def less(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x < y` for each element."""
    return LESS(x, y)


@fast(LESS_EQUAL)
def less_equal(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x <= y` for each element."""
    return LESS_EQUAL(x, y)


@fast(GREATER)
def greater(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x > y` for each element."""
    return GREATER(x, y)


@fast(GREATER_EQUAL)
def greater_equal(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x >= y` for each element."""
    return GREATER_EQUAL(x, y)


@fast(IS_FINITE)
def is_finite(x: Operand, name: str | None = None) -> Tensor:
    """Return which elements are neither infinite nor NaN."""
    return IS_FINITE(x)


@fast(IS_INF)
def is_inf(x: Operand, name: str | None = None) -> Tensor:
    """Return which elements are infinite."""
    return IS_INF(x)


@fast(IS_NAN)
def is_nan(x: Operand, name: str | None = None) -> Tensor:
    """Return which elements are NaN."""
    return IS_NAN(x)


def _equality(op: OpDef, mismatch: bool) -> Callable[[Operand, Operand], Tensor]:
    """Make `==` or `!=`, which answer `mismatch` for shapes that do not broadcast, as TensorFlow's do."""

    def compare(x: Operand, y: Operand) -> Tensor:
        try:
            return op(x, y)
        except InvalidArgumentError as error:
            if not error.message.startswith("Incompatible shapes"):
                raise
        return constant(mismatch)

    return compare


set_operator("eq", _equality(EQUAL, False))
set_operator("ne", _equality(NOT_EQUAL, True))
for _name, _function in {"lt": less, "le": less_equal, "gt": greater, "ge": greater_equal}.items():
    set_operator(_name, _function)
