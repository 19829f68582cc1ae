"""Jacobians from a tape, by one reverse sweep for each element of the target."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from eagercy._ext.autodiff.tape import GradientTape, UnconnectedGradients
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.nest import flatten, pack_sequence_as
from eagercy._ext.value.tensor import Tensor, VariableBase, add_member, is_inexact
from eagercy._ops.basic import BROADCAST_TO, PACK, RESHAPE, constant, shape_of, zeros, zeros_like
from eagercy._ops.sizes import sizes_of
from eagercy.errors import InvalidArgumentError, _BadTypeError


def _unit_seeds(sizes: Sequence[int], dtype: Any) -> Iterator[Tensor]:
    unit = np.zeros(sizes, dtype.as_numpy_dtype)
    for i in range(unit.size):
        unit.flat[i] = 1
        yield constant(unit)
        unit.flat[i] = 0


def _joined(rows: Sequence[Any], sizes: Sequence[int], axis: int) -> Tensor | None:
    """Put one source's gradients, one per seed, into axes of `sizes` that start at `axis`."""
    tensors = [None if row is None else convert_to_tensor(row) for row in rows]
    sample = next((row for row in tensors if row is not None), None)
    if sample is None or not sizes:
        return sample
    own = sizes_of(sample)
    shape = [*own[:axis], *sizes, *own[axis:]]
    if 0 in sizes:
        return zeros(shape, sample.dtype)
    return RESHAPE(PACK([zeros_like(sample) if row is None else row for row in tensors], axis=axis), shape)


def sweep_rows(
    tape: GradientTape, target: Any, sources: list[Any], unconnected: Any, batched: bool = False
) -> list[Any]:
    """Return the Jacobian of one target for each flat source. The tape must allow many gradients."""
    sizes = None if target.shape.rank is None else tuple(target.shape)[batched:]
    if sizes is None or None in sizes:
        raise InvalidArgumentError(
            f"A Jacobian takes one sweep per element, so its target's shape must be known, but it is {target.shape}; "
            "fix it with ensure_shape"
        )
    if not sizes or 0 in sizes or not is_inexact(target):
        # One sweep is enough to tell which sources are connected.
        rows = [tape.gradient(target, sources, None, unconnected)] * max(math.prod(sizes), 1)
    else:
        seeds = _unit_seeds(sizes, target.dtype)
        if batched:
            shape = shape_of(target)
            seeds = (BROADCAST_TO(seed, shape) for seed in seeds)
        rows = [tape.gradient(target, sources, seed, unconnected) for seed in seeds]
    return [_joined(column, sizes, int(batched)) for column in zip(*rows, strict=True)]


def _check_single(value: object, role: str) -> None:
    if not isinstance(value, Tensor | VariableBase):
        raise _BadTypeError(f"The {role} of a Jacobian must be one tensor or variable, not a {type(value).__name__}")


def jacobian(
    self: GradientTape,
    target: Any,
    sources: Any,
    unconnected_gradients: str | UnconnectedGradients = "none",
    parallel_iterations: int | None = None,
    experimental_use_pfor: bool = True,
) -> Any:
    """Return, for each of `sources` and nested as they are, a tensor of shape `target.shape + source.shape`.

    It takes one sweep for each element of `target`, counts as one use of the tape, and can be differentiated again.
    The last two arguments change nothing.
    """
    _check_single(target, "target")
    leaves = flatten(sources)
    return pack_sequence_as(sources, self._repeatable(lambda: sweep_rows(self, target, leaves, unconnected_gradients)))


def batch_jacobian(
    self: GradientTape,
    target: Any,
    source: Any,
    unconnected_gradients: str | UnconnectedGradients = "none",
    parallel_iterations: int | None = None,
    experimental_use_pfor: bool = True,
) -> Any:
    """Return the Jacobian of each `target[i]` in `source[i]`, of shape `target.shape + source.shape[1:]`.

    `target[i]` must not depend on any other row of `source`: all rows share each sweep. As in TensorFlow, a source
    that is not connected gives zeros whatever `unconnected_gradients` is.
    """
    _check_single(target, "target")
    _check_single(source, "source")
    UnconnectedGradients(unconnected_gradients)
    shapes = target.shape, source.shape
    if not all(shape.rank for shape in shapes) or len({shape[0] for shape in shapes} - {None}) > 1:
        raise InvalidArgumentError(
            f"The target and the source need a first axis of one size, but have the shapes {shapes[0]} and {shapes[1]}"
        )
    return self._repeatable(lambda: sweep_rows(self, target, [source], "zero", batched=True))[0]


add_member(GradientTape, "jacobian", jacobian)
add_member(GradientTape, "batch_jacobian", batch_jacobian)
