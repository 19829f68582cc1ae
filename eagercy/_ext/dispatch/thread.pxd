# What watches or intercepts the ops of one thread. The tuples are replaced, never changed, so a loop over one is safe
# against anything that Python code does meanwhile.

cimport cython

cdef class Suspension


@cython.final
cdef class ThreadState:
    cdef tuple tapes  # Outermost first, as are the rest.
    cdef tuple accumulators
    cdef tuple handlers
    cdef tuple callbacks
    cdef object capture  # The innermost Capture, or None.
    cdef bint capturing  # Whether that, or one around it, must hear of every value that is used.
    cdef bint active  # Whether anything above needs to hear of ops.
    cdef Suspension suspension  # The latest of those in force.
    cdef tuple scopes  # (Scope, its handler, its entry), for each that is open.
    cdef Py_ssize_t seen_epoch  # Of the shared handler.
    cdef object op_name  # The caller's `name=` for the op that is about to run.
    cdef object check_cancelled  # Loops call this, and it raises to end them.
    cdef long long op_began, op_ended  # For callbacks: the times of the op that they are hearing of,
    cdef object backward_step  # and the forward op that it serves.

    cdef void refresh(self) noexcept


@cython.final
@cython.freelist(8)
cdef class Suspension:
    cdef bint recording, handling, observing
    cdef bint inner  # It has set aside only the inner part of each stack.
    cdef ThreadState state
    cdef Suspension earlier
    cdef tuple tapes, accumulators, handlers, callbacks
    cdef object capture
    cdef bint capturing

    cdef int begin(self) except -1
    cdef void end(self) noexcept


cdef Py_ssize_t active_threads

cdef ThreadState thread_state()
cdef object shared_handler()
cdef Suspension suspend(bint recording, bint handling, bint observing)
cdef int withdraw_from(ThreadState state, object item) except -1
cdef int poll_cancellation() except -1


cdef inline ThreadState active_state():
    """This thread's state, or None if nothing watches it. A program with no tape open pays one branch."""
    if not active_threads:
        return None
    cdef ThreadState state = thread_state()
    return state if state.active else None


cdef inline bint is_intercepted(ThreadState state) noexcept:
    """Whether a handler or a callback must hear of every op. If not, a caller may run a kernel without the op."""
    return state is not None and (len(state.handlers) or len(state.callbacks))
