from cpython.ref cimport PyObject

from eagercy._ext.dispatch.opdef cimport Op
from eagercy._ext.value.tensor cimport Tensor

cdef bint is_weak_call(Op op, PyObject** args, Py_ssize_t n) noexcept
cdef Tensor run_double_loop(Op op, PyObject** args, Py_ssize_t n)
cdef Tensor narrowed(Tensor wide)
cdef int mark_proxies(object result) except -1
