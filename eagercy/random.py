"""Random tensors: drawn from streams, or as pure functions of a seed."""

from eagercy._exports import publish as _publish
from eagercy._ops.distributions import gamma as gamma
from eagercy._ops.distributions import poisson as poisson
from eagercy._ops.generator import Generator as Generator
from eagercy._ops.random import categorical as categorical
from eagercy._ops.random import normal as normal
from eagercy._ops.random import set_seed as set_seed
from eagercy._ops.random import shuffle as shuffle
from eagercy._ops.random import truncated_normal as truncated_normal
from eagercy._ops.random import uniform as uniform
from eagercy._ops.stateless import split as split
from eagercy._ops.stateless import stateless_normal as stateless_normal
from eagercy._ops.stateless import stateless_uniform as stateless_uniform

_publish(globals())
