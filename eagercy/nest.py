"""Nested lists, tuples, named tuples and mappings. Anything else is a leaf, and mappings go by sorted key."""

from eagercy._exports import publish as _publish
from eagercy._ops.nest import assert_same_structure as assert_same_structure
from eagercy._ops.nest import flatten as flatten
from eagercy._ops.nest import is_nested as is_nested
from eagercy._ops.nest import map_structure as map_structure
from eagercy._ops.nest import pack_sequence_as as pack_sequence_as

_publish(globals())
