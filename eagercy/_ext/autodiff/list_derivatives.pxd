from cpython.ref cimport PyObject

from eagercy._ext.autodiff.node cimport Derivative
from eagercy._ext.dispatch.opdef cimport Op


cdef class ListDerivative(Derivative):
    cdef readonly object name
    cdef Op op

    # Fill in what to save, for one run of the op. Several outputs' shapes are already there.
    cdef int prepare(self, PyObject** args, Py_ssize_t n) except -1
