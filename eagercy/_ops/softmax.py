"""Softmax, logsumexp and softmax cross entropy. A logit of -inf is masked: it has no weight and gets no gradient."""

from __future__ import annotations

from typing import Any

from eagercy._base.typing import Operand
from eagercy._define import batching
from eagercy._define.define import define_op
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.ops import softmax as kernels
from eagercy._ext.value.tensor import Tensor, TensorLike, known_shape
from eagercy._graph.inference import AbstractTensor, Sizes, checked_axis, merge_shapes, same_shape
from eagercy._ops.arithmetic import ZERO_MUL
from eagercy._ops.basic import BROADCAST_TO, EXPAND_DIMS, RESHAPE, cast, shape_of, stack, unstack
from eagercy._ops.exponential import exp
from eagercy._ops.reductions import SUM, TO_ROWS, by_rows, reduce_with, reduction, weighted_rule
from eagercy._ops.selection import SELECT
from eagercy.errors import InvalidArgumentError


def _row_op(name: str, *inputs: str, infer: Any = same_shape, **rule: Any) -> OpDef:
    attrs = ["T: {floating}", *["Tlabels: {integer} = int64" for each in inputs if each.endswith("Tlabels")]]
    return define_op(
        name,
        inputs=inputs,
        attrs=attrs,
        kernel=kernels.Rows,
        infer=infer,
        batching=batching.leading_axis("data1 data"),
        **rule,
    )


def _row_sum(x: Tensor) -> Tensor:
    return SUM(x, -1, keep_dims=True)


def _log_softmax_jvp(tangents: list[Tensor], out: Tensor, x: Tensor) -> Tensor:
    # A shift changes nothing. Without this one, the tangent of a row's dominant entry would cancel.
    shifted = tangents[0] - _row_sum(SELECT(out > -0.5, tangents[0], 0))
    return shifted - _row_sum(ZERO_MUL(shifted, exp(out)))


