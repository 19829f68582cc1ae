"""Cumulative sums and products, and the product over axes. No rule divides, so all hold at zeros too."""

from __future__ import annotations

from typing import Any

from eagercy._base.typing import Operand
from eagercy._define import batching
from eagercy._define.define import define_op
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.ops import scan as kernels
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import same_shape
from eagercy._ops.arithmetic import ZERO_MUL, conj
from eagercy._ops.reductions import INDEX, by_rows, reduce_with, reduction, weighted_rule


def _scan(name: str, **rule: Any) -> OpDef:
    return define_op(
        name,
        inputs=["x: T", "axis: Tidx"],
        outputs=["out: T"],
        attrs=["exclusive: bool = False", "reverse: bool = False", "T: {numeric}", INDEX],
        kernel=kernels.Scan,
        infer=same_shape,
        batching=batching.leading_axis("data axis"),
        **rule,
    )


def _recurrence_grad(g: Tensor, out: Tensor, a: Tensor, b: Tensor, axis: Tensor, reverse: bool) -> list[Tensor]:
    back = RECURRENCE(conj(a), g, axis, reverse=not reverse)
    return [ZERO_MUL(back, conj(out)), back]


# out[0] = 0 and out[i + 1] = a[i] * out[i] + b[i]. Its derivatives, and so all of a running product's, are recurrences.
RECURRENCE: OpDef = define_op(
    "LinearRecurrence",
    inputs=["a: T", "b: T", "axis: Tidx"],
    outputs=["out: T"],
    attrs=["reverse: bool = False", "T: {inexact}", INDEX],
    kernel=kernels.Scan,
    infer=same_shape,
    batching=batching.leading_axis("data data axis"),
    grad=_recurrence_grad,
    jvp=lambda t, out, a, b, axis, reverse: RECURRENCE(a, ZERO_MUL(t[0], out) + t[1], axis, reverse=reverse),
)


def _cumprod_grad(g: Tensor, out: Tensor, x: Tensor, axis: Tensor, exclusive: bool, reverse: bool) -> Tensor:
    x, before = conj(x), conj(out if exclusive else CUMPROD(x, axis, exclusive=True, reverse=reverse))
    after = RECURRENCE(x, g if exclusive else ZERO_MUL(g, x), axis, reverse=not reverse)
    return ZERO_MUL(after if exclusive else after + g, before)


CUMSUM: OpDef = _scan(
    "Cumsum",
    grad=lambda g, out, x, axis, exclusive, reverse: CUMSUM(g, axis, exclusive=exclusive, reverse=not reverse),
    linear=True,
)
CUMPROD = _scan("Cumprod", grad=_cumprod_grad)


def _product_of_others(rows: Tensor) -> Tensor:
    return ZERO_MUL(CUMPROD(rows, 1, exclusive=True), CUMPROD(rows, 1, exclusive=True, reverse=True))


PROD = reduction("Prod", "numeric", **weighted_rule(lambda x, *axis: by_rows(_product_of_others, x, *axis)))


@fast(CUMSUM)
def cumsum(
    x: Operand, axis: Operand = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """Return the running sum along an axis. `exclusive` leaves out each element's own; `reverse` starts at the end.

    >>> ec.cumsum([1, 2, 3]).tolist(), ec.cumsum([1, 2, 3], exclusive=True).tolist()
    ([1, 3, 6], [0, 1, 3])
    """
    return CUMSUM(x, axis, exclusive=exclusive, reverse=reverse) if exclusive or reverse else CUMSUM(x, axis)


@fast(CUMPROD)
def cumprod(
    x: Operand, axis: Operand = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """Return the running product along an axis, with the options of `cumsum`."""
    return CUMPROD(x, axis, exclusive=exclusive, reverse=reverse) if exclusive or reverse else CUMPROD(x, axis)


@fast(PROD, keep_dims="keepdims")
def reduce_prod(input_tensor: Operand, axis: Operand = None, keepdims: bool = False, name: str | None = None) -> Tensor:
    """Return the product over the axes `axis`, or over all."""
    return reduce_with(PROD, input_tensor, axis, keepdims)
