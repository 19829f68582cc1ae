"""Built-in ops in terms of the Array API standard.

A translation takes the namespace, the inputs and the attributes. Inference has checked the shapes, and the device
casts the results. One that meets a case it does not cover raises `Unsupported`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from eagercy._graph.inference import checked_axis


class Unsupported(Exception):
    """The op must run on the host."""


class Lowering(NamedTuple):
    """`static` names the inputs, such as axes, that `function` takes as Python values."""

    function: Callable[..., Any]
    static: tuple[str, ...] = ()


LOWERINGS: dict[str, Lowering] = {}


def _lowers(name: str, *static: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        LOWERINGS[name] = Lowering(function, static)
        return function

    return decorate


def _calls(name: str) -> Lowering:
    return Lowering(lambda xp, *arrays: getattr(xp, name)(*arrays))


_SAME_NAME = """
    Abs Acos Acosh Add Asin Asinh Atan Atan2 Atanh Ceil Conj Cos Cosh Equal Exp Expm1 Floor Greater Hypot Imag IsFinite
    IsInf IsNan Less Log Log1p Maximum Minimum NextAfter Real Reciprocal Round Sign Sin Sinh Sqrt Square Tan Tanh Trunc
"""
_OTHER_NAME = {
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "ComplexAbs": "abs",
    "GreaterEqual": "greater_equal",
    "Invert": "bitwise_invert",
    "LessEqual": "less_equal",
    "LogicalAnd": "logical_and",
    "LogicalNot": "logical_not",
    "LogicalOr": "logical_or",
    "LogicalXor": "logical_xor",
    "Mul": "multiply",
    "Neg": "negative",
    "NotEqual": "not_equal",
    "RealDiv": "divide",
    "Rint": "round",
    "SelectV2": "where",
    "Sub": "subtract",
}
LOWERINGS.update({name: _calls(name.lower()) for name in _SAME_NAME.split()})
LOWERINGS.update({name: _calls(function) for name, function in _OTHER_NAME.items()})


def _is_inexact(xp: Any, x: Any) -> bool:
    return any(x.dtype == getattr(xp, name, None) for name in ("float32", "float64", "complex64", "complex128"))


def _zero_where(xp: Any, condition: Any, x: Any) -> Any:
    return xp.where(condition, xp.zeros_like(x), x)


def _sigmoid(xp: Any, x: Any) -> Any:
    small = xp.exp(-xp.abs(x))
    return xp.where(x < 0, small, xp.ones_like(x)) / (1 + small)


def _softplus(xp: Any, x: Any) -> Any:
    return xp.maximum(x, xp.zeros_like(x)) + xp.log1p(xp.exp(-xp.abs(x)))


def _zero_mul(xp: Any, x: Any, y: Any) -> Any:
    return _zero_where(xp, (x == 0) | (y == 0), x * y)


def _inexact_only(name: str) -> Callable[..., Any]:
    """With integers the host's kernel checks values, as it does for a zero divisor."""

    def lowering(xp: Any, x: Any, y: Any) -> Any:
        if not _is_inexact(xp, x):
            raise Unsupported
        return getattr(xp, name)(x, y)

    return lowering


_FORMULAS: dict[str, Callable[..., Any]] = {
    "AddN": lambda xp, inputs: functools.reduce(xp.add, inputs),
    "DivNoNan": lambda xp, x, y: _zero_where(xp, y == 0, x / y),
    "Elu": lambda xp, x: xp.where(x < 0, xp.expm1(x), x),
    "FloorDiv": _inexact_only("floor_divide"),
    "FloorMod": _inexact_only("remainder"),
    "Identity": lambda xp, x: x,
    "LeakyRelu": lambda xp, x, alpha: xp.where(x > 0, x, x * alpha),
    "LogSigmoid": lambda xp, x: -_softplus(xp, -x),
    "MulNoNan": lambda xp, x, y: _zero_where(xp, y == 0, x * y),
    "Pow": _inexact_only("pow"),
    "Relu": lambda xp, x: xp.maximum(x, xp.zeros_like(x)),
    "Relu6": lambda xp, x: xp.minimum(xp.maximum(x, xp.zeros_like(x)), xp.full_like(x, 6)),
    "ReluGrad": lambda xp, dy, x: xp.where(x > 0, dy, xp.zeros_like(dy)),
    "Rsqrt": lambda xp, x: 1 / xp.sqrt(x),
    "Sigmoid": _sigmoid,
    "SigmoidGrad": lambda xp, y, dy: _zero_mul(xp, dy, y * (1 - y)),
    "Softplus": _softplus,
    "StopGradient": lambda xp, x: x,
    "TanhGrad": lambda xp, y, dy: _zero_mul(xp, dy, 1 - y * y),
    "ZeroDiv": lambda xp, x, y: _zero_where(xp, x == 0, x / y),
    "ZeroMul": _zero_mul,
}
LOWERINGS.update({name: Lowering(function) for name, function in _FORMULAS.items()})


