"""The inverses of the error function and of the normal distribution function."""

from cpython.ref cimport PyObject
from libc.math cimport INFINITY, M_PI, M_SQRT2, NAN, copysign, erf, erfc, exp, fabs, log, sqrt

from eagercy._ext.dispatch.elementwise cimport THREADS, run_loop
from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.ops.common cimport ensure_dtype
from eagercy._ext.value.dtype cimport FLOAT64
from eagercy._ext.value.storage cimport new_tensor
from eagercy._ext.value.tensor cimport Tensor

ctypedef double (*Function)(double) noexcept nogil

cdef enum:
    MAX_STEPS = 12

cdef double SLOPE = 2 / sqrt(M_PI)


cdef double central(double x) noexcept nogil:
    """Solve erf(y) = x for |x| <= 1/2, by Newton's method."""
    cdef double step, y = x / SLOPE * (1 + M_PI / 12 * x * x)
    for _ in range(MAX_STEPS):
        step = (erf(y) - x) / (SLOPE * exp(-y * y))
        y -= step
        if fabs(step) <= 1e-9 * fabs(y):
            break
    return copysign(y, x)


cdef double tail(double q) noexcept nogil:
    """Solve erfc(y) = q for q <= 1/2, by Newton's method on the logarithms, which are nearly a parabola."""
    if not q > 0:
        return INFINITY if q == 0 else NAN
    cdef double value, step, target = log(q)
    cdef double y = sqrt(-target - 0.5 * log(1 - 2 * target))
    for _ in range(MAX_STEPS):
        value = erfc(y)
        if value == 0:
            break
        step = (log(value) - target) * exp(log(value) + y * y) / SLOPE
        y += step
        if fabs(step) <= 1e-9 * y:
            break
    return y


cdef double inverse_erf(double x) noexcept nogil:
    return central(x) if fabs(x) <= 0.5 else copysign(tail(1 - fabs(x)), x)


cdef double normal_quantile(double p) noexcept nogil:
    return M_SQRT2 * (-tail(2 * p) if p < 0.25 else inverse_erf(2 * p - 1))


cdef void evaluate(char** args, const Py_ssize_t* count, const Py_ssize_t* steps, void* function) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count[0]):
        (<double*>(args[1] + i * steps[1]))[0] = (<Function>function)((<double*>(args[0] + i * steps[0]))[0])


cdef class Quantile(Kernel):
    """Runs in float64: the quantile of the `normal` distribution, or else the inverse of erf."""

    cdef Function function

    def __cinit__(self, bint normal):
        self.function = normal_quantile if normal else inverse_erf

    def double_loop(self):
        """Return, for machine code, where the function and the data of the inner loop are."""
        return <size_t>evaluate, <size_t>self.function

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = ensure_dtype(<Tensor>args[0], FLOAT64), out = new_tensor(FLOAT64, x.rank, x.dims)
        cdef PyObject* operands[2]
        operands[0], operands[1] = <PyObject*>x, <PyObject*>out
        run_loop(evaluate, <void*>self.function, THREADS, operands, 1, 1)
        return ensure_dtype(out, (<Tensor>args[0]).code)
