"""The inverses of the error function and of the normal distribution function."""

from __future__ import annotations

import math

from eagercy._base.typing import Operand
from eagercy._define.define import define_op
from eagercy._ext.batch.level import broadcasting
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.ops import quantiles as kernels
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import same_shape
from eagercy._ops.exponential import exp

ERFINV, NDTRI = (
    define_op(
        name,
        inputs=["x: T"],
        outputs=["y: T"],
        attrs=["T: {floating}"],
        kernel=kernel,
        infer=same_shape,
        batching=broadcasting,
        partials=slope,
    )
    for name, kernel, slope in [
        ("Erfinv", kernels.Quantile(normal=False), lambda out, x: exp(out * out) * (math.sqrt(math.pi) / 2)),
        ("Ndtri", kernels.Quantile(normal=True), lambda out, x: exp(out * out * 0.5) * math.sqrt(2 * math.pi)),
    ]
)


@fast(ERFINV)
def erfinv(x: Operand, name: str | None = None) -> Tensor:
    """Return the inverse of `erf`, which is NaN outside [-1, 1]."""
    return ERFINV(x)


@fast(NDTRI)
def ndtri(x: Operand, name: str | None = None) -> Tensor:
    """Return the standard normal distribution's quantile for the probability `x`."""
    return NDTRI(x)
