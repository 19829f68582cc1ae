"""Products in which zero wins over inf and NaN. A kernel comes here only if its plain result is not finite."""

from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from cython cimport floating
from libc.math cimport NAN

from eagercy._ext.dispatch.opdef cimport Op
from eagercy._ext.kernels.finite cimport strided_sum
from eagercy._ext.kernels.native cimport EC_SUM, lib
from eagercy._ext.ops.common cimport ensure_dtype
from eagercy._ext.value.convert cimport EXACT, from_data
from eagercy._ext.value.dtype cimport COMPLEX_KIND, FLOAT32, FLOAT64, NO_DTYPE, kind, real_code
from eagercy._ext.value.tensor cimport Tensor, array_view

import numpy as np

cdef enum:
    LONG = 64  # From this many numbers on, the vectorised sum is quicker.


cdef inline bint all_finite(const floating* x, Py_ssize_t count) noexcept:
    cdef floating total = NAN
    cdef Py_ssize_t i
    if count < LONG:
        total = strided_sum(x, count, 1)
    else:
        lib.reduce(EC_SUM, FLOAT32 if floating is float else FLOAT64, x, &total, 1, count, 1)
    for i in range(0 if total - total == 0 else count):
        if x[i] - x[i] != 0:
            return False
    return True


cdef bint is_finite(Tensor x) noexcept:
    """Whether a tensor of single or double precision, real or complex, holds no inf or NaN."""
    cdef Py_ssize_t count = x.count * (2 if kind(x.code) == COMPLEX_KIND else 1)
    return all_finite(<float*>x.data, count) if real_code(x.code) == FLOAT32 else all_finite(<double*>x.data, count)


cdef Tensor tensor_of(object array, int code):
    """Copy an array into a tensor of any dtype."""
    return ensure_dtype(from_data(np.asarray(array), NO_DTYPE, EXACT), code)


cdef object product_of(Op op, list operands, int first, int second, a, b, int code):
    operands[first], operands[second] = tensor_of(a, code), tensor_of(b, code)
    return array_view(<Tensor>op.kernel.run(op, PySequence_Fast_ITEMS(operands), len(operands)))


cdef Tensor without_zero_terms(Op op, PyObject** args, Py_ssize_t n, int first, int second, Tensor plain):
    """Redo an op whose result is sums of products of two operands' elements, leaving out those with a factor of zero.

    The op itself, run on indicators, counts the terms that are not finite. So this takes a few times its own time.
    """
    cdef list operands = [<object>args[i] for i in range(n)]
    cdef int code = plain.code
    a, b = array_view(ensure_dtype(operands[first], code)), array_view(ensure_dtype(operands[second], code))
    bad_a, bad_b = ~np.isfinite(a), ~np.isfinite(b)
    cdef bint spoils_a = bad_a.any(), spoils_b = bad_b.any()
    if not spoils_a and not spoils_b:
        return plain
    op = op._definition._prepare(**op._attrs | {"zero_wins": False})
    result = product_of(op, operands, first, second, np.where(bad_a, 0, a), np.where(bad_b, 0, b), code)
    count = product_of(op, operands, first, second, bad_a, b != 0, code) if spoils_a else 0
    count = count + product_of(op, operands, first, second, a != 0, bad_b, code) if spoils_b else count
    limit = np.nan
    if kind(code) != COMPLEX_KIND and (np.isinf(a).any() or np.isinf(b).any()) and count.any():
        # A sum is infinite if all those terms are infinities of one sign.
        sign_a, sign_b = np.where(a != a, 0, np.sign(a)), np.where(b != b, 0, np.sign(b))
        balance = product_of(op, operands, first, second, sign_a * bad_a, sign_b, code)
        balance = balance + product_of(op, operands, first, second, sign_a, sign_b * bad_b, code)
        limit = np.where(abs(balance) == count, np.copysign(np.inf, balance), np.nan)
    return tensor_of(np.where(count == 0, result, complex(limit, limit) if kind(code) == COMPLEX_KIND else limit), code)
