"""Moments, batch normalization, and the L2 loss and normalization."""

from __future__ import annotations

import math

from eagercy._base.typing import Operand
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.tensor import Tensor, known_shape
from eagercy._ops.arithmetic import multiply, nan_for_inf, subtract
from eagercy._ops.basic import RESHAPE, cast, shape_of, stop_gradient
from eagercy._ops.exponential import RSQRT, sqrt
from eagercy._ops.norms import euclidean_norm, shrinkage
from eagercy._ops.reductions import MEAN, SUM, VARIANCE, reduce_with, widened
from eagercy._ops.scans import PROD
from eagercy._ops.selection import maximum
from eagercy.errors import InvalidArgumentError

_CHANNELS_FIRST = {"NHWC": False, "NCHW": True, "NDHWC": False, "NCDHW": True}


def moments(
    x: Operand, axes: Operand, shift: Operand = None, keepdims: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """Return the mean and the variance over `axes`. `shift` is not needed for precision, and is ignored."""
    x = convert_to_tensor(x)
    return reduce_with(MEAN, x, axes, keepdims), reduce_with(VARIANCE, x, axes, keepdims)


def batch_normalization(
    x: Operand,
    mean: Operand,
    variance: Operand,
    offset: Operand,
    scale: Operand,
    variance_epsilon: Operand,
    name: str | None = None,
) -> Tensor:
    """Return `(x - mean) / sqrt(variance + variance_epsilon) * scale + offset`. `offset` and `scale` may be None."""
    x = convert_to_tensor(x)
    wide = widened(x)
    factor = RSQRT(widened(convert_to_tensor(variance, dtype_hint=wide.dtype)) + variance_epsilon)
    result = multiply(subtract(wide, mean), factor if scale is None else factor * scale)
    result = result if offset is None else result + offset
    return result if wide is x else cast(result, x.dtype)


def fused_batch_norm(
    x: Operand,
    scale: Operand,
    offset: Operand,
    mean: Operand = None,
    variance: Operand = None,
    epsilon: float = 0.001,
    data_format: str = "NHWC",
    is_training: bool = True,
    name: str | None = None,
    exponential_avg_factor: float = 1.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalize each channel of a batch of images or volumes, and return that with the running mean and variance.

    In training the batch's own moments normalize it, and `mean` and `variance` move toward them by
    `exponential_avg_factor`; the running variance is unbiased. Otherwise they normalize it and stay as they are.
    """
    if data_format not in _CHANNELS_FIRST:
        raise InvalidArgumentError(f"data_format must be one of {', '.join(_CHANNELS_FIRST)}, not {data_format!r}")
    if (not is_training or exponential_avg_factor != 1) and (mean is None or variance is None):
        raise InvalidArgumentError("mean and variance are needed unless is_training and exponential_avg_factor is 1")
    x, rank = convert_to_tensor(x), len(data_format)
    wide = widened(x)
    if known_shape(x).rank not in (None, rank):
        raise InvalidArgumentError(f"The shape {x.shape} does not suit the data_format {data_format}")
    channel = 1 if _CHANNELS_FIRST[data_format] else rank - 1

    def vector(value: Operand, role: str) -> Tensor:
        tensor = convert_to_tensor(value, dtype_hint=wide.dtype)
        if not known_shape(tensor).is_compatible_with([known_shape(x)[channel]]):
            raise InvalidArgumentError(f"{role} has shape {tensor.shape}, but needs one entry per channel of {x.shape}")
        return tensor

    if is_training:
        used = moments(wide, [i for i in range(rank) if i != channel])
        count = cast(PROD(shape_of(x)), wide.dtype) / cast(shape_of(used[0])[0], wide.dtype)
        running = used[0], used[1] * (count / maximum(count - 1, 1))
        used = used[0], nan_for_inf(used[1])
        if exponential_avg_factor != 1:
            old, rate = (vector(mean, "mean"), vector(variance, "variance")), exponential_avg_factor
            running = (1 - rate) * old[0] + rate * running[0], (1 - rate) * old[1] + rate * running[1]
    else:
        used = running = vector(mean, "mean"), vector(variance, "variance")
    layout = [-1] + [1] * (rank - 1 - channel)
    batch_mean, batch_variance, shift, gain = (
        RESHAPE(v, layout) for v in (*used, vector(offset, "offset"), vector(scale, "scale"))
    )
    return batch_normalization(x, batch_mean, batch_variance, shift, gain, epsilon), *running


def l2_loss(t: Operand, name: str | None = None) -> Tensor:
    """Return `sum(t ** 2) / 2`."""
    x = convert_to_tensor(t)
    wide = widened(x)
    return cast(SUM(wide * wide) * 0.5, x.dtype)


def l2_normalize(
    x: Operand, axis: Operand = None, epsilon: float = 1e-12, name: str | None = None, dim: Operand = None
) -> Tensor:
    """Return `x / sqrt(max(sum(abs(x) ** 2), epsilon))` over the axes `axis` (or `dim`, its old name), or over all."""
    if axis is not None and dim is not None:
        raise InvalidArgumentError("Give axis or dim, not both")
    x = convert_to_tensor(x)
    axis = dim if axis is None else axis
    wide = widened(x) * shrinkage(euclidean_norm(stop_gradient(x), axis, True))
    least = math.sqrt(max(epsilon, 0)) if isinstance(epsilon, int | float) else sqrt(epsilon)
    return cast(wide / maximum(euclidean_norm(wide, axis, True), least), x.dtype)
