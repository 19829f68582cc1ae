import collections

import pytest

import eagercy as ec

Point = collections.namedtuple("Point", ["x", "y"])


def test_round_trip_keeps_types_and_key_order():
    structure = {"b": Point(1, [2, ()]), "a": collections.defaultdict(list, z=3), "c": ec.TensorShape([4])}
    assert ec.nest.flatten(structure) == [3, 1, 2, (4,)]
    doubled = ec.nest.map_structure(lambda a, b: a + b, structure, structure)
    assert doubled == {"b": Point(2, [4, ()]), "a": {"z": 6}, "c": (4, 4)}
    assert (list(doubled), type(doubled["b"]), doubled["a"].default_factory) == (["b", "a", "c"], Point, list)


@pytest.mark.parametrize("other", [[1], [1, [2]], {"a": 1, "b": 2}, 1])
def test_different_structures(other):
    with pytest.raises(ValueError, match="differ"):
        ec.nest.assert_same_structure([1, 2], other)


def test_wrong_leaf_count_and_endless_nesting():
    with pytest.raises(ValueError, match="2 leaves, but 1"):
        ec.nest.pack_sequence_as([0, 0], [1])
    loop = {}
    loop["self"] = loop
    with pytest.raises(ValueError, match="limit of 100"):
        ec.nest.flatten(loop)
