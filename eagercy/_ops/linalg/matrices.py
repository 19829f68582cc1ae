"""The structure of matrices: diagonals, bands, transposes, and products with vectors."""

from __future__ import annotations

from typing import Any

from eagercy._base.typing import Operand
from eagercy._define import batching
from eagercy._define.define import define_op, linear_op
from eagercy._ext.dispatch.apply import dispatch
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.dispatch.opdef import Op, OpDef
from eagercy._ext.dispatch.operands import convert_to_tensor, convert_together
from eagercy._ext.ops import matrices as kernels
from eagercy._ext.ops import multilinear
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import AbstractTensor, Sizes, broadcast, same_shape
from eagercy._ops.arithmetic import conj
from eagercy._ops.basic import EXPAND_DIMS, FILL, SUM_TO, given_shape, shape_of, zeros_like
from eagercy._ops.matmul import MAT_MUL, ZERO_WINS, numpy_matmul
from eagercy._ops.reductions import SUM
from eagercy._ops.shaping import squeeze, transpose
from eagercy._ops.sizes import sizes_of
from eagercy.errors import InvalidArgumentError, UnimplementedError

_ATTRS = ["T: {bool, numeric}", "Tidx: {index} = int32"]


def split_shape(x: AbstractTensor, square: bool = False) -> tuple[Sizes, Any, Any]:
    """Return what is known of a stack's batch shape, rows and columns."""
    if x.rank < 2 or (square and len(set(x.shape[-2:]) - {None}) > 1):
        kind = "square matrices" if square else "matrices"
        raise InvalidArgumentError(f"Expected {kind} in the last two axes, but the shape is {x.shape}")
    *batch, m, n = x.shape
    if square:
        m = n = n if m is None else m
    return tuple(batch), m, n


def _offset(k: AbstractTensor | None) -> Any:
    if k is None:
        return 0
    return k.only_int


def _diagonal_shape(x: AbstractTensor, k: AbstractTensor | None = None) -> Sizes:
    batch, m, n = split_shape(x)
    offset = _offset(k)
    if None in (m, n, offset):
        return (*batch, None)
    return (*batch, max(min(m + min(offset, 0), n - max(offset, 0)), 0))


def _diagonal_matrix_shape(x: AbstractTensor, k: AbstractTensor | None = None) -> Sizes:
    if x.rank == 0:
        raise InvalidArgumentError("The diagonal must have at least one axis, but is a scalar")
    size = None if None in (x.shape[-1], _offset(k)) else x.shape[-1] + abs(_offset(k))
    return (*x.shape[:-1], size, size)


DIAG = linear_op(
    "MatrixDiag",
    inputs=["diagonal: T", "k: Tidx?"],
    attrs=_ATTRS,
    kernel=kernels.Diag(),
    infer=_diagonal_matrix_shape,
    batching=batching.leading_axis("data1 shared"),
    grad=lambda g, out, x, *k: DIAG_PART(g, *k),
)
DIAG_PART: OpDef = linear_op(
    "MatrixDiagPart",
    inputs=["input: T", "k: Tidx?"],
    outputs=["diagonal: T"],
    attrs=_ATTRS,
    kernel=kernels.DiagPart(),
    infer=_diagonal_shape,
    batching=batching.leading_axis("data2 shared"),
    grad=lambda g, out, x, *k: SET_DIAG(zeros_like(x), g, *k),
)
SET_DIAG: OpDef = linear_op(
    "MatrixSetDiag",
    inputs=["input: T", "diagonal: T", "k: Tidx?"],
    attrs=_ATTRS,
    kernel=kernels.SetDiag(),
    infer=same_shape,
    batching=batching.leading_axis("data2 data1 shared"),
    grad=lambda g, out, x, diagonal, *k: (SET_DIAG(g, zeros_like(diagonal), *k), DIAG_PART(g, *k)),
)
BAND_PART: OpDef = linear_op(
    "MatrixBandPart",
    inputs=["input: T", "num_lower: Tidx", "num_upper: Tidx"],
    outputs=["band: T"],
    attrs=_ATTRS,
    kernel=kernels.BandPart(),
    infer=same_shape,
    batching=batching.leading_axis("data2 shared shared"),
    grad=lambda g, out, x, lower, upper: BAND_PART(g, lower, upper),
)


def _resized_shape(x: AbstractTensor, sizes: AbstractTensor) -> Sizes:
    last = given_shape(sizes)
    if len(last) > x.rank:
        raise InvalidArgumentError(f"There are {len(last)} sizes for shape {x.shape}")
    return (*x.shape[: x.rank - len(last)], *last)


