"""Sums and their kin, running sums, and softmax."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np

from eagercy._compile.arrays import TINY, Array, Shape, around, axis_of, check, shape_of
from eagercy._compile.emitter import Emitter, lowers
from eagercy._compile.ir import FLOAT64, INT32, INT64, Scalar
from eagercy._compile.lowerings.elementwise import by_formula, computed, holds_for_all
from eagercy._compile.lowerings.formulas import Formula, is_finite, maximum, minimum, zero_mul
from eagercy._compile.lowerings.moves import reduced_axes
from eagercy._compile.lowerings.slices import checked_index
from eagercy._compile.memory import Cell
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.ops.reduce import KINDS
from eagercy._ext.program.services import address_of, dtype_code
from eagercy._ext.value.precision import epsilon_of
from eagercy._graph.inference import AbstractTensor

_COMBINE: dict[str, Formula] = {
    "Sum": operator.add,
    "Mean": operator.add,
    "Prod": operator.mul,
    "Max": maximum,
    "Min": minimum,
    "All": operator.and_,
    "Any": operator.or_,
}


def _codes(emitter: Emitter, *numbers: int) -> list[Scalar]:
    return [emitter.builder.constant(INT32, number) for number in numbers]


def _kept(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def _to_rows(emitter: Emitter, x: Array, axes: Sequence[int]) -> Array:
    """Return a matrix each of whose rows holds the elements of one reduction."""
    moved = emitter.memory.rearranged(x, lambda x: np.moveaxis(x, axes, range(-len(axes), 0)))
    return emitter.memory.reshaped(moved, (math.prod(_kept(x.shape, axes)), math.prod(x.shape[i] for i in axes)))


def reduce(emitter: Emitter, name: str, x: Array, axes: Sequence[int]) -> Array:
    """Return the results with the axes kept."""
    memory, builder, kept = emitter.memory, emitter.builder, _kept(x.shape, axes)
    integer_mean = name == "Mean" and not x.dtype.is_floating
    if x.items and not integer_mean:
        groups = memory.grid(_to_rows(emitter, x, axes)).tolist()
        # A sum of float32s that cancel, or that overflow on the way, is still right in double.
        wide = FLOAT64 if name in ("Sum", "Mean") and x.dtype.is_floating and len(groups[0]) > 2 else x.dtype
        items = [functools.reduce(_COMBINE[name], [item.to(wide) for item in group]) for group in groups]
        if name == "Mean":
            items = [total / len(groups[0]) for total in items]
        return Array(x.dtype, kept, [item.to(x.dtype) for item in items])
    if integer_mean or not x.size:  # A mean of truncated means would be wrong.
        x, axes = _to_rows(emitter, x, axes), [1]
    sizes, left = list(x.shape), [axis for axis in axes if x.shape[axis] != 1]
    while left and 0 not in kept:
        start = end = left.pop()
        while left and math.prod(sizes[left[-1] + 1 : start]) == 1:
            start = left.pop()
        counts = [math.prod(part) for part in (sizes[:start], sizes[start : end + 1], sizes[end + 1 :])]
        del sizes[start : end + 1]
        source, x = memory.contiguous(x), memory.empty(x.dtype, tuple(sizes))
        codes = _codes(emitter, KINDS[name], dtype_code(x.dtype))
        emitter.site.require_memory(builder.succeeds(address_of("reduce"), *codes, source.pointer, x.pointer, *counts))
        emitter.work += source.size
    return memory.settled(memory.reshaped(x, kept))


def _if_finite(emitter: Emitter, out: Array) -> list[Array]:
    """The kernels take more care where a sum overflows."""
    if not out.dtype.is_floating:
        return [out]
    out = out if out.storage is None or not out.storage.users else emitter.memory.copy_of(out)
    return emitter.site.redone_unless(holds_for_all(emitter, is_finite, out), [emitter.memory.settled(out)])


@lowers(*_COMBINE)
def _reduction(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    x, name = inputs[0], op._definition.name
    out = reduce(emitter, name, x, reduced_axes(inputs[1:], len(x.shape)))
    out = emitter.memory.reshaped(out, shape_of(specs[0]))
    return _if_finite(emitter, out) if name == "Mean" and out.size != x.size else [out]


@lowers("SumTo")
def _sum_to(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    x, shape = inputs[0], tuple(inputs[1].known.ravel().tolist())
    padded = (1,) * (len(x.shape) - len(shape)) + shape
    check(len(padded) == len(x.shape) and all(size in (1, own) for size, own in zip(padded, x.shape, strict=False)))
    axes = [axis for axis, size in enumerate(padded) if size == 1]
    return [emitter.memory.reshaped(reduce(emitter, "Sum", x, axes), shape)]


@lowers("Deviations", "Variance")
def _deviations(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    x, axes = inputs[0], reduced_axes(inputs[1:], len(inputs[0].shape))
    means = reduce(emitter, "Mean", x, axes)
    if x.size:
        # The rounding error of a mean would be all that is left of constant data. From an element, that is zero.
        key = tuple(slice(1 if axis in axes else None) for axis in range(len(x.shape)))
        firsts = emitter.memory.rearranged(x, lambda x: x[(*key, ...)])
        close = 32 * epsilon_of(x.dtype)
        origins = computed(emitter, lambda a, mean: (abs(a - mean) < abs(mean) * close).select(a, mean), firsts, means)
        x = computed(emitter, operator.sub, x, origins)
        means = reduce(emitter, "Mean", x, axes)
    if op._definition.name == "Deviations":
        return emitter.site.redone_unless(
            holds_for_all(emitter, is_finite, means), [computed(emitter, operator.sub, x, means)]
        )
    squares = computed(emitter, lambda a, mean: (distance := a - mean) * distance, x, means)
    return _if_finite(emitter, emitter.memory.reshaped(reduce(emitter, "Mean", squares, axes), shape_of(specs[0])))


@lowers("EuclideanNorm", "RootMeanSquare")
def _root_of_squares(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    x, axes = inputs[0], reduced_axes(inputs[1:], len(inputs[0].shape))
    tiny = float(np.finfo(x.dtype.as_numpy_dtype).tiny)
    # A square that underflows still leaves its sum above zero, so a sum of zero is exact.
    squares = computed(emitter, lambda a: a.differs(0).select(maximum(a * a, a.like(tiny)), 0), x)
    sums = emitter.memory.reshaped(reduce(emitter, "Sum", squares, axes), shape_of(specs[0]))
    count = 1 if op._definition.name == "EuclideanNorm" else math.prod(x.shape[axis] for axis in axes)
    in_range = holds_for_all(emitter, lambda s: s.equals(0) | ((s >= tiny * 2.0**64) & is_finite(s)), sums)
    roots = computed(emitter, lambda s: (s / count).intrinsic("sqrt"), sums)
    return emitter.site.redone_unless(in_range, [roots])


@lowers("ExtremumShares")
def _extremum_shares(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    x, axes = inputs[0], reduced_axes(inputs[1:], len(inputs[0].shape))
    extrema = reduce(emitter, "Max" if op._attrs["largest"] else "Min", x, axes)
    ties = computed(emitter, lambda a, b: (a.equals(b) | a.differs(a)).to(a.dtype), x, extrema)
    return [computed(emitter, operator.truediv, ties, reduce(emitter, "Sum", ties, axes))]


@lowers("ArgMax", "ArgMin")
def _arg_reduce(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    memory, x = emitter.memory, emitter.memory.contiguous(inputs[0])
    sizes, out = around(x.shape, axis_of(inputs[1], len(x.shape))), memory.empty(INT64, shape_of(specs[0]))
    check(0 < sizes[1] <= specs[0].dtype.max)
    if x.size:
        codes = _codes(emitter, KINDS[op._definition.name.removeprefix("Arg")], dtype_code(x.dtype))
        emitter.builder.call(address_of("arg_reduce"), *codes, x.pointer, out.pointer, *sizes)
        emitter.work += x.size
    return [emitter.cast(memory.settled(out), specs[0].dtype)]


_STEPS: dict[str, Formula] = {
    "Cumsum": lambda state, x: state + x.to(state.dtype),
    "Cumprod": operator.mul,
    "LinearRecurrence": lambda state, x, term: zero_mul(state, x) + term,
}


@lowers(*_STEPS)
def _scan(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    (*operands, given), shape = inputs, shape_of(specs[0])
    check(all(x.shape == shape for x in operands))
    if given.constant is not None:
        return [_scan_along(emitter, op, operands, axis_of(given, len(shape)))]
    check(not given.shape)
    chosen, out = (
        checked_index(emitter, given.item, len(shape), wraps=True),
        Cell(emitter.memory, specs[0].dtype, shape),
    )
    for axis in range(len(shape)):
        with emitter.builder.when(chosen.equals(axis)):
            out.set(_scan_along(emitter, op, operands, axis))
    return [out.get()]


def _scan_along(emitter: Emitter, op: Op, operands: list[Array], axis: int) -> Array:
    memory, builder, name = emitter.memory, emitter.builder, op._definition.name
    dtype, shape, step = operands[0].dtype, operands[0].shape, _STEPS[name]
    outer, count, inner = sizes = around(shape, axis)
    wide = FLOAT64 if name == "Cumsum" and dtype.is_floating else dtype
    exclusive, reverse = op._attrs.get("exclusive", True), op._attrs["reverse"]
    # Minus zero changes nothing that is added to it.
    start = memory.constant_array(wide, np.full(inner, 1 if name == "Cumprod" else 0 if exclusive else -0.0))
    operands = [memory.reshaped(x, sizes) for x in operands]
    if math.prod(shape) <= TINY:
        grids, results = list(map(memory.grid, operands)), np.empty(sizes, object)
        for i, k in np.ndindex(outer, inner):
            state = memory.element(start, k)
            for j in range(count)[:: -1 if reverse else 1]:
                following = step(state, *(grid[i, j, k] for grid in grids))
                results[i, j, k], state = (state if exclusive else following).to(dtype), following
        return Array(dtype, shape, results.ravel().tolist())
    out, cell = memory.empty(dtype, sizes), Cell(memory, wide, (inner,))
    with builder.loop(outer) as block:
        cell.set(start)
        with builder.loop(count) as turn:
            index = count - 1 - turn if reverse else turn
            target, *rows = (memory.row(memory.row(x, block), index) for x in (out, *operands))
            advanced = by_formula(emitter, step, [cell.get(), *rows], wide, (inner,))
            memory.write(target, emitter.cast(cell.get() if exclusive else advanced, dtype))
            cell.set(advanced)
    return memory.reshaped(out, shape)


def _along_rows(emitter: Emitter, service: str, operands: Sequence[Array | None]) -> None:
    """Call one of the kernels that work along the last axis of their first operand."""
    x = operands[0]
    assert x is not None
    check(bool(x.shape))
    pointers = ["null" if each is None else emitter.memory.contiguous(each).pointer for each in operands]
    sizes = math.prod(x.shape[:-1]), x.shape[-1]
    emitter.builder.call(address_of(service), *_codes(emitter, dtype_code(x.dtype)), *pointers, *sizes)
    emitter.work += x.size


_ROW_KERNELS = {
    "Softmax": "softmax",
    "LogSoftmax": "log_softmax",
    "LogSumExpGrad": "softmax",
    "SoftmaxGrad": "softmax_grad",
}


@lowers(*_ROW_KERNELS)
def _softmax(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    out = emitter.memory.empty(specs[0].dtype, shape_of(specs[0]))
    check(all(x.shape == out.shape for x in inputs))
    _along_rows(emitter, _ROW_KERNELS[op._definition.name], [*inputs, out])
    if op._definition.name == "LogSumExpGrad" and out.size:  # Its kernel mends the rows that have no finite maximum.
        firsts = emitter.memory.view(out, lambda rows: rows[..., 0])
        return emitter.site.redone_unless(holds_for_all(emitter, is_finite, firsts), [out])
    return [out]


@lowers("LogSumExp")
def _log_sum_exp(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    rows = _to_rows(emitter, inputs[0], reduced_axes(inputs[1:], len(inputs[0].shape)))
    out = emitter.memory.empty(specs[0].dtype, shape_of(specs[0]))
    _along_rows(emitter, "logsumexp", [rows, out])
    return [out]


@lowers(*(f"{labels}SoftmaxCrossEntropy{part}" for labels in ("", "Sparse") for part in ("", "Grad")))
def _cross_entropy(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    memory, (logits, labels), name = emitter.memory, inputs, op._definition.name
    is_sparse = name.startswith("Sparse")
    check(bool(logits.shape) and labels.shape == (logits.shape[:-1] if is_sparse else logits.shape))
    if is_sparse:
        labels = emitter.cast(labels, INT64)
        emitter.builder.require(holds_for_all(emitter, lambda i: (i >= 0) & (i < logits.shape[-1]), labels))
    out = memory.empty(logits.dtype, shape_of(specs[0]))
    results = [None, out] if name.endswith("Grad") else [out, None]
    _along_rows(emitter, "sparse_cross_entropy" if is_sparse else "cross_entropy", [logits, labels, *results])
    return [out]
