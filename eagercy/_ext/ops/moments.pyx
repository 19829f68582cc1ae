"""Norms and second moments. Each takes the plain way, and a careful one only where that shows a need."""

from cpython.ref cimport PyObject
from cython cimport floating
from libc.float cimport DBL_EPSILON, DBL_MIN, FLT_EPSILON, FLT_MIN
from libc.math cimport INFINITY, fabs, frexp, isfinite, ldexp

from eagercy._ext.dispatch.elementwise cimport Elementwise
from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.kernels.native cimport EC_MAX, EC_MEAN, EC_SUM, MAX_RANK
from eagercy._ext.ops.common cimport run_in_float32
from eagercy._ext.ops.nonfinite cimport is_finite
from eagercy._ext.ops.reduce cimport axis_mask, reduce_to, run_binary
from eagercy._ext.value.dtype cimport COMPLEX_KIND, FLOAT32, is_half, kind
from eagercy._ext.value.storage cimport reshaped
from eagercy._ext.value.strides cimport gather_strided, row_major_strides
from eagercy._ext.value.tensor cimport Tensor

import numpy as np

cdef Elementwise ABSOLUTE = Elementwise(np.absolute), SQUARE = Elementwise(np.square), SQRT = Elementwise(np.sqrt)
cdef Elementwise SUBTRACT = Elementwise(np.subtract), MULTIPLY = Elementwise(np.multiply)
cdef Elementwise DIVIDE = Elementwise(np.divide), SQUARED_DIFFERENCE = Elementwise(own="squared_difference")


cdef inline Tensor run_unary(Elementwise kernel, Tensor x):
    cdef PyObject* operand = <PyObject*>x
    return kernel.run(None, &operand, 1)


cdef bint in_range(const floating* totals, Py_ssize_t count) noexcept:
    """Whether no sum of squares overflowed, or is so small that squares which underflowed could matter."""
    cdef floating least = FLT_MIN * 2.0 ** 32 if floating is float else DBL_MIN * 2.0 ** 32
    cdef bint fits = True
    cdef Py_ssize_t i
    for i in range(count):
        fits &= (totals[i] >= least) & (totals[i] < INFINITY)
    return fits


cdef void round_to_powers_of_two(floating* x, Py_ssize_t count) noexcept:
    """Round down, so that dividing by each is exact. Zero, inf and NaN become 1."""
    cdef Py_ssize_t i
    cdef int exponent = 0
    for i in range(count):
        frexp(x[i], &exponent)
        x[i] = ldexp(1, exponent - 1) if x[i] != 0 and isfinite(x[i]) else 1


cdef Tensor scaled_root(int reduction, Tensor x, long long mask, bint keep_dims):
    cdef Tensor scales = reduce_to(EC_MAX, run_unary(ABSOLUTE, x), mask, True)
    if x.code == FLOAT32:
        round_to_powers_of_two(<float*>scales.data, scales.count)
    else:
        round_to_powers_of_two(<double*>scales.data, scales.count)
    cdef Tensor totals = reduce_to(reduction, run_unary(SQUARE, run_binary(DIVIDE, None, x, scales)), mask, keep_dims)
    return run_binary(MULTIPLY, None, run_unary(SQRT, totals), reshaped(scales, totals.rank, totals.dims))


cdef class RootOfSquares(Kernel):
    """The Euclidean norm or the root mean square, by the op's name."""

    cdef bint keep_dims
    cdef int reduction

    def __cinit__(self, keep_dims):
        self.keep_dims, self.reduction = keep_dims, -1

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        if is_half(x.code):
            return run_in_float32(self, op, args, n)
        if self.reduction < 0:
            self.reduction = EC_SUM if op._definition.name == "EuclideanNorm" else EC_MEAN
        cdef long long mask = axis_mask(args[1] if n > 1 else NULL, x.rank)
        if kind(x.code) == COMPLEX_KIND:
            x = run_unary(ABSOLUTE, x)
        cdef Tensor sums = reduce_to(self.reduction, run_unary(SQUARE, x), mask, self.keep_dims)
        if in_range(<float*>sums.data, sums.count) if x.code == FLOAT32 else in_range(<double*>sums.data, sums.count):
            return run_unary(SQRT, sums)
        return scaled_root(self.reduction, x, mask, self.keep_dims)


cdef bint prefer_close(floating* firsts, const floating* means, Py_ssize_t count) noexcept:
    """Replace each element by its mean unless only rounding sets them apart. Returns whether any stayed."""
    cdef floating tolerance = 32 * (FLT_EPSILON if floating is float else DBL_EPSILON)
    cdef bint any_close = False
    cdef Py_ssize_t i
    for i in range(count):
        if fabs(firsts[i] - means[i]) < tolerance * fabs(means[i]):
            any_close = True
        else:
            firsts[i] = means[i]
    return any_close


cdef Tensor careful_deviations(Tensor x, long long mask, Tensor means):
    """The distances from the means, or None if `x - means` will do.

    The rounding error of a mean would be all that is left of constant data. Measured from an element, that is zero.
    """
    cdef Py_ssize_t strides[MAX_RANK]
    if x.count == 0:
        return None
    row_major_strides(x.code, x.rank, x.dims, strides)
    cdef Tensor origins = gather_strided(x.code, x.rank, means.dims, x.data, strides)
    if not (prefer_close(<float*>origins.data, <float*>means.data, means.count) if x.code == FLOAT32 else
            prefer_close(<double*>origins.data, <double*>means.data, means.count)):
        return None
    x = run_binary(SUBTRACT, None, x, origins)
    return run_binary(SUBTRACT, None, x, reduce_to(EC_MEAN, x, mask, True))


cdef class Deviations(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        if is_half(x.code):
            return run_in_float32(self, op, args, n)
        cdef long long mask = axis_mask(args[1] if n > 1 else NULL, x.rank)
        cdef Tensor means = reduce_to(EC_MEAN, x, mask, True), deviations = careful_deviations(x, mask, means)
        return run_binary(SUBTRACT, None, x, means) if deviations is None else deviations


cdef class Variance(Kernel):
    """In two passes, so that a large mean costs no precision."""

    cdef bint keep_dims

    def __cinit__(self, keep_dims):
        self.keep_dims = keep_dims

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0], squares
        if is_half(x.code):
            return run_in_float32(self, op, args, n)
        cdef long long mask = axis_mask(args[1] if n > 1 else NULL, x.rank)
        cdef Tensor means = reduce_to(EC_MEAN, x, mask, True), deviations = careful_deviations(x, mask, means)
        if deviations is None:
            squares = run_binary(SQUARED_DIFFERENCE, None, x, means)
        else:
            squares = run_unary(SQUARE, deviations)
        cdef Tensor variance = reduce_to(EC_MEAN, squares, mask, self.keep_dims)
        if is_finite(variance):
            return variance
        if deviations is None:
            deviations = run_binary(SUBTRACT, None, x, means)
        return run_unary(SQUARE, scaled_root(EC_MEAN, deviations, mask, self.keep_dims))
