# Arithmetic on Taylor polynomials in two variables, which carries derivatives through a series or a continued fraction.

from libc.math cimport fabs

cdef enum:
    MAX_TERMS = 25

# The term of degree i in the first variable and j in the second is terms[i * columns + j]. Higher ones are dropped.
ctypedef struct AnyOrder:
    int rows, columns
    double terms[<int>MAX_TERMS]

# First derivatives are by far the commonest, and a small struct is several times quicker to pass.
ctypedef struct FirstOrder:
    int rows, columns
    double terms[2]

ctypedef fused Taylor:
    FirstOrder
    AnyOrder

# The state of Steed's algorithm for 1 / (b0 + a1 / (b1 + a2 / (b2 + ...))) is an array of three polynomials.
cdef enum:
    VALUE, STEP, RATIO


cdef inline Taylor linear(const Taylor* like, double value, double first, double second) noexcept nogil:
    """The polynomial with this value and these slopes, cut off where `like` is."""
    cdef Taylor out
    cdef int i
    out.rows, out.columns = like.rows, like.columns
    for i in range(out.rows * out.columns):
        out.terms[i] = 0
    out.terms[0] = value
    if out.rows > 1:
        out.terms[out.columns] = first
    if out.columns > 1:
        out.terms[1] = second
    return out


cdef inline Taylor add(Taylor p, Taylor q) noexcept nogil:
    cdef int i
    for i in range(p.rows * p.columns):
        p.terms[i] += q.terms[i]
    return p


cdef inline Taylor scale(Taylor p, double factor) noexcept nogil:
    cdef int i
    for i in range(p.rows * p.columns):
        p.terms[i] *= factor
    return p


cdef inline double product_term(const Taylor* p, const Taylor* q, int row, int column) noexcept nogil:
    cdef double total = 0
    cdef int i, j
    for i in range(row + 1):
        for j in range(column + 1):
            total += p.terms[i * p.columns + j] * q.terms[(row - i) * p.columns + column - j]
    return total


cdef inline Taylor multiply(Taylor p, Taylor q) noexcept nogil:
    cdef int i, j
    # A term depends on no higher one, so going down overwrites only those that are no longer needed.
    for i in reversed(range(p.rows)):
        for j in reversed(range(p.columns)):
            p.terms[i * p.columns + j] = product_term(&p, &q, i, j)
    return p


cdef inline Taylor divide(Taylor p, Taylor q) noexcept nogil:
    cdef double wanted
    cdef int i, j, at
    for i in range(p.rows):
        for j in range(p.columns):
            at = i * p.columns + j
            wanted, p.terms[at] = p.terms[at], 0
            p.terms[at] = (wanted - product_term(&p, &q, i, j)) / q.terms[0]
    return p


cdef inline Taylor exponential(Taylor p) noexcept nogil:
    """exp(p), for a polynomial whose value is 0."""
    cdef Taylor out = linear(&p, 1, 0, 0)
    cdef int k
    for k in reversed(range(1, p.rows + p.columns - 1)):
        out = scale(p if k == p.rows + p.columns - 2 else multiply(out, p), 1.0 / k)
        out.terms[0] = 1
    return out


cdef inline double factorial(int n) noexcept nogil:
    cdef double result = 1
    cdef int k
    for k in range(2, n + 1):
        result *= k
    return result


cdef inline double highest_derivative(Taylor p) noexcept nogil:
    return p.terms[p.rows * p.columns - 1] * factorial(p.rows - 1) * factorial(p.columns - 1)


cdef inline bint is_negligible(const Taylor* step, const Taylor* total) noexcept nogil:
    """Whether no term of `total` would change. The value alone may settle long before the derivatives do."""
    cdef int i
    for i in range(step.rows * step.columns):
        if fabs(step.terms[i]) > 1e-17 * fabs(total.terms[i]):
            return False
    return True


cdef inline void start_fraction(Taylor* fraction, Taylor b0) noexcept nogil:
    fraction[<int>VALUE] = fraction[<int>STEP] = fraction[<int>RATIO] = divide(linear(&b0, 1, 0, 0), b0)


cdef inline bint extend_fraction(Taylor* fraction, Taylor a, Taylor b) noexcept nogil:
    """Take in the next numerator and denominator, and return whether the value has converged."""
    cdef Taylor tail = multiply(a, fraction[<int>RATIO])
    fraction[<int>RATIO] = divide(linear(&b, 1, 0, 0), add(b, tail))
    fraction[<int>STEP] = scale(multiply(multiply(fraction[<int>STEP], tail), fraction[<int>RATIO]), -1)
    fraction[<int>VALUE] = add(fraction[<int>VALUE], fraction[<int>STEP])
    return is_negligible(&fraction[<int>STEP], &fraction[<int>VALUE])
