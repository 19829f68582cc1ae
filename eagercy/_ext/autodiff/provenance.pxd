from cpython.ref cimport PyObject

from eagercy._ext.autodiff.node cimport TapeNode

cdef Py_ssize_t watchers  # While there are none, nobody notes nodes or steps.

cdef int note_node(TapeNode* node) except -1
cdef int enter_step(TapeNode* node, PyObject* gradient) except -1
