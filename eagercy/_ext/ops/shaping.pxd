from eagercy._ext.value.tensor cimport Tensor

cdef Py_ssize_t read_scalar(Tensor tensor, str what) except? -1
cdef int check_paddings(Tensor x, Tensor paddings) except -1
