"""Fourier transforms, over any axes, from the ops for the last axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from eagercy._base.typing import Operand
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import checked_axis
from eagercy._numpy.arguments import Axes, inexact, listed, positions
from eagercy._numpy.rearranging import roll
from eagercy._numpy.shaping import moveaxis
from eagercy._ops import fourier
from eagercy._ops.arithmetic import conj
from eagercy._ops.basic import cast
from eagercy._ops.linalg.matrices import CROP_OR_PAD
from eagercy._ops.sizes import sizes_of
from eagercy.errors import InvalidArgumentError

# The power of the length by which each convention divides the forward transform.
_POWERS = {"backward": 0.0, None: 0.0, "ortho": 0.5, "forward": 1.0}
_OPPOSITE = {"backward": "forward", None: "forward", "forward": "backward"}


def _transform(function: Callable[..., Tensor], x: Operand, n: Any, axis: int, norm: str) -> Tensor:
    if norm not in _POWERS:
        raise InvalidArgumentError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    if n is not None and n < 1:
        raise InvalidArgumentError(f"A transform needs at least one point, not {n}")
    tensor = moveaxis(inexact(x), axis, -1)
    *batch, length = sizes_of(tensor)
    if function in (fourier.rfft, fourier.irfft):
        result = function(tensor, n)
    else:
        result = function(tensor if n is None else CROP_OR_PAD(tensor, [*batch, n]))
    if _POWERS[norm]:
        length = n if n is not None else 2 * (length - 1) if function is fourier.irfft else length
        power = _POWERS[norm] if function in (fourier.ifft, fourier.irfft) else -_POWERS[norm]
        result = result * cast(cast(length, "float64") ** power, result.dtype.real_dtype)
    return moveaxis(result, -1, axis)


def fft(a: Operand, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """Return the discrete Fourier transform along an axis, which is first cut or padded to `n` points."""
    return _transform(fourier.fft, a, n, axis, norm)


def ifft(a: Operand, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """Return the inverse of `fft`."""
    return _transform(fourier.ifft, a, n, axis, norm)


def rfft(a: Operand, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """Return the `n // 2 + 1` distinct bins of a real signal's transform."""
    return _transform(fourier.rfft, a, n, axis, norm)


def irfft(a: Operand, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """Return the real signal of `n` points whose `rfft` is `a`."""
    return _transform(fourier.irfft, a, n, axis, norm)


def hfft(a: Operand, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """Return the real transform of a signal with Hermitian symmetry, given its first half."""
    return irfft(conj(a), n=n, axis=axis, norm=_OPPOSITE.get(norm, norm))


def ihfft(a: Operand, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """Return the inverse of `hfft`."""
    return conj(rfft(a, n=n, axis=axis, norm=_OPPOSITE.get(norm, norm)))


def _steps(x: Tensor, s: Sequence[int] | None, axes: Axes) -> list[tuple[int | None, int]]:
    """Pair each length, or None for the default, with its axis."""
    axes = range(-x.ndim if s is None else -len(s), 0) if axes is None else axes
    found = [checked_axis(axis, x.ndim) for axis in listed(axes)]
    if s is not None and len(s) != len(found):
        raise InvalidArgumentError(f"The lengths {s} do not match the axes {axes}")
    lengths = [None] * len(found) if s is None else s
    return [(x.shape[axis] if n == -1 else n, axis) for n, axis in zip(lengths, found, strict=True)]


def _each(function: Callable[..., Tensor], x: Tensor, steps: list[tuple[int | None, int]], norm: str) -> Tensor:
    for n, axis in steps:
        x = function(x, n=n, axis=axis, norm=norm)
    return x


def fftn(a: Operand, s: Sequence[int] | None = None, axes: Axes = None, norm: str = "backward") -> Tensor:
    """Apply `fft` along several axes, by default all, with the lengths `s`."""
    tensor = convert_to_tensor(a)
    return _each(fft, tensor, _steps(tensor, s, axes)[::-1], norm)


def ifftn(a: Operand, s: Sequence[int] | None = None, axes: Axes = None, norm: str = "backward") -> Tensor:
    """Return the inverse of `fftn`."""
    tensor = convert_to_tensor(a)
    return _each(ifft, tensor, _steps(tensor, s, axes)[::-1], norm)


def rfftn(a: Operand, s: Sequence[int] | None = None, axes: Axes = None, norm: str = "backward") -> Tensor:
    """Apply `rfft` along the last of the axes, and `fft` along the others."""
    tensor = convert_to_tensor(a)
    steps = _steps(tensor, s, axes)
    return _each(fft, _each(rfft, tensor, steps[-1:], norm), steps[-2::-1], norm)


def irfftn(a: Operand, s: Sequence[int] | None = None, axes: Axes = None, norm: str = "backward") -> Tensor:
    """Return the inverse of `rfftn`."""
    tensor = convert_to_tensor(a)
    steps = _steps(tensor, s, axes)
    return _each(irfft, _each(ifft, tensor, steps[:-1], norm), steps[-1:], norm)


def fft2(a: Operand, s: Sequence[int] | None = None, axes: Axes = (-2, -1), norm: str = "backward") -> Tensor:
    """Apply `fftn`, by default to the last two axes."""
    return fftn(a, s, axes, norm)


def ifft2(a: Operand, s: Sequence[int] | None = None, axes: Axes = (-2, -1), norm: str = "backward") -> Tensor:
    """Return the inverse of `fft2`."""
    return ifftn(a, s, axes, norm)


def rfft2(a: Operand, s: Sequence[int] | None = None, axes: Axes = (-2, -1), norm: str = "backward") -> Tensor:
    """Apply `rfftn`, by default to the last two axes."""
    return rfftn(a, s, axes, norm)


def irfft2(a: Operand, s: Sequence[int] | None = None, axes: Axes = (-2, -1), norm: str = "backward") -> Tensor:
    """Return the inverse of `rfft2`."""
    return irfftn(a, s, axes, norm)


def _shift(x: Operand, axes: Axes, sign: int) -> Tensor:
    tensor = convert_to_tensor(x)
    found, sizes = positions(axes, tensor.ndim), sizes_of(tensor)
    return roll(tensor, [sign * (sizes[axis] // 2) for axis in found], axis=found)


def fftshift(x: Operand, axes: Axes = None) -> Tensor:
    """Move the bin of frequency zero to the middle of some axes, or of all."""
    return _shift(x, axes, 1)


def ifftshift(x: Operand, axes: Axes = None) -> Tensor:
    """Undo `fftshift`."""
    return _shift(x, axes, -1)
