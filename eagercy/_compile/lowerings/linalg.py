"""Solves and factorisations: of tiny matrices in registers, and of others by NumPy's LAPACK.

Where a matrix is nearly singular or not finite, the op's kernel decides on the result or the error.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg as lapack

from eagercy._compile.arrays import TINY, Array, Unsupported, check, shape_of
from eagercy._compile.emitter import Emitter, lowers
from eagercy._compile.ir import Scalar, Verdict
from eagercy._compile.lowerings.elementwise import computed, holds_for_all
from eagercy._compile.lowerings.formulas import is_finite, total
from eagercy._compile.lowerings.moves import broadcast_to
from eagercy._compile.lowerings.products import dot, each_matrix, transposed
from eagercy._compile.memory import Cell
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.program.services import address_of, dtype_code, ufunc_loop
from eagercy._ext.value.precision import epsilon_of
from eagercy._graph.inference import AbstractTensor

_MAX_SUBSTITUTION = 1 << 18  # Multiplications. Beyond that the kernel is faster, since it uses matrix products.

Matrix = list[list[Scalar]]
Checks = list[Scalar]  # The result stands if all these bools are true.


def _is_clear_of_zero(value: Scalar, scale: Scalar) -> Scalar:
    margin = 64 * epsilon_of(value.dtype)
    return (value > scale * margin) & (value < math.inf)


def _eliminate(checks: Checks, rows: Matrix) -> Scalar:
    """Make the square at the left of these rows upper triangular, with partial pivoting. Return the swaps' sign."""
    count, sign = len(rows), rows[0][0].like(1)
    scales = [total(*(abs(row[k]) for row in rows)) for k in range(count)]
    for k in range(count):
        for i in range(k + 1, count):
            swap = abs(rows[i][k]) > abs(rows[k][k])
            sign = swap.select(-sign, sign)
            rows[k], rows[i] = list(map(swap.select, rows[i], rows[k])), list(map(swap.select, rows[k], rows[i]))
        checks.append(_is_clear_of_zero(abs(rows[k][k]), scales[k]))
        for i in range(k + 1, count):
            factor = rows[i][k] / rows[k][k]
            rows[i][k + 1 :] = [x - factor * y for x, y in zip(rows[i][k + 1 :], rows[k][k + 1 :], strict=True)]
    return sign


def _back_substitute(rows: Matrix) -> Matrix:
    """Solve an upper triangular system whose right-hand sides follow it in each row."""
    count, solution = len(rows), list[list[Scalar]]()
    for k in reversed(range(count)):
        row = rows[k][count:]
        if solution:
            row = [x - dot(rows[k][k + 1 : count], column) for x, *column in zip(row, *solution, strict=True)]
        solution.insert(0, [x / rows[k][k] for x in row])
    return solution


def _with_identity(rows: Matrix) -> Matrix:
    return [row + [row[0].like(i == j) for j in range(len(rows))] for i, row in enumerate(rows)]


def _tiny_solve(checks: Checks, left: Matrix, right: Matrix | None = None) -> list[Any]:
    rows = _with_identity(left) if right is None else list(map(operator.add, left, right))
    _eliminate(checks, rows)
    return [_back_substitute(rows)]


def _tiny_upper_solve(checks: Checks, left: Matrix, right: Matrix) -> list[Any]:
    solution = _back_substitute(list(map(operator.add, left, right)))
    checks += map(is_finite, solution[0])  # Every row goes into the first, and a zero pivot leaves none finite.
    return [solution]


def _tiny_determinant(checks: Checks, rows: Matrix) -> list[Any]:
    sign = _eliminate(checks, rows)
    determinant = functools.reduce(operator.mul, [row[k] for k, row in enumerate(rows)], sign)
    checks.append(is_finite(determinant) & determinant.differs(0))
    return [determinant]


def _tiny_log_determinant(checks: Checks, rows: Matrix) -> list[Any]:
    sign, pivots = _eliminate(checks, rows), [row[k] for k, row in enumerate(rows)]
    for pivot in pivots:
        sign = (pivot < 0).select(-sign, sign)
    return [sign, total(*(abs(pivot).intrinsic("log") for pivot in pivots))]


