"""Changing some rows of a tensor or variable."""

from __future__ import annotations

from typing import Any

import numpy as np

from eagercy._base.typing import Operand
from eagercy._define import batching_indices
from eagercy._define.define import define_op, linear_op
from eagercy._ext.dispatch.elementwise import Elementwise
from eagercy._ext.dispatch.opdef import Kernel, OpDef
from eagercy._ext.ops import gather as gather_kernels
from eagercy._ext.ops import scatter as kernels
from eagercy._ext.value.tensor import Tensor, VariableBase
from eagercy._graph.inference import same_shape
from eagercy._ops.arithmetic import ZERO_MUL
from eagercy._ops.basic import cast, given_shape, shape_of, zeros_like
from eagercy._ops.gather import GATHER_ND, gathered_nd_shape
from eagercy._ops.indexed_slices import IndexedSlices
from eagercy._ops.slicing import MASKS
from eagercy.errors import InvalidArgumentError, _BadTypeError

_INDICES = "Tindices: {integer} = int32"
_ADD, _SUBTRACT = Elementwise(np.add), Elementwise(np.subtract)


def _tensor_scatter(name: str, dtypes: str, combine: Elementwise | None, grad: Any) -> OpDef:
    return linear_op(
        name,
        inputs=["tensor: T", "indices: Tindices", "updates: T"],
        attrs=[f"T: {dtypes}", _INDICES],
        kernel=kernels.TensorScatter(combine),
        infer=same_shape,
        batching=batching_indices.by_coordinates,
        grad=grad,
    )


def _update_grad(g: Tensor, out: Tensor, x: Tensor, indices: Tensor, updates: Tensor) -> tuple[Tensor, None, Tensor]:
    # Picking first makes the update the last use of `g`, which it can then overwrite.
    picked = GATHER_LAST(g, indices)
    return TENSOR_UPDATE(g, indices, zeros_like(updates)), None, picked


TENSOR_UPDATE: OpDef = _tensor_scatter("TensorScatterUpdate", "type", None, _update_grad)
TENSOR_ADD: OpDef = _tensor_scatter(
    "TensorScatterAdd",
    "{numeric}",
    _ADD,
    lambda g, out, x, indices, updates: (g, None, GATHER_ND(g, indices)),
)
TENSOR_SUB: OpDef = _tensor_scatter(
    "TensorScatterSub",
    "{numeric}",
    _SUBTRACT,
    lambda g, out, x, indices, updates: (g, None, -GATHER_ND(g, indices)),
)
# An update that a later one overwrote has no effect, and so no gradient.
GATHER_LAST: OpDef = linear_op(
    "GatherNdLast",
    inputs=["params: T", "indices: Tindices"],
    attrs=["T: {numeric}", _INDICES],
    kernel=gather_kernels.GatherLast(),
    infer=gathered_nd_shape,
    batching=batching_indices.by_coordinates,
    grad=lambda g, out, x, indices: SCATTER_LAST(indices, g, shape_of(x)),
)
SCATTER_LAST: OpDef = linear_op(
    "ScatterNdLast",
    inputs=["indices: Tindices", "updates: T", "shape: Tshape"],
    attrs=["T: {numeric}", _INDICES, "Tshape: {index} = int32"],
    kernel=gather_kernels.ScatterLast(),
    infer=lambda indices, updates, shape: given_shape(shape),
    batching=batching_indices.by_coordinates,
    grad=lambda g, out, indices, updates, shape: (None, GATHER_LAST(g, indices)),
)


def _extremum_grad(g: Tensor, out: Tensor, x: Tensor, indices: Tensor, updates: Tensor) -> tuple[Tensor, None, Tensor]:
    wide = "float64" if x.dtype.size == 8 else "float32"
    kept, taken = (cast((y == best) | (y != y), wide) for y, best in [(x, out), (updates, GATHER_ND(out, indices))])
    ties = TENSOR_ADD(kept, indices, taken)
    shares = cast(kept / ties, x.dtype), cast(taken / GATHER_ND(ties, indices), x.dtype)
    return ZERO_MUL(g, shares[0]), None, ZERO_MUL(GATHER_ND(g, indices), shares[1])


