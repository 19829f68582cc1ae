"""Draws from the gamma and Poisson distributions, whose parameters add axes to the result."""

from __future__ import annotations

import math
from typing import Any

from eagercy._base.typing import DTypeLike, Operand
from eagercy._define import batching
from eagercy._define.define import define_op
from eagercy._ext.dispatch.apply import dispatch
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.ops import gamma_draws
from eagercy._ext.ops import random as kernels
from eagercy._ext.value.dtype import DEFAULT_FLOAT, as_dtype
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import AbstractTensor, Sizes, broadcast
from eagercy._ops.basic import BROADCAST_TO, given_shape, shape_of
from eagercy._ops.random import prepared, random_op
from eagercy._ops.selection import maximum, where
from eagercy.errors import _BadTypeError

_SHAPE = "S: {index} = int32"
_SMALLEST_NORMAL = {"float16": 2.0**-14, "bfloat16": 2.0**-126, "float32": 2.0**-126, "float64": 2.0**-1022}


def _infer(shape: AbstractTensor, parameter: AbstractTensor, **_: Any) -> Sizes | None:
    return None if parameter.shape.rank is None else (*given_shape(shape), *parameter.shape)


def _batch_draws(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
    shape = batching.entries(inputs[0], batched[0])
    draws = dispatch(op, [inputs[0], batching.with_batch(inputs[1], batched[1], size)])
    return batching.move_axis(draws, len(shape), 0)


GAMMA = random_op(
    "RandomGamma", kernels.Gamma, ["shape: S", "alpha: T"], "T", ["T: {floating}", _SHAPE], _infer, _batch_draws
)
POISSON = random_op(
    "RandomPoissonV2",
    kernels.Poisson,
    ["shape: S", "rate: R"],
    "dtype",
    ["dtype: {real} = int64", "R: {real} = float64", _SHAPE],
    _infer,
    _batch_draws,
)


def _batch_beside_draws(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
    """Repeat `alpha` for each draw, since only leading axes may set the two apart."""
    draws = batching.with_batch(inputs[1], batched[1], size)
    rank = batching.example_rank(draws, True)
    batching.require(batching.example_rank(inputs[0], batched[0]) <= rank)
    if not batched[0]:
        return dispatch(op, inputs)
    return dispatch(op, [BROADCAST_TO(batching.with_example_rank(inputs[0], rank), shape_of(draws)), draws])


# It has no rule, so a second derivative in alpha raises LookupError.
GAMMA_SLOPE = define_op(
    "RandomGammaGrad",
    inputs=["alpha: T", "sample: T"],
    attrs=["T: {floating}"],
    kernel=gamma_draws.Slope(),
    infer=broadcast,
    batching=_batch_beside_draws,
)
# The draw itself stays a constant, as all draws are, and this pure op ties it to alpha.
REPARAMETERIZE = define_op(
    "_RandomGammaReparameterize",
    inputs=["alpha: T", "sample: T"],
    attrs=["T: {floating}"],
    kernel=gamma_draws.Reparameterize(),
    infer=broadcast,
    batching=_batch_beside_draws,
    partials=lambda out, alpha, sample: (GAMMA_SLOPE(alpha, out), 1),
)


def gamma(
    shape: Operand,
    alpha: Operand,
    beta: Operand = None,
    dtype: DTypeLike = DEFAULT_FLOAT,
    seed: Any = None,
    name: str | None = None,
) -> Tensor:
    """Draw `shape` samples for each concentration `alpha` and rate `beta`, whose broadcast shape comes last.

    Both must be positive. Both get gradients, but a second derivative in `alpha` raises `LookupError`. No sample is
    below the dtype's smallest normal number.
    """
    dtype = as_dtype(dtype)
    if not dtype.is_floating:
        raise _BadTypeError(f"gamma draws floating-point values, not {dtype.name} [Op:{GAMMA.name}]")
    alpha = convert_to_tensor(alpha, dtype)
    if beta is not None:
        beta = convert_to_tensor(beta, dtype)
        # This broadcasts alpha, and makes the kernel refuse a bad beta too.
        alpha = where(beta > 0, alpha, math.nan)
    draws = REPARAMETERIZE(alpha, prepared(GAMMA, seed)(shape, alpha))
    return maximum(draws if beta is None else draws / beta, _SMALLEST_NORMAL[dtype.name])


def poisson(
    shape: Operand, lam: Operand, dtype: DTypeLike = DEFAULT_FLOAT, seed: Any = None, name: str | None = None
) -> Tensor:
    """Draw `shape` counts for each rate `lam`, whose shape comes last. Counts are discrete, and give no gradient."""
    return prepared(POISSON, seed, as_dtype(dtype))(shape, lam)
