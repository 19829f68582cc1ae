"""The eigendecomposition of general matrices."""

import numpy as np

from eagercy.errors import InvalidArgumentError


def eig(x):
    """Return the eigenvalues and eigenvectors, which are complex even where NumPy's would be real."""
    if x.ndim < 2 or x.shape[x.ndim - 1] != x.shape[x.ndim - 2]:
        raise InvalidArgumentError(f"Expected square matrices in the last two axes, but the shape is {x.shape}")
    dtype = np.result_type(x.dtype, np.complex64)
    if x.size == 0:  # NumPy would visit each empty matrix, however many there are.
        return [np.zeros(x.shape[:x.ndim - 1], dtype), np.zeros(x.shape, dtype)]
    try:
        parts = np.linalg.eig(x)
    except np.linalg.LinAlgError as error:
        raise InvalidArgumentError(f"There is no eigendecomposition: {error}") from None
    return [part.astype(dtype, copy=False) for part in parts]
