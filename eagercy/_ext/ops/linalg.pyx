"""Solvers and decompositions. They call the loops inside NumPy's linear algebra ufuncs, which call its LAPACK."""

from cpython.exc cimport PyErr_Occurred
from cpython.ref cimport PyObject
from libc.math cimport NAN

from eagercy._ext.dispatch.elementwise cimport find_ufunc_loop
from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.kernels.native cimport MAX_RANK, Loop, lib
from eagercy._ext.ops.common cimport copy_of, run_in_float32
from eagercy._ext.ops.matrices cimport (
    adjoint_of, banded, check_matrix, columns, conjugated, new_identity, new_stack, resized, rows,
)
from eagercy._ext.ops.nonfinite cimport is_finite, tensor_of
from eagercy._ext.value.dtype cimport (
    COMPLEX128, COMPLEX64, COMPLEX_KIND, FLOAT32, FLOAT64, is_half, itemsize, kind, real_code,
)
from eagercy._ext.value.storage cimport cast_data, new_tensor, new_zeros, reshaped
from eagercy._ext.value.strides cimport gather_strided, product, row_major_strides
from eagercy._ext.value.tensor cimport Tensor, array_view, byte_count, shape_of

import numpy as np
from numpy.linalg import _umath_linalg as lapack

from eagercy.errors import InternalError, InvalidArgumentError

cdef extern from "<fenv.h>" nogil:
    int FE_INVALID
    int feclearexcept(int flags)
    int fetestexcept(int flags)

cdef enum:
    NOGIL_ELEMENTS = 1 << 10
    BLOCK = 16  # Rows that a triangular solve finds by substitution, between matrix products.

ctypedef fused number:
    float
    double
    float complex
    double complex

cdef object SOLVE = lapack.solve, INVERSE = lapack.inv, CHOLESKY = lapack.cholesky_lo, MATMUL = np.matmul
cdef object DET = lapack.det, SLOGDET = lapack.slogdet, EIGH = lapack.eigh_lo, EIGVALSH = lapack.eigvalsh_lo
# NumPy 2.0 has one ufunc for tall matrices and one for wide ones, over the same loop.
cdef object SVD_VALUES, SVD_REDUCED, SVD_FULL, QR_RAW
if hasattr(lapack, "svd"):
    SVD_VALUES, SVD_REDUCED, SVD_FULL, QR_RAW = lapack.svd, lapack.svd_s, lapack.svd_f, lapack.qr_r_raw
else:
    SVD_VALUES, SVD_REDUCED, SVD_FULL, QR_RAW = lapack.svd_n, lapack.svd_n_s, lapack.svd_n_f, lapack.qr_r_raw_n


cdef Loop loop_of(object ufunc, int code, void** data) except NULL:
    cdef int[2] codes = [code, code]
    cdef int outputs[3]
    cdef Loop loop = NULL
    if not find_ufunc_loop(ufunc, codes, &loop, data, outputs):
        raise InternalError(f"NumPy {np.__version__} has no {ufunc.__name__} loop for this dtype")
    return loop


cdef int raise_pending() except -1:
    return -1 if PyErr_Occurred() != NULL else 0


cdef bint call_lapack(object ufunc, tuple operands, Py_ssize_t m, Py_ssize_t n) except -1:
    """Run a ufunc on inputs and then outputs that share their batch axes, and return whether it succeeded.

    `m` and `n` are the first two sizes in its signature. It is not run if there are no elements.
    """
    cdef Tensor operand, first = <Tensor>operands[0]
    if first.count == 0 or n == 0:
        return True
    cdef void* data
    cdef Loop loop = loop_of(ufunc, first.code, &data)
    cdef int i, batch_rank = first.rank - 2, used = len(operands)
    cdef Py_ssize_t[4] sizes = [product(first.dims, 0, batch_rank), m, n, min(m, n)]
    cdef Py_ssize_t steps[12]
    cdef char* pointers[4]
    for i in range(len(operands)):
        operand = <Tensor>operands[i]
        pointers[i], steps[i] = operand.data, byte_count(operand) // sizes[0]
        row_major_strides(operand.code, operand.rank - batch_rank, operand.dims + batch_rank, steps + used)
        used += operand.rank - batch_rank
    # The loops report a failure by this flag, and a lack of memory by an exception.
    if fetestexcept(FE_INVALID):
        feclearexcept(FE_INVALID)
    if first.count < NOGIL_ELEMENTS and n < NOGIL_ELEMENTS:
        loop(pointers, sizes, steps, data)
    else:
        with nogil:
            loop(pointers, sizes, steps, data)
    cdef bint failed = fetestexcept(FE_INVALID)
    raise_pending()
    return not failed


