"""Nested lists, tuples, named tuples and mappings. Anything else is a leaf, and mappings go by sorted key."""

from cpython.mapping cimport PyMapping_Check

from eagercy._ext.value.tensor cimport TensorLike

from collections import defaultdict
from collections.abc import Mapping

from numpy import ndarray

from eagercy._base.shape import TensorShape
from eagercy.errors import _BadTypeError

cdef enum:
    MAX_DEPTH = 100

# What `params.values()` gives counts as a list.
cdef type DICT_VALUES = type({}.values())


cpdef bint is_nested(object value) except -1:
    """Return whether `value` is a structure rather than a leaf."""
    if isinstance(value, TensorLike):
        return False
    if isinstance(value, (list, dict, DICT_VALUES)):
        return True
    if isinstance(value, tuple):
        return not isinstance(value, TensorShape)
    # Asking the abstract class is slow, so rule out the common leaves first.
    return PyMapping_Check(value) and type(value) is not ndarray and isinstance(value, Mapping)


cdef list ordered_keys(mapping):
    try:
        return sorted(mapping)
    except TypeError:
        return sorted(mapping, key=repr)


cdef tuple children(structure, int depth):
    if depth >= MAX_DEPTH:
        raise ValueError(f"The structure is nested deeper than the limit of {MAX_DEPTH}, or contains itself")
    if isinstance(structure, (list, tuple, DICT_VALUES)):
        return tuple(structure)
    return tuple([structure[key] for key in ordered_keys(structure)])


cdef int collect(structure, list leaves, int depth) except -1:
    if is_nested(structure):
        for child in children(structure, depth):
            collect(child, leaves, depth + 1)
    else:
        leaves.append(structure)
    return 0


cpdef list flatten(object structure):
    """Return the leaves of `structure` as a list."""
    cdef list leaves = []
    collect(structure, leaves, 0)
    return leaves


cdef object rebuild(structure, leaves, int depth):
    if not is_nested(structure):
        return next(leaves)
    cdef list parts = [rebuild(child, leaves, depth + 1) for child in children(structure, depth)]
    cls = type(structure)
    if cls is list or isinstance(structure, DICT_VALUES):
        return parts
    if isinstance(structure, (list, tuple)):
        return cls(*parts) if cls is not tuple and hasattr(cls, "_fields") else cls(parts)
    by_key = dict(zip(ordered_keys(structure), parts))
    in_order = {key: by_key[key] for key in structure}
    return cls(structure.default_factory, in_order) if isinstance(structure, defaultdict) else cls(in_order)


cpdef object pack_sequence_as(object structure, object flat_sequence):
    """Return a structure like `structure` whose leaves are those of `flat_sequence`."""
    cdef Py_ssize_t wanted = len(flatten(structure))
    if wanted != len(flat_sequence):
        raise ValueError(f"The structure has {wanted} leaves, but {len(flat_sequence)} values were given")
    return rebuild(structure, iter(flat_sequence), 0)


def present(structure):
    """Return the leaves that are not None."""
    return [leaf for leaf in flatten(structure) if leaf is not None]


def refill(structure, values):
    """Undo `present`: put the first of `values` in place of the leaves that are not None."""
    cdef list leaves = flatten(structure)
    cdef Py_ssize_t i, used = 0
    for i in range(len(leaves)):
        if leaves[i] is not None:
            if used >= len(values):
                raise ValueError(f"The structure has more leaves than the {used} values that were given")
            leaves[i] = values[used]
            used += 1
    return rebuild(structure, iter(leaves), 0)


cdef object sequence_type(sequence):
    """Named tuples match by name and fields, since a function may define its own anew on each call."""
    if hasattr(sequence, "_fields"):
        return type(sequence).__name__, sequence._fields
    return list if isinstance(sequence, DICT_VALUES) else type(sequence)


cdef int collect_up_to(shallow, deep, list parts, bint check_types, int depth) except -1:
    if not is_nested(shallow):
        parts.append(deep)
        return 0
    cdef bint sequence = isinstance(shallow, (list, tuple, DICT_VALUES))
    if not is_nested(deep) or sequence != isinstance(deep, (list, tuple, DICT_VALUES)):
        error = _BadTypeError if check_types and is_nested(deep) else ValueError
        raise error(f"The structures differ: a {type(shallow).__name__} against a {type(deep).__name__}")
    if check_types and sequence and type(shallow) is not type(deep) and sequence_type(shallow) != sequence_type(deep):
        raise TypeError(f"The structures differ: a {type(shallow).__name__} against a {type(deep).__name__}")
    if len(shallow) != len(deep):
        raise ValueError(f"The structures differ: {len(shallow)} items against {len(deep)}")
    if not sequence and ordered_keys(shallow) != ordered_keys(deep):
        raise ValueError(f"The structures differ: keys {ordered_keys(shallow)} against {ordered_keys(deep)}")
    for a, b in zip(children(shallow, depth), children(deep, depth)):
        collect_up_to(a, b, parts, check_types, depth + 1)
    return 0


def flatten_up_to(shallow, deep, check_types=False):
    """Return the parts of `deep` that stand where the leaves of `shallow` do."""
    cdef list parts = []
    collect_up_to(shallow, deep, parts, check_types, 0)
    return parts


def assert_same_structure(nest1, nest2, check_types=True):
    """Raise `ValueError`, or `TypeError` for sequences of different types, unless the two are nested alike."""
    flatten_up_to(nest1, nest2, check_types)
    flatten_up_to(nest2, nest1, check_types)


def map_structure(func, *structure, check_types=True):
    """Apply `func` to the matching leaves of the structures, and return the results nested like the first."""
    if not structure:
        raise ValueError("map_structure needs at least one structure")
    for other in structure[1:]:
        assert_same_structure(structure[0], other, check_types)
    return pack_sequence_as(structure[0], [func(*leaves) for leaves in zip(*map(flatten, structure))])
