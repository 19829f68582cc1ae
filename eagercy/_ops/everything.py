"""Importing this registers the op families that the package itself loads only on demand."""

from eagercy._ops import activations, convolution, pooling, random  # noqa: F401
