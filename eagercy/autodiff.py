"""Forward and reverse mode."""

from eagercy._ext.forward import ForwardAccumulator
from eagercy._ext.tape import GradientTape

__all__ = ["ForwardAccumulator", "GradientTape"]
