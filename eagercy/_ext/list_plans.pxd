from cpython.ref cimport PyObject

from eagercy._ext.nodes cimport Plan
from eagercy._ext.registry cimport Op


cdef class ListPlan(Plan):
    cdef readonly object name
    cdef Op op

    # Fill in what to save, for one run of the op. Several outputs' shapes are already there.
    cdef int prepare(self, PyObject** args, Py_ssize_t n) except -1
