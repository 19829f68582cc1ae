# What the kernels on stacks of matrices share. A matrix lies in a tensor's last two axes.

from eagercy._ext.value.tensor cimport Tensor

cdef int check_matrix(Tensor x, bint square) except -1
cdef Tensor new_stack(Tensor like, int code, int core_rank, Py_ssize_t first, Py_ssize_t second)
cdef Tensor new_identity(Tensor like, Py_ssize_t size)
cdef Tensor conjugated(Tensor x)
cdef Tensor adjoint_of(Tensor x)
cdef Tensor banded(Tensor x, Py_ssize_t lower, Py_ssize_t upper)
cdef Tensor resized(Tensor x, int count, const Py_ssize_t* sizes)


cdef inline Py_ssize_t rows(Tensor x) noexcept:
    return x.dims[x.rank - 2]


cdef inline Py_ssize_t columns(Tensor x) noexcept:
    return x.dims[x.rank - 1]
