# What watches or intercepts the ops of one thread. The tuples are replaced, never changed, so a loop over one is safe
# against anything that Python code does meanwhile.

cimport cython


@cython.final
cdef class ThreadState:
    cdef tuple tapes  # Outermost first, as are the rest.
    cdef tuple accumulators
    cdef tuple handlers
    cdef tuple callbacks
    cdef bint active  # Whether any of those holds anything.
    cdef object op_name  # The caller's `name=` for the op that is about to run.
    cdef Py_ssize_t inline_runs  # Counts kernels that left their recording to the ops they ran.
    cdef list tracked_reads  # While a user's kernel runs unrecorded: the variables and tracked tensors that it uses.

    cdef void refresh(self) noexcept


@cython.final
cdef class Suspension:
    cdef bint recording, handling, observing
    cdef ThreadState state
    cdef tuple tapes, accumulators, handlers, callbacks

    cdef int begin(self) except -1
    cdef void end(self) noexcept


cdef Py_ssize_t active_threads

cdef ThreadState thread_state()
cdef Suspension suspend(bint recording, bint handling, bint observing)
cdef tuple without(tuple items, object item)


cdef inline ThreadState active_state():
    """This thread's state, or None if nothing watches it. A program with no tape open pays one branch."""
    if not active_threads:
        return None
    cdef ThreadState state = thread_state()
    return state if state.active else None
