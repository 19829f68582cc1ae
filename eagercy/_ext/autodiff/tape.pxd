from eagercy._ext.autodiff.node cimport NodeOwner


cdef class GradientTape(NodeOwner):
    cdef Py_ssize_t widest  # The most elements in the first output of an op that it has recorded.
    cdef bint persistent
    cdef bint automatic
    cdef bint spent
    cdef bint entered  # It is inside its `with` block, though perhaps paused or spent.
    cdef int pauses
    cdef list variables
    cdef dict cuts  # For `explain`: the names of the ops that took a tracked value and gave no tracked result.
    cdef tuple last_answer  # For `explain`: what the last sweep knew of the sources that got no gradient.
    cdef dict __dict__
    cdef object __weakref__

    cdef int start(self) except -1
    cdef void stop(self) noexcept


cdef bint wants_zeros(object unconnected_gradients) except -1
