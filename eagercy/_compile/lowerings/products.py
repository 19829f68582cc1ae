"""Matrix and cross products."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from eagercy._compile.arrays import TINY, Array, Shape, Unsupported, check, shape_of
from eagercy._compile.emitter import Emitter, lowers
from eagercy._compile.ir import Scalar, Verdict
from eagercy._compile.lowerings.elementwise import by_formula
from eagercy._compile.lowerings.formulas import Formula, is_finite, total, zero_mul
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.program.services import address_of, dtype_code, ufunc_loop
from eagercy._graph.inference import AbstractTensor

_MAX_UNROLLED = 27  # Multiplications, in each product of a batch. For more, our kernel is as fast, and needs no code.


def dot(left: Iterable[Scalar], right: Iterable[Scalar], times: Formula = Scalar.__mul__) -> Scalar:
    """Return the sum of the products."""
    return total(*map(times, left, right))


def transposed(emitter: Emitter, x: Array) -> Array:
    """Swap the last two axes."""
    return emitter.memory.rearranged(x, lambda x: x.swapaxes(-1, -2))


def each_matrix(emitter: Emitter, batch: Shape, arrays: Sequence[Array], ranks: Sequence[int]) -> Iterator[list[Array]]:
    """Yield, in a loop over some batch axes, a view of what follows them in each array, which has one of `ranks`."""
    builder = emitter.builder
    if not batch:
        yield list(arrays)
        return
    arrays = list(map(emitter.memory.in_memory, arrays))
    cuts = [len(x.shape) - rank for x, rank in zip(arrays, ranks, strict=True)]
    strides = [x.steps_in(batch + x.shape[cut:]) for x, cut in zip(arrays, cuts, strict=True)]
    with builder.loops(batch, strides) as offsets:
        yield [
            x.strided(builder.offset(x.pointer, offset, x.dtype.size), x.shape[cut:], x.steps[cut:])
            for x, offset, cut in zip(arrays, offsets, cuts, strict=True)
        ]


def _for_blas(emitter: Emitter, x: Array) -> Array:
    """Return a stack of matrices in memory whose rows or columns are contiguous."""
    x = emitter.memory.in_memory(x)
    (rows, columns), (down, across) = x.shape[-2:], x.steps[-2:]
    return x if (across == 1 and down >= columns) or (down == 1 and across >= rows) else emitter.memory.copy_of(x)


def _product(emitter: Emitter, a: Array, b: Array, shape: Shape, zero_wins: bool) -> tuple[Array, Scalar | None]:
    """Return a product, and unless that is sure to stand, whether it does."""
    times = zero_mul if zero_wins else Scalar.__mul__
    memory, builder, dtype = emitter.memory, emitter.builder, a.dtype
    (*batch, rows, columns), depth = shape, a.shape[-1]
    if not depth or not math.prod(shape):
        return memory.zeros(dtype, shape), None
    if depth == 1:
        return by_formula(emitter, times, [a, b], dtype, shape), None

    finite = Verdict(builder)

    def in_registers(a: Array, b: Array) -> Array:
        left, right = memory.grid(a).tolist(), memory.grid(b).T.tolist()
        grid = [[dot(row, column) for column in right] for row in left]
        if zero_wins:  # An inf or a NaN spoils a whole row or column, and so a diagonal that wraps around.
            finite.note(is_finite(total(*(grid[i % rows][i % columns] for i in range(max(rows, columns))))))
        return Array(dtype, (rows, columns), [item for row in grid for item in row])

    if not batch and max(rows * depth, depth * columns, rows * columns) <= TINY:
        return in_registers(a, b), finite.holds() if zero_wins else None
    out = memory.empty(dtype, shape)
    emitter.work += out.size * depth // TINY
    if rows * depth * columns <= _MAX_UNROLLED:
        for left, right, target in each_matrix(emitter, tuple(batch), [a, b, out], [2, 2, 2]):
            memory.write(target, in_registers(left, right))
        return out, finite.holds() if zero_wins else None
    if math.prod(b.shape[:-2]) == 1 and a.strides is None:  # A stack times one matrix is a single, taller product.
        rows, batch = out.size // columns, []
        a, b = memory.reshaped(a, (rows, depth)), memory.reshaped(b, (depth, columns))
    a, b, blas = _for_blas(emitter, a), _for_blas(emitter, b), ufunc_loop(np.matmul, dtype)
    if blas is None:
        raise Unsupported("it has no lowering")
    steps = [step * dtype.size for step in (*a.steps[-2:], *b.steps[-2:], columns, 1)]
    loop = builder.table([*blas, dtype_code(dtype), 1, rows, depth, columns, 0, 0, 0, *steps])
    for matrices in each_matrix(emitter, tuple(batch), [a, b, out], [2, 2, 2]):
        if zero_wins:
            finite.note(builder.succeeds(address_of("finite_matmul"), loop, *(x.pointer for x in matrices)))
        else:
            builder.call(address_of("matmul"), loop, *(x.pointer for x in matrices))
    return out, finite.holds() if zero_wins else None


@lowers("MatMul", "BatchMatMulV2")
def _matmul(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    memory, attrs, matrices = emitter.memory, op._attrs, []
    for x, side, letter in zip(inputs, "ab", "xy", strict=True):
        check(len(x.shape) >= 2 - attrs.get("vectors", False))
        if len(x.shape) == 1:  # A vector is a row on the left and a column on the right.
            x = memory.reshaped(x, (1, x.size) if side == "a" else (x.size, 1))
        elif any(attrs.get(name) for name in (f"transpose_{side}", f"adjoint_{side}", f"adj_{letter}")):
            x = transposed(emitter, x)
        matrices.append(x)
    (a, b), shape = matrices, shape_of(specs[0])
    check(a.shape[-1] == b.shape[-2])
    full = (*shape[: max(len(a.shape), len(b.shape)) - 2], a.shape[-2], b.shape[-1])
    out, stands = _product(emitter, a, b, full, attrs.get("zero_wins", False) and a.dtype.is_floating)
    outputs = [memory.reshaped(out, shape)]
    return outputs if stands is None else emitter.site.redone_unless(stands, outputs)


@lowers("Cross")
def _cross(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    memory, dtype, shape = emitter.memory, specs[0].dtype, shape_of(specs[0])
    check(all(x.shape[-1:] == (3,) for x in inputs))
    times = zero_mul if op._attrs.get("zero_wins") and dtype.is_floating else Scalar.__mul__
    out = memory.empty(dtype, shape)
    for *vectors, target in each_matrix(emitter, shape[:-1], [*inputs, out], [1, 1, 1]):
        a, b = map(memory.items_of, vectors)
        cross = Array(dtype, (3,), [times(a[i - 2], b[i - 1]) - times(a[i - 1], b[i - 2]) for i in range(3)])
        if len(shape) == 1:
            return [cross]
        memory.write(target, cross)
    return [out]
