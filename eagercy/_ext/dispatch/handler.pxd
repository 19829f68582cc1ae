from eagercy._ext.dispatch.thread cimport ThreadState
from eagercy._ext.value.tensor cimport Tensor


cdef class Handler:
    cdef readonly unsigned long long level
    cdef bint opens_level
    cdef bint stages  # Its own, or that of a handler around it.
    cdef bint own_stages
    cdef public tuple entries  # What its open scopes ask for, outermost first.


cpdef Tensor placed(Tensor tensor, bint variable=*)
cdef Tensor first_value(Tensor tensor)
cdef bint deferred(unsigned long long level, function, list inputs) except -1
cdef int note_watch(value) except -1


cdef inline unsigned long long current_level(ThreadState state) noexcept:
    return (<Handler>state.handlers[len(state.handlers) - 1]).level if len(state.handlers) else 0


cdef inline bint is_staging(ThreadState state) noexcept:
    """Whether ops are being kept for later runs, which any recorder may come to watch."""
    return len(state.handlers) and (<Handler>state.handlers[len(state.handlers) - 1]).stages