TENSOR_MIN, TENSOR_MAX = (
    define_op(
        name,
        inputs=["tensor: T", "indices: Tindices", "updates: T"],
        attrs=["T: {real}", _INDICES],
        kernel=kernels.TensorScatter(Elementwise(ufunc), in_place=False),  # The rule reads the old values.
        infer=same_shape,
        batching=batching_indices.by_coordinates,
        grad=_extremum_grad,
    )
    for name, ufunc in [("TensorScatterMin", np.minimum), ("TensorScatterMax", np.maximum)]
)


def tensor_scatter_nd_update(tensor: Operand, indices: Operand, updates: Operand, name: str | None = None) -> Tensor:
    """Return `tensor` with the slices that `gather_nd` would pick replaced. Of equal indices, the last wins.

    Only the update that wins has a gradient.

    >>> ec.tensor_scatter_nd_update([0, 0, 0, 0], [[1], [3]], [5, 6]).tolist()
    [0, 5, 0, 6]
    """
    return TENSOR_UPDATE(tensor, indices, updates)


def tensor_scatter_nd_add(tensor: Operand, indices: Operand, updates: Operand, name: str | None = None) -> Tensor:
    """Return `tensor` with `updates` added to the slices that `gather_nd` would pick.

    >>> ec.tensor_scatter_nd_add([1, 1, 1], [[0], [0]], [5, 6]).tolist()
    [12, 1, 1]
    """
    return TENSOR_ADD(tensor, indices, updates)


def tensor_scatter_nd_sub(tensor: Operand, indices: Operand, updates: Operand, name: str | None = None) -> Tensor:
    """Return `tensor` with `updates` subtracted from the slices that `gather_nd` would pick."""
    return TENSOR_SUB(tensor, indices, updates)


def tensor_scatter_nd_min(tensor: Operand, indices: Operand, updates: Operand, name: str | None = None) -> Tensor:
    """Return `tensor` with the slices that `gather_nd` would pick lowered to `updates`. Ties share the gradient."""
    return TENSOR_MIN(tensor, indices, updates)


def tensor_scatter_nd_max(tensor: Operand, indices: Operand, updates: Operand, name: str | None = None) -> Tensor:
    """Return `tensor` with the slices that `gather_nd` would pick raised to `updates`. Ties share the gradient."""
    return TENSOR_MAX(tensor, indices, updates)


def _variable_scatter(name: str, dtypes: str, kernel: Kernel) -> OpDef:
    return define_op(
        name,
        inputs=["indices: Tindices", "updates: T"],
        outputs=[],
        attrs=["variable: any", f"T: {dtypes}", _INDICES],
        kernel=kernel,
        differentiable=False,
        effect="write",
    )


SCATTER_UPDATE = _variable_scatter("ResourceScatterUpdate", "type", kernels.VariableScatter())
SCATTER_ADD = _variable_scatter("ResourceScatterAdd", "{numeric}", kernels.VariableScatter(_ADD))
SCATTER_SUB = _variable_scatter("ResourceScatterSub", "{numeric}", kernels.VariableScatter(_SUBTRACT))
SCATTER_ND_UPDATE = _variable_scatter("ResourceScatterNdUpdate", "type", kernels.VariableScatterNd())
SCATTER_ND_ADD = _variable_scatter("ResourceScatterNdAdd", "{numeric}", kernels.VariableScatterNd(_ADD))
SCATTER_ND_SUB = _variable_scatter("ResourceScatterNdSub", "{numeric}", kernels.VariableScatterNd(_SUBTRACT))
SLICE_ASSIGN = define_op(
    "ResourceStridedSliceAssign",
    inputs=["begin: Index", "end: Index", "strides: Index", "value: T"],
    outputs=[],
    attrs=["variable: any", "T: type", "Index: {index} = int32", *MASKS],
    kernel=kernels.VariableSliceAssign,
    differentiable=False,
    effect="write",
)


def scatter(definition: OpDef, variable: VariableBase, delta: IndexedSlices) -> None:
    """Run one of the ops that change rows of a variable."""
    if not isinstance(delta, IndexedSlices):
        raise _BadTypeError(f"Expected IndexedSlices, not a {type(delta).__name__} [Op:{definition.name}]")
    if not delta._known_shape().is_compatible_with(variable.shape):
        raise InvalidArgumentError(
            f"The variable has shape {variable.shape}, but the slices are of {delta.shape} [Op:{definition.name}]"
        )
    definition(delta.indices, delta._values_as(variable.dtype), variable=variable)
