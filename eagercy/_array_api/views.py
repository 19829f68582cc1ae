"""The standard's functions whose arguments or results differ from NumPy's."""

from __future__ import annotations

from eagercy._base.typing import Operand
from eagercy._ext.value.tensor import Tensor
from eagercy._numpy import arithmetic, reductions
from eagercy._numpy.arguments import Axes, operand


def clip(x: Operand, /, min: Operand = None, max: Operand = None) -> Tensor:
    """Limit each element to a range, keeping the dtype of `x`. The ends broadcast, and either may be None."""
    tensor = operand(x)
    return operand(arithmetic.clip(tensor, min, max), tensor.dtype)


def var(x: Operand, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """Return the squared distances from the mean, summed and divided by their number less `correction`."""
    return reductions.var(x, axis, ddof=correction, keepdims=keepdims)


def std(x: Operand, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """Return the square root of `var`."""
    return reductions.std(x, axis, ddof=correction, keepdims=keepdims)
