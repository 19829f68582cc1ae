from cpython.ref cimport PyObject
from libc.string cimport memcpy

from eagercy._ext.dispatch.opdef cimport Kernel
from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.value.storage cimport new_over, new_tensor
from eagercy._ext.value.tensor cimport Tensor, byte_count

cdef enum:
    MAX_ENTRIES = 62  # Each has a bit in an integer attribute.
    SHARED_BYTES = 1024  # A contiguous slice above this may share its source's memory; a copy is as quick below.

cdef enum:
    BEGIN, END, STEP

ctypedef struct Masks:
    unsigned long long begin, end, ellipsis, new_axis, shrink

ctypedef struct Index:
    Masks masks
    int count
    Py_ssize_t bounds[3][MAX_ENTRIES]

# Part of a contiguous block, with the offset and strides in bytes.
ctypedef struct View:
    int rank
    Py_ssize_t offset
    Py_ssize_t dims[MAX_RANK + MAX_ENTRIES]
    Py_ssize_t strides[MAX_RANK + MAX_ENTRIES]


cdef class StridedSlice(Kernel):
    cdef Masks masks

    cdef int read(self, PyObject** bounds, Index* index) except -1


cdef int select(const Index* index, int code, int rank, const Py_ssize_t* dims, View* view) except -1
cdef int select_strided(const Index* index, int rank, const Py_ssize_t* dims, const Py_ssize_t* strides,
                        View* view) except -1
cdef Tensor extract(Tensor x, const View* view, bint may_change)


cdef inline Tensor extract_block(Tensor x, Py_ssize_t offset, Py_ssize_t nbytes, int rank, const Py_ssize_t* dims,
                                 bint may_change):
    """A contiguous slice. If `x` `may_change` in place, a small one is a copy: sharing would force a copy of `x`."""
    cdef Tensor out
    if nbytes > SHARED_BYTES and not (may_change and nbytes < byte_count(x) // 8):
        out = new_over(x.buffer, x.code, rank, dims)
        out.data = x.data + offset
    else:
        out = new_tensor(x.code, rank, dims)
        memcpy(out.data, x.data + offset, nbytes)
    return out
