"""Forward and reverse mode."""

from eagercy._exports import publish as _publish
from eagercy._ext.autodiff.forward import ForwardAccumulator as ForwardAccumulator
from eagercy._ext.autodiff.tape import GradientTape as GradientTape

_publish(globals())
