"""Fourier transforms over the last axis, by the ufuncs behind `numpy.fft`, which pad or cut their input to length.

With `adjoint`, each is scaled to be the adjoint of its inverse op, which is what gradients need.
"""

import numpy as np
from numpy.fft import _pocketfft_umath as pocketfft

from eagercy.errors import InvalidArgumentError, ResourceExhaustedError


cdef Py_ssize_t last_size(x) except -1:
    if x.ndim == 0:
        raise InvalidArgumentError("The input must have at least one axis, but is a scalar")
    return x.shape[x.ndim - 1]


cdef Py_ssize_t read_length(fft_length, Py_ssize_t default) except -1:
    if fft_length is None:
        return default
    if fft_length.size != 1 or fft_length.item() < 0:
        raise InvalidArgumentError(f"fft_length must be one integer that is not negative, not {fft_length.tolist()}")
    return fft_length.item()


cdef object transform(ufunc, x, Py_ssize_t length, bint divide, Py_ssize_t size, bint real):
    cdef bint single = x.dtype.char in "fF"
    shape = x.shape[:x.ndim - 1] + (size,)
    try:
        out = np.zeros(shape, ("f" if single else "d") if real else "F" if single else "D")
    except (MemoryError, ValueError):
        raise ResourceExhaustedError(f"A result of shape {shape} does not fit in memory") from None
    if x.size and length:
        ufunc(x, (np.float32 if single else np.float64)(1.0 / length if divide else 1.0), out)
    return out


cdef object scale_mirrored(bins, Py_ssize_t length, double factor):
    """Scale, in place, the bins that stand for two frequencies."""
    bins[..., 1:length - length // 2] *= factor
    return bins


def fft(x, *, bint adjoint):
    return transform(pocketfft.fft, x, last_size(x), adjoint, last_size(x), False)


def ifft(x, *, bint adjoint):
    return transform(pocketfft.ifft, x, last_size(x), not adjoint, last_size(x), False)


def rfft(x, fft_length=None, *, bint adjoint):
    cdef Py_ssize_t n = read_length(fft_length, last_size(x))
    ufunc = pocketfft.rfft_n_odd if n % 2 else pocketfft.rfft_n_even
    out = transform(ufunc, x, n, adjoint, n // 2 + 1 if n else 0, False)
    return scale_mirrored(out, n, 2) if adjoint else out


def irfft(x, fft_length=None, *, bint adjoint):
    cdef Py_ssize_t n = read_length(fft_length, 2 * max(last_size(x) - 1, 0))
    return transform(pocketfft.irfft, scale_mirrored(x.copy(), n, 0.5) if adjoint else x, n, not adjoint, n, True)
