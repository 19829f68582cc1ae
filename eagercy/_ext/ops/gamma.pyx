"""Derivatives of the gamma, beta and zeta families that have no closed form, or whose closed form cancels.

Each evaluates a standard expansion (DLMF 8.7, 8.9, 8.17 and 25.11) on Taylor polynomials in the parameters.
"""

from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.math cimport INFINITY, M_PI, NAN, ceil, cos, exp, fabs, floor, fmod, isfinite, log, log1p, pow

from eagercy._ext.dispatch.elementwise cimport THREADS, broadcast_shape, run_loop
from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.kernels.native cimport MAX_RANK, Loop, lib
from eagercy._ext.ops.common cimport ensure_dtype
from eagercy._ext.ops.taylor cimport (
    MAX_TERMS, VALUE, AnyOrder, FirstOrder, Taylor, add, divide, exponential, extend_fraction, factorial,
    highest_derivative, is_negligible, linear, multiply, scale, start_fraction,
)
from eagercy._ext.value.dtype cimport COMPLEX128, FLOAT64
from eagercy._ext.value.storage cimport new_tensor
from eagercy._ext.value.tensor cimport Tensor

from eagercy.errors import InvalidArgumentError

cdef enum:
    # Near the mean of a huge shape an expansion is slow, and a fraction loses digits. Past these limits they give NaN.
    MAX_SERIES_STEPS = 1000000
    MAX_FRACTION_STEPS = 25000
    MAX_ZETA_TERMS = 200

# `orders` has one row more than the order of the derivative in the first parameter, and likewise its columns.
ctypedef double (*Formula)(const AnyOrder* orders, const double* inputs) noexcept nogil
ctypedef double (*FirstOrderFormula)(const FirstOrder* orders, const double* inputs) noexcept nogil

ctypedef struct Job:
    Formula formula
    FirstOrderFormula first_order  # The same formula on the smaller struct, or NULL.
    AnyOrder orders
    int inputs

cdef Loop LOG_GAMMA = lib.find_loop(b"lgamma", FLOAT64), POLYGAMMA = lib.find_loop(b"polygamma", FLOAT64)
# The Bernoulli numbers B(2), B(4), ...
cdef double[10] BERNOULLI = [
    1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730, 7.0 / 6, -3617.0 / 510, 43867.0 / 798,
    -174611.0 / 330,
]


cdef double polygamma(double order, double x) noexcept nogil:
    """Order -1 is the logarithm of the gamma function."""
    cdef double out
    cdef char* pointers[3]
    cdef Py_ssize_t[3] steps = [0, 0, 0]
    cdef Py_ssize_t count = 1
    pointers[0], pointers[1], pointers[2] = <char*>&order, <char*>&x, <char*>&out
    if order < 0:
        LOG_GAMMA(pointers + 1, &count, steps, NULL)
    else:
        POLYGAMMA(pointers, &count, steps, NULL)
    return out


cdef double polygamma_difference(int order, double x, double h) noexcept nogil:
    """polygamma(order, x + h) - polygamma(order, x). For a small step it sums the Taylor series at the midpoint."""
    if not fabs(h) < x / 64:
        return polygamma(order, x + h) - polygamma(order, x)
    cdef double term, total = 0, factor = h
    cdef int k
    for k in range(1, 40, 2):
        term = factor * polygamma(order + k, x + h / 2)
        if k > 1 and not (isfinite(term) and fabs(term) > 1e-17 * fabs(total)):
            break
        total += term
        factor *= h * h / (4 * (k + 1) * (k + 2))
    return total


cdef double log_poisson(double a, double x, int shift) noexcept nogil:
    """log(x^(a - shift) exp(-x) / gamma(a + 1)). Stirling's series keeps the large terms from cancelling."""
    if a < 15 or x == 0:
        return (0 if a == shift else (a - shift) * log(x)) - x - polygamma(-1, a + 1)
    cdef double z = 1 / (a * a), log_ratio = log1p((x - a) / a) if x > a / 2 else log(x / a)
    cdef double stirling = (1.0 / 12 - z * (1.0 / 360 - z * (1.0 / 1260 - z * (1.0 / 1680 - z / 1188)))) / a
    return a * log_ratio - (x - a) - stirling - log(2 * M_PI * a) / 2 - shift * log(x)


cdef Taylor log_gamma_change(const Taylor* orders, double a) noexcept nogil:
    """How the logarithm of the gamma function changes from `a`, when both variables are added to it."""
    cdef Taylor out = linear(orders, 0, 0, 0)
    cdef int i, j
    for i in range(out.rows):
        for j in range(1 if i == 0 else 0, out.columns):
            out.terms[i * out.columns + j] = polygamma(i + j - 1, a) / (factorial(i) * factorial(j))
    return out


