from eagercy._ext.dispatch.opdef cimport Kernel
from eagercy._ext.value.tensor cimport Tensor


cdef class TensorKernel(Kernel):
    cdef object function


cdef class ArrayKernel(TensorKernel):
    pass


cdef Py_ssize_t python_op_calls

cdef object call_user(object function, tuple arguments, dict attrs, str name)
cdef object user_array(Tensor tensor)
cdef Tensor checked_result(object value, int code, bint strict, Py_ssize_t index, str name)
