"""Copies between strided views of memory."""

from eagercy._ext.kernels.native cimport MAX_RANK, lib
from eagercy._ext.value.dtype cimport itemsize
from eagercy._ext.value.storage cimport new_tensor
from eagercy._ext.value.tensor cimport Tensor


cdef void copy_strided(int code, int rank, const Py_ssize_t* dims, char* target, const Py_ssize_t* target_strides,
                       const char* source, const Py_ssize_t* source_strides) noexcept:
    cdef Py_ssize_t count = product(dims, 0, rank)
    if count >= NOGIL_COUNT:
        with nogil:
            lib.copy(itemsize(code), rank, dims, target, target_strides, source, source_strides)
    elif count:
        lib.copy(itemsize(code), rank, dims, target, target_strides, source, source_strides)


cdef Tensor gather_strided(int code, int rank, const Py_ssize_t* dims, const char* source, const Py_ssize_t* strides):
    """A new tensor with the elements of a strided view."""
    cdef Py_ssize_t own[MAX_RANK]
    cdef Tensor out = new_tensor(code, rank, dims)
    row_major_strides(code, rank, dims, own)
    copy_strided(code, rank, dims, out.data, own, source, strides)
    return out
