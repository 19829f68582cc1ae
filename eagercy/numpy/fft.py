"""The functions of `numpy.fft`, over the arrays of `eagercy.numpy`."""

import numpy as _np

from eagercy._ndarray.namespace import mirror as _mirror

__getattr__, __dir__ = _mirror(globals(), _np.fft)
