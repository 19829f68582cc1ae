cimport cython
from cpython.ref cimport PyObject

from eagercy._ext.dispatch.opdef cimport Kernel
from eagercy._ext.kernels.native cimport Loop
from eagercy._ext.value.dtype cimport DTYPES
from eagercy._ext.value.tensor cimport Tensor

cdef enum Threading:
    ONE_THREAD  # And the GIL is kept: the loop may be anyone's.
    THREADS_WITH_GIL
    THREADS

ctypedef struct TypedLoop:
    Loop function  # NULL if there is none for this dtype.
    void* data
    int output
    bint resolved


@cython.final
cdef class Elementwise(Kernel):
    cdef object ufunc
    cdef bytes own
    cdef int guard
    cdef TypedLoop loops[<int>DTYPES]

    cdef TypedLoop* loop_for(self, int code) except NULL
    cdef object run_without_loop(self, PyObject** args, Py_ssize_t n)
    cdef bint update(self, Tensor target, Tensor other, bint atomic) except -1


cdef int broadcast_shape(PyObject** args, Py_ssize_t n, Py_ssize_t* dims) except -1
cdef void broadcast_strides(Tensor tensor, int rank, Py_ssize_t* strides) noexcept
cdef int run_loop(Loop function, void* data, Threading mode, PyObject** operands, int inputs, int outputs) except -1
cdef bint find_ufunc_loop(object ufunc, const int* codes, Loop* function, void** data, int* outputs) except -1
