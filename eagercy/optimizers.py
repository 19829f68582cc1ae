"""Optimizers with fused updates and sparse gradients."""

from eagercy._exports import publish as _publish
from eagercy._fitting.optimizers import SGD as SGD
from eagercy._fitting.optimizers import Adam as Adam
from eagercy._fitting.optimizers import Optimizer as _Optimizer

_publish(globals())
