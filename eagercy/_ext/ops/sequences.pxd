from eagercy._ext.value.tensor cimport Tensor

cdef Tensor true_positions(Tensor mask)
