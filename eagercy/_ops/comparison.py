"""Comparisons, and tests for infinity and NaN."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from eagercy._base.typing import Operand
from eagercy._define.elementwise import elementwise
from eagercy._ext.dispatch.entry import set_operator
from eagercy._ext.value.tensor import Tensor
from eagercy._ops.basic import constant
from eagercy.errors import InvalidArgumentError


@elementwise("Equal", np.equal, "bool, numeric, string", None, output="bool")
def equal(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x == y` for each element."""


@elementwise("NotEqual", np.not_equal, "bool, numeric, string", None, output="bool")
def not_equal(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x != y` for each element."""


@elementwise("Less", np.less, "real", None, output="bool")
def less(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x < y` for each element."""


@elementwise("LessEqual", np.less_equal, "real", None, output="bool")
def less_equal(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x <= y` for each element."""


@elementwise("Greater", np.greater, "real", None, output="bool")
def greater(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x > y` for each element."""


@elementwise("GreaterEqual", np.greater_equal, "real", None, output="bool")
def greater_equal(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x >= y` for each element."""


@elementwise("IsFinite", np.isfinite, "numeric", None, output="bool")
def is_finite(x: Operand, name: str | None = None) -> Tensor:
    """Return which elements are neither infinite nor NaN."""


@elementwise("IsInf", np.isinf, "numeric", None, output="bool")
def is_inf(x: Operand, name: str | None = None) -> Tensor:
    """Return which elements are infinite."""


@elementwise("IsNan", np.isnan, "numeric", None, output="bool")
def is_nan(x: Operand, name: str | None = None) -> Tensor:
    """Return which elements are NaN."""


def _equality(op: Callable[..., Tensor], mismatch: bool) -> Callable[[Operand, Operand], Tensor]:
    """Make `==` or `!=`, which answer `mismatch` for shapes that do not broadcast, as TensorFlow's do."""

    def compare(x: Operand, y: Operand) -> Tensor:
        try:
            return op(x, y)
        except InvalidArgumentError as error:
            if not error.message.startswith("Incompatible shapes"):
                raise
        return constant(mismatch)

    return compare


set_operator("eq", _equality(equal, False))
set_operator("ne", _equality(not_equal, True))
for _name, _function in {"lt": less, "le": less_equal, "gt": greater, "ge": greater_equal}.items():
    set_operator(_name, _function)
