"""Sparse gradients on their way out of a branch or a loop, whose outputs can only be tensors."""

from __future__ import annotations

from typing import Any

from eagercy._base.shape import TensorShape
from eagercy._ext.dispatch.sparse import SlicesBase
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import AbstractTensor
from eagercy._ops.basic import cast, constant, reshape, shape_of, zeros
from eagercy._ops.indexed_slices import IndexedSlices
from eagercy._ops.joining import concat


def is_sparse(form: Any, spec: AbstractTensor) -> bool:
    """Return whether a gradient of this form, for an input with this spec, can stay sparse."""
    return isinstance(form, SlicesBase) and None not in (spec.shape.rank, form.values.shape.rank)


def sparse_specs(spec: AbstractTensor) -> list[AbstractTensor]:
    """Return what is known of the `sparse_parts` of an input's gradient."""
    return [AbstractTensor([None, *spec.shape[1:]], spec.dtype), AbstractTensor([None], "int64")]


def sparse_parts(gradient: Any) -> list[Tensor]:
    """Return a gradient's rows and their indices."""
    return [gradient.values, cast(gradient.indices, "int64")]


def no_rows(shape: TensorShape | Tensor, spec: AbstractTensor) -> list[Tensor]:
    """Return the parts of a gradient that is zero."""
    return [zeros(concat([constant([0], "int64"), _as_tensor(shape)[1:]], 0), spec.dtype), zeros([0], "int64")]


def from_parts(values: Tensor, indices: Tensor, shape: TensorShape | Tensor) -> IndexedSlices:
    """Return the gradient of an input of this shape. A loop may have stacked or flattened the parts."""
    indices, dense_shape = reshape(indices, [-1]), _as_tensor(shape)
    return IndexedSlices(reshape(values, concat([shape_of(indices), dense_shape[1:]], 0)), indices, dense_shape)


def joined(first: Any, second: Any, shape: TensorShape | Tensor) -> IndexedSlices:
    """Return the sum of two sparse gradients."""
    values, indices = (concat(list(pair), 0) for pair in zip(sparse_parts(first), sparse_parts(second), strict=True))
    return from_parts(values, indices, shape)


def _as_tensor(shape: TensorShape | Tensor) -> Tensor:
    return shape if isinstance(shape, Tensor) else constant(list(shape), "int64")
