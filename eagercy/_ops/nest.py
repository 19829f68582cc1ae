"""The `nest` functions with TensorFlow's arguments. With `expand_composites`, `IndexedSlices` count as three leaves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from eagercy._ext.value import nest
from eagercy._ops.indexed_slices import IndexedSlices


class _Parts(NamedTuple):
    values: Any
    indices: Any
    dense_shape: Any


def _split(leaf: Any) -> Any:
    if not isinstance(leaf, IndexedSlices):
        return leaf
    return _Parts(leaf.values, leaf.indices, () if leaf.dense_shape is None else leaf.dense_shape)


def _expanded(structure: Any, expand_composites: bool) -> Any:
    return nest.map_structure(_split, structure) if expand_composites else structure


def _joined(like: Any, expanded: Any) -> Any:
    leaves = [
        IndexedSlices(part.values, part.indices, None if leaf.dense_shape is None else part.dense_shape)
        if isinstance(leaf, IndexedSlices)
        else part
        for leaf, part in zip(nest.flatten(like), nest.flatten_up_to(like, expanded), strict=True)
    ]
    return nest.pack_sequence_as(like, leaves)


def is_nested(seq: object) -> bool:
    """Return whether `seq` is a structure rather than a leaf."""
    return nest.is_nested(seq)


def flatten(structure: Any, expand_composites: bool = False) -> list[Any]:
    """Return the leaves of `structure` as a list.

    >>> ec.nest.flatten({"b": [2, 3], "a": 1})
    [1, 2, 3]
    """
    return nest.flatten(_expanded(structure, expand_composites))


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any], expand_composites: bool = False) -> Any:
    """Return a structure like `structure` whose leaves are those of `flat_sequence`."""
    packed = nest.pack_sequence_as(_expanded(structure, expand_composites), flat_sequence)
    return _joined(structure, packed) if expand_composites else packed


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True, expand_composites: bool = False) -> None:
    """Raise `ValueError`, or `TypeError` for structures of different types, unless the two are nested alike."""
    nest.assert_same_structure(_expanded(nest1, expand_composites), _expanded(nest2, expand_composites), check_types)


def map_structure(
    func: Callable[..., Any], *structure: Any, check_types: bool = True, expand_composites: bool = False
) -> Any:
    """Apply `func` to the matching leaves of the structures, and return the results nested like the first.

    >>> ec.nest.map_structure(lambda x, y: x + y, {"a": [1, 2]}, {"a": [10, 20]})
    {'a': [11, 22]}
    """
    if not expand_composites:
        return nest.map_structure(func, *structure, check_types=check_types)
    mapped = nest.map_structure(func, *(_expanded(each, True) for each in structure), check_types=check_types)
    return _joined(structure[0], mapped)
