"""Nested lists, tuples, named tuples and mappings. Anything else is a leaf, and mappings go by sorted key."""

from eagercy._ops.nest import assert_same_structure, flatten, is_nested, map_structure, pack_sequence_as

__all__ = ["assert_same_structure", "flatten", "is_nested", "map_structure", "pack_sequence_as"]
