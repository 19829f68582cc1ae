# Quick tests for inf and NaN in raw memory.

from cython cimport floating


cdef inline bint all_finite(const floating* x, Py_ssize_t count, Py_ssize_t step) noexcept nogil:
    cdef bint finite = True
    cdef Py_ssize_t i
    for i in range(count):
        finite &= x[i * step] - x[i * step] == 0
    return finite


cdef inline bint has_finite_factors(const floating* product, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    """Whether a matrix product, which is not empty, shows that its factors hold no inf or NaN.

    One would spoil a whole row or column. So this reads the diagonal, and then goes on along the last row or column.
    """
    cdef Py_ssize_t last = min(rows, columns) - 1
    if not all_finite(product, last, columns + 1):
        return False
    return all_finite(product + last * (columns + 1), max(rows, columns) - last, columns if rows > columns else 1)
