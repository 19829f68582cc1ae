# Whatever a user passes, to the flat tensors that dispatch takes.

from cpython.ref cimport PyObject

from eagercy._ext.dispatch.opdef cimport Op
from eagercy._ext.value.convert cimport Binding
from eagercy._ext.value.dtype cimport NO_DTYPE
from eagercy._ext.value.tensor cimport Tensor, VariableBase

cdef Tensor to_tensor(object value, int code, Binding binding)
cdef bint convertible(object value) except -1
cdef object call_uniform(Op op, PyObject** args, Py_ssize_t n)
cdef object call(Op op, PyObject** args, Py_ssize_t n)


cdef inline int operand_code(PyObject* value) noexcept:
    """The dtype that a tensor or variable has as an operand, or NO_DTYPE for anything else."""
    if type(<object>value) is Tensor:
        return (<Tensor>value).code
    return (<VariableBase>value).read_code if isinstance(<object>value, VariableBase) else NO_DTYPE