cdef Taylor poisson_change(const Taylor* orders, double a, double x) noexcept nogil:
    """x^a / gamma(a + 1) as a function of `a`, divided by its value."""
    return exponential(add(linear(orders, 0, log(x), 0), scale(log_gamma_change(orders, a + 1), -1)))


cdef double gamma_density(const AnyOrder* orders, const double* inputs) noexcept nogil:
    cdef double a = inputs[0], x = inputs[1]
    if not (0 <= a < INFINITY and x >= 0):
        return NAN
    cdef double weight = exp(log_poisson(a, x, 1)) if x < INFINITY else 0
    if weight == 0:
        return 0
    return weight * highest_derivative(multiply(poisson_change(orders, a, x), linear(orders, a, 1, 0)))


cdef double incomplete_gamma(const Taylor* orders, const double* inputs) noexcept nogil:
    """A derivative of the regularized lower function, from whichever tail does not hold the mean."""
    cdef double a = inputs[0], x = inputs[1]
    if not (0 <= a < INFINITY and x >= 0):
        return NAN
    cdef long long k
    cdef double weight = exp(log_poisson(a, x, 0)) if x < INFINITY else 0
    if weight == 0:
        return 0
    cdef Taylor term = poisson_change(orders, a, x), total = term
    cdef Taylor fraction[3]
    if x < a + 1:
        for k in range(1, MAX_SERIES_STEPS):
            term = divide(scale(term, x), linear(orders, a + k, 1, 0))
            total = add(total, term)
            if is_negligible(&term, &total):
                return weight * highest_derivative(total)
        return NAN
    start_fraction(fraction, linear(orders, x - a + 1, -1, 0))
    for k in range(1, MAX_FRACTION_STEPS):
        if extend_fraction(fraction, linear(orders, k * (a - k), k, 0), linear(orders, x - a + 2 * k + 1, -1, 0)):
            term = multiply(term, linear(orders, a, 1, 0))
            return -weight * highest_derivative(multiply(term, fraction[<int>VALUE]))
    return NAN


cdef double binomial(double a, double b, double x, double y, int shift) noexcept nogil:
    """x^(a - shift) y^(b - shift) gamma(a + b + 1) / (gamma(a + 1) gamma(b + 1)), where y is 1 - x."""
    cdef double n = a + b
    return exp(log_poisson(a, n * x, shift) + log_poisson(b, n * y, shift) - log_poisson(n, n, 0) + 2 * shift * log(n))


cdef Taylor binomial_change(const Taylor* orders, double a, double b, double x, double y) noexcept nogil:
    """`binomial` times b / (a + b) as a function of `a` and `b`, divided by the value of `binomial`."""
    cdef Taylor exponent = log_gamma_change(orders, a + b + 1)
    cdef int i
    for i in range(1, orders.rows):
        exponent.terms[i * orders.columns] = polygamma_difference(i - 1, a + 1, b) / factorial(i)
    for i in range(1, orders.columns):
        exponent.terms[i] = polygamma_difference(i - 1, b + 1, a) / factorial(i)
    # Only the smaller of x and y is sure to be exact.
    exponent = add(exponent, linear(orders, 0, log(x) if x < y else log1p(-y), log1p(-x) if x < y else log(y)))
    return multiply(exponential(exponent), divide(linear(orders, b, 0, 1), linear(orders, a + b, 1, 1)))


cdef double beta_density(const AnyOrder* orders, const double* inputs) noexcept nogil:
    cdef double a = inputs[0], b = inputs[1], x = inputs[2]
    if not (a > 0 and b > 0 and a + b < INFINITY and 0 <= x <= 1):
        return NAN
    cdef double weight = binomial(a, b, x, 1 - x, 1)
    if weight == 0:
        return 0
    return weight * highest_derivative(multiply(binomial_change(orders, a, b, x, 1 - x), linear(orders, a, 1, 0)))


