# Tensors as C sees them. A tensor is one block: the struct, its sizes, and then up to 64 bytes of data.

cimport cython
from cpython.ref cimport PyObject

from eagercy._ext.value.dtype cimport FLOAT32, itemsize
from eagercy._ext.value.memory cimport Buffer
from eagercy._ext.value.operators cimport Operators

cdef enum:
    UNKNOWN = -1  # A rank, size or count that is not known, as only that of a proxy can be.
    DOUBLE_OFFSET = 8  # From the data of a weak float to its double.


cdef class TensorLike(Operators):
    pass


@cython.final
cdef class Tensor(TensorLike):
    cdef char* data  # Contiguous, in row-major order. NULL if there is a proxy.
    cdef Py_ssize_t count
    cdef Py_ssize_t* dims
    cdef int rank
    cdef unsigned char code
    cdef unsigned char block  # The size class of this object's memory.
    cdef unsigned char weak  # A float32 or bool scalar that comes from Python numbers alone; see dispatch/weak.pyx.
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
    cdef set slices  # A SliceOrigin for each slice of it that is alive.


cdef Tensor host_value(TensorLike value)
cdef object array_view(Tensor tensor)
cdef object shape_of(Tensor tensor)
cdef object known_shape_of(Tensor tensor)
cdef Tensor stand_in(object value, str role)
cdef list as_list(PyObject** items, Py_ssize_t count)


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
    """Whether no other tensor or library sees this tensor's data, and that data is all of its value."""
    if tensor.proxy != NULL or tensor.weak:
        return False
    return tensor.buffer == NULL or tensor.buffer.refs == 1 and tensor.buffer.lender == NULL


cdef inline bint is_weak_float(Tensor tensor) noexcept:
    return tensor.weak and tensor.code == FLOAT32


cdef inline double* double_of(Tensor tensor) noexcept:
    """Where a weak float in host memory keeps its digits."""
    return <double*>(tensor.data + <int>DOUBLE_OFFSET)


cdef inline list sizes(int rank, const Py_ssize_t* dims):
    return [dims[i] for i in range(rank)]