@_lowers("BiasAdd")
def _bias_add(xp: Any, value: Any, bias: Any) -> Any:
    if bias.ndim != 1 or value.shape[-1:] != bias.shape:
        raise Unsupported
    return value + bias


@_lowers("Cast")
def _cast(xp: Any, x: Any, DstT: Any, Truncate: bool) -> Any:
    if _is_inexact(xp, x) and DstT.is_integer:
        raise Unsupported  # Ours saturates, which the standard leaves open.
    is_complex = any(x.dtype == getattr(xp, name, None) for name in ("complex64", "complex128"))
    return x != 0 if DstT.is_bool and is_complex else xp.real(x) if is_complex and not DstT.is_complex else x


@_lowers("MatMul")
def _matmul(xp: Any, a: Any, b: Any, **flags: bool) -> Any:
    def prepared(x: Any, side: str) -> Any:
        adjoint = flags[f"adjoint_{side}"]
        x = xp.conj(x) if adjoint and _is_inexact(xp, x) else x
        transposed = x.ndim > 1 and (adjoint or flags[f"transpose_{side}"])
        return xp.permute_dims(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)) if transposed else x

    product = xp.matmul(prepared(a, "a"), prepared(b, "b"))
    if flags["zero_wins"] and _is_inexact(xp, product) and xp.any(xp.isnan(product)):
        raise Unsupported
    return product


def _ints(value: Any) -> tuple[int, ...]:
    return tuple(value) if isinstance(value, list) else (value,)


def _axes(axis: Any, rank: int) -> tuple[int, ...]:
    return tuple(range(rank)) if axis is None else tuple(checked_axis(each, rank) for each in _ints(axis))


def _reduction(name: str) -> Lowering:
    def lowering(xp: Any, x: Any, axis: Any = None, *, keep_dims: bool) -> Any:
        if 0 in x.shape or (name in ("mean", "var") and not _is_inexact(xp, x)):
            raise Unsupported
        return getattr(xp, name)(x, axis=_axes(axis, x.ndim), keepdims=keep_dims)

    return Lowering(lowering, ("axis",))


LOWERINGS.update({name: _reduction(name.lower()) for name in ("All", "Any", "Max", "Mean", "Min", "Prod", "Sum")})
LOWERINGS["Variance"] = _reduction("var")


@_lowers("Deviations", "axis")
def _deviations(xp: Any, x: Any, axis: Any = None) -> Any:
    axes = _axes(axis, x.ndim)
    if 0 in x.shape:
        raise Unsupported
    for _ in range(2):  # The second pass removes the rounding error of the first mean.
        x = x - xp.mean(x, axis=axes, keepdims=True)
    return x


def _root_of_squares(name: str) -> Lowering:
    def lowering(xp: Any, x: Any, axis: Any = None, *, keep_dims: bool) -> Any:
        axes, magnitudes = _axes(axis, x.ndim), xp.abs(x)
        if 0 in x.shape:
            raise Unsupported
        scale = xp.max(magnitudes, axis=axes, keepdims=True)
        scale = xp.where((scale > 0) & xp.isfinite(scale), scale, xp.ones_like(scale))
        root = scale * xp.sqrt(getattr(xp, name)(xp.square(magnitudes / scale), axis=axes, keepdims=True))
        return root if keep_dims else xp.squeeze(root, axis=axes)

    return Lowering(lowering, ("axis",))


