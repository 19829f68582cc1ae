# Tensors as C sees them. A tensor is one block: the struct, its sizes, and then up to 64 bytes of data.

cimport cython
from cpython.ref cimport PyObject

from eagercy._ext.value.dtype cimport itemsize
from eagercy._ext.value.memory cimport Buffer

cdef enum:
    UNKNOWN = -1  # A rank, size or count of a proxy tensor.

cdef enum Operator:
    ADD, SUB, MUL, TRUEDIV, FLOORDIV, MOD, POW, MATMUL, AND, OR, XOR, LSHIFT, RSHIFT
    LT, LE, EQ, NE, GT, GE  # In the order of Py_LT and the rest.
    NEG, ABS, INVERT, GETITEM, ITER
    OPERATORS


cdef class TensorLike:
    pass


@cython.final
cdef class Tensor(TensorLike):
    cdef char* data  # Contiguous, in row-major order. NULL if proxy.
    cdef Py_ssize_t count
    cdef Py_ssize_t* dims
    cdef int rank
    cdef unsigned char code
    cdef unsigned char block  # The size class of this object's memory.
    cdef unsigned long long id
    cdef Buffer* buffer  # Owned. NULL if the data is inline.
    cdef void* node  # The first of the tape nodes that stand for this tensor.
    cdef PyObject* proxy  # Owned. A Proxy, if the value is symbolic, pending or on another device.
    cdef PyObject* weak_references


cdef class VariableBase(TensorLike):
    cdef Tensor current  # Never on a tape. It is changed in place only while nothing else holds it.
    cdef Tensor handle  # Has no data. It stands for the variable on tapes.
    cdef int read_code
    cdef bint watchable


# The calls that go up to later modules, which fill them in at import.
ctypedef struct Upcalls:
    object (*operate)(Operator which, object a, object b)
    Tensor (*read)(VariableBase variable)
    int (*leave_tape)(TensorLike value, bint implicit) except -1
    void (*forget)(PyObject* tensor) noexcept

cdef Upcalls up

cdef Tensor new_tensor(int code, int rank, const Py_ssize_t* dims)
cdef Tensor new_zeros(int code, int rank, const Py_ssize_t* dims)
cdef Tensor new_over(Buffer* buffer, int code, int rank, const Py_ssize_t* dims)
cdef Tensor new_proxy(object proxy, int code, int rank, const Py_ssize_t* dims)
cdef Tensor reshaped(Tensor source, int rank, const Py_ssize_t* dims)
cdef Tensor alias(Tensor source)
cdef Tensor cast_data(Tensor source, int code)
cdef Tensor int64_vector(Py_ssize_t count, const Py_ssize_t* values)
cdef Py_ssize_t checked_count(int rank, const Py_ssize_t* dims) except -1
cdef void seal(Tensor strings) noexcept
cdef Tensor host_value(TensorLike value)
cdef object array_view(Tensor tensor)
cdef object shape_of(Tensor tensor)
cdef object known_shape_of(Tensor tensor)


cdef inline Py_ssize_t byte_count(Tensor tensor) noexcept:
    return tensor.count * itemsize(tensor.code)


cdef inline bint same_shape(Tensor a, Tensor b) noexcept:
    """Whether the two are known to have one shape."""
    cdef int i
    if a.rank != b.rank or a.count != b.count or a.count == UNKNOWN:
        return False
    for i in range(a.rank):
        if a.dims[i] != b.dims[i]:
            return False
    return True


cdef inline bint owns_data(Tensor tensor) noexcept:
    """Whether no other tensor or library sees this tensor's data."""
    return tensor.proxy == NULL and (tensor.buffer == NULL or tensor.buffer.refs == 1 and tensor.buffer.lender == NULL)
