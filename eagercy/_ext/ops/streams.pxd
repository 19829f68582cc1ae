cimport cython


@cython.final
cdef class SeededStreams:
    cdef readonly object global_seed
    cdef dict live
    cdef object table
    cdef Py_ssize_t stored

    cdef object generator(self, object seed)
    cdef object resume(self, object seed)
    cdef int store(self, object state) except -1
