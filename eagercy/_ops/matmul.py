"""Matrix products."""

from __future__ import annotations

from typing import Any

from eagercy._base.typing import DTypeLike, Operand
from eagercy._define import batching
from eagercy._define.attributes import with_attrs
from eagercy._define.define import define_op
from eagercy._ext.batch.level import broadcasting
from eagercy._ext.dispatch.apply import dispatch
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.ops.matmul import MatMul
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import AbstractTensor, Sizes, broadcast_shapes
from eagercy._ops.arithmetic import conj
from eagercy._ops.basic import EXPAND_DIMS, SUM_TO, cast, shape_of
from eagercy._ops.shaping import SQUEEZE
from eagercy.errors import InvalidArgumentError

ZERO_WINS = "zero_wins: bool = False"


def product_shape(
    a: AbstractTensor,
    b: AbstractTensor,
    transpose_a: bool,
    transpose_b: bool,
    adjoint_a: bool,
    adjoint_b: bool,
    vectors: bool,
    zero_wins: bool = False,
) -> Sizes:
    left, right = tuple(a.shape[-2:]), tuple(b.shape[-2:])
    left = left[::-1] if transpose_a or adjoint_a else left
    right = right[::-1] if transpose_b or adjoint_b else right
    if min(a.rank, b.rank) < (1 if vectors else 2) or len({left[-1], right[0]} - {None}) > 1:
        raise InvalidArgumentError(f"Cannot multiply shape {a.shape} by shape {b.shape}")
    return (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), *left[:-1], *right[1:])


def zero_matmul(a: Tensor, b: Tensor, **flags: bool) -> Tensor:
    """Return the product for rules, in which zero wins over inf and NaN as it does in `ZeroMul`."""
    return MAT_MUL(a, b, zero_wins=True, **flags)


def product_grad(g: Tensor, out: Tensor, a: Tensor, b: Tensor, **attrs: Any) -> tuple[Tensor, Tensor]:
    flip_a, flip_b = attrs["transpose_a"] or attrs["adjoint_a"], attrs["transpose_b"] or attrs["adjoint_b"]
    # The rule below is for plain and transposed operands; an adjoint is the transpose of the conjugate.
    x, y = conj(a) if attrs["adjoint_a"] else a, conj(b) if attrs["adjoint_b"] else b
    if b.ndim == 1:
        g, y, flip_b = EXPAND_DIMS(g, -1), EXPAND_DIMS(y, -1), False
    if a.ndim == 1:
        g, x, flip_a = EXPAND_DIMS(g, -2), EXPAND_DIMS(x, -2), False
    x_bar, y_bar = conj(x), conj(y)
    if flip_a:
        dx = zero_matmul(y_bar, g, transpose_a=flip_b, transpose_b=True)
    else:
        dx = zero_matmul(g, y_bar, transpose_b=not flip_b)
    if flip_b:
        dy = zero_matmul(g, x_bar, transpose_a=True, transpose_b=flip_a)
    else:
        dy = zero_matmul(x_bar, g, transpose_a=not flip_a)
    if b.ndim == 1:
        dy = SQUEEZE(dy, squeeze_dims=[-1])
    if a.ndim == 1 or b.ndim not in (1, 2):
        dx = SUM_TO(dx, shape_of(a))
    if a.ndim not in (1, 2):
        dy = SUM_TO(dy, shape_of(b))
    return conj(dx) if attrs["adjoint_a"] else dx, conj(dy) if attrs["adjoint_b"] else dy


def _batch_product(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
    (a, b), ranks = inputs, list(map(batching.example_rank, inputs, batched))
    is_plain = not any(op._attrs[flag] for flag in ("adjoint_a", "transpose_b", "adjoint_b"))
    times_transpose = MAT_MUL._prepare(transpose_b=not op._attrs["transpose_a"], zero_wins=op._attrs["zero_wins"])
    if ranks == [2, 2] and not batched[0] and b.shape[-1] == 1 and is_plain:
        # The gradient of a product with a vector comes as such a column.
        return EXPAND_DIMS(times_transpose(SQUEEZE(b, squeeze_dims=[-1]), a), -1)
    if min(ranks) >= 2:
        return broadcasting(op, inputs, batched, size)
    batching.require(min(ranks) == 1 and op._attrs["vectors"])
    # A vector is never transposed, but its adjoint is its conjugate.
    a = conj(a) if ranks[0] == 1 and op._attrs["adjoint_a"] else a
    b = conj(b) if ranks[1] == 1 and op._attrs["adjoint_b"] else b
    flags = [
        f"{flag}_{side}" for flag in ("transpose", "adjoint") for side, n in zip("ab", ranks, strict=True) if n == 1
    ]
    op = with_attrs(op, **dict.fromkeys(flags, False))
    # A batch of vectors is a matrix, and so needs only one product with a shared operand.
    if ranks[0] == 1 and not batched[1] and ranks[1] <= 2:
        return dispatch(op, [a, b])
    if ranks[1] == 1 and not batched[0] and ranks[0] <= 2 and not op._attrs["adjoint_a"]:
        return times_transpose(b, a) if ranks[0] == 2 else dispatch(op, [b, a])
    matrices = [EXPAND_DIMS(a, -2) if ranks[0] == 1 else a, EXPAND_DIMS(b, -1) if ranks[1] == 1 else b]
    product = broadcasting(op, matrices, batched, size)
    return SQUEEZE(product, squeeze_dims=[axis for axis, rank in zip((-2, -1), ranks, strict=True) if rank == 1])


MAT_MUL = define_op(
    "MatMul",
    inputs=["a: T", "b: T"],
    outputs=["product: T"],
    attrs=[
        *(f"{flag}: bool = False" for flag in ("transpose_a", "transpose_b", "adjoint_a", "adjoint_b", "vectors")),
        ZERO_WINS,
        "T: {numeric}",
    ],
    kernel=MatMul,
    infer=product_shape,
    batching=_batch_product,
    grad=product_grad,
    linear="each",
)
MATMUL_OPERATOR = MAT_MUL._prepare(vectors=True)


@fast(MAT_MUL)
def matmul(
    a: Operand,
    b: Operand,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    output_type: DTypeLike = None,
    name: str | None = None,
) -> Tensor:
    """Multiply the matrices in the last two axes; the other axes broadcast. The sparsity hints change nothing.

    >>> ec.matmul([[1, 2], [3, 4]], [[1], [10]]).tolist()
    [[21], [43]]
    """
    if output_type is not None:
        a, b = cast(a, output_type), cast(b, output_type)
    return MAT_MUL(a, b, transpose_a=transpose_a, transpose_b=transpose_b, adjoint_a=adjoint_a, adjoint_b=adjoint_b)


@fast(MATMUL_OPERATOR)
def numpy_matmul(a: Operand, b: Operand) -> Tensor:
    """Return `a @ b`, where either may be a vector."""
    return MATMUL_OPERATOR(a, b)
