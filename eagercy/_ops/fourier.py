"""Fourier transforms over the last axis."""

from __future__ import annotations

from typing import Any

from eagercy._base.typing import Operand
from eagercy._define import batching
from eagercy._define.define import linear_op
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.ops import fourier as kernels
from eagercy._ext.value.precision import complex_of
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import AbstractTensor, Sizes, same_shape
from eagercy._ops.basic import cast, shape_of
from eagercy._ops.linalg.matrices import CROP_OR_PAD
from eagercy._ops.sizes import sizes_of
from eagercy.errors import InvalidArgumentError

# It rescales an op into the adjoint of its inverse, so that the four ops are each other's gradients.
_ADJOINT = "adjoint: bool = False"
_INDEX = "Tidx: {index} = int32"


def _length(x: AbstractTensor, fft_length: AbstractTensor | None) -> Any:
    """Infer `fft_length`, or else the input's last size."""
    if x.rank == 0:
        raise InvalidArgumentError("The input must have at least one axis, but is a scalar")
    if fft_length is None:
        return x.shape[-1]
    length = fft_length.only_int
    if length is not None and length < 0:
        raise InvalidArgumentError(f"fft_length must be one integer that is not negative, not {length}")
    return length


def _spectrum_shape(x: AbstractTensor, fft_length: AbstractTensor | None = None, *, adjoint: bool) -> Sizes:
    n = _length(x, fft_length)
    return (*x.shape[:-1], n // 2 + 1 if n else n)


def _signal_shape(x: AbstractTensor, fft_length: AbstractTensor | None = None, *, adjoint: bool) -> Sizes:
    n = _length(x, fft_length)
    return (*x.shape[:-1], 2 * (n - 1) if n and fft_length is None else n)


def _rfft_grad(g: Tensor, out: Tensor, x: Tensor, fft_length: Tensor | None = None, *, adjoint: bool) -> Tensor:
    signal = IRFFT(g, sizes_of(x)[-1] if fft_length is None else fft_length, adjoint=not adjoint)
    return CROP_OR_PAD(cast(signal, x.dtype), shape_of(x))


FFT = linear_op(
    "FFT",
    attrs=[_ADJOINT, "T: {complex}"],
    kernel=kernels.fft,
    numpy=True,
    infer=same_shape,
    batching=batching.leading_axis("data1"),
    grad=lambda g, out, x, adjoint: IFFT(g, adjoint=not adjoint),
)
IFFT: OpDef = linear_op(
    "IFFT",
    attrs=[_ADJOINT, "T: {complex}"],
    kernel=kernels.ifft,
    numpy=True,
    infer=same_shape,
    batching=batching.leading_axis("data1"),
    grad=lambda g, out, x, adjoint: FFT(g, adjoint=not adjoint),
)
RFFT = linear_op(
    "RFFT",
    inputs=["input: T", "fft_length: Tidx?"],
    outputs=["output: complex(T)"],
    attrs=[_ADJOINT, "T: {floating}", _INDEX],
    kernel=kernels.rfft,
    numpy=True,
    infer=_spectrum_shape,
    batching=batching.leading_axis("data1 shared"),
    grad=_rfft_grad,
)
IRFFT = linear_op(
    "IRFFT",
    inputs=["input: T", "fft_length: Tidx?"],
    outputs=["output: real(T)"],
    attrs=[_ADJOINT, "T: {complex}", _INDEX],
    kernel=kernels.irfft,
    numpy=True,
    infer=_signal_shape,
    batching=batching.leading_axis("data1 shared"),
    grad=lambda g, out, x, *fft_length, adjoint: CROP_OR_PAD(RFFT(g, adjoint=not adjoint), shape_of(x)),
)


def _complex(value: Operand) -> Tensor:
    x = convert_to_tensor(value)
    return cast(x, complex_of(x.dtype)) if x.dtype.is_floating else x


@fast(FFT)
def fft(input: Operand, name: str | None = None) -> Tensor:
    """Return the discrete Fourier transform over the last axis. Floats are made complex."""
    return FFT(_complex(input))


@fast(IFFT)
def ifft(input: Operand, name: str | None = None) -> Tensor:
    """Return the inverse of `fft`."""
    return IFFT(_complex(input))


def rfft(input_tensor: Operand, fft_length: Operand = None, name: str | None = None) -> Tensor:
    """Return the `n // 2 + 1` distinct bins of a real signal's transform.

    `n` is `fft_length`, an integer or a list of one, to which the last axis is cut or padded; by default, its size.
    """
    return RFFT(input_tensor) if fft_length is None else RFFT(input_tensor, fft_length)


def irfft(input_tensor: Operand, fft_length: Operand = None, name: str | None = None) -> Tensor:
    """Return the real signal of length `fft_length`, by default `2 * (bins - 1)`, whose `rfft` is the input."""
    x = _complex(input_tensor)
    return IRFFT(x) if fft_length is None else IRFFT(x, fft_length)