cdef inline double real_at(Tensor x, Py_ssize_t i) noexcept:
    """An element of the data, seen as real numbers."""
    return (<float*>x.data)[i] if real_code(x.code) == FLOAT32 else (<double*>x.data)[i]


cdef inline int real_count(Tensor x) noexcept:
    return 2 if kind(x.code) == COMPLEX_KIND else 1


cdef int check_finite(Tensor x) except -1:
    """LAPACK's iterations can run for ever, or end with a wrong finite result, on inf or NaN."""
    if not is_finite(x):
        raise InvalidArgumentError(f"The input, of shape {shape_of(x)}, contains inf or NaN")
    return 0


cdef object nan_matrices(Tensor a):
    """A mask of the matrices that hold a NaN, or None if all are finite."""
    return None if is_finite(a) else np.isnan(array_view(a)).any((-2, -1))


cdef Tensor set_aside(Tensor a, spoiled):
    """Put the identity in their place. LAPACK's search for a pivot can pass over a NaN, and then find none."""
    if spoiled is None:
        return a
    return tensor_of(np.where(spoiled[..., None, None], np.eye(rows(a)), array_view(a)), a.code)


cdef Tensor restore_nan(Tensor result, spoiled, int core_rank):
    if spoiled is None:
        return result
    return tensor_of(np.where(spoiled.reshape(spoiled.shape + (1,) * core_rank), NAN, array_view(result)), result.code)


cdef int check(bint success, Tensor x, str failure) except -1:
    if not success:
        raise InvalidArgumentError(f"{'The' if x.rank == 2 else 'A'} matrix in shape {shape_of(x)} {failure}")
    return 0


cdef Tensor with_batch(Tensor x, int rank, Py_ssize_t* dims):
    """Broadcast a stack's batch axes to those of `dims`, whose last two entries are overwritten."""
    cdef Py_ssize_t strides[MAX_RANK]
    cdef int i, extra = rank - x.rank
    dims[rank - 2], dims[rank - 1] = rows(x), columns(x)
    row_major_strides(x.code, x.rank, x.dims, strides + extra)
    cdef bint repeats = False
    for i in range(rank - 2):
        if i < extra or x.dims[i - extra] != dims[i]:
            strides[i] = 0
            repeats = repeats or dims[i] != 1
    return gather_strided(x.code, rank, dims, x.data, strides) if repeats else reshaped(x, rank, dims)


cdef tuple broadcast_system(Tensor a, Tensor b):
    """The matrices and right-hand sides, with the same batch axes."""
    cdef Py_ssize_t dims[MAX_RANK]
    cdef Py_ssize_t left, right
    cdef int i, rank = max(a.rank, b.rank)
    check_matrix(a, True)
    cdef bint fits = b.rank >= 2 and rows(b) == rows(a)
    for i in range(rank - 2 if fits else 0):
        left = a.dims[i - rank + a.rank] if i >= rank - a.rank else 1
        right = b.dims[i - rank + b.rank] if i >= rank - b.rank else 1
        fits = fits and (left == right or left == 1 or right == 1)
        dims[i] = right if left == 1 else left
    if not fits:
        raise InvalidArgumentError(f"Cannot solve matrices of shape {shape_of(a)} for right-hand sides of shape "
                                   f"{shape_of(b)}, which must be columns")
    return (a, b) if rank == 2 else (with_batch(a, rank, dims), with_batch(b, rank, dims))


