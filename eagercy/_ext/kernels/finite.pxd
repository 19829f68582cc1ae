# Quick tests for inf and NaN in raw memory. They look at a sum, so an overflow counts as one too.

from cython cimport floating


cdef inline floating strided_sum(const floating* x, Py_ssize_t count, Py_ssize_t step) noexcept nogil:
    cdef floating a = 0, b = 0, c = 0, d = 0
    cdef Py_ssize_t at = 0
    while count >= 4:
        a, b, c, d = a + x[at], b + x[at + step], c + x[at + 2 * step], d + x[at + 3 * step]
        count, at = count - 4, at + 4 * step
    while count:
        a += x[at]
        count, at = count - 1, at + step
    return (a + b) + (c + d)


cdef inline bint has_finite_factors(const floating* product, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    """Whether a matrix product, which is not empty, shows that its factors hold no inf or NaN.

    One would spoil a whole row or column. So this reads the diagonal, and then goes on along the last row or column.
    """
    cdef floating total
    if rows == 1 or columns == 1:
        total = strided_sum(product, rows * columns, 1)
    else:
        total = strided_sum(product, min(rows, columns), columns + 1)
        if rows > columns:
            total += strided_sum(product + columns * (columns + 1) - 1, rows - columns, columns)
        elif rows < columns:
            total += strided_sum(product + (rows - 1) * columns + rows, columns - rows, 1)
    return total - total == 0
