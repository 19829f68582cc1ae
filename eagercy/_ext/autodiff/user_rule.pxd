cimport cython
from cpython.ref cimport PyObject

from eagercy._ext.autodiff.node cimport Derivative
from eagercy._ext.dispatch.capture cimport Capture
from eagercy._ext.dispatch.recorder cimport UserRule
from eagercy._ext.value.tensor cimport Tensor


# A Python function that is called for each gradient, and whose results are checked.
@cython.final
cdef class CustomDerivative(Derivative):
    cdef readonly object name
    cdef readonly object function
    cdef readonly object forward  # `forward(tangents, outputs, inputs)`, or None to derive it from `function`.
    cdef readonly bint takes_values  # `function(grads, outputs, inputs)`, rather than `function(*grads)`.
    cdef bytes input_codes


cdef CustomDerivative custom_derivative(object name, object function, object forward, bint takes_values,
                                        PyObject** args, Py_ssize_t n, PyObject** outs, Py_ssize_t m)
cdef bytes codes_of(PyObject** tensors, Py_ssize_t count)
cdef tuple one_per_input(CustomDerivative derivative, object given, Py_ssize_t n)
cdef object checked_derivative(CustomDerivative derivative, str what, Py_ssize_t index, object value, int code,
                               object shape)
cpdef attach_rule(UserRule rule, list inputs, list outputs)
cpdef Tensor block(Tensor value, list sources, str message)
cdef object guard(Capture capture, object derivative, object name)
cdef object carrying_leak(object leak, object rule, list outputs)