cdef class Lapack(Kernel):
    """Checks that the first input holds matrices, and widens 16-bit floats."""

    cdef bint rectangular

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        if is_half((<Tensor>args[0]).code):
            return run_in_float32(self, op, args, n)
        check_matrix(<Tensor>args[0], not self.rectangular)
        return self.compute(<Tensor>args[0], <Tensor>args[n - 1])

    cdef object compute(self, Tensor a, Tensor b):
        raise NotImplementedError


cdef class Solve(Lapack):
    """With `zero_wins`, a right-hand side of zero has the solution zero even if the matrix is not finite."""

    cdef bint adjoint, zero_wins

    def __cinit__(self, adjoint, zero_wins=False):
        self.adjoint, self.zero_wins = adjoint, zero_wins

    cdef object compute(self, Tensor a, Tensor b):
        cdef Tensor left, right
        left, right = broadcast_system(adjoint_of(a) if self.adjoint else a, b)
        cdef Tensor out = new_tensor(a.code, right.rank, right.dims)
        spoiled = nan_matrices(left)
        left = set_aside(left, spoiled)
        check(call_lapack(SOLVE, (left, right, out), rows(a), columns(b)), a, "is singular, so not invertible")
        out = restore_nan(out, spoiled, 2)
        if spoiled is None or not self.zero_wins:
            return out
        return tensor_of(np.where(array_view(right).any(-2, keepdims=True), array_view(out), 0), a.code)


cdef class Inverse(Solve):
    cdef object compute(self, Tensor a, Tensor b):
        cdef Tensor out = new_tensor(a.code, a.rank, a.dims)
        spoiled = nan_matrices(a)
        a = set_aside(a, spoiled)
        check(call_lapack(INVERSE, (a, out), rows(a), rows(a)), a, "is singular, so not invertible")
        out = restore_nan(out, spoiled, 2)
        return adjoint_of(out) if self.adjoint else out


ctypedef struct Triangle:
    Py_ssize_t size, width  # The order of the matrix, and the number of right-hand sides.
    Py_ssize_t row_step, column_step  # In elements.
    bint lower, skips_zeros
    int code
    Loop matmul
    void* data


cdef bint substitute(Triangle* t, number* a, number* x, number* scratch) noexcept nogil:
    """Overwrite `x` with the solution, a block of rows at a time. Returns False for a zero on the diagonal."""
    cdef Py_ssize_t n = t.size, w = t.width, item = sizeof(number), done = 0, count, start, solved, step, i, j, c
    cdef Py_ssize_t[9] steps = [0, 0, 0, t.row_step * item, t.column_step * item, w * item, item, w * item, item]
    cdef Py_ssize_t sizes[4]
    cdef char* pointers[3]
    cdef number factor
    cdef bint skips_zeros = t.skips_zeros
    while done < n:
        count = n if t.skips_zeros else min(<Py_ssize_t>BLOCK, n - done)
        start = done if t.lower else n - done - count
        solved = 0 if t.lower else n - done  # The first of the rows that are done.
        if done:
            sizes[0], sizes[1], sizes[2], sizes[3] = 1, count, done, w
            pointers[0] = <char*>(a + start * t.row_step + solved * t.column_step)
            pointers[1], pointers[2] = <char*>(x + solved * w), <char*>scratch
            if not lib.gemm(t.code, count, w, done, pointers[0], steps[3], steps[4], pointers[1], steps[5], item,
                            pointers[2]):
                t.matmul(pointers, sizes, steps, t.data)
            for c in range(count * w):
                x[start * w + c] = x[start * w + c] - scratch[c]
        for step in range(count):
            i = start + (step if t.lower else count - 1 - step)
            for j in range(start if t.lower else i + 1, i if t.lower else start + count):
                factor = a[i * t.row_step + j * t.column_step]
                for c in range(w):
                    if not skips_zeros or factor != 0 and x[j * w + c] != 0:
                        x[i * w + c] = x[i * w + c] - factor * x[j * w + c]
            factor = a[i * (n + 1)]
            if factor == 0:
                return False
            for c in range(w):
                if not skips_zeros or x[i * w + c] != 0:
                    x[i * w + c] = x[i * w + c] / factor
        done += count
    return True


