from cpython.ref cimport PyObject

from eagercy._ext.autodiff.node cimport Derivative
from eagercy._ext.dispatch.recorder cimport UserRule

cdef Derivative graph_derivative(UserRule rule, PyObject** outs, Py_ssize_t m)
