"""Random tensors, drawn with NumPy's PCG64 bit generator."""

from eagercy._ops.generator import Generator
from eagercy._ops.random import categorical, normal, set_seed, shuffle, truncated_normal, uniform

__all__ = ["Generator", "categorical", "normal", "set_seed", "shuffle", "truncated_normal", "uniform"]
