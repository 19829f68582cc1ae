# Every kind of index is first checked and reduced to flat positions. Then one loop takes the rows and one puts them.

from cpython.ref cimport PyObject

from eagercy._ext.dispatch.elementwise cimport Elementwise
from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.value.tensor cimport Tensor

ctypedef struct Shape:
    int rank
    Py_ssize_t dims[2 * MAX_RANK]

# `whole` is the indexed tensor, seen as (batch, outer, size, inner). Positions of shape (batch, count) along its `size`
# select `part`, which is (batch, outer, count, inner).
ctypedef struct Selection:
    Shape whole, part
    Py_ssize_t batch, outer, size, count, inner

cdef Elementwise ADD

# These two set `s.whole`.
cdef void select_from(Selection* s, Tensor whole) noexcept
cdef int select_from_shape(Selection* s, Tensor shape) except -1

# These fill in the rest, and return the positions.
cdef Tensor along_axis(Selection* s, Tensor indices, Py_ssize_t given_axis, Py_ssize_t batch_dims)
cdef Tensor by_coordinates(Selection* s, Tensor indices, Py_ssize_t batch_dims)
cdef Tensor by_arrays(Selection* s, PyObject** arrays, Py_ssize_t n, Py_ssize_t start)

cdef int lay_out(Selection* s, int batch_dims, int start, int stop, const Py_ssize_t* dims, int rank) except -1
cdef int check_part(const Selection* s, Tensor part) except -1
cdef Tensor last_occurrences(const Selection* s, Tensor positions)
cdef Tensor take(const Selection* s, Tensor whole, Tensor positions)
cdef int put(const Selection* s, Tensor whole, Tensor positions, Tensor part, Elementwise combine) except -1
