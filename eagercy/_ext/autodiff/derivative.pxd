cimport cython
from cpython.ref cimport PyObject

from eagercy._ext.autodiff.node cimport Derivative
from eagercy._ext.autodiff.routine cimport Routine
from eagercy._ext.dispatch.opdef cimport Op
from eagercy._ext.dispatch.recorder cimport UserRule


# A built-in rule, traced for one combination of dtypes, ranks and tracked inputs.
@cython.final
cdef class TracedDerivative(Derivative):
    cdef Routine routine
    cdef readonly object name


cdef Derivative derivative_for(Op op, UserRule user_rule, bint forward, const char* tracked, PyObject** args,
                               Py_ssize_t n, PyObject** outs, Py_ssize_t m)
