from eagercy._ext.registry cimport Kernel


cdef class TensorKernel(Kernel):
    cdef object function


cdef class ArrayKernel(TensorKernel):
    pass


cdef Py_ssize_t python_op_calls
