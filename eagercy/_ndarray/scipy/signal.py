"""The convolutions and the linear filter of `scipy.signal`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import signal

from eagercy._custom.ops import custom_op
from eagercy._ext.value.tensor import Tensor
from eagercy._ndarray.creation import asarray
from eagercy._ndarray.scipy.define import by_ops, inexact, replaces, require
from eagercy._ndarray.scipy.solvers import like_last, shifted
from eagercy._ops.arithmetic import ZERO_MUL, conj
from eagercy._ops.basic import stack
from eagercy._ops.convolution import conv1d, conv2d, conv3d
from eagercy._ops.reductions import reduce_sum

_BOUNDARIES = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap", "symm": "symmetric"}


def _pair(in1: Any, in2: Any) -> list[Any]:
    x, y = inexact(in1, in2)
    require(x.ndim == y.ndim and x.size and y.size, "the inputs need one rank, and known sizes that are not 0")
    return [x, y]


def _by_fft(x: Any, y: Any, axes: list[int]) -> Any:
    sizes = [x.shape[axis] + y.shape[axis] - 1 for axis in axes]
    forward, backward = (np.fft.fftn, np.fft.ifftn) if x.dtype.kind == "c" else (np.fft.rfftn, np.fft.irfftn)
    return backward(forward(x, sizes, axes) * forward(y, sizes, axes), sizes, axes)


def _overlapping(x: Any, kernel: Any) -> Any:
    """Convolve where all of the kernel lies within `x`."""
    if x.dtype.kind == "c" or x.ndim > 3:
        return _by_fft(x, kernel, list(range(x.ndim)))[tuple(map(slice, np.subtract(kernel.shape, 1), x.shape))]
    slide = (conv1d, conv2d, conv3d)[x.ndim - 1]
    return by_ops(lambda a, b: slide(a, b, 1, "VALID"), x[None, ..., None], np.flip(kernel)[..., None, None])[0, ..., 0]


def _kept(mode: str, first: Any, second: Any) -> list[slice]:
    """Return the part of the full convolution that a mode keeps, given the inputs' sizes."""
    require(mode in ("full", "same", "valid"), "mode must be 'full', 'same' or 'valid'")
    pairs = list(zip(first, second, strict=True))
    if mode == "full":
        return [slice(0, n + k - 1) for n, k in pairs]
    if mode == "same":
        return [slice((k - 1) // 2, (k - 1) // 2 + n) for n, k in pairs]
    require(all(n >= k for n, k in pairs) or all(n <= k for n, k in pairs), "one input must be at least as large")
    return [slice(min(n, k) - 1, max(n, k)) for n, k in pairs]


def _directly(x: Any, kernel: Any, parts: list[slice], **padding: Any) -> Any:
    margins = [(k - 1, k - 1) for k in kernel.shape]
    needed = tuple(slice(part.start, part.stop + k - 1) for part, k in zip(parts, kernel.shape, strict=True))
    return _overlapping(np.pad(x, margins, **padding)[needed], kernel)


def _inexact_result(in1: Any, in2: Any) -> None:
    require(any(asarray(each).dtype.kind in "fc" for each in (in1, in2)), "integers have no op")


@replaces(signal.convolve)
def _convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    _inexact_result(in1, in2)
    x, y = _pair(in1, in2)
    if method == "fft" or not x.ndim:
        return _fftconvolve(x, y, mode)
    parts = _kept(mode, x.shape, y.shape)
    return _directly(x, y, parts) if x.size >= y.size else _directly(y, x, parts)


@replaces(signal.correlate)
def _correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return _convolve(in1, np.flip(asarray(in2)).conj(), mode, method)


@replaces(signal.fftconvolve, signal.oaconvolve)
def _fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    x, y = _pair(in1, in2)
    given = np.lib.array_utils.normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim)
    # Along an axis of size 1 a convolution is a product, and "valid" keeps all of it.
    chosen = [axis for axis in given if x.shape[axis] > 1 and y.shape[axis] > 1]
    whole = _by_fft(x, y, chosen) if chosen else x * y
    key = [slice(None)] * x.ndim
    for axis, part in zip(chosen, _kept(mode, np.take(x.shape, chosen), np.take(y.shape, chosen)), strict=True):
        key[axis] = part
    if mode == "same":
        key = [slice((m - n) // 2, (m - n) // 2 + n) for m, n in zip(whole.shape, x.shape, strict=True)]
    return whole[tuple(key)].copy()


def _in_2d(in1: Any, in2: Any, mode: str, boundary: str, fillvalue: Any, is_correlation: bool) -> Any:
    _inexact_result(in1, in2)
    x, y = _pair(in1, in2)
    require(x.ndim == 2 and boundary in _BOUNDARIES, "it needs matrices and a known boundary")
    y = np.flip(y).conj() if is_correlation else y
    parts = _kept(mode, x.shape, y.shape)
    if mode == "valid":
        return _convolve(x, y, mode)
    if mode == "same" and is_correlation:
        parts = [slice(k // 2, k // 2 + n) for n, k in zip(x.shape, y.shape, strict=True)]
    fill = {"constant_values": fillvalue} if _BOUNDARIES[boundary] == "constant" else {}
    return _directly(x, y, parts, mode=_BOUNDARIES[boundary], **fill)


@replaces(signal.convolve2d)
def _convolve2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    return _in_2d(in1, in2, mode, boundary, fillvalue, False)


@replaces(signal.correlate2d)
def _correlate2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    return _in_2d(in1, in2, mode, boundary, fillvalue, True)


@custom_op(name="scipy.signal.lfilter", numpy=True, infer=like_last)
def _feedback(a: Any, x: Any) -> Any:
    """Return the `y` whose convolution with `a` along the first axis is `x`."""
    return signal.lfilter(np.ones(1, a.dtype), a, x, 0)


@_feedback.defgrad
def _feedback_grad(g: Tensor, y: Tensor, a: Tensor, x: Tensor) -> Any:
    pulled = _feedback(conj(a), g[::-1])[::-1]
    return stack([-reduce_sum(ZERO_MUL(shifted(pulled, lag), conj(y))) for lag in range(len(a))]), pulled


@replaces(signal.lfilter)
def _lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    b, a, x, *state = inexact(np.atleast_1d(asarray(b)), np.atleast_1d(asarray(a)), x, *([] if zi is None else [zi]))
    require(a.ndim == b.ndim == 1 and a.size and b.size and x.ndim and x.size, "it needs vectors and known sizes")
    moved, order = np.moveaxis(x, axis, 0), max(len(a), len(b)) - 1
    columns, count = moved.reshape(len(moved), -1), len(moved)

    def convolved(taps: Any, signals: Any) -> Any:
        return _directly(signals, taps[:, None] / a[0], [slice(0, count + order), slice(0, signals.shape[1])])

    def restored(result: Any) -> Any:
        return np.moveaxis(result.reshape(len(result), *moved.shape[1:]), 0, axis)

    b, padded = (np.pad(taps, (0, order + 1 - len(taps))) for taps in (b, a))
    driven = convolved(b, columns)
    if state:
        require(state[0].ndim == x.ndim and state[0].shape[axis] == order, "zi has the wrong shape")
        driven[:order] += np.broadcast_to(np.moveaxis(state[0], axis, 0), (order, *moved.shape[1:])).reshape(order, -1)
    y = by_ops(_feedback, a / a[0], driven[:count]) if len(a) > 1 else driven[:count]
    return (restored(y), restored((driven - convolved(padded, y))[count:])) if state else restored(y)
