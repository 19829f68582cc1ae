# The one way through: compute (by a handler or the kernel), record, then tell the callbacks.
# Everything here takes flat tensors that already fit the op's declaration; operands.pxd gets them there.

from cpython.ref cimport PyObject

from eagercy._ext.dispatch.opdef cimport Op
from eagercy._ext.value.tensor cimport Tensor, VariableBase

cdef object apply(Op op, PyObject** args, Py_ssize_t n)
cdef object apply_list(Op op, list inputs)
cdef Tensor apply1(Op op, Tensor a)
cdef Tensor apply2(Op op, Tensor a, Tensor b)
cdef Tensor cast(Tensor tensor, int code)
cdef Tensor shape_tensor(Tensor tensor)
cdef Tensor filled(Tensor shape, int code, int value)
cdef Tensor ones_like(Tensor tensor)
cdef Tensor read_stored(VariableBase variable)
cdef Tensor read_variable(VariableBase variable)
