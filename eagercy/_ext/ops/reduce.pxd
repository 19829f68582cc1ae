# A set of axes is a mask with one bit for each.

from cpython.ref cimport PyObject

from eagercy._ext.dispatch.elementwise cimport Elementwise
from eagercy._ext.dispatch.opdef cimport Op
from eagercy._ext.value.tensor cimport Tensor

cdef long long axis_mask(PyObject* axes, int rank) except -1
cdef int single_axis(Tensor axis, int rank) except -1
cdef int reduced_dims(Tensor x, long long mask, bint keep_dims, Py_ssize_t* dims) noexcept
cdef Tensor to_rows(Tensor x, long long mask)
cdef Tensor widened(Tensor x)
cdef Tensor run_binary(Elementwise kernel, Op op, Tensor a, Tensor b)
cdef Tensor reduce_to(int reduction, Tensor x, long long mask, bint keep_dims)
