from eagercy._ext.value.tensor cimport Tensor


cdef class SlicesBase:
    cdef readonly Tensor values
    cdef readonly Tensor indices
    cdef readonly Tensor dense_shape


cdef SlicesBase new_slices(Tensor values, Tensor indices, Tensor dense_shape)
cdef SlicesBase join_slices(list parts)
cdef Tensor densify(SlicesBase slices)