def _tiny_cofactors(checks: Checks, rows: Matrix) -> list[Any]:
    """By expansion, which divides by nothing, and so holds at any rank."""
    indices, one = tuple(range(len(rows))), rows[0][0].like(1)

    @functools.cache
    def minor(lines: tuple[int, ...], columns: tuple[int, ...]) -> Scalar:
        terms = [rows[lines[0]][j] * cofactor(lines, columns, 0, k) for k, j in enumerate(columns)]
        return total(*terms) if terms else one

    def cofactor(lines: tuple[int, ...], columns: tuple[int, ...], i: int, j: int) -> Scalar:
        value = minor(lines[:i] + lines[i + 1 :], columns[:j] + columns[j + 1 :])
        return -value if (i + j) % 2 else value

    checks += [is_finite(x) for row in rows for x in row]
    return [[[cofactor(indices, indices, i, j) for j in indices] for i in indices]]


def _tiny_cholesky(checks: Checks, rows: Matrix) -> list[Any]:
    lower = [[rows[0][0].like(0)] * len(rows) for _ in rows]
    for i, row in enumerate(rows):
        for j in range(i + 1):
            rest = row[j] - dot(lower[i][:j], lower[j][:j]) if j else row[j]
            if i == j:
                checks.append(_is_clear_of_zero(rest, abs(row[j])))
            lower[i][j] = rest.intrinsic("sqrt") if i == j else rest / lower[j][j]
    return [lower]


def _batch(inputs: Sequence[Array], specs: Sequence[AbstractTensor]) -> tuple[int, ...]:
    """Return the batch axes of an op on square matrices, and on right-hand sides if it has a second input."""
    order = inputs[0].shape[-1:]
    check(all(len(x.shape) >= 2 and x.shape[-2:-1] == order for x in inputs))
    if not all(x.size for x in inputs):
        raise Unsupported("an operand is empty")
    return shape_of(specs[0])[: max(len(x.shape) for x in inputs) - 2]


def _is_tiny(inputs: Sequence[Array]) -> bool:
    return all(math.prod(x.shape[-2:]) <= TINY for x in inputs)


def _in_registers(
    emitter: Emitter, routine: Callable[..., list[Any]], inputs: Sequence[Array], specs: Sequence[AbstractTensor]
) -> tuple[Scalar, list[Array]]:
    """Run a routine on each matrix. Return whether its results stand, and those."""
    memory, batch, verdict = emitter.memory, _batch(inputs, specs), Verdict(emitter.builder)
    outputs = [memory.empty(spec.dtype, shape_of(spec)) for spec in specs] if batch else []
    ranks = [2] * len(inputs) + [len(x.shape) - len(batch) for x in outputs]
    for views in each_matrix(emitter, batch, [*inputs, *outputs], ranks):
        checks, matrices = Checks(), [memory.grid(x).tolist() for x in views[: len(inputs)]]
        grids = [np.array(each, object) for each in routine(checks, *matrices)]
        results = [Array(inputs[0].dtype, grid.shape, grid.ravel().tolist()) for grid in grids]
        verdict.note(functools.reduce(operator.and_, checks))
        for target, result in zip(views[len(inputs) :], results, strict=False):
            memory.write(target, result)
    return verdict.holds(), outputs or results


