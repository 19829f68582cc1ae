"""Random tensors, drawn with NumPy's PCG64 bit generator."""

from eagercy._exports import publish as _publish
from eagercy._ops.generator import Generator as Generator
from eagercy._ops.random import categorical as categorical
from eagercy._ops.random import normal as normal
from eagercy._ops.random import set_seed as set_seed
from eagercy._ops.random import shuffle as shuffle
from eagercy._ops.random import truncated_normal as truncated_normal
from eagercy._ops.random import uniform as uniform

_publish(globals())
