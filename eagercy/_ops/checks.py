"""The op behind `debugging.check_numerics`."""

from __future__ import annotations

from eagercy._base.typing import Operand
from eagercy._define.define import define_op
from eagercy._ext.batch.level import broadcasting
from eagercy._ext.ops.checks import CheckNumerics
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import same_shape


def _check_derivative(value: Tensor, message: str) -> Tensor:
    suffix = " (in its derivative)"
    return CHECK_NUMERICS(value, message=message.removesuffix(suffix) + suffix)


CHECK_NUMERICS = define_op(
    "CheckNumerics",
    inputs=["tensor: T"],
    attrs=["T: {inexact}", "message: string"],
    kernel=CheckNumerics,
    infer=same_shape,
    batching=broadcasting,
    grad=lambda g, out, x, message: _check_derivative(g, message),
    jvp=lambda tangents, out, x, message: _check_derivative(tangents[0], message),
    effect="external",
)


def check_numerics(tensor: Operand, message: str, name: str | None = None) -> Tensor:
    """Return `tensor`, or raise `InvalidArgumentError` with `message` if it or its derivative has an inf or a NaN."""
    return CHECK_NUMERICS(tensor, message=message, name=name)
