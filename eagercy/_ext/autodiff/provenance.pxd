# What op callbacks may ask beyond their arguments: when the op ran, and which forward op a backward one serves.

from cpython.ref cimport PyObject

from eagercy._ext.autodiff.node cimport TapeNode

cdef Py_ssize_t watchers  # While there are none, nobody notes nodes or steps.

cdef long long now() except? -1
cdef void note_span(long long began, long long ended) noexcept
cdef int note_node(TapeNode* node) except -1
cdef int enter_step(TapeNode* node, PyObject* gradient) except -1
cdef int leave_steps(object outer) except -1
cpdef object current_step()
