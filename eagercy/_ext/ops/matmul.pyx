"""The matrix product: our own kernel where it is faster, and else the loop of NumPy's matmul, which is its BLAS."""

cimport cython
from cpython.ref cimport PyObject
from cython cimport floating
from libc.string cimport memset

from eagercy._ext.dispatch.elementwise cimport TypedLoop, find_ufunc_loop
from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.kernels.finite cimport has_finite_factors
from eagercy._ext.kernels.native cimport MAX_RANK, Loop, lib
from eagercy._ext.ops.common cimport run_in_float32
from eagercy._ext.ops.matrices cimport conjugated
from eagercy._ext.ops.nonfinite cimport is_finite, without_zero_terms
from eagercy._ext.value.dtype cimport DTYPES, FLOAT32, FLOAT64, is_half, is_inexact, itemsize
from eagercy._ext.value.storage cimport new_tensor
from eagercy._ext.value.strides cimport product
from eagercy._ext.value.tensor cimport Tensor, byte_count, shape_of

import numpy as np

from eagercy.errors import InternalError, InvalidArgumentError

cdef enum:
    NOGIL_WORK = 1 << 18
    WIDE = 32  # From this depth and width on, looking for zeros costs little beside the product.

ctypedef struct Matrix:
    char* data
    Py_ssize_t rows, columns, row_stride, column_stride
    int batch_rank
    Py_ssize_t batch_strides[MAX_RANK]  # Along the result's batch axes.

cdef TypedLoop loops[<int>DTYPES]
cdef Loop zero_mul_32 = lib.find_loop("zero_mul", FLOAT32)
cdef Loop zero_mul_64 = lib.find_loop("zero_mul", FLOAT64)


cdef inline void view_matrix(Matrix* matrix, Tensor x, bint transpose, bint is_right) noexcept:
    """A vector counts as a row on the left and as a column on the right."""
    matrix.data, matrix.batch_rank = x.data, max(x.rank - 2, 0)
    matrix.rows, matrix.columns = x.dims[x.rank - 2] if x.rank > 1 else 1, x.dims[x.rank - 1]
    matrix.row_stride, matrix.column_stride = matrix.columns * itemsize(x.code), itemsize(x.code)
    if (x.rank > 1 and transpose) or (x.rank == 1 and is_right):
        matrix.rows, matrix.columns = matrix.columns, matrix.rows
        matrix.row_stride, matrix.column_stride = matrix.column_stride, matrix.row_stride


cdef bint merge_batch(Matrix* matrix, Tensor x, int rank, Py_ssize_t* dims) noexcept:
    """Broadcast an operand's batch axes into `dims`, and return whether they fit."""
    cdef Py_ssize_t size, stride = matrix.rows * matrix.columns * itemsize(x.code)
    cdef int axis, own
    for axis in reversed(range(rank)):
        own = axis - rank + matrix.batch_rank
        size = x.dims[own] if own >= 0 else 1
        if size != 1 and dims[axis] != 1 and size != dims[axis]:
            return False
        dims[axis] = dims[axis] if size == 1 else size
        matrix.batch_strides[axis] = 0 if size == 1 else stride
        stride *= size
    return True


cdef void multiply(int code, Matrix* a, Matrix* b, char* out, int rank, const Py_ssize_t* dims) noexcept nogil:
    cdef Py_ssize_t size = itemsize(code), batch, rest
    cdef Py_ssize_t[4] counts = [1, a.rows, a.columns, b.columns]
    cdef Py_ssize_t[9] steps = [0, 0, 0, a.row_stride, a.column_stride, b.row_stride, b.column_stride,
                                b.columns * size, size]
    cdef char* pointers[3]
    cdef int axis
    for batch in range(product(dims, 0, rank)):
        pointers[0], pointers[1], pointers[2] = a.data, b.data, out + batch * a.rows * b.columns * size
        rest = batch
        for axis in reversed(range(rank)):
            pointers[0] += rest % dims[axis] * a.batch_strides[axis]
            pointers[1] += rest % dims[axis] * b.batch_strides[axis]
            rest //= dims[axis]
        if not lib.gemm(code, a.rows, b.columns, a.columns, pointers[0], a.row_stride, a.column_stride,
                        pointers[1], b.row_stride, b.column_stride, pointers[2]):
            loops[code].function(pointers, counts, steps, loops[code].data)


cdef bint scale_rows(const floating* x, Matrix* a, Matrix* b, floating* out) noexcept:
    """If each row of `a` has at most one element that is not zero, write the product in which zero wins.

    The gradients of a Jacobian's rows start so, as unit vectors. A dense `a` is found out at its second element.
    """
    cdef Loop zero_mul = zero_mul_32 if floating is float else zero_mul_64
    cdef Py_ssize_t[3] steps = [0, b.column_stride, sizeof(floating)]
    cdef Py_ssize_t i, found
    cdef char* pointers[3]
    for _ in range(a.rows):
        found = 0
        for i in range(1, a.columns):
            if x[i] != 0:
                if x[found] != 0:
                    return False
                found = i
        pointers[0], pointers[1], pointers[2] = <char*>(x + found), b.data + found * b.row_stride, <char*>out
        zero_mul(pointers, &b.columns, steps, NULL)
        x += a.columns
        out += b.columns
    return True