LOWERINGS.update(EuclideanNorm=_root_of_squares("sum"), RootMeanSquare=_root_of_squares("mean"))


@_lowers("SumTo", "shape")
def _sum_to(xp: Any, x: Any, shape: Any) -> Any:
    sizes = (1,) * (x.ndim - len(_ints(shape))) + _ints(shape)
    axes = tuple(i for i, (have, want) in enumerate(zip(x.shape, sizes, strict=True)) if have != want)
    if any(sizes[i] != 1 for i in axes):
        raise Unsupported
    return xp.reshape(xp.sum(x, axis=axes) if axes else x, _ints(shape))


@_lowers("Spread", "shape", "axis")
def _spread(xp: Any, x: Any, shape: Any, axis: Any = None, *, keep_dims: bool, mean: bool) -> Any:
    sizes = _ints(shape)
    axes = _axes(axis, len(sizes))
    x = xp.reshape(x, tuple(1 if i in axes else size for i, size in enumerate(sizes)))
    return xp.broadcast_to(x / math.prod(sizes[i] for i in set(axes)) if mean else x, sizes)


@_lowers("ExtremumShares", "axis")
def _shares(xp: Any, x: Any, axis: Any = None, *, largest: bool) -> Any:
    axes = _axes(axis, x.ndim)
    best = (xp.max if largest else xp.min)(x, axis=axes, keepdims=True)
    hits = xp.astype((x == best) | xp.isnan(x), x.dtype)
    return hits / xp.sum(hits, axis=axes, keepdims=True)


@_lowers("LogSumExp", "axis")
def _log_sum_exp(xp: Any, x: Any, axis: Any = None, *, keep_dims: bool) -> Any:
    axes = _axes(axis, x.ndim)
    top = xp.max(x, axis=axes, keepdims=True)
    top = _zero_where(xp, ~xp.isfinite(top), top)
    total = xp.log(xp.sum(xp.exp(x - top), axis=axes, keepdims=True)) + top
    return total if keep_dims else xp.squeeze(total, axis=axes)


def _minus_max(xp: Any, x: Any) -> Any:
    return x - xp.max(x, axis=checked_axis(-1, x.ndim), keepdims=True)


def _other_weights(xp: Any, shifted: Any) -> Any:
    """Return the sum of `exp(shifted)` less the peak's 1, which would round the others away."""
    is_peak = xp.astype(shifted == 0, shifted.dtype)
    return xp.sum(xp.exp(shifted) - is_peak, axis=-1, keepdims=True) + (xp.sum(is_peak, axis=-1, keepdims=True) - 1)


@_lowers("LogSoftmax")
def _log_softmax(xp: Any, x: Any) -> Any:
    shifted = _minus_max(xp, x)
    return shifted - xp.log1p(_other_weights(xp, shifted))


@_lowers("SoftmaxCrossEntropyGrad")
def _cross_entropy_slope(xp: Any, x: Any, labels: Any) -> Any:
    if x.shape != labels.shape:
        raise Unsupported
    shifted, mass = _minus_max(xp, x), xp.sum(labels, axis=-1, keepdims=True)
    others = _other_weights(xp, shifted)
    excess = _zero_mul(xp, mass, xp.exp(shifted)) - labels - _zero_mul(xp, labels, others)
    return _zero_mul(xp, excess, 1 / (1 + others))


@_lowers("Softmax")
def _softmax(xp: Any, x: Any) -> Any:
    weights = xp.exp(_minus_max(xp, x))
    return weights / xp.sum(weights, axis=-1, keepdims=True)


@_lowers("SoftmaxGrad")
def _softmax_grad(xp: Any, y: Any, dy: Any) -> Any:
    if y.shape != dy.shape:
        raise Unsupported
    return _zero_mul(xp, y, dy - xp.sum(_zero_mul(xp, y, dy), axis=-1, keepdims=True))


@_lowers("Cumsum", "axis")
def _cumsum(xp: Any, x: Any, axis: int, exclusive: bool, reverse: bool) -> Any:
    axis = checked_axis(axis, x.ndim)
    sums = xp.cumulative_sum(xp.flip(x, axis=axis) if reverse else x, axis=axis, include_initial=exclusive)
    sums = sums[(slice(None),) * axis + (slice(x.shape[axis]), ...)]
    return xp.flip(sums, axis=axis) if reverse else sums


