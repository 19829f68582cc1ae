"""Importing this registers the op families that the package itself loads only on demand."""

from eagercy._ops import (  # noqa: F401
    activations,
    checks,
    collectives,
    contraction,
    convolution,
    fourier,
    normalization,
    norms,
    numpy_math,
    pooling,
    quantiles,
    random,
    segments,
    softmax,
    sorting,
    special,
    synonyms,
    updates,
)
from eagercy._ops.linalg import decompositions, eigen  # noqa: F401
