"""The derivative of a gamma draw in its shape parameter (Figurnov et al., 2018).

A draw `x` moves with `alpha` so that its quantile `P(alpha, x)` stays the same. So its slope is `-dP/dalpha` over the
density. Both have the factor `x ** alpha * exp(-x) / gamma(alpha)`, which is never computed.
"""

from cpython.ref cimport PyObject
from libc.math cimport NAN, fabs, isfinite, log, log1p

from eagercy._ext.dispatch.elementwise cimport THREADS, broadcast_shape, run_loop
from eagercy._ext.dispatch.opdef cimport Kernel, Op, find_definition
from eagercy._ext.kernels.native cimport MAX_RANK, Loop
from eagercy._ext.ops.common cimport ensure_dtype, has_shape
from eagercy._ext.value.dtype cimport FLOAT64
from eagercy._ext.value.storage cimport alias, new_tensor
from eagercy._ext.value.tensor cimport Tensor, shape_of

from eagercy.errors import InvalidArgumentError

cdef double TOLERANCE = 1e-15
cdef double LARGE_ALPHA = 1e5  # The sums take about sqrt(alpha) terms. From here on an expansion is as accurate.

cdef enum:
    MAX_TERMS = 10000


cdef double by_series(double alpha, double x, double next_digamma) noexcept nogil:
    """Differentiate the power series of P, term by term."""
    cdef double term = x / alpha, excess = next_digamma - log(x), total = term * excess
    cdef int k
    for k in range(1, MAX_TERMS):
        term *= x / (alpha + k)
        excess += 1 / (alpha + k)
        total += term * excess
        if term * (1 + fabs(excess)) <= TOLERANCE * fabs(total):
            break
    return total


cdef double by_fraction(double alpha, double x, double next_digamma) noexcept nogil:
    """Differentiate Lentz's evaluation of the continued fraction of 1 - P. A name with `_slope` is a derivative."""
    cdef double b = x + 1 - alpha, a, change
    cdef double c = b, c_slope = -1, d = 0, d_slope = 0
    cdef double fraction = b, log_slope = -1 / b
    cdef int k
    for k in range(1, MAX_TERMS):
        a, b = k * (alpha - k), b + 2
        d_slope, d = k * d + a * d_slope - 1, 1 / (b + a * d)
        d_slope *= -d * d
        c_slope, c = (k - a * c_slope / c) / c - 1, b + a / c
        change = c_slope / c + d_slope / d
        fraction, log_slope = fraction * (c * d), log_slope + change
        if fabs(c * d - 1) <= TOLERANCE and fabs(change) <= TOLERANCE:
            break
    return x / fraction * (log(x) - next_digamma + 1 / alpha - log_slope)


cdef double slope(double alpha, double x, double next_digamma) noexcept nogil:
    if not (alpha > 0 and x >= 0 and isfinite(alpha) and isfinite(x)):
        return NAN
    if x == 0:
        return 0
    cdef double offset = (x - alpha) / alpha
    if alpha >= LARGE_ALPHA and fabs(offset) < 0.1:
        return (x / alpha * log1p(offset) / offset if offset else 1) + (2 + offset) / (12 * alpha)
    return by_series(alpha, x, next_digamma) if x < alpha + 1 else by_fraction(alpha, x, next_digamma)


cdef void slope_loop(char** pointers, const Py_ssize_t* count, const Py_ssize_t* steps, void* data) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count[0]):
        (<double*>(pointers[3] + i * steps[3]))[0] = slope(
            (<double*>(pointers[0] + i * steps[0]))[0],
            (<double*>(pointers[1] + i * steps[1]))[0],
            (<double*>(pointers[2] + i * steps[2]))[0],
        )


cdef class Slope(Kernel):
    def double_loop(self):
        """Return, for machine code, where the inner loop is. It takes digamma(alpha + 1) as a third input."""
        return <size_t>slope_loop, 0

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor alpha = ensure_dtype(<Tensor>args[0], FLOAT64), x = ensure_dtype(<Tensor>args[1], FLOAT64)
        cdef Tensor shifted = new_tensor(FLOAT64, alpha.rank, alpha.dims)
        cdef PyObject* operands[4]
        cdef Py_ssize_t dims[MAX_RANK]
        cdef Py_ssize_t i
        for i in range(alpha.count):
            (<double*>shifted.data)[i] = (<double*>alpha.data)[i] + 1
        cdef Op digamma = find_definition("Digamma").default()
        operands[0] = <PyObject*>shifted
        next_digamma = digamma.kernel.run(digamma, operands, 1)
        cdef int rank = broadcast_shape(args, 2, dims)
        cdef Tensor out = new_tensor(FLOAT64, rank, dims)
        operands[0], operands[1] = <PyObject*>alpha, <PyObject*>x
        operands[2], operands[3] = <PyObject*>next_digamma, <PyObject*>out
        run_loop(<Loop>slope_loop, NULL, THREADS, operands, 3, 1)
        return ensure_dtype(out, (<Tensor>args[0]).code)


cdef class Reparameterize(Kernel):
    """Returns the draws, whose shape ends with that of `alpha`. The op is there for its rule."""

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor alpha = <Tensor>args[0], draws = <Tensor>args[1]
        if alpha.rank > draws.rank or not has_shape(alpha, alpha.rank, draws.dims + draws.rank - alpha.rank):
            raise InvalidArgumentError(f"The draws' shape {shape_of(draws)} must end with alpha's, {shape_of(alpha)}")
        return alias(draws)
