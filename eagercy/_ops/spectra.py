"""Fourier transforms over the last two axes, and shifts of a spectrum."""

from __future__ import annotations

from typing import Any

from eagercy._base.typing import Operand
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.tensor import Tensor
from eagercy._ops.basic import shape_of, unstack
from eagercy._ops.fourier import fft, ifft, irfft, rfft
from eagercy._ops.joining import concat
from eagercy._ops.linalg.matrices import CROP_OR_PAD, matrix_transpose
from eagercy._ops.shaping import roll


def fft2d(input: Operand, name: str | None = None) -> Tensor:
    """Return the discrete Fourier transform over the last two axes."""
    return matrix_transpose(fft(matrix_transpose(fft(input))))


def ifft2d(input: Operand, name: str | None = None) -> Tensor:
    """Return the inverse of `fft2d`."""
    return matrix_transpose(ifft(matrix_transpose(ifft(input))))


def _columns(x: Operand, length: Tensor | None) -> Tensor:
    """Return the columns as rows, cut or padded to a length."""
    rows = matrix_transpose(x)
    return rows if length is None else CROP_OR_PAD(rows, concat([shape_of(rows)[:-1], length[None]], 0))


def rfft2d(input_tensor: Operand, fft_length: Operand = None, name: str | None = None) -> Tensor:
    """Return `rfft` over the last axis and then `fft` over the one before. `fft_length` has both their lengths."""
    height, width = (None, None) if fft_length is None else unstack(fft_length, 2)
    return matrix_transpose(fft(_columns(rfft(input_tensor, width), height)))


def irfft2d(input_tensor: Operand, fft_length: Operand = None, name: str | None = None) -> Tensor:
    """Return the inverse of `rfft2d`."""
    height, width = (None, None) if fft_length is None else unstack(fft_length, 2)
    return irfft(matrix_transpose(ifft(_columns(input_tensor, height))), width)


def _shifted(x: Operand, axes: Any, sign: int) -> Tensor:
    x = convert_to_tensor(x)
    sizes = shape_of(x)
    if not isinstance(axes, list | tuple | range):
        axes = range(len(x.shape)) if axes is None else [axes]
    return roll(x, [sign * (sizes[axis] // 2) for axis in axes], list(axes))


def fftshift(x: Operand, axes: Any = None, name: str | None = None) -> Tensor:
    """Move the zero frequency to the middle of `axes`, by default all."""
    return _shifted(x, axes, 1)


def ifftshift(x: Operand, axes: Any = None, name: str | None = None) -> Tensor:
    """Undo `fftshift`."""
    return _shifted(x, axes, -1)