cdef double lower_beta_tail(const Taylor* orders, double a, double b, double x, double y) noexcept nogil:
    """The even part of the continued fraction, in the form of DiDonato and Morris, which holds for x near 1 too."""
    cdef long long k
    cdef double weight = binomial(a, b, x, y, 0)
    if weight == 0:
        return 0
    cdef Taylor distance = linear(orders, a * y - b * x + 1, y, -x), odd, even, numerator, denominator
    cdef Taylor fraction[3]
    start_fraction(fraction, divide(distance, linear(orders, a + 1, 1, 0)))
    for k in range(1, MAX_FRACTION_STEPS):
        odd = linear(orders, a + (2 * k - 1), 1, 0)
        even = divide(linear(orders, k * x * (b - k), 0, k * x), odd)
        numerator = multiply(even, divide(linear(orders, x * (a + b + (k - 1)), x, x), odd))
        if k > 1:  # The first numerator's factor, which is a, has been taken out of the fraction.
            numerator = multiply(numerator, linear(orders, a + (k - 1), 1, 0))
        denominator = multiply(add(distance, linear(orders, k * (1 + y), 0, 0)),
                               divide(linear(orders, a + k, 1, 0), linear(orders, a + (2 * k + 1), 1, 0)))
        if extend_fraction(fraction, numerator, add(denominator, add(even, linear(orders, k, 0, 0)))):
            return weight * highest_derivative(multiply(binomial_change(orders, a, b, x, y), fraction[<int>VALUE]))
    return NAN


cdef double incomplete_beta(const Taylor* orders, const double* inputs) noexcept nogil:
    cdef double a = inputs[0], b = inputs[1], x = inputs[2]
    if not (a > 0 and b > 0 and a + b < INFINITY and 0 <= x <= 1):
        return NAN
    if x * (b + 1) < (1 - x) * (a + 1):
        return lower_beta_tail(orders, a, b, x, 1 - x)
    cdef Taylor swapped
    swapped.rows, swapped.columns = orders.columns, orders.rows
    return -lower_beta_tail(&swapped, b, a, 1 - x, x)


cdef Taylor inverse_power(const Taylor* orders, double base, double s) noexcept nogil:
    return scale(exponential(linear(orders, 0, -log(base), 0)), pow(base, -s))


cdef Taylor hurwitz_zeta(const Taylor* orders, double s, double q) noexcept nogil:
    """The first terms, and Euler-Maclaurin's formula for the rest, unless those have become negligible."""
    cdef int k, count = <int>min(max(ceil(s + 20 - q), 0), <double>MAX_ZETA_TERMS)
    cdef double y = q + count
    cdef Taylor factor, total = linear(orders, 0, 0, 0)
    if count < MAX_ZETA_TERMS:
        total = add(linear(orders, 0.5, 0, 0), divide(linear(orders, y, 0, 0), linear(orders, s - 1, 1, 0)))
        factor = linear(orders, s / (2 * y), 1 / (2 * y), 0)
        for k in range(1, 11):
            total = add(total, scale(factor, BERNOULLI[k - 1]))
            factor = multiply(factor, multiply(linear(orders, s + 2 * k - 1, 1, 0), linear(orders, s + 2 * k, 1, 0)))
            factor = scale(factor, 1 / ((2 * k + 1) * (2 * k + 2) * y * y))
        total = multiply(total, inverse_power(orders, y, s))
    for k in reversed(range(count)):
        total = add(total, inverse_power(orders, q + k, s))
    return total


cdef double zeta(const Taylor* orders, const double* inputs) noexcept nogil:
    cdef double s = inputs[0], q = inputs[1], t = 1 - s
    if not (q > 0 and isfinite(s)):
        return 0 if s == INFINITY and q >= 1 else NAN
    if s >= -1:
        return highest_derivative(hurwitz_zeta(orders, s, q))
    if q != 1:
        return NAN
    # Here the terms would cancel, so use zeta(1 - t) = 2 (2 pi)^-t gamma(t) cos(pi t / 2) zeta(t).
    cdef Taylor cosine = linear(orders, 0, 0, 0)
    cdef int k
    for k in range(orders.rows):
        cosine.terms[k] = cos(M_PI / 2 * (fmod(t, 4) + k)) * pow(M_PI / 2, k) / factorial(k)
    cdef Taylor growth = exponential(add(log_gamma_change(orders, t), linear(orders, 0, -log(2 * M_PI), 0)))
    cdef double size = (2 if orders.rows % 2 else -2) * exp(polygamma(-1, t) - t * log(2 * M_PI))
    return size * highest_derivative(multiply(multiply(growth, cosine), hurwitz_zeta(orders, t, 1)))


cdef double complex inverse_integer_power(double complex z, int s) noexcept nogil:
    cdef double complex result = 1, inverse = 1 / z
    for _ in range(s):
        result *= inverse
    return result


cdef double complex complex_zeta(int s, double complex q) noexcept nogil:
    """Hurwitz's zeta function, for a whole `s` from 2 up."""
    cdef double complex near = q - floor(q.real), y = q + (s + 20), factor = s / (2 * y), total = 0.5 + y / (s - 1)
    cdef int k
    if q.real < 0:
        # The terms left of zero are a difference of two sums to the right of it.
        return complex_zeta(s, near) + (-1 if s % 2 else 1) * (complex_zeta(s, 1 - near) - complex_zeta(s, 1 - q))
    for k in range(1, 11):
        total += BERNOULLI[k - 1] * factor
        factor *= (s + 2 * k - 1) * (s + 2 * k) / ((2 * k + 1) * (2 * k + 2) * y * y)
    total *= inverse_integer_power(y, s)
    for k in reversed(range(s + 20)):
        total += inverse_integer_power(q + k, s)
    return total


