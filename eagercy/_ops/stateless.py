"""Random tensors that depend only on a seed. The ops are pure, so they can be repeated, merged or dropped."""

from __future__ import annotations

from typing import Any

from eagercy._base.typing import DTypeLike, Operand
from eagercy._define import batching
from eagercy._define.define import define_op
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.ops import stateless as kernels
from eagercy._ext.value.dtype import DEFAULT_FLOAT, as_dtype
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import AbstractTensor, Sizes
from eagercy._ops.basic import given_shape
from eagercy._ops.random import between, scaled
from eagercy.errors import InvalidArgumentError


def _infer(shape: AbstractTensor, seed: AbstractTensor, *_: Any, **__: Any) -> Sizes:
    if not seed.shape.is_compatible_with((2,)):
        raise InvalidArgumentError(f"The seed must have shape (2,), not {seed.shape}")
    return given_shape(shape)


def _stateless_op(name: str, kernel: Any, dtype_attr: str, *bounds: str) -> OpDef:
    return define_op(
        name,
        inputs=["shape: T", "seed: Tseed", *bounds],
        outputs=["output: dtype"],
        attrs=[dtype_attr, "T: {index} = int32", "Tseed: {index} = int32"],
        kernel=kernel,
        infer=_infer,
        batching=batching.per_example,
        differentiable=False,
    )


NORMAL = _stateless_op("StatelessRandomNormal", kernels.Normal, "dtype: {floating} = float32")
UNIFORM = _stateless_op("StatelessRandomUniform", kernels.Uniform, "dtype: {floating} = float32")
UNIFORM_INT = _stateless_op(
    "StatelessRandomUniformInt", kernels.UniformInt(), "dtype: {integer}", "minval: dtype", "maxval: dtype"
)
FULL_INT = _stateless_op("StatelessRandomUniformFullInt", kernels.Bits, "dtype: {integer} = uint64")


def stateless_normal(
    shape: Operand,
    seed: Operand,
    mean: Operand = 0.0,
    stddev: Operand = 1.0,
    dtype: DTypeLike = DEFAULT_FLOAT,
    name: str | None = None,
    alg: Any = "auto_select",
) -> Tensor:
    """Return the normal draws for `seed`, a pair of int32 or int64. `mean` and `stddev` broadcast, and get gradients.

    The algorithm is always Philox, so `alg` is accepted and ignored.
    """
    return scaled(NORMAL(shape, seed, dtype=as_dtype(dtype)), stddev, mean)


def stateless_uniform(
    shape: Operand,
    seed: Operand,
    minval: Operand = 0,
    maxval: Operand = None,
    dtype: DTypeLike = DEFAULT_FLOAT,
    name: str | None = None,
    alg: Any = "auto_select",
) -> Tensor:
    """Return the draws from `[minval, maxval)` for `seed`, a pair of int32 or int64.

    The bounds are as in `uniform`, but integers for which both are None cover their whole dtype. `alg` is ignored.

    >>> ec.random.stateless_uniform([2], seed=[1, 2]).tolist() == ec.random.stateless_uniform([2], seed=[1, 2]).tolist()
    True
    """
    dtype = as_dtype(dtype)
    if not dtype.is_integer:
        return between(UNIFORM(shape, seed, dtype=dtype), minval, maxval)
    if minval is None and maxval is None:
        return FULL_INT(shape, seed, dtype=dtype)
    if minval is None or maxval is None:
        raise InvalidArgumentError(
            f"Drawing {dtype.name} needs both minval and maxval, or None for both [Op:{UNIFORM_INT.name}]"
        )
    return UNIFORM_INT(shape, seed, convert_to_tensor(minval, dtype), convert_to_tensor(maxval, dtype))


def split(seed: Operand, num: Operand = 2, alg: Any = "auto_select") -> Tensor:
    """Return `num` new seeds, as the rows of a matrix with the dtype of `seed`. `alg` is ignored."""
    seed = convert_to_tensor(seed)
    return FULL_INT([num, 2], seed, dtype=seed.dtype if seed.dtype.is_integer else "int32")
