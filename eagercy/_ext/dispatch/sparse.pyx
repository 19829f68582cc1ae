"""Sparse gradients, as far as the backward sweep needs them. `IndexedSlices` adds the Python interface."""

from eagercy._ext.dispatch.apply cimport apply_list, cast
from eagercy._ext.dispatch.opdef cimport find_definition
from eagercy._ext.value.dtype cimport INT64
from eagercy._ext.value.storage cimport new_zeros
from eagercy._ext.value.tensor cimport Tensor

cdef object public_class = SlicesBase


cdef class SlicesBase:
    """Rows `values` that belong at the positions `indices` of a tensor that is otherwise zero."""

    def _set(self, Tensor values not None, Tensor indices not None, Tensor dense_shape):
        self.values, self.indices, self.dense_shape = values, indices, dense_shape


cdef SlicesBase new_slices(Tensor values, Tensor indices, Tensor dense_shape):
    cdef SlicesBase slices = SlicesBase.__new__(public_class)
    slices.values, slices.indices, slices.dense_shape = values, indices, dense_shape
    return slices


cdef Tensor concatenate(list tensors):
    return apply_list(find_definition("ConcatV2").default(), tensors + [new_zeros(INT64, 0, NULL)])


cdef SlicesBase join_slices(list parts):
    """The sum of several, at a cost in proportion to their rows."""
    cdef SlicesBase first = parts[0]
    if len(parts) == 1:
        return first
    values = concatenate([(<SlicesBase>part).values for part in parts])
    indices = concatenate([cast((<SlicesBase>part).indices, INT64) for part in parts])
    return new_slices(values, indices, first.dense_shape)


cdef Tensor densify(SlicesBase slices):
    if slices.values is None or slices.dense_shape is None:
        raise ValueError("IndexedSlices without a dense_shape cannot be made dense")
    # A checked call, since a user chose these dtypes.
    return find_definition("SlicesToDense")(slices.values, slices.indices, slices.dense_shape)


def set_public_class(type cls not None):
    """Make the sweep return instances of this subclass."""
    global public_class
    public_class = cls
