# A view is a layout over a tensor. Reading it and writing to it are ordinary ops on that tensor.

cimport cython
from cpython.ref cimport PyObject

from eagercy._ext.dispatch.opdef cimport Op
from eagercy._ext.dispatch.thread cimport Suspension
from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.value.tensor cimport Tensor

# Where a view's elements lie among those of a tensor. The offset and the strides count elements.
ctypedef struct Layout:
    int rank
    Py_ssize_t offset, count
    Py_ssize_t dims[MAX_RANK]
    Py_ssize_t strides[MAX_RANK]


# Holds a tensor that writes replace.
@cython.no_gc
cdef class Cell:
    cdef Tensor value
    # A scalar that stands for a Python number. The field is here so that scalars fit this class's free list.
    cdef bint is_number
    cdef unsigned long writer  # The thread that is in the middle of an update, or 0.


cdef Suspension aside_if_constant(PyObject** args, Py_ssize_t n)
cdef object run(Op op, PyObject** args, Py_ssize_t n)
cdef Tensor converted(Tensor x, int code)
cdef Tensor with_shape(Tensor x, int rank, const Py_ssize_t* dims)
cdef Tensor broadcast(Tensor x, int rank, const Py_ssize_t* dims)
cdef void whole_layout(Tensor whole, Layout* layout) noexcept
cdef Tensor read_part(Tensor whole, const Layout* layout)
cdef Tensor read_row(Tensor whole, const Py_ssize_t* coordinates, int count)
cdef int write_row(Cell cell, const Py_ssize_t* coordinates, int count, Tensor row) except -1
cdef int write_part(Cell cell, const Layout* layout, Tensor part) except -1
cdef int update(Cell cell, Op op, PyObject** args, Py_ssize_t n) except -1


cdef inline bint is_constant_tensor(PyObject* tensor) noexcept:
    """Whether a tensor has a value that nothing follows."""
    return (<Tensor>tensor).proxy == NULL and (<Tensor>tensor).node == NULL
