from eagercy._ext.value.dtype cimport itemsize
from eagercy._ext.value.tensor cimport Tensor

cdef enum:
    NOGIL_COUNT = 1 << 14  # Elements above which a kernel lets other threads run.

cdef void copy_strided(int code, int rank, const Py_ssize_t* dims, char* target, const Py_ssize_t* target_strides,
                       const char* source, const Py_ssize_t* source_strides) noexcept
cdef Tensor gather_strided(int code, int rank, const Py_ssize_t* dims, const char* source, const Py_ssize_t* strides)


cdef inline Py_ssize_t product(const Py_ssize_t* dims, int start, int stop) noexcept nogil:
    """The product of a range of a tensor's sizes. It cannot overflow, since the tensor's count does not."""
    cdef Py_ssize_t result = 1
    cdef int i
    for i in range(start, stop):
        result *= dims[i]
    return result


cdef inline void row_major_strides(int code, int rank, const Py_ssize_t* dims, Py_ssize_t* strides) noexcept nogil:
    cdef Py_ssize_t stride = itemsize(code)
    cdef int i
    for i in reversed(range(rank)):
        strides[i] = stride
        stride *= dims[i]
