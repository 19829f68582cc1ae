"""Jacobians from a tape: a sweep for each element of the target or of the sources, many at a time."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from eagercy._ext.autodiff.tape import GradientTape, UnconnectedGradients
from eagercy._ext.dispatch.handler import is_staging_ops
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.thread import handlers, is_recording
from eagercy._ext.value.nest import flatten, pack_sequence_as
from eagercy._ext.value.storage import live_tensors
from eagercy._ext.value.tensor import Tensor, VariableBase, add_member, handle_of, is_inexact, proxy_of
from eagercy._ops.basic import BROADCAST_TO, PACK, RESHAPE, cast, constant, shape_of, zeros, zeros_like
from eagercy._ops.shaping import TRANSPOSE
from eagercy._ops.sizes import sizes_of
from eagercy.errors import InvalidArgumentError, _BadTypeError

_FEWEST_FOR_BATCH = 16  # Fewer sweeps are quicker one by one.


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
    tape: GradientTape, target: Any, sources: list[Any], unconnected: Any, batched: bool = False, reverse: bool = False
) -> list[Any]:
    """Return the Jacobian of one target for each flat source. The tape must allow many gradients.

    With `batched`, the first axes of the target and the source go together. With `reverse`, forward mode is not used.
    """
    sizes = None if target.shape.rank is None else tuple(target.shape)[batched:]
    if sizes is None or None in sizes:
        raise InvalidArgumentError(
            f"A Jacobian takes one sweep per element, so its target's shape must be known, but it is {target.shape}; "
            "fix it with ensure_shape"
        )
    if not sizes or 0 in sizes or not is_inexact(target):
        # One sweep is enough to tell which sources are connected.
        rows = [tape.gradient(target, sources, None, unconnected)] * max(math.prod(sizes), 1)
        return [_joined(column, sizes, int(batched)) for column in zip(*rows, strict=True)]
    if not batched and not reverse and _forward_is_cheaper(tape, target, sources):
        with contextlib.suppress(LookupError):  # Some rule has no transpose.
            return _by_columns(tape, target, sources, unconnected)
    shape = shape_of(target) if batched else None

    def sweep(seed: Tensor) -> Any:
        return tape.gradient(target, sources, seed if shape is None else BROADCAST_TO(seed, shape), unconnected)

    # A device decides for itself what the values on it are, so it gets one sweep at a time.
    proxy = proxy_of(handle_of(target))
    seeds, rows = _unit_seeds(sizes, target.dtype), []
    fewest = 2 if is_staging_ops() else _FEWEST_FOR_BATCH
    may_batch = math.prod(sizes) >= fewest and getattr(proxy, "device", None) is None
    if may_batch and tape._has_user_rules() and not handlers():
        first, keeps_tensors = _trial_sweep(sweep, seeds)
        rows, may_batch = [first], not keeps_tensors
    if may_batch:
        from eagercy._transforms.batching.basis import over_basis

        widest = _widest(tape, target, sources)
        blocks = over_basis(sweep, sizes, target.dtype, int(batched), widest)
        if blocks is not None and (not rows or _starts_with(blocks, rows[0], len(sizes), batched)):
            return blocks
    rows.extend(map(sweep, seeds))
    return [_joined(column, sizes, int(batched)) for column in zip(*rows, strict=True)]


def _trial_sweep(sweep: Callable[[Tensor], Any], seeds: Iterator[Tensor]) -> tuple[list[Any], bool]:
    """Return the first row, and whether a rule kept a tensor, which in a batch would be of no use to it afterwards."""
    before = live_tensors()[0]
    row = [g if g is None else convert_to_tensor(g) for g in sweep(next(seeds))]
    if not is_recording():
        # Copies, so that a gradient that is both kept and returned counts twice.
        row = [g if g is None or proxy_of(g) is not None else constant(g.numpy().copy()) for g in row]
    return row, is_recording() or live_tensors()[0] > before + sum(g is not None for g in row)


def _starts_with(blocks: list[Any], row: list[Any], rank: int, batched: bool) -> bool:
    """Return whether a batch gave the same first row as a plain sweep. It does not if a rule uses NumPy's draws."""
    index = (slice(None),) * batched + (0,) * rank
    for block, expected in zip(blocks, row, strict=True):
        if block is not None and expected is not None:
            values = expected.numpy().astype(np.complex128)
            tolerance = 1e-12 if expected.dtype.name in ("float64", "complex128") else 1e-4
            rounding = tolerance * np.abs(values[np.isfinite(values)]).max(initial=0)
            if not np.allclose(
                block[index].numpy().astype(np.complex128), values, rtol=0, atol=rounding, equal_nan=True
            ):
                return False
    return True


def _widest(tape: GradientTape, target: Any, sources: list[Any]) -> int | None:
    """Return about how many elements the largest tensor of a sweep has, or None if only a sweep can tell."""
    counts: list[Any] = [getattr(x, "size", None) for x in (target, *sources)]
    return None if None in counts or tape._has_user_rules() else max(tape._widest(), *counts)


def _forward_is_cheaper(tape: GradientTape, target: Any, sources: list[Any]) -> bool:
    """Return whether there are far fewer columns than rows, and all the rules are known to be linear."""
    counts: list[Any] = [source.size if isinstance(source, Tensor | VariableBase) else None for source in sources]
    if None in counts or target.size < max(2 * sum(counts), _FEWEST_FOR_BATCH) or tape._has_user_rules():
        return False
    values = (target, *sources)
    return all(x.dtype.is_floating and getattr(proxy_of(handle_of(x)), "device", None) is None for x in values)


def _by_columns(tape: GradientTape, target: Any, sources: list[Any], unconnected: Any) -> list[Any]:
    """Use forward mode without running anything again: a sweep is linear in its seed, and this is its transpose."""
    seed = zeros(shape_of(target), target.dtype)
    with GradientTape(persistent=True, watch_accessed_variables=False) as transposed:
        transposed.watch(seed)
        gradients = [
            g if g is None else convert_to_tensor(g) for g in tape.gradient(target, sources, seed, unconnected)
        ]
    blocks: list[Any] = []
    for gradient in gradients:
        if gradient is None:
            blocks.append(None)
            continue
        (columns,) = sweep_rows(transposed, gradient, [seed], "zero", reverse=True)
        order = [*range(gradient.ndim, columns.ndim), *range(gradient.ndim)]
        blocks.append(cast(TRANSPOSE(columns, order), gradient.dtype))
    return blocks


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

    It batches its sweeps, counts as one use of the tape, and can be differentiated again.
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
