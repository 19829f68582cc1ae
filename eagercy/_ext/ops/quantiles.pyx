"""The inverses of the error function and of the normal distribution function."""

cimport numpy as cnp
from libc.math cimport INFINITY, M_PI, M_SQRT2, NAN, copysign, erf, erfc, exp, fabs, log, sqrt

import numpy as np

cnp.import_array()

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


cdef object map_elements(Function function, x):
    cdef cnp.ndarray result = np.array(x, np.float64, order="C")
    cdef double* values = <double*>result.data
    cdef Py_ssize_t i, count = cnp.PyArray_SIZE(result)
    with nogil:
        for i in range(count):
            values[i] = function(values[i])
    return result.astype(x.dtype, copy=False)


def erfinv(x):
    """The kernel of Erfinv."""
    return map_elements(inverse_erf, x)


def ndtri(x):
    """The kernel of Ndtri."""
    return map_elements(normal_quantile, x)
