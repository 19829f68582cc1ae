# A Capture is one run of a user's Python code under the recorders. It notes the ways by which a gradient could be lost.

cimport cython
from cpython.ref cimport PyObject

from eagercy._ext.value.tensor cimport Tensor, VariableBase

cdef enum CaptureKind:
    INLINE  # The recorders follow its ops, as in py_func.
    OPAQUE  # A rule stands for its ops, as in custom_gradient.
    DERIVATIVE  # It is a rule.
    TANGENT  # Forward mode's own work, which the bodies around it must not see.


@cython.final
cdef class Capture:
    cdef Capture parent
    cdef CaptureKind kind
    cdef unsigned long long start  # Tensors with a lower id are older than the body.
    cdef list inputs
    cdef dict variables  # By id: the trainable variables that an opaque body read.
    cdef dict captured  # By id: the older tensors, on some recorder, that its ops took.
    cdef object leak  # A Leak, once it has read a tracked value into Python or NumPy.

    cdef int close(self) except -1
    cdef object guard(self, object derivative, object name)


cdef Py_ssize_t open_captures

cdef Capture open_capture(CaptureKind kind, list inputs)
cdef int note_inputs(PyObject** args, Py_ssize_t n) except -1
cdef int note_variable(VariableBase variable) except -1
cdef bint note_read(Tensor tensor) except -1
