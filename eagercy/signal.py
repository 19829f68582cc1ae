"""Fourier transforms."""

from eagercy._ops.fourier import fft, ifft, irfft, rfft
from eagercy._ops.spectra import fft2d, fftshift, ifft2d, ifftshift, irfft2d, rfft2d

__all__ = ["fft", "fft2d", "fftshift", "ifft", "ifft2d", "ifftshift", "irfft", "irfft2d", "rfft", "rfft2d"]
