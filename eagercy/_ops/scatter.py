"""Changing some rows of a tensor or variable."""

from __future__ import annotations

from typing import Any

import numpy as np

from eagercy._base.typing import Operand
from eagercy._define.define import define_op, linear_op
from eagercy._ext.dispatch.elementwise import Elementwise
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.ops import gather as kernels
from eagercy._ext.value.tensor import Tensor, VariableBase
from eagercy._graph.inference import same_shape
from eagercy._ops.basic import zeros_like
from eagercy._ops.gather import GATHER_ND, gathered_nd_shape
from eagercy._ops.indexed_slices import IndexedSlices
from eagercy.errors import InvalidArgumentError, _BadTypeError

_INDICES = "Tindices: {integer} = int32"


def _tensor_scatter(name: str, dtypes: str, combine: Elementwise | None, grad: Any) -> OpDef:
    return linear_op(
        name,
        inputs=["tensor: T", "indices: Tindices", "updates: T"],
        attrs=[f"T: {dtypes}", _INDICES],
        kernel=kernels.TensorScatter(combine),
        infer=same_shape,
        grad=grad,
    )


TENSOR_UPDATE: OpDef = _tensor_scatter(
    "TensorScatterUpdate",
    "type",
    None,
    lambda g, out, x, indices, updates: (TENSOR_UPDATE(g, indices, zeros_like(updates)), None, GATHER_LAST(g, indices)),
)
TENSOR_ADD: OpDef = _tensor_scatter(
    "TensorScatterAdd",
    "{numeric}",
    Elementwise(np.add),
    lambda g, out, x, indices, updates: (g, None, GATHER_ND(g, indices)),
)
TENSOR_SUB: OpDef = _tensor_scatter(
    "TensorScatterSub",
    "{numeric}",
    Elementwise(np.subtract),
    lambda g, out, x, indices, updates: (g, None, -GATHER_ND(g, indices)),
)
# An update that a later one overwrote has no effect, and so no gradient.
GATHER_LAST: OpDef = linear_op(
    "GatherNdLast",
    inputs=["params: T", "indices: Tindices"],
    attrs=["T: {numeric}", _INDICES],
    kernel=kernels.GatherLast(),
    infer=gathered_nd_shape,
    grad=lambda g, out, x, indices: TENSOR_UPDATE(zeros_like(x), indices, g),
)


def tensor_scatter_nd_update(tensor: Operand, indices: Operand, updates: Operand, name: str | None = None) -> Tensor:
    """Return `tensor` with the slices that `gather_nd` would pick replaced. Of equal indices, the last wins."""
    return TENSOR_UPDATE(tensor, indices, updates)


def tensor_scatter_nd_add(tensor: Operand, indices: Operand, updates: Operand, name: str | None = None) -> Tensor:
    """Return `tensor` with `updates` added to the slices that `gather_nd` would pick."""
    return TENSOR_ADD(tensor, indices, updates)


def tensor_scatter_nd_sub(tensor: Operand, indices: Operand, updates: Operand, name: str | None = None) -> Tensor:
    """Return `tensor` with `updates` subtracted from the slices that `gather_nd` would pick."""
    return TENSOR_SUB(tensor, indices, updates)


def _variable_scatter(name: str, dtypes: str, combine: Elementwise | None) -> OpDef:
    return define_op(
        name,
        inputs=["indices: Tindices", "updates: T"],
        outputs=[],
        attrs=["variable: any", f"T: {dtypes}", _INDICES],
        kernel=kernels.VariableScatter(combine),
        differentiable=False,
        effect="write",
    )


SCATTER_UPDATE = _variable_scatter("ResourceScatterUpdate", "type", None)
SCATTER_ADD = _variable_scatter("ResourceScatterAdd", "{numeric}", Elementwise(np.add))
SCATTER_SUB = _variable_scatter("ResourceScatterSub", "{numeric}", Elementwise(np.subtract))


def scatter(definition: OpDef, variable: VariableBase, delta: IndexedSlices) -> None:
    """Run one of the ops that change rows of a variable."""
    if not isinstance(delta, IndexedSlices):
        raise _BadTypeError(f"Expected IndexedSlices, not a {type(delta).__name__} [Op:{definition.name}]")
    if not delta._known_shape().is_compatible_with(variable.shape):
        raise InvalidArgumentError(
            f"The variable has shape {variable.shape}, but the slices are of {delta.shape} [Op:{definition.name}]"
        )
    definition(delta.indices, delta._values_as(variable.dtype), variable=variable)