cdef bint substitute_all(Triangle* t, Py_ssize_t count, char* a, char* x, char* scratch) noexcept nogil:
    cdef bint nonsingular = True
    cdef int code = t.code
    while count and nonsingular:
        if code == FLOAT32:
            nonsingular = substitute(t, <float*>a, <float*>x, <float*>scratch)
        elif code == FLOAT64:
            nonsingular = substitute(t, <double*>a, <double*>x, <double*>scratch)
        elif code == COMPLEX64:
            nonsingular = substitute(t, <float complex*>a, <float complex*>x, <float complex*>scratch)
        else:
            nonsingular = substitute(t, <double complex*>a, <double complex*>x, <double complex*>scratch)
        a += t.size * t.size * itemsize(code)
        x += t.size * t.width * itemsize(code)
        count -= 1
    return nonsingular


cdef class TriangularSolve(Lapack):
    """NumPy has no triangular solver, so this is substitution around the matrix product.

    With `zero_wins`, zero times or over an inf or a NaN is zero.
    """

    cdef bint lower, adjoint, zero_wins

    def __cinit__(self, lower, adjoint, zero_wins):
        self.lower, self.adjoint, self.zero_wins = lower, adjoint, zero_wins

    cdef object compute(self, Tensor a, Tensor b):
        cdef Tensor out = self.solution(a, b, False)
        return self.solution(a, b, True) if self.zero_wins and not is_finite(out) else out

    cdef Tensor solution(self, Tensor a, Tensor b, bint skips_zeros):
        cdef Tensor left, right
        left, right = broadcast_system(conjugated(a) if self.adjoint else a, b)
        cdef Tensor out = copy_of(right), scratch = out
        if out.count == 0:
            return out
        cdef Py_ssize_t n = rows(a), scratch_size = BLOCK * columns(b), count = out.count // (n * columns(b))
        cdef Triangle t = Triangle(n, columns(b), 1 if self.adjoint else n, n if self.adjoint else 1,
                                   self.lower != self.adjoint, skips_zeros, a.code, NULL, NULL)
        cdef bint nonsingular
        if n > BLOCK:
            t.matmul, scratch = loop_of(MATMUL, a.code, &t.data), new_tensor(a.code, 1, &scratch_size)
        if out.count < NOGIL_ELEMENTS:
            nonsingular = substitute_all(&t, count, left.data, out.data, scratch.data)
        else:
            with nogil:
                nonsingular = substitute_all(&t, count, left.data, out.data, scratch.data)
        check(nonsingular, a, "has a zero on its diagonal, so it is singular and not invertible")
        return out


