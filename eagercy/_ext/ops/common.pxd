# What most kernels need: integer operands, axes, casts and copies.

from cpython.ref cimport PyObject

from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.value.dtype cimport INT32
from eagercy._ext.value.storage cimport cast_data
from eagercy._ext.value.tensor cimport Tensor

cdef int read_ints(Tensor tensor, Py_ssize_t* values, str what) except -1
cdef int checked_axis(Py_ssize_t axis, int rank) except -1
cdef Tensor copy_of(Tensor x)
cdef object run_in_float32(Kernel kernel, Op op, PyObject** args, Py_ssize_t n)
cdef tuple as_tuple(int count, const Py_ssize_t* values)


cdef inline Py_ssize_t index_at(Tensor tensor, Py_ssize_t i) noexcept:
    """An element of an int32 or int64 tensor."""
    return (<int*>tensor.data)[i] if tensor.code == INT32 else (<long long*>tensor.data)[i]


cdef inline Tensor ensure_dtype(Tensor x, int code):
    """`x` itself if it has this dtype, and otherwise a cast of it."""
    return x if x.code == code else cast_data(x, code)


cdef inline bint has_shape(Tensor x, int rank, const Py_ssize_t* dims) noexcept:
    cdef int i
    if x.rank != rank:
        return False
    for i in range(rank):
        if x.dims[i] != dims[i]:
            return False
    return True