@_lowers("GatherV2", "indices", "axis")
def _gather(xp: Any, x: Any, indices: Any, axis: int, batch_dims: int) -> Any:
    axis, flat, shape = checked_axis(axis, x.ndim), [indices], []
    while flat and isinstance(flat[0], list):
        shape.append(len(flat[0]))
        flat = [item for row in flat for item in row]
    if batch_dims or not flat or not 0 <= min(flat) <= max(flat) < x.shape[axis]:
        raise Unsupported
    taken = xp.take(x, xp.asarray(flat, device=x.device), axis=axis)
    return xp.reshape(taken, (*x.shape[:axis], *shape, *x.shape[axis + 1 :]))


@_lowers("Slice", "begin", "size")
def _slice(xp: Any, x: Any, begin: list[int], size: list[int]) -> Any:
    stops = [
        length if count == -1 else start + count for start, count, length in zip(begin, size, x.shape, strict=True)
    ]
    if not all(0 <= start <= stop <= length for start, stop, length in zip(begin, stops, x.shape, strict=True)):
        raise Unsupported
    return x[(*map(slice, begin, stops), ...)]


@_lowers("StridedSlice", "begin", "end", "strides")
def _strided_slice(xp: Any, x: Any, begin: list[int], end: list[int], strides: list[int], **masks: int) -> Any:
    def entry(i: int, start: int, stop: int, step: int) -> Any:
        flags = {name.removesuffix("_mask") for name, mask in masks.items() if mask >> i & 1}
        if "ellipsis" in flags or "new_axis" in flags:
            return ... if "ellipsis" in flags else None
        if "shrink_axis" in flags:
            return start
        return slice(None if "begin" in flags else start, None if "end" in flags else stop, step)

    key = tuple(entry(i, *bounds) for i, bounds in enumerate(zip(begin, end, strides, strict=True)))
    return x[key if ... in key else (*key, ...)]


def _fill(xp: Any, dims: Any, value: Any) -> Any:
    if value.ndim:
        raise Unsupported
    return xp.broadcast_to(value, _ints(dims))


_WITH_STATIC: dict[str, tuple[Callable[..., Any], str]] = {
    "ArgMax": (lambda xp, x, axis, output_type: xp.argmax(x, axis=axis), "dimension"),
    "ArgMin": (lambda xp, x, axis, output_type: xp.argmin(x, axis=axis), "dimension"),
    "BroadcastTo": (lambda xp, x, shape: xp.broadcast_to(x, _ints(shape)), "shape"),
    "ConcatV2": (lambda xp, values, axis: xp.concat(values, axis=axis), "axis"),
    "ExpandDims": (lambda xp, x, axis: xp.expand_dims(x, axis=_ints(axis)[0]), "axis"),
    "Fill": (_fill, "dims"),
    "Gather": (lambda xp, x, indices: _gather(xp, x, indices, 0, 0), "indices"),
    "Pack": (lambda xp, values, axis: xp.stack(values, axis=axis), ""),
    "Reshape": (lambda xp, x, shape: xp.reshape(x, _ints(shape)), "shape"),
    "ReverseV2": (lambda xp, x, axis: xp.flip(x, axis=_ints(axis)), "axis"),
    "Squeeze": (
        lambda xp, x, squeeze_dims: xp.squeeze(
            x, axis=tuple(squeeze_dims or (i for i, size in enumerate(x.shape) if size == 1))
        ),
        "",
    ),
    "Tile": (lambda xp, x, multiples: xp.tile(x, _ints(multiples)), "multiples"),
    "Transpose": (
        lambda xp, x, perm=None: xp.permute_dims(x, _axes(perm, x.ndim)[:: -1 if perm is None else 1]),
        "perm",
    ),
    "Unpack": (lambda xp, x, num, axis: list(xp.unstack(x, axis=axis)), ""),
}
LOWERINGS.update({name: Lowering(function, (static,)) for name, (function, static) in _WITH_STATIC.items()})
