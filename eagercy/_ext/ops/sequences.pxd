from eagercy._ext.tensor cimport Tensor

cdef Tensor true_positions(Tensor mask)
