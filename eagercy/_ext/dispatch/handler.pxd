from cpython.ref cimport PyObject

from eagercy._ext.dispatch.opdef cimport Op
from eagercy._ext.dispatch.thread cimport ThreadState
from eagercy._ext.value.tensor cimport Tensor


cdef class Handler:
    cdef readonly unsigned long long level
    cdef bint opens_level
    cdef bint stages  # Its own, or that of a handler around it.
    cdef bint own_stages
    cdef public tuple entries  # What its open scopes ask for, outermost first.

    # For handlers in Cython. Whether `execute` would pass an op on:
    cdef bint passes_on(self, Op op, list inputs) except -1
    # As the thread's only handler, the output of an op that needs nothing to be set aside, or None:
    cdef Tensor run_directly(self, ThreadState state, Op op, PyObject** args, Py_ssize_t n)
    # The outputs from other ops that every handler and recorder sees in this one's place, or NotImplemented:
    cdef object rewrite(self, Op op, PyObject** args, Py_ssize_t n)


cpdef Tensor placed(Tensor tensor, bint variable=*)
cdef Tensor first_value(Tensor tensor)
cdef bint deferred(unsigned long long level, function, list inputs) except -1
cdef int note_watch(value) except -1


cdef inline unsigned long long current_level(ThreadState state) noexcept:
    return (<Handler>state.handlers[len(state.handlers) - 1]).level if len(state.handlers) else 0


cdef inline bint is_staging(ThreadState state) noexcept:
    """Whether ops are being kept for later runs, which any recorder may come to watch."""
    return len(state.handlers) and (<Handler>state.handlers[len(state.handlers) - 1]).stages
