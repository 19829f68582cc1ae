"""Importing this registers the op families that the package itself loads only on demand."""

from eagercy._ops import (  # noqa: F401
    activations,
    convolution,
    fourier,
    pooling,
    random,
)
from eagercy._ops.linalg import decompositions  # noqa: F401
