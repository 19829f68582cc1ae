"""The kernels of optimizer steps. Each maps a value, its slots and its gradient to the new value and slots."""

from cpython.ref cimport PyObject
from libc.math cimport pow, sqrt

from eagercy._ext.dispatch.elementwise cimport THREADS, run_loop
from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.kernels.native cimport lib
from eagercy._ext.ops.common cimport run_in_float32
from eagercy._ext.value.dtype cimport is_half
from eagercy._ext.value.storage cimport new_tensor
from eagercy._ext.value.tensor cimport Tensor, same_shape, shape_of

from eagercy.errors import InvalidArgumentError


cdef double scalar(PyObject* tensor) except? -1:
    if (<Tensor>tensor).rank != 0:
        raise InvalidArgumentError(f"A rate or step must be a scalar, not of shape {shape_of(<Tensor>tensor)}")
    return (<double*>(<Tensor>tensor).data)[0]


cdef list step(const char* loop, double* coefficients, PyObject** args, int outputs):
    cdef Tensor value = <Tensor>args[0]
    cdef PyObject* operands[7]
    cdef int i
    cdef list results = [new_tensor(value.code, value.rank, value.dims) for _ in range(outputs)]
    for i in range(outputs + 1):
        if not same_shape(value, <Tensor>args[i]):
            raise InvalidArgumentError(f"A value of shape {shape_of(value)} cannot be updated with a gradient or slot "
                                       f"of shape {shape_of(<Tensor>args[i])}")
        operands[i] = args[i]
    for i in range(outputs):
        operands[outputs + 1 + i] = <PyObject*>results[i]
    run_loop(lib.find_loop(loop, value.code), coefficients, THREADS, operands, outputs + 1, outputs)
    return results


cdef class SgdStep(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        if is_half((<Tensor>args[0]).code):
            return run_in_float32(self, op, args, n)
        cdef double rate = scalar(args[2])
        return step(b"sgd_step", &rate, args, 1)[0]


cdef class MomentumStep(Kernel):
    cdef double momentum
    cdef bint nesterov

    def __cinit__(self, momentum, nesterov):
        self.momentum, self.nesterov = momentum, nesterov

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        if is_half((<Tensor>args[0]).code):
            return run_in_float32(self, op, args, n)
        cdef double[3] coefficients = [scalar(args[3]), self.momentum, self.nesterov]
        return step(b"momentum_step", coefficients, args, 2)


cdef class AdamStep(Kernel):
    cdef double beta_1, beta_2, epsilon

    def __cinit__(self, beta_1, beta_2, epsilon):
        self.beta_1, self.beta_2, self.epsilon = beta_1, beta_2, epsilon

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        if is_half((<Tensor>args[0]).code):
            return run_in_float32(self, op, args, n)
        cdef double count = scalar(args[5])
        cdef double rate = scalar(args[4]) * sqrt(1 - pow(self.beta_2, count)) / (1 - pow(self.beta_1, count))
        cdef double[4] coefficients = [rate, self.beta_1, self.beta_2, self.epsilon]
        return step(b"adam_step", coefficients, args, 3)
