cimport cython
from cpython.ref cimport PyObject

from eagercy._ext.autodiff.node cimport Derivative
from eagercy._ext.autodiff.routine cimport Routine
from eagercy._ext.dispatch.opdef cimport Op


# A built-in rule, traced for one combination of dtypes, ranks and tracked inputs.
@cython.final
cdef class TracedDerivative(Derivative):
    cdef Routine routine
    cdef readonly object name


# A Python function that is called for each gradient, and whose results are checked.
@cython.final
cdef class CustomDerivative(Derivative):
    cdef readonly object name
    cdef readonly object function
    cdef readonly object forward  # `forward(tangents, outputs, inputs)`, or None to derive it from `function`.
    cdef readonly bint takes_values  # `function(grads, outputs, inputs)`, rather than `function(*grads)`.
    cdef bytes input_codes


# An op that no gradient can cross.
@cython.final
cdef class Blocked(Derivative):
    cdef readonly str message
    cdef readonly object name


cdef Derivative derivative_for(Op op, bint forward, const char* tracked, PyObject** args, Py_ssize_t n,
                   PyObject** outs, Py_ssize_t m)
cdef CustomDerivative custom_derivative(object name, object function, object forward, bint takes_values,
                        PyObject** args, Py_ssize_t n, PyObject** outs, Py_ssize_t m)
cdef tuple one_per_input(CustomDerivative derivative, object given, Py_ssize_t n)
cdef object checked_derivative(CustomDerivative derivative, str what, Py_ssize_t index, object value, int code, object shape)
