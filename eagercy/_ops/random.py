"""Random tensors and dropout. Each draw is a stateful op, so a traced function draws afresh on every call."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

from eagercy._base.typing import DTypeLike, Operand
from eagercy._define import batching
from eagercy._define.define import define_op
from eagercy._ext.batch.level import BatchHandler
from eagercy._ext.dispatch.handler import innermost, is_staging_ops, wait_for_stateful_ops
from eagercy._ext.dispatch.opdef import Op, OpDef
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.ops import random as kernels
from eagercy._ext.value.dtype import DEFAULT_FLOAT, as_dtype
from eagercy._ext.value.nest import flatten
from eagercy._ext.value.tensor import Tensor, TensorLike, known_shape, proxy_of
from eagercy._graph.inference import AbstractTensor, Sizes
from eagercy._ops.arithmetic import ZERO_MUL, add, multiply, subtract
from eagercy._ops.basic import BROADCAST_TO, cast, given_shape, shape_of
from eagercy._ops.gather import GATHER_V2
from eagercy._ops.selection import SELECT
from eagercy.errors import InvalidArgumentError, _BadTypeError

_NUMBERS = (int, float)
_WIDEST_SPAN = {"float16": 6e4, "bfloat16": 3e38, "float32": 3e38, "float64": 1e308}  # A little below the limits.
_SHAPE = "T: {index} = int32"
_MORE_DRAWS = batching.leading_axis("shape shared shared")


def random_op(
    name: str,
    kernel: Any,
    inputs: list[str],
    output: str,
    attrs: list[str],
    infer: Any = None,
    rule: batching.BatchingRule = _MORE_DRAWS,
) -> OpDef:
    """Define an op that draws from the stream that its attribute `seed` names."""
    return define_op(
        name,
        inputs=inputs,
        outputs=[f"output: {output}"],
        attrs=["seed: any = None", *attrs],
        kernel=kernel,
        infer=infer or (lambda shape, *_, **__: given_shape(shape)),
        batching=rule,
        differentiable=False,
        effect="draw",
    )


def _samples_shape(logits: AbstractTensor, count: AbstractTensor, **_: Any) -> Sizes:
    return (logits.shape[0] if logits.shape.rank else None, count.only_int)


_FLOATS = ["shape: T"], "dtype", ["dtype: {floating} = float32", _SHAPE]
NORMAL = random_op("RandomStandardNormal", kernels.Normal, *_FLOATS)
TRUNCATED_NORMAL = random_op("TruncatedNormal", kernels.TruncatedNormal, *_FLOATS)
UNIFORM = random_op("RandomUniform", kernels.Uniform, *_FLOATS)
UNIFORM_INT = random_op(
    "RandomUniformInt",
    kernels.UniformInt,
    ["shape: T", "minval: Tout", "maxval: Tout"],
    "Tout",
    ["Tout: {integer}", _SHAPE],
)
PERMUTATION = random_op(
    "RandomPermutation",
    kernels.Permutation,
    ["shape: T"],
    "int64",
    [_SHAPE],
    lambda shape, seed: shape.ints[:1] if shape.ints else (None,),
    batching.per_example,
)
MULTINOMIAL = random_op(
    "Multinomial",
    kernels.Multinomial,
    ["logits: T", "num_samples: Tidx"],
    "output_dtype",
    ["T: {real}", "Tidx: {index} = int32", "output_dtype: {index} = int64"],
    _samples_shape,
    batching.merged_rows(2, shared=["num_samples"]),
)
SEED = define_op(
    "_RandomSeed",
    inputs=["seed: T?"],
    outputs=[],
    attrs=["stream: any = None", "seeds: any = None", "T: {integer} = int64"],
    kernel=kernels.Seed,
    batching=batching.refused("the examples draw together, so the seed must be set outside"),
    differentiable=False,
    effect="draw",
)


def _checked_seed(seed: Any) -> int:
    try:
        return int(operator.index(seed))
    except TypeError:
        raise TypeError(f"A seed must be an integer, not {seed!r}") from None


@functools.lru_cache(256, typed=True)
def prepared(definition: OpDef, seed: Any, dtype: DTypeLike = None) -> Op:
    """Return such an op for a `seed` argument."""
    attrs = {} if dtype is None else {"output_dtype" if definition is MULTINOMIAL else "dtype": dtype}
    plain = seed is None or isinstance(seed, kernels.Stream)
    return definition._prepare(seed=seed if plain else _checked_seed(seed), **attrs)


def scaled(draws: Tensor, scale: Operand, shift: Operand) -> Tensor:
    """Return `draws * scale + shift`."""
    draws = draws if isinstance(scale, _NUMBERS) and scale == 1 else multiply(draws, scale)
    return draws if isinstance(shift, _NUMBERS) and shift == 0 else add(draws, shift)


def between(draws: Tensor, minval: Operand, maxval: Operand) -> Tensor:
    """Move draws from `[0, 1)` to `[minval, maxval)`, where None is 1.

    A value that rounds up to `maxval` becomes `minval`, which rounding gives only half of its share.
    """
    high = 1 if maxval is None else maxval
    if isinstance(minval, _NUMBERS) and isinstance(high, _NUMBERS):
        if high - minval > _WIDEST_SPAN[draws.dtype.name] and math.isfinite(minval) and math.isfinite(high):
            return 2 * between(draws, minval / 2, high / 2)
        values = scaled(draws, high - minval, minval)
        may_reach = (minval, high) != (0, 1) and 0 < high - minval < math.inf
        return SELECT(values < high, values, minval) if may_reach else values
    low = convert_to_tensor(minval, draws.dtype)
    span = subtract(high, low)
    values = scaled(draws, span, low)
    return SELECT((values >= high) & (span > 0) & (span < math.inf), low, values)


def in_stream_order() -> Suspension:
    """Return a context in which an op on a stream runs once, on the host, after the draws that are queued.

    In a trace it changes nothing, and the op becomes part of the graph. Under `vmap` the level must see it too.
    """
    wait_for_stateful_ops()
    return Suspension(handling=not is_staging_ops() and innermost(BatchHandler) is None)


def is_symbolic(value: Any) -> bool:
    """Return whether a seed or state is, or holds, something that has a value only when a trace runs."""
    return is_staging_ops() and any(isinstance(each, TensorLike) for each in flatten(value))


def set_seed(seed: int | None) -> None:
    """Restart all draws, but those of a `Generator`, from this seed, or from fresh entropy for None.

    Calls that pass their own `seed` draw from a stream that depends on only that and the global seed. A traced
    function seeds on every call.

    Each distinct `seed=` keeps its position, in 64 to 128 bytes, until the next `set_seed`.

    >>> ec.random.set_seed(7)
    >>> first = ec.random.normal([3])
    >>> ec.random.set_seed(7)
    >>> first.tolist() == ec.random.normal([3]).tolist()
    True
    """
    with in_stream_order():
        if is_symbolic(seed):
            SEED(seed)
        else:
            SEED(seeds=() if seed is None else (_checked_seed(seed),))


def normal(
    shape: Operand,
    mean: Operand = 0.0,
    stddev: Operand = 1.0,
    dtype: DTypeLike = DEFAULT_FLOAT,
    seed: Any = None,
    name: str | None = None,
) -> Tensor:
    """Draw from a normal distribution. `mean` and `stddev` broadcast, and get gradients.

    >>> ec.random.normal([2, 3], mean=10.0, stddev=0.1).numpy().round().tolist()
    [[10.0, 10.0, 10.0], [10.0, 10.0, 10.0]]
    """
    return scaled(prepared(NORMAL, seed, as_dtype(dtype))(shape), stddev, mean)


def truncated_normal(
    shape: Operand,
    mean: Operand = 0.0,
    stddev: Operand = 1.0,
    dtype: DTypeLike = DEFAULT_FLOAT,
    seed: Any = None,
    name: str | None = None,
) -> Tensor:
    """Draw like `normal`, but draw again whatever lies more than two `stddev` from the mean."""
    return scaled(prepared(TRUNCATED_NORMAL, seed, as_dtype(dtype))(shape), stddev, mean)


def uniform(
    shape: Operand,
    minval: Operand = 0,
    maxval: Operand = None,
    dtype: DTypeLike = DEFAULT_FLOAT,
    seed: Any = None,
    name: str | None = None,
) -> Tensor:
    """Draw evenly from `[minval, maxval)`.

    For floats `maxval` defaults to 1, and the bounds broadcast and get gradients. Integers need both, as scalars.

    A draw that would round up to `maxval` becomes `minval`.

    >>> dice = ec.random.uniform([1000], minval=1, maxval=7, dtype=ec.int32)
    >>> sorted(set(dice.tolist()))
    [1, 2, 3, 4, 5, 6]
    """
    dtype = as_dtype(dtype)
    if dtype.is_integer:
        if minval is None or maxval is None:
            raise InvalidArgumentError(f"Drawing {dtype.name} needs both minval and maxval [Op:RandomUniformInt]")
        return prepared(UNIFORM_INT, seed)(shape, convert_to_tensor(minval, dtype), convert_to_tensor(maxval, dtype))
    return between(prepared(UNIFORM, seed, dtype)(shape), minval, maxval)


def categorical(
    logits: Operand, num_samples: Operand, dtype: DTypeLike = None, seed: Any = None, name: str | None = None
) -> Tensor:
    """Draw `num_samples` classes, by default as int64, for each row of a matrix of unnormalized log probabilities."""
    return prepared(MULTINOMIAL, seed, dtype)(logits, num_samples)


def shuffle(value: Operand, seed: Any = None, name: str | None = None) -> Tensor:
    """Put the slices along the first axis in random order. The gradient follows them."""
    x = convert_to_tensor(value)
    if known_shape(x).rank == 0:
        return x
    return GATHER_V2(x, prepared(PERMUTATION, seed)(shape_of(x)), 0)


def dropout(
    x: Operand, rate: Operand, noise_shape: Operand = None, seed: Any = None, name: str | None = None
) -> Tensor:
    """Set each element to zero with probability `rate`, and divide the rest by `1 - rate`.

    One choice is drawn per element of `noise_shape`, which broadcasts to `x`; None in it stands for `x`'s own size.

    >>> sorted(set(ec.nn.dropout(ec.ones([100]), rate=0.5).tolist()))
    [0.0, 2.0]
    """
    x = convert_to_tensor(x)
    if not x.dtype.is_floating:
        raise _BadTypeError(f"dropout needs floating-point values, not {x.dtype.name}")
    # A 16-bit draw would be too coarse for a small rate.
    dtype = as_dtype("float32") if x.dtype.size == 2 else x.dtype
    if isinstance(rate, TensorLike):
        rate = cast(rate, dtype)
    is_readable = (
        not isinstance(rate, Tensor) or proxy_of(rate) is None or getattr(proxy_of(rate), "is_readable", False)
    )
    if is_readable and (getattr(rate, "shape", ()) != () or not 0 <= float(rate) < 1):
        raise InvalidArgumentError(f"rate must be a scalar in [0, 1), not {rate}")
    if isinstance(rate, _NUMBERS) and rate == 0:
        return convert_to_tensor(x)
    sizes = shape_of(x)
    if isinstance(noise_shape, list | tuple):
        noise_shape = [sizes[i] if size is None else size for i, size in enumerate(noise_shape, -len(noise_shape))]
    kept = prepared(UNIFORM, seed, dtype)(sizes if noise_shape is None else noise_shape) >= rate
    factors = cast(cast(kept, dtype) * (1 / (1 - rate)), x.dtype)
    return ZERO_MUL(x, factors if noise_shape is None else BROADCAST_TO(factors, sizes))
