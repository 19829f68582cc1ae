"""Reductions over axes."""

from __future__ import annotations

from typing import Any

from eagercy._ext.entries import fast
from eagercy._ext.ops import reduce as kernels
from eagercy._ext.registry import OpDef
from eagercy._ext.tensor import Tensor
from eagercy._inference import Known, Sizes, checked_axis
from eagercy._ops.basic import given_shape, shape_of
from eagercy._registry import define_op
from eagercy._typing import Operand


def reduced_shape(x: Known, axis: Known | None = None, *, keep_dims: bool) -> Sizes:
    """Infer the shape of a reduction."""
    if axis is None:
        return (1,) * x.rank if keep_dims else ()
    if keep_dims and (axis.ints is None or None in axis.ints):
        return (None,) * x.rank
    if None in axis.sizes():
        return (None,) * (x.rank - len(axis.sizes()))
    axes = {checked_axis(each, x.rank) for each in axis.sizes()}
    return tuple(1 if i in axes else size for i, size in enumerate(x.shape) if keep_dims or i not in axes)


def _reduction(name: str, dtypes: str, **rule: Any) -> OpDef:
    return define_op(
        name,
        inputs=["input: T", "axis: Tidx?"],
        outputs=["output: T"],
        attrs=["keep_dims: bool = False", f"T: {{{dtypes}}}", "Tidx: {index} = int32"],
        kernel=kernels.Reduce,
        infer=reduced_shape,
        **rule,
    )


SUM = _reduction(
    "Sum",
    "numeric",
    grad=lambda g, out, x, *axis, keep_dims: SPREAD(g, shape_of(x), *axis, keep_dims=keep_dims),
    linear=True,
)
SPREAD: OpDef = define_op(
    "Spread",
    inputs=["input: T", "shape: Tshape", "axis: Tidx?"],
    outputs=["output: T"],
    attrs=["keep_dims: bool = False", "T: {numeric}", "Tshape: {index} = int32", "Tidx: {index} = int32"],
    kernel=kernels.Spread,
    infer=lambda x, shape, axis=None, *, keep_dims: given_shape(shape),
    grad=lambda g, out, x, shape, *axis, keep_dims: SUM(g, *axis, keep_dims=keep_dims),
    linear=True,
)


def reduce_with(definition: OpDef, x: Operand, axis: Operand, keepdims: bool) -> Tensor:
    """Run a reduction with the arguments of the public functions."""
    if keepdims:
        return definition(x, keep_dims=True) if axis is None else definition(x, axis, keep_dims=True)
    return definition(x) if axis is None else definition(x, axis)


@fast(SUM)
def reduce_sum(input_tensor: Operand, axis: Operand = None, keepdims: bool = False, name: str | None = None) -> Tensor:
    """Return the sum over the axes `axis`, or over all."""
    return reduce_with(SUM, input_tensor, axis, keepdims)
