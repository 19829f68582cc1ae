cimport cython


# Puts the arguments of equal calls into one spelling.
@cython.final
cdef class Parameters:
    cdef readonly tuple positional  # Names.
    cdef readonly tuple keyword_only
    cdef readonly dict defaults
    cdef Py_ssize_t positional_only
    cdef bint more_positional, more_keywords, lenient

    cpdef tuple bind(self, tuple args, dict kwargs)
    cdef tuple match(self, tuple args, dict kwargs)


cdef tuple key_of(tuple args, dict kwargs, list tensors, list objects, bint specs)
cpdef object fill(object template, list tensors)