cdef class Cholesky(Lapack):
    cdef object compute(self, Tensor a, Tensor b):
        cdef Tensor out = new_tensor(a.code, a.rank, a.dims)
        cdef Py_ssize_t row, n = rows(a)
        cdef bint success = call_lapack(CHOLESKY, (a, out), n, n)
        # Some builds of LAPACK let a NaN pivot pass.
        for row in range(a.count // n if n else 0):
            success = success and real_at(out, (row * n + row % n) * real_count(out)) > 0
        check(success, a, "is not positive definite, so it has no Cholesky factor")
        return out


cdef Tensor ones_per_matrix(Tensor a):
    cdef Tensor ones = new_identity(a, 1)
    return reshaped(ones, a.rank - 2, a.dims)


cdef class Determinant(Lapack):
    cdef object compute(self, Tensor a, Tensor b):
        if a.count == 0:
            return ones_per_matrix(a)
        cdef Tensor out = new_stack(a, a.code, 0, 0, 0)
        spoiled = nan_matrices(a)
        a = set_aside(a, spoiled)
        call_lapack(DET, (a, out), rows(a), rows(a))
        return restore_nan(out, spoiled, 0)


cdef class LogDeterminant(Lapack):
    cdef object compute(self, Tensor a, Tensor b):
        cdef Tensor sign = new_stack(a, a.code, 0, 0, 0) if a.count else ones_per_matrix(a)
        cdef Tensor log = new_stack(a, real_code(a.code), 0, 0, 0)
        spoiled = nan_matrices(a)
        a = set_aside(a, spoiled)
        call_lapack(SLOGDET, (a, sign, log), rows(a), rows(a))
        return [restore_nan(sign, spoiled, 0), restore_nan(cast_data(log, a.code), spoiled, 0)]


cdef Tensor empty_vector(int code):
    """The placeholder for vectors that were not asked for."""
    cdef Py_ssize_t zero = 0
    return new_zeros(code, 1, &zero)


cdef class Eigh(Lapack):
    cdef bint vectors

    def __cinit__(self, compute_v):
        self.vectors = compute_v

    cdef object compute(self, Tensor a, Tensor b):
        cdef Py_ssize_t n = rows(a)
        cdef Tensor values = new_stack(a, real_code(a.code), 1, n, 0)
        cdef Tensor v = new_tensor(a.code, a.rank, a.dims) if self.vectors else empty_vector(a.code)
        check_finite(banded(a, -1, 0))
        check(call_lapack(EIGH, (a, values, v), n, n) if self.vectors else call_lapack(EIGVALSH, (a, values), n, n),
              a, "has eigenvalues that did not converge")
        return [cast_data(values, a.code), v]


cdef class Svd(Lapack):
    cdef bint vectors, full

    def __cinit__(self, compute_uv, full_matrices):
        self.vectors, self.full, self.rectangular = compute_uv, full_matrices, True

    cdef object compute(self, Tensor a, Tensor b):
        cdef Py_ssize_t m = rows(a), n = columns(a), k = min(m, n)
        cdef Tensor s = new_stack(a, real_code(a.code), 1, k, 0)
        cdef str failure = "has singular values that did not converge"
        check_finite(a)
        if not self.vectors:
            check(call_lapack(SVD_VALUES, (a, s), m, n), a, failure)
            return [s, empty_vector(a.code), empty_vector(a.code)]
        if self.full and k == 0:
            return [s, new_identity(a, m), new_identity(a, n)]
        cdef Tensor u = new_stack(a, a.code, 2, m, m if self.full else k)
        cdef Tensor vh = new_stack(a, a.code, 2, n if self.full else k, n)
        check(call_lapack(SVD_FULL if self.full else SVD_REDUCED, (a, u, s, vh), m, n), a, failure)
        return [s, u, adjoint_of(vh)]


cdef class Qr(Lapack):
    cdef bint full

    def __cinit__(self, full_matrices):
        self.full, self.rectangular = full_matrices, True

    cdef object compute(self, Tensor a, Tensor b):
        cdef Py_ssize_t m = rows(a), n = columns(a), k = min(m, n)
        cdef Py_ssize_t[2] sizes = [m if self.full else k, n]
        if self.full and k == 0:
            return [new_identity(a, m), copy_of(a)]
        # NumPy has these loops in double precision only. The first overwrites its input with the reflectors and R.
        cdef int code = COMPLEX128 if kind(a.code) == COMPLEX_KIND else FLOAT64
        cdef Tensor work = copy_of(a) if a.code == code else cast_data(a, code)
        cdef Tensor tau = new_stack(a, code, 1, k, 0), q = new_stack(a, code, 2, m, sizes[0])
        check(call_lapack(QR_RAW, (work, tau), m, n) and
              call_lapack(lapack.qr_complete if sizes[0] > k else lapack.qr_reduced, (work, tau, q), m, n),
              a, "could not be factored")
        return [cast_data(q, a.code), cast_data(banded(resized(work, 2, sizes), 0, -1), a.code)]
