"""Matrix products, and the solves and factorisations of tiny matrices."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable

import numpy as np

from eagercy._compile.arrays import TINY, Array, Unsupported, check_middling, shape_of
from eagercy._compile.emitter import Emitter, lowers
from eagercy._compile.ir import INT32, Scalar
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.program.fusion import has_small_matmul
from eagercy._ext.program.machine_code import address_of, dtype_code
from eagercy._graph.inference import AbstractTensor

_MAX_PRODUCTS = 1 << 18  # Multiplications. A larger product is left to its kernel, which may use threads.

Matrix = list[list[Scalar]]


def _dot(left: Iterable[Scalar], right: Iterable[Scalar]) -> Scalar:
    return functools.reduce(Scalar.__add__, map(Scalar.__mul__, left, right))


@lowers("MatMul")
def _matmul(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    memory, builder, attrs, dtype, shape = (
        emitter.memory,
        emitter.builder,
        op._attrs,
        specs[0].dtype,
        shape_of(specs[0]),
    )
    check_middling(math.prod(shape), *(x.size for x in inputs))
    if any(len(x.shape) not in (1, 2) or not x.size for x in inputs):
        raise Unsupported("it has no lowering for these shapes")
    views = []
    for x, side in zip(inputs, "ab", strict=True):
        # A vector is a row on the left and a column on the right.
        transposed = (attrs[f"transpose_{side}"] or attrs[f"adjoint_{side}"]) if len(x.shape) == 2 else side == "b"
        places = np.arange(x.size).reshape(-1, x.shape[-1])
        views.append(places.T if transposed else places)
    (rows, depth), columns = views[0].shape, views[1].shape[1]
    if views[1].shape[0] != depth:
        raise Unsupported("the sizes of the operands disagree")
    if rows * columns <= TINY and all(x.items is not None for x in inputs):
        left, right = (
            [[memory.element(x, i) for i in line] for line in places.tolist()]
            for x, places in zip(inputs, (views[0], views[1].T), strict=True)
        )
        return [Array(dtype, shape, [_dot(row, column) for row in left for column in right])]
    if rows * columns * depth > _MAX_PRODUCTS or not has_small_matmul(dtype, rows, columns, depth):
        raise Unsupported("it is large, so its kernel runs it")
    operands: list[str | int] = []
    for x, places in zip(inputs, views, strict=True):
        operands += [memory.in_memory(x).pointer, *(step // places.itemsize * dtype.size for step in places.strides)]
    out, code = memory.empty(dtype, shape), builder.constant(INT32, dtype_code(dtype))
    builder.call(address_of("gemm"), code, rows, columns, depth, *operands, out.pointer, checked=True)
    emitter.work += rows * columns * depth // TINY
    return [out]


def _matrix(x: Array, transposed: bool = False, square: bool = True) -> Matrix:
    if not x.items or len(x.shape) != 2 or (square and x.shape[0] != x.shape[1]):
        raise Unsupported("it is not one tiny matrix")
    places = np.arange(x.size).reshape(x.shape)
    return [[x.items[i] for i in line] for line in (places.T if transposed else places).tolist()]


def _require_clear_of_zero(emitter: Emitter, value: Scalar, scale: Scalar) -> None:
    """Leave it to LAPACK to judge a matrix where rounding could decide, or that is not finite."""
    margin = 64 * float(np.finfo(value.dtype.as_numpy_dtype).eps)
    emitter.builder.require((value > scale * margin) & (value < math.inf))


def _eliminate(emitter: Emitter, rows: Matrix) -> Scalar:
    """Make the square at the left of these rows upper triangular, with partial pivoting. Return the swaps' sign."""
    count, sign = len(rows), rows[0][0].like(1)
    scales = [functools.reduce(operator.add, [abs(row[k]) for row in rows]) for k in range(count)]
    for k in range(count):
        for i in range(k + 1, count):
            swap = abs(rows[i][k]) > abs(rows[k][k])
            sign = swap.select(-sign, sign)
            rows[k], rows[i] = list(map(swap.select, rows[i], rows[k])), list(map(swap.select, rows[k], rows[i]))
        _require_clear_of_zero(emitter, abs(rows[k][k]), scales[k])
        for i in range(k + 1, count):
            factor = rows[i][k] / rows[k][k]
            rows[i][k + 1 :] = [x - factor * y for x, y in zip(rows[i][k + 1 :], rows[k][k + 1 :], strict=True)]
    return sign


@lowers("MatrixSolve", "MatrixInverse")
def _solve(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    left = _matrix(inputs[0], op._attrs["adjoint"])
    count = len(left)
    if len(inputs) == 1:
        right = [[left[0][0].like(i == j) for j in range(count)] for i in range(count)]
    else:
        right = _matrix(inputs[1], square=False)
    if len(right) != count:
        raise Unsupported("the sizes of the operands disagree")
    rows = list(map(operator.add, left, right))
    _eliminate(emitter, rows)
    solution: Matrix = []
    for k in reversed(range(count)):
        row = rows[k][count:]
        if solution:
            row = [x - _dot(rows[k][k + 1 : count], column) for x, *column in zip(row, *solution, strict=True)]
        solution.insert(0, [x / rows[k][k] for x in row])
    return [Array(specs[0].dtype, (count, len(right[0])), [x for row in solution for x in row])]


@lowers("LogMatrixDeterminant")
def _log_determinant(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    rows = _matrix(inputs[0])
    sign, pivots = _eliminate(emitter, rows), [row[k] for k, row in enumerate(rows)]
    for pivot in pivots:
        sign = (pivot < 0).select(-sign, sign)
    total = functools.reduce(operator.add, [abs(pivot).intrinsic("log") for pivot in pivots])
    return [Array(total.dtype, (), [sign]), Array(total.dtype, (), [total])]


@lowers("Cholesky")
def _cholesky(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    rows = _matrix(inputs[0])
    lower = [[rows[0][0].like(0)] * len(rows) for _ in rows]
    for i, row in enumerate(rows):
        for j in range(i + 1):
            rest = row[j] - _dot(lower[i][:j], lower[j][:j]) if j else row[j]
            if i == j:
                _require_clear_of_zero(emitter, rest, abs(row[j]))
            lower[i][j] = rest.intrinsic("sqrt") if i == j else rest / lower[j][j]
    return [Array(specs[0].dtype, inputs[0].shape, [x for row in lower for x in row])]
