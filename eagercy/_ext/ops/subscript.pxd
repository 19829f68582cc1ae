from cpython.ref cimport PyObject

from eagercy._ext.dispatch.opdef cimport Op
from eagercy._ext.ops.slicing cimport Index, Masks

cdef int decode(PyObject** items, Py_ssize_t count, Index* index, list deferred) except -1
cdef Op slice_op(Masks masks)
