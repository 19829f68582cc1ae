"""Fourier transforms."""

from eagercy._exports import publish as _publish
from eagercy._ops.fourier import fft as fft
from eagercy._ops.fourier import ifft as ifft
from eagercy._ops.fourier import irfft as irfft
from eagercy._ops.fourier import rfft as rfft
from eagercy._ops.spectra import fft2d as fft2d
from eagercy._ops.spectra import fftshift as fftshift
from eagercy._ops.spectra import ifft2d as ifft2d
from eagercy._ops.spectra import ifftshift as ifftshift
from eagercy._ops.spectra import irfft2d as irfft2d
from eagercy._ops.spectra import rfft2d as rfft2d

_publish(globals())
