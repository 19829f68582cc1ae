"""NumPy's functions over a mutable array with views, through which gradients flow."""

import numpy as _np

from eagercy._exports import publish as _publish
from eagercy._ext.array.ndarray import generic as generic
from eagercy._ext.array.ndarray import ndarray as ndarray
from eagercy._ndarray.namespace import mirror as _mirror
from eagercy.numpy import fft as fft
from eagercy.numpy import linalg as linalg

__array_api_version__ = _np.__array_api_version__
if hasattr(_np, "__array_namespace_info__"):  # From NumPy 2.1 on.
    __array_namespace_info__ = _np.__array_namespace_info__

_publish(globals())
__getattr__, __dir__ = _mirror(globals(), _np)
