# A Capture is one run of a user's Python code under the recorders. It notes the ways by which a gradient could be lost.

cimport cython
from cpython.ref cimport PyObject

from eagercy._ext.dispatch.thread cimport ThreadState, active_threads
from eagercy._ext.value.convert cimport Binding, from_data
from eagercy._ext.value.tensor cimport Tensor, VariableBase

cdef enum CaptureKind:
    INLINE  # The recorders follow its ops, as in py_func.
    OPAQUE  # A rule stands for its ops, as in custom_gradient.
    KERNEL  # The same, and the recorders are suspended.
    DERIVATIVE  # It is a rule.
    TANGENT  # Forward mode's own work, which the captures around it must not see.


@cython.final
cdef class Capture:
    cdef Capture parent
    cdef bint parent_capturing
    cdef CaptureKind kind
    cdef unsigned long long start  # Tensors with a lower id are from outside.
    cdef list inputs
    cdef dict variables  # By id: the trainable variables that opaque code or a kernel read.
    cdef dict captured  # By id: the tensors from outside, on some recorder, that it used.
    cdef object leak  # A Leak, once it has read a tracked value into Python or NumPy.

    cdef int close(self) except -1


cdef Capture open_capture(CaptureKind kind, list inputs)
cdef int note_inputs(ThreadState state, PyObject** args, Py_ssize_t n) except -1
cdef int note_variable(ThreadState state, VariableBase variable) except -1
cdef int note_read(ThreadState state, Tensor tensor) except -1
cdef int note_conversion(object value, Tensor tensor) except -1


cdef inline bint has_rule(ThreadState state) noexcept:
    """Whether a rule answers for what the running code does with a tracked value. There must be a capture."""
    return (<Capture>state.capture).kind != INLINE or state.capturing


cdef inline Tensor convert_data(object value, int code, Binding binding):
    """`from_data` for a user's data, which may have been computed from a value that left the recorders."""
    cdef Tensor tensor = from_data(value, code, binding)
    if active_threads and tensor is not None:
        note_conversion(value, tensor)
    return tensor
