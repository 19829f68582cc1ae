"""Comparisons, and tests for infinity and NaN."""

from __future__ import annotations

import numpy as np

from eagercy._base.typing import Operand
from eagercy._define.elementwise import elementwise
from eagercy._ext.value.tensor import Tensor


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


@elementwise("IsFinite", np.isfinite, "numeric", None, output="bool", kind="limits")
def is_finite(x: Operand, name: str | None = None) -> Tensor:
    """Return which elements are neither infinite nor NaN."""


@elementwise("IsInf", np.isinf, "numeric", None, output="bool", kind="limits")
def is_inf(x: Operand, name: str | None = None) -> Tensor:
    """Return which elements are infinite."""


@elementwise("IsNan", np.isnan, "numeric", None, output="bool")
def is_nan(x: Operand, name: str | None = None) -> Tensor:
    """Return which elements are NaN."""
