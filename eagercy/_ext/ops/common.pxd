# What most kernels need: integer operands, axes, strides and copies.

from cpython.ref cimport PyObject

from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.value.dtype cimport INT32, itemsize
from eagercy._ext.value.tensor cimport Tensor

cdef enum:
    NOGIL_COUNT = 1 << 14  # Elements above which a kernel lets other threads run.

cdef int read_ints(Tensor tensor, Py_ssize_t* values, str what) except -1
cdef int checked_axis(Py_ssize_t axis, int rank) except -1
cdef void copy_strided(int code, int rank, const Py_ssize_t* dims, char* target, const Py_ssize_t* target_strides,
                       const char* source, const Py_ssize_t* source_strides) noexcept
cdef Tensor gather_strided(int code, int rank, const Py_ssize_t* dims, const char* source, const Py_ssize_t* strides)
cdef object run_in_float32(Kernel kernel, Op op, PyObject** args, Py_ssize_t n)
cdef tuple as_tuple(int count, const Py_ssize_t* values)


cdef inline Py_ssize_t index_at(Tensor tensor, Py_ssize_t i) noexcept:
    """An element of an int32 or int64 tensor."""
    return (<int*>tensor.data)[i] if tensor.code == INT32 else (<long long*>tensor.data)[i]


cdef inline Py_ssize_t product(const Py_ssize_t* dims, int start, int stop) noexcept nogil:
    """Of some of a tensor's sizes, which cannot overflow."""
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