cdef int resolve(int code) except -1:
    cdef int[2] codes = [code, code]
    if not find_ufunc_loop(np.matmul, codes, &loops[code].function, &loops[code].data, &loops[code].output):
        raise InternalError(f"NumPy {np.__version__} has no matmul loop for this dtype")
    return 0


cdef inline bint is_unspoiled(Tensor out, Py_ssize_t rows, Py_ssize_t columns) noexcept:
    """Whether a stack of products shows that no factor holds an inf or a NaN."""
    if out.count == rows * columns and out.code == FLOAT32:
        return has_finite_factors(<float*>out.data, rows, columns)
    if out.count == rows * columns and out.code == FLOAT64:
        return has_finite_factors(<double*>out.data, rows, columns)
    return not is_inexact(out.code) or is_finite(out)


@cython.final
cdef class MatMul(Kernel):
    """Batch axes broadcast. With `vectors`, an operand of rank 1 is treated as NumPy's matmul treats it.

    With `zero_wins`, a term with a factor of zero is zero even if the other factor is inf or NaN.
    """

    cdef bint transpose_a, transpose_b, adjoint_a, adjoint_b, vectors, zero_wins

    def __cinit__(self, transpose_a, transpose_b, adjoint_a, adjoint_b, vectors, zero_wins):
        if transpose_a and adjoint_a or transpose_b and adjoint_b:
            raise InvalidArgumentError("An operand can be transposed or adjoint, but not both")
        self.transpose_a, self.transpose_b = transpose_a or adjoint_a, transpose_b or adjoint_b
        self.adjoint_a, self.adjoint_b, self.vectors, self.zero_wins = adjoint_a, adjoint_b, vectors, zero_wins

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0], y = <Tensor>args[1]
        cdef int code = x.code
        if x.rank != 2 or y.rank != 2 or code != FLOAT32 and code != FLOAT64:
            return self.run_any(op, args, n)
        # Two small real matrices are the usual case, and go straight to our own kernel.
        cdef bint flip_a = self.transpose_a, flip_b = self.transpose_b
        cdef Py_ssize_t size = itemsize(code), depth = x.dims[not flip_a]
        cdef Py_ssize_t[2] dims = [x.dims[flip_a], y.dims[not flip_b]]
        cdef Py_ssize_t[2] a = [x.dims[1] * size, size]
        cdef Py_ssize_t[2] b = [y.dims[1] * size, size]
        if depth != y.dims[flip_b] or not 0 < <double>x.count * dims[1] < NOGIL_WORK:
            return self.run_any(op, args, n)
        cdef Tensor out = new_tensor(code, 2, dims)
        if not lib.gemm(code, dims[0], dims[1], depth, x.data, a[flip_a], a[not flip_a], y.data, b[flip_b],
                        b[not flip_b], out.data):
            return self.run_any(op, args, n)
        if self.zero_wins and not is_unspoiled(out, dims[0], dims[1]):
            return without_zero_terms(op, args, n, 0, 1, out)
        return out

    cdef object run_any(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0], y = <Tensor>args[1]
        cdef Matrix a, b
        cdef Py_ssize_t dims[MAX_RANK]
        cdef int i, code = x.code
        if is_half(code):
            return run_in_float32(self, op, args, n)
        if min(x.rank, y.rank) < 2 - self.vectors:
            raise InvalidArgumentError(f"The operands need a rank of at least {2 - self.vectors}, but have the shapes "
                                       f"{shape_of(x)} and {shape_of(y)}")
        if self.adjoint_a:
            x = conjugated(x)
        if self.adjoint_b:
            y = conjugated(y)
        view_matrix(&a, x, self.transpose_a, False)
        view_matrix(&b, y, self.transpose_b, True)
        cdef int batch_rank = max(a.batch_rank, b.batch_rank), rank = batch_rank
        for i in range(batch_rank):
            dims[i] = 1
        if a.columns != b.rows or batch_rank and not (
            merge_batch(&a, x, batch_rank, dims) and merge_batch(&b, y, batch_rank, dims)
        ):
            raise InvalidArgumentError(f"Cannot multiply shape {shape_of(x)}{' transposed' * self.transpose_a} by "
                                       f"shape {shape_of(y)}{' transposed' * self.transpose_b}")
        if x.rank > 1:
            dims[rank] = a.rows
            rank += 1
        if y.rank > 1:
            dims[rank] = b.columns
            rank += 1
        cdef Tensor out = new_tensor(code, rank, dims)
        if out.count == 0 or a.columns == 0:
            memset(out.data, 0, byte_count(out))
            return out
        if batch_rank and b.batch_rank == 0 and not self.transpose_a:
            # A stack of matrices times one matrix is a single, taller product.
            a.rows, batch_rank = out.count // b.columns, 0
        if self.zero_wins and not batch_rank and not self.transpose_a and min(a.columns, b.columns) >= WIDE and (
            code == FLOAT32 and scale_rows(<float*>a.data, &a, &b, <float*>out.data)
            or code == FLOAT64 and scale_rows(<double*>a.data, &a, &b, <double*>out.data)
        ):
            return out
        if loops[code].function == NULL:
            resolve(code)
        if <double>out.count * a.columns < NOGIL_WORK:
            multiply(code, &a, &b, out.data, batch_rank, dims)
        else:
            with nogil:
                multiply(code, &a, &b, out.data, batch_rank, dims)
        if self.zero_wins and not is_unspoiled(out, a.rows, b.columns):
            return without_zero_terms(op, args, n, 0, 1, out)
        return out
