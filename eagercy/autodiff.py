"""Forward and reverse mode."""

from eagercy._ext.autodiff.forward import ForwardAccumulator
from eagercy._ext.autodiff.tape import GradientTape

__all__ = ["ForwardAccumulator", "GradientTape"]