cdef double log_gamma_difference(const AnyOrder* orders, const double* inputs) noexcept nogil:
    return polygamma_difference(orders.rows - 2, inputs[0], inputs[1])


cdef void evaluate(char** args, const Py_ssize_t* count, const Py_ssize_t* steps, void* data) noexcept nogil:
    cdef Job* job = <Job*>data
    cdef double inputs[3]
    cdef Py_ssize_t i, j
    cdef FirstOrder small
    small.rows, small.columns = job.orders.rows, job.orders.columns
    cdef bint is_small = job.first_order != NULL and small.rows * small.columns <= 2
    for i in range(count[0]):
        for j in range(job.inputs):
            inputs[j] = (<double*>(args[j] + i * steps[j]))[0]
        (<double*>(args[job.inputs] + i * steps[job.inputs]))[0] = (
            job.first_order(&small, inputs) if is_small else job.formula(&job.orders, inputs)
        )


cdef class ParameterDerivative(Kernel):
    """Runs a formula in float64. The attributes are the orders of the derivative in the first two inputs."""

    cdef Job job

    def __cinit__(self, order, order_b=0):
        if min(order, order_b) < 0 or (order + 1) * (order_b + 1) > MAX_TERMS:
            raise InvalidArgumentError(f"There is no derivative of the orders {order} and {order_b}: neither may be "
                                       f"negative, and (order + 1) * (order_b + 1) may be at most {MAX_TERMS}")
        self.job.orders.rows, self.job.orders.columns = order + 1, order_b + 1

    def double_loop(self):
        """Return, for machine code, where the function and the data of the inner loop are."""
        return <size_t>evaluate, <size_t>&self.job

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Py_ssize_t dims[MAX_RANK]
        cdef Tensor out = new_tensor(FLOAT64, broadcast_shape(args, n, dims), dims)
        cdef list operands = [ensure_dtype(<Tensor>args[i], FLOAT64) for i in range(n)] + [out]
        run_loop(evaluate, &self.job, THREADS, PySequence_Fast_ITEMS(operands), n, 1)
        return ensure_dtype(out, (<Tensor>args[0]).code)


cdef class LogGammaDifference(ParameterDerivative):
    def __cinit__(self, order):
        self.job.formula, self.job.inputs = log_gamma_difference, 2


cdef class GammaDensity(ParameterDerivative):
    def __cinit__(self, order):
        self.job.formula, self.job.inputs = gamma_density, 2


cdef class IncompleteGamma(ParameterDerivative):
    def __cinit__(self, order):
        if order == 0:
            raise InvalidArgumentError("The order must be positive; order 0 is Igamma")
        self.job.formula, self.job.inputs = incomplete_gamma[AnyOrder], 2
        self.job.first_order = incomplete_gamma[FirstOrder]


cdef class BetaDensity(ParameterDerivative):
    def __cinit__(self, order, order_b):
        self.job.formula, self.job.inputs = beta_density, 3


cdef class IncompleteBeta(ParameterDerivative):
    def __cinit__(self, order, order_b):
        if order == order_b == 0:
            raise InvalidArgumentError("One of the orders must be positive; order 0 is Betainc")
        self.job.formula, self.job.inputs = incomplete_beta[AnyOrder], 3
        self.job.first_order = incomplete_beta[FirstOrder]


cdef class Zeta(ParameterDerivative):
    def __cinit__(self, order):
        self.job.formula, self.job.inputs = zeta[AnyOrder], 2
        self.job.first_order = zeta[FirstOrder]


cdef class ComplexPolygamma(Kernel):
    cdef int order

    def __cinit__(self, order):
        if not 0 < order <= 170:
            raise InvalidArgumentError(f"The order must be from 1 to 170, not {order}")
        self.order = order

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor z = ensure_dtype(<Tensor>args[0], COMPLEX128), out = new_tensor(COMPLEX128, z.rank, z.dims)
        cdef double factor = factorial(self.order) * (1 if self.order % 2 else -1)
        cdef Py_ssize_t i
        with nogil:
            for i in range(z.count):
                (<double complex*>out.data)[i] = factor * complex_zeta(self.order + 1, (<double complex*>z.data)[i])
        return ensure_dtype(out, (<Tensor>args[0]).code)