def _softmax_grad_grad(h: Tensor, out: Tensor, y: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
    in_y = ZERO_MUL(h, g - _row_sum(ZERO_MUL(g, y))) - ZERO_MUL(g, _row_sum(ZERO_MUL(h, y)))
    return in_y, SOFTMAX_GRAD(y, h)


_SOFTMAX_RULE: dict[str, Any] = {
    "grad": lambda g, out, x: SOFTMAX_GRAD(out, g),
    "jvp": lambda tangents, out, x: SOFTMAX_GRAD(out, tangents[0]),
}
SOFTMAX = _row_op("Softmax", "logits: T", **_SOFTMAX_RULE)
SOFTMAX_GRAD: OpDef = _row_op("SoftmaxGrad", "y: T", "dy: T", grad=_softmax_grad_grad, kind="chain")
LOG_SOFTMAX = _row_op(
    "LogSoftmax",
    "logits: T",
    grad=lambda g, out, x: DENSE_SLOPE(x, -g),
    jvp=_log_softmax_jvp,
)
# Softmax, but with weights for the rows that have no finite maximum too.
LOGSUMEXP_GRAD = _row_op("LogSumExpGrad", "logits: T", **_SOFTMAX_RULE)
LOGSUMEXP = reduction(
    "LogSumExp", "floating", kernels.LogSumExp, **weighted_rule(lambda x, *axis: by_rows(LOGSUMEXP_GRAD, x, *axis))
)


def _dense_loss_shape(logits: AbstractTensor, labels: AbstractTensor) -> Sizes:
    return merge_shapes(*([x.shape for x in (logits, labels) if x.shape.rank is not None] or [logits.shape]))[:-1]


def _dense_grad(g: Tensor, out: Tensor, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    g = EXPAND_DIMS(g, -1)
    return ZERO_MUL(g, DENSE_SLOPE(logits, labels)), ZERO_MUL(-g, LOG_SOFTMAX(logits))


def _dense_slope_grad(g: Tensor, out: Tensor, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    weights = SOFTMAX(logits)
    return ZERO_MUL(_row_sum(labels), SOFTMAX_GRAD(weights, g)), _row_sum(ZERO_MUL(g, weights)) - g


# sum(labels) * softmax(logits) - labels, without its cancellation where one class has nearly all the weight.
DENSE_SLOPE: OpDef = _row_op("SoftmaxCrossEntropyGrad", "logits: T", "labels: T", grad=_dense_slope_grad, kind="chain")
CROSS_ENTROPY = _row_op("SoftmaxCrossEntropy", "logits: T", "labels: T", infer=_dense_loss_shape, grad=_dense_grad)
SPARSE_CROSS_ENTROPY = _row_op(
    "SparseSoftmaxCrossEntropy",
    "logits: T",
    "labels: Tlabels",
    infer=lambda x, labels: labels.shape if x.shape.rank is None else tuple(x.shape)[:-1],
    grad=lambda g, out, x, labels: ZERO_MUL(EXPAND_DIMS(g, -1), SPARSE_SLOPE(x, labels)),
    jvp=lambda tangents, out, x, labels: SUM(ZERO_MUL(tangents[0], SPARSE_SLOPE(x, labels)), -1),
)
SPARSE_SLOPE: OpDef = _row_op(
    "SparseSoftmaxCrossEntropyGrad",
    "logits: T",
    "labels: Tlabels",
    grad=lambda g, out, x, labels: SOFTMAX_GRAD(SOFTMAX(x), g),
    jvp=lambda tangents, out, x, labels: SOFTMAX_GRAD(SOFTMAX(x), tangents[0]),
    kind="chain",
)


def _is_last(axis: Operand, x: Tensor) -> bool:
    return axis is None or (type(axis) is int and (axis == -1 or axis + 1 == known_shape(x).rank))


@fast(SOFTMAX)
def softmax(logits: Operand, axis: Operand = None, name: str | None = None) -> Tensor:
    """Return `exp(logits)` scaled to sum to 1 along an axis, which by default is the last.

    >>> ec.nn.softmax([[0.0, 0.0], [0.0, 1000.0]]).tolist()
    [[0.5, 0.5], [0.0, 1.0]]
    """
    x = convert_to_tensor(logits)
    return SOFTMAX(x) if _is_last(axis, x) else by_rows(SOFTMAX, x, axis)


@fast(LOG_SOFTMAX)
def log_softmax(logits: Operand, axis: Operand = None, name: str | None = None) -> Tensor:
    """Return the logarithm of `softmax`, without its underflow."""
    x = convert_to_tensor(logits)
    return LOG_SOFTMAX(x) if _is_last(axis, x) else by_rows(LOG_SOFTMAX, x, axis)


@fast(LOGSUMEXP, keep_dims="keepdims")
def reduce_logsumexp(
    input_tensor: Operand, axis: Operand = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """Return `log(sum(exp(x)))` over the axes `axis`, or over all, without overflow.

    >>> round(ec.reduce_logsumexp([1000.0, 1000.0]).item(), 2)
    1000.69
    """
    return reduce_with(LOGSUMEXP, input_tensor, axis, keepdims)


def softmax_cross_entropy_with_logits(
    labels: Operand, logits: Operand, axis: int = -1, name: str | None = None
) -> Tensor:
    """Return `-sum(labels * log_softmax(logits))` along an axis. A label of 0 adds nothing, even at a masked logit.

    The labels take the logits' dtype, may be broadcast along the other axes, and get a gradient too.
    """
    x = convert_to_tensor(logits)
    y = cast(labels, x.dtype) if isinstance(labels, TensorLike) else convert_to_tensor(labels, x.dtype)
    if not _is_last(axis, x):
        losses = CROSS_ENTROPY(TO_ROWS(x, axis), TO_ROWS(_like_logits(y, x, axis), axis))
        return RESHAPE(losses, shape_of(SUM(x, axis)))
    return CROSS_ENTROPY(x, _like_logits(y, x, -1))


def _like_logits(labels: Tensor, logits: Tensor, axis: int) -> Tensor:
    """Broadcast labels, though never along the classes: those would be sparse labels, given by mistake."""
    own, wanted = known_shape(labels), known_shape(logits)
    if not own.rank or not wanted.rank or (own == wanted and axis == -1):
        return labels
    axis = checked_axis(axis, wanted.rank) - wanted.rank
    if own.rank < -axis or (own[axis] == 1 and wanted[axis] not in (1, None)):
        raise InvalidArgumentError(
            f"The labels have shape {own}, but need an entry for each class of the logits, which have shape {wanted} "
            "[Op:SoftmaxCrossEntropy]"
        )
    if own[axis] is not None and wanted[axis] is not None:
        return BROADCAST_TO(labels, shape_of(logits))
    # The labels keep their own number of classes, which the kernel compares with that of the logits.
    sizes = list(unstack(shape_of(logits)))
    sizes[axis] = unstack(shape_of(labels))[axis]
    return BROADCAST_TO(labels, stack(sizes))


def sparse_softmax_cross_entropy_with_logits(labels: Operand, logits: Operand, name: str | None = None) -> Tensor:
    """Return `-log_softmax(logits)` at each row's integer label. A label that names no class is an error.

    >>> ec.nn.sparse_softmax_cross_entropy_with_logits(labels=[0], logits=[[0.0, 0.0]]).numpy().round(3)
    array([0.693], dtype=float32)
    """
    return SPARSE_CROSS_ENTROPY(logits, labels)