def _batch_crop_or_pad(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
    batching.require(len(batching.entries(inputs[1], batched[1])) <= batching.example_rank(inputs[0], True))
    return dispatch(op, inputs)


# Gives the last axes new sizes, by cutting their ends off or adding zeros there. With it a rule, which cannot see
# sizes, treats tall and wide matrices, or long and short signals, alike.
CROP_OR_PAD: OpDef = linear_op(
    "CropOrPad",
    inputs=["input: T", "sizes: Tidx"],
    attrs=_ATTRS,
    kernel=kernels.CropOrPad(),
    infer=_resized_shape,
    batching=_batch_crop_or_pad,
    grad=lambda g, out, x, sizes: CROP_OR_PAD(g, shape_of(x)),
)
CROSS: OpDef = define_op(
    "Cross",
    inputs=["a: T", "b: T"],
    outputs=["product: T"],
    attrs=[ZERO_WINS, "T: {signed, inexact}"],
    kernel=multilinear.cross,
    numpy=True,
    infer=lambda a, b, zero_wins: broadcast(a, b),
    batching=batching.stacks(1),
    grad=lambda g, out, a, b, zero_wins: (
        SUM_TO(CROSS(conj(b), g, zero_wins=True), shape_of(a)),
        SUM_TO(CROSS(g, conj(a), zero_wins=True), shape_of(b)),
    ),
    linear="each",
)


def _one_diagonal(k: Operand, op: str) -> tuple[Operand, ...]:
    """Return `k` as an optional input."""
    if isinstance(k, list | tuple) and len(k) == 2:
        if k[0] != k[1]:
            raise UnimplementedError(f"k must name one diagonal, not the band {k} [Op:{op}]")
        k = k[0]
    return () if isinstance(k, int) and k == 0 else (k,)


def diag(
    diagonal: Operand,
    name: str | None = None,
    k: Operand = 0,
    num_rows: int = -1,
    num_cols: int = -1,
    padding_value: Operand = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    """Return matrices with the last axis on diagonal `k`, counted upward, and `padding_value` elsewhere.

    They are square unless `num_rows` or `num_cols` is given. `k` is one diagonal, so `align` changes nothing.
    """
    offset = _one_diagonal(k, "MatrixDiag")
    matrix = DIAG(diagonal, *offset)
    if num_rows == num_cols == -1 and isinstance(padding_value, int | float) and padding_value == 0:
        return matrix
    *batch, m, n = sizes_of(matrix)
    if num_rows != -1 or num_cols != -1:
        above = int(offset[0]) if offset else 0
        m = m - max(above, 0) if num_rows == -1 else num_rows
        n = n + min(above, 0) if num_cols == -1 else num_cols
    return SET_DIAG(FILL([*batch, m, n], padding_value, T=matrix.dtype), diagonal, *offset)


@fast(DIAG_PART)
def diag_part(
    input: Operand, name: str | None = None, k: Operand = 0, padding_value: Operand = 0, align: str = "RIGHT_LEFT"
) -> Tensor:
    """Return diagonal `k` of each matrix, counted upward. It is one diagonal, so nothing is padded or aligned."""
    return DIAG_PART(input, *_one_diagonal(k, "MatrixDiagPart"))


def set_diag(
    input: Operand, diagonal: Operand, name: str | None = None, k: Operand = 0, align: str = "RIGHT_LEFT"
) -> Tensor:
    """Return the matrices with diagonal `k`, counted upward, replaced."""
    return SET_DIAG(input, diagonal, *_one_diagonal(k, "MatrixSetDiag"))


def band_part(input: Operand, num_lower: Operand, num_upper: Operand, name: str | None = None) -> Tensor:
    """Zero all but the main diagonal, `num_lower` below it and `num_upper` above. A negative count keeps them all."""
    return BAND_PART(input, num_lower, num_upper)


def trace(x: Operand, name: str | None = None) -> Tensor:
    """Return the sum of each matrix's main diagonal."""
    return SUM(DIAG_PART(x), -1)


def matrix_transpose(a: Operand, name: str | None = None, conjugate: bool = False) -> Tensor:
    """Swap the last two axes."""
    a = convert_to_tensor(a)
    if a.ndim < 2:
        raise InvalidArgumentError(f"Expected matrices in the last two axes, but the shape is {a.shape} [Op:Transpose]")
    return transpose(a, [*range(a.ndim - 2), a.ndim - 1, a.ndim - 2], conjugate)


def adjoint(matrix: Operand, name: str | None = None) -> Tensor:
    """Return the conjugate transpose of each matrix."""
    return matrix_transpose(matrix, conjugate=True)


def matvec(
    a: Operand,
    b: Operand,
    transpose_a: bool = False,
    adjoint_a: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    name: str | None = None,
) -> Tensor:
    """Multiply the matrices `a` by the vectors in the last axis of `b`; the other axes broadcast."""
    if type(a) is not Tensor or type(b) is not Tensor:
        a, b = convert_together(a, b)
    if b.ndim == 1 and a.ndim != 1:
        if transpose_a or adjoint_a:
            return MAT_MUL(a, b, transpose_a=transpose_a, adjoint_a=adjoint_a, vectors=True)
        return numpy_matmul(a, b)
    return squeeze(MAT_MUL(a, EXPAND_DIMS(b, -1), transpose_a=transpose_a, adjoint_a=adjoint_a), [-1])


@fast(CROSS)
def cross(a: Operand, b: Operand, name: str | None = None) -> Tensor:
    """Return the cross products of the 3-vectors in the last axis; the other axes broadcast."""
    return CROSS(a, b)
