"""The Array API's Fourier transforms."""

from eagercy._array_api.creation import fftfreq as fftfreq
from eagercy._array_api.creation import rfftfreq as rfftfreq
from eagercy._exports import publish as _publish
from eagercy._numpy.fft import fft as fft
from eagercy._numpy.fft import fftn as fftn
from eagercy._numpy.fft import fftshift as fftshift
from eagercy._numpy.fft import hfft as hfft
from eagercy._numpy.fft import ifft as ifft
from eagercy._numpy.fft import ifftn as ifftn
from eagercy._numpy.fft import ifftshift as ifftshift
from eagercy._numpy.fft import ihfft as ihfft
from eagercy._numpy.fft import irfft as irfft
from eagercy._numpy.fft import irfftn as irfftn
from eagercy._numpy.fft import rfft as rfft
from eagercy._numpy.fft import rfftn as rfftn

_publish(globals())
