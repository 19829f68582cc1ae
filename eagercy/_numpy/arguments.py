"""How the functions read NumPy's common arguments: operands, `dtype`, `out` and axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from eagercy._base.typing import DTypeLike, Operand
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import checked_axis
from eagercy._ops.basic import RESHAPE, cast
from eagercy.errors import InvalidArgumentError, _BadTypeError

Axes: TypeAlias = int | Sequence[int] | None


def operand(x: Operand, dtype: DTypeLike = None, out: None = None) -> Tensor:
    """Convert an operand, to `dtype` if one is given."""
    if out is not None:
        raise _BadTypeError("Tensors are immutable, so out= cannot be used; keep the result instead")
    if dtype is None:
        return convert_to_tensor(x)
    # Python's own types mean what they do to NumPy: float is float64.
    return cast(x, np.dtype(dtype) if isinstance(dtype, type) else dtype)


def inexact(x: Operand, dtype: DTypeLike = None, out: None = None) -> Tensor:
    """Convert an operand, and by default take integers and booleans to float64."""
    tensor = operand(x, dtype, out)
    return cast(tensor, "float64") if dtype is None and (tensor.dtype.is_integer or tensor.dtype.is_bool) else tensor


def matrices(x: Operand) -> Tensor:
    """Convert an operand that must have at least two axes."""
    tensor = operand(x)
    if tensor.ndim < 2:
        raise InvalidArgumentError(f"Expected matrices in the last two axes, but the shape is {tensor.shape}")
    return tensor


def along(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """Return the tensor and the axis, or for None the flattened tensor and its only axis."""
    return (RESHAPE(x, -1), 0) if axis is None else (x, axis)


def listed(value: Any) -> list[Any]:
    """Return the items of a sequence, or else a list of one."""
    return list(value) if isinstance(value, Sequence) else [value]


def positions(axes: Axes, rank: int) -> list[int]:
    """Return the positions of one axis, of several distinct ones, or for None of all."""
    found = list(range(rank)) if axes is None else [checked_axis(each, rank) for each in listed(axes)]
    if len(set(found)) < len(found):
        raise InvalidArgumentError(f"An axis is repeated in {axes}")
    return found