def _by_lapack(
    emitter: Emitter, ufunc: Any, inputs: Sequence[Array], specs: Sequence[AbstractTensor]
) -> tuple[Scalar, list[Array]]:
    """Run one of NumPy's ufuncs on the whole batch. Return whether its results stand, and those."""
    memory, builder, batch, dtype = emitter.memory, emitter.builder, _batch(inputs, specs), inputs[0].dtype
    loop = ufunc_loop(ufunc, dtype)
    if loop is None:
        raise Unsupported("it has no lowering")
    count, order = math.prod(batch), inputs[0].shape[-1]
    inputs = [memory.contiguous(broadcast_to(emitter, x, batch + x.shape[-2:])) for x in inputs]
    outputs = [memory.empty(spec.dtype, shape_of(spec)) for spec in specs]
    operands = [*inputs, *outputs]
    steps = [x.nbytes // count for x in operands] + [s * dtype.size for x in operands for s in x.steps[len(batch) :]]
    table = builder.table([*loop, dtype_code(dtype), count, order, inputs[-1].shape[-1], order, *steps])
    verdict = Verdict(builder)
    # LAPACK's iterations may not end on a matrix that is not finite.
    verdict.note(holds_for_all(emitter, is_finite, inputs[0]))
    with builder.when(verdict.holds()):
        pointers = [x.pointer for x in operands] + ["undef"] * (4 - len(operands))
        done = builder.succeeds(address_of("lapack"), table, *pointers)
        verdict.note(done & holds_for_all(emitter, is_finite, outputs[-1]))
    emitter.work += count * order**3
    return verdict.holds(), outputs


_ROUTINES: dict[str, tuple[Callable[..., list[Any]], Any]] = {
    "MatrixSolve": (_tiny_solve, lapack.solve),
    "MatrixInverse": (_tiny_solve, lapack.inv),
    "MatrixDeterminant": (_tiny_determinant, lapack.det),
    "LogMatrixDeterminant": (_tiny_log_determinant, lapack.slogdet),
    "Cholesky": (_tiny_cholesky, lapack.cholesky_lo),
}


@lowers(*_ROUTINES)
def _factor(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    routine, ufunc = _ROUTINES[op._definition.name]
    _batch(inputs, specs)
    inputs = [transposed(emitter, inputs[0]), *inputs[1:]] if op._attrs.get("adjoint") else inputs
    done = (
        _in_registers(emitter, routine, inputs, specs)
        if _is_tiny(inputs)
        else _by_lapack(emitter, ufunc, inputs, specs)
    )
    return emitter.site.redone_unless(*done)


@lowers("MatrixCofactors")
def _cofactors(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    if len(inputs) > 1:
        raise Unsupported("it has no lowering for a second derivative")
    if _is_tiny(inputs):
        return emitter.site.redone_unless(*_in_registers(emitter, _tiny_cofactors, inputs, specs))
    memory, batch = emitter.memory, _batch(inputs, specs)
    inverted, (inverse,) = _by_lapack(emitter, lapack.inv, [transposed(emitter, inputs[0])], specs)
    found, (determinant,) = _by_lapack(emitter, lapack.det, inputs, [AbstractTensor(batch, specs[0].dtype)])
    out = computed(emitter, operator.mul, inverse, memory.reshaped(determinant, (*batch, 1, 1)))
    smallest = float(np.finfo(out.dtype.as_numpy_dtype).tiny)
    in_range = holds_for_all(emitter, lambda x: abs(x) >= smallest, determinant) & holds_for_all(
        emitter, is_finite, out
    )
    return emitter.site.redone_unless(inverted & found & in_range, [out])


@lowers("SelfAdjointEigV2")
def _eigh(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    if op._attrs["compute_v"]:
        return emitter.site.redone_unless(*_by_lapack(emitter, lapack.eigh_lo, inputs, specs))
    verdict, outputs = _by_lapack(emitter, lapack.eigvalsh_lo, inputs, specs[:1])
    return emitter.site.redone_unless(verdict, [*outputs, emitter.memory.empty(specs[1].dtype, shape_of(specs[1]))])


def _substitute(emitter: Emitter, upper: Array, x: Array) -> None:
    """Overwrite right-hand sides with their solution, from the last row up."""
    memory, builder, order = emitter.memory, emitter.builder, upper.shape[0]
    with builder.loop(order) as turn:
        line, row = memory.row(upper, order - 1 - turn), memory.row(x, order - 1 - turn)
        rest = Cell(memory, x.dtype, row.shape)
        rest.set(row)
        with builder.loop(turn) as done:
            factor, solved = (memory.settled(memory.row(each, order - 1 - done)) for each in (line, x))
            rest.set(computed(emitter, lambda r, f, s: r - f * s, rest.get(), factor, solved))
        pivot = memory.settled(memory.row(line, order - 1 - turn))
        memory.write(row, computed(emitter, operator.truediv, rest.get(), pivot))


@lowers("MatrixTriangularSolve")
def _triangular_solve(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    memory, (a, b), batch = emitter.memory, inputs, _batch(inputs, specs)
    if a.shape[-1] ** 2 * b.shape[-1] > _MAX_SUBSTITUTION:
        raise Unsupported("it is large, so its kernel runs it")
    a = transposed(emitter, a) if op._attrs["adjoint"] else a
    # A lower triangular system is an upper one with the order of its rows and unknowns reversed.
    order = slice(None, None, -1 if op._attrs["lower"] != op._attrs["adjoint"] else 1)
    a, b = memory.rearranged(a, lambda x: x[..., order, order]), memory.rearranged(b, lambda x: x[..., order, :])
    if _is_tiny(inputs):
        verdict, (out,) = _in_registers(emitter, _tiny_upper_solve, [a, b], specs)
    else:
        out = memory.copy_of(broadcast_to(emitter, b, shape_of(specs[0])))
        for upper, x in each_matrix(emitter, batch, [memory.in_memory(a), out], [2, 2]):
            _substitute(emitter, upper, x)
        verdict = holds_for_all(emitter, is_finite, out)
        emitter.work += out.size * a.shape[-1]
    out = memory.rearranged(out, lambda x: x[..., order, :])
    return emitter.site.redone_unless(verdict, [out if out.strides is None else memory.copy_of(out)])
