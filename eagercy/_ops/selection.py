"""Ops that choose each element from one of their operands."""

from __future__ import annotations

from typing import Any

import numpy as np

from eagercy._base.typing import Operand
from eagercy._define.define import define_op
from eagercy._define.elementwise import elementwise
from eagercy._ext.batch.level import broadcasting
from eagercy._ext.dispatch.elementwise import Elementwise
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.sparse import SlicesBase
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import broadcast
from eagercy._ops.arithmetic import with_values
from eagercy._ops.indexing import nonzero_indices
from eagercy.errors import InvalidArgumentError


def _select_slopes(first: Tensor) -> tuple[Any, Any]:
    """Return the slopes of two operands, of which the first is taken where `first` holds."""
    return lambda g: SELECT(first, g, 0), lambda g: SELECT(first, 0, g)


SELECT: OpDef = define_op(
    "SelectV2",
    inputs=["condition: bool", "t: T", "e: T"],
    attrs=["T: type"],
    kernel=Elementwise(own="select"),
    infer=broadcast,
    batching=broadcasting,
    partials=lambda out, condition, t, e: (None, *_select_slopes(condition)),
)


def where(condition: Operand, x: Operand = None, y: Operand = None, name: str | None = None) -> Tensor:
    """Take `x` where `condition` holds and `y` elsewhere. No inf or NaN of the other branch reaches a gradient.

    Given only `condition`, return the indices of its true or nonzero elements, one row for each.

    >>> x = ec.constant([-1.0, 2.0])
    >>> ec.where(x > 0, x, 0.0).tolist()
    [0.0, 2.0]
    >>> ec.where(x > 0).tolist()
    [[1]]
    """
    if x is not None and y is not None:
        return SELECT(condition, x, y)
    if x is not None or y is not None:
        raise InvalidArgumentError("where takes both x and y, or neither [Op:SelectV2]")
    return nonzero_indices(condition)


@elementwise("Maximum", np.maximum, "real", lambda out, x, y: _select_slopes(x >= y))
def maximum(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return the larger element, or NaN if either is. At a tie, `x` gets the gradient.

    >>> ec.maximum([-1, 2], 0).tolist()
    [0, 2]
    """


@elementwise("Minimum", np.minimum, "real", lambda out, x, y: _select_slopes(x <= y))
def minimum(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return the smaller element, or NaN if either is. At a tie, `x` gets the gradient."""


def clip_by_value(t: Operand, clip_value_min: Operand, clip_value_max: Operand, name: str | None = None) -> Any:
    """Limit each element to a range whose ends broadcast to `t`. On an end, `t` gets the gradient.

    >>> ec.clip_by_value([-5, 1, 5], -2, 2).tolist()
    [-2, 1, 2]
    """
    values = convert_to_tensor(t.values if isinstance(t, SlicesBase) else t)
    clipped = maximum(minimum(values, clip_value_max), clip_value_min)
    if clipped.shape != values.shape and not clipped.shape.is_compatible_with(values.shape):
        raise InvalidArgumentError(f"The limits would broadcast shape {values.shape} to {clipped.shape} [Op:Maximum]")
    return with_values(t, clipped)
