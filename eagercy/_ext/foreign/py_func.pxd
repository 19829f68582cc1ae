from eagercy._ext.dispatch.opdef cimport Kernel
from eagercy._ext.value.tensor cimport Tensor


cdef class ForeignKernel(Kernel):
    pass


cdef class TensorKernel(ForeignKernel):
    cdef object function


cdef class ArrayKernel(TensorKernel):
    pass


cdef object call_user(object function, tuple arguments, dict attrs, str name)
cdef object user_array(Tensor tensor)
cdef Tensor checked_result(object value, int code, bint strict, Py_ssize_t index, str name)
cdef object block_rebuilt(object leak, object result, object function, str what)
