# Whatever a user passes, to the flat tensors that dispatch takes.

from cpython.ref cimport PyObject

from eagercy._ext.dispatch.opdef cimport Op
from eagercy._ext.value.convert cimport Binding
from eagercy._ext.value.tensor cimport Tensor

cdef Py_ssize_t slow_conversions

cdef Tensor to_tensor(object value, int code, Binding binding)
cdef bint convertible(object value) except -1
cdef object call_uniform(Op op, PyObject** args, Py_ssize_t n)
cdef object call(Op op, PyObject** args, Py_ssize_t n)
