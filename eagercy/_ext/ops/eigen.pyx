"""The eigendecomposition of general matrices."""

import numpy as np

from eagercy.errors import InvalidArgumentError


def eig(x):
    """Return the eigenvalues and eigenvectors, which are complex even where NumPy's would be real."""
    if x.ndim < 2 or x.shape[x.ndim - 1] != x.shape[x.ndim - 2]:
        raise InvalidArgumentError(f"Expected square matrices in the last two axes, but the shape is {x.shape}")
    try:
        parts = np.linalg.eig(x)
    except np.linalg.LinAlgError as error:
        raise InvalidArgumentError(f"There is no eigendecomposition: {error}") from None
    dtype = np.result_type(x.dtype, np.complex64)
    return [part.astype(dtype, copy=False) for part in parts]
