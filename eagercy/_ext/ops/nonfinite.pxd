from cpython.ref cimport PyObject

from eagercy._ext.dispatch.opdef cimport Op
from eagercy._ext.value.tensor cimport Tensor

cdef bint is_finite(Tensor x) noexcept
cdef Tensor tensor_of(object array, int code)
cdef Tensor without_zero_terms(Op op, PyObject** args, Py_ssize_t n, int first, int second, Tensor plain)
