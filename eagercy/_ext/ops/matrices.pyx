"""Kernels that move the elements of matrices: diagonals, bands and blocks."""

from cpython.ref cimport PyObject
from libc.string cimport memcpy

from eagercy._ext.dispatch.elementwise cimport Elementwise
from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.ops.common cimport copy_of, index_at, read_ints
from eagercy._ext.value.dtype cimport COMPLEX_KIND, INT64, itemsize, kind
from eagercy._ext.value.storage cimport alias, cast_data, new_zeros
from eagercy._ext.value.strides cimport copy_strided, gather_strided, product, row_major_strides
from eagercy._ext.value.tensor cimport Tensor, shape_of

import numpy as np

from eagercy.errors import InvalidArgumentError

cdef Elementwise CONJUGATE = Elementwise(np.conjugate)


cdef int check_matrix(Tensor x, bint square) except -1:
    if x.rank < 2 or square and rows(x) != columns(x):
        raise InvalidArgumentError(f"Expected {'square ' * square}matrices in the last two axes, but the shape is "
                                   f"{shape_of(x)}")
    return 0


cdef Tensor new_stack(Tensor like, int code, int core_rank, Py_ssize_t first, Py_ssize_t second):
    """Zeros with the batch axes of `like`, followed by `core_rank` of the two sizes."""
    cdef Py_ssize_t dims[MAX_RANK]
    memcpy(dims, like.dims, like.rank * sizeof(Py_ssize_t))
    dims[like.rank - 2], dims[like.rank - 1] = first, second
    return new_zeros(code, like.rank - 2 + core_rank, dims)


cdef Tensor new_identity(Tensor like, Py_ssize_t size):
    cdef Tensor out = new_stack(like, INT64, 2, size, size)
    cdef Py_ssize_t row
    for row in range(out.count // size if size else 0):
        (<long long*>out.data)[row * size + row % size] = 1
    return cast_data(out, like.code)


cdef Tensor conjugated(Tensor x):
    cdef PyObject* operand = <PyObject*>x
    return CONJUGATE.run(None, &operand, 1) if kind(x.code) == COMPLEX_KIND else x


cdef Tensor adjoint_of(Tensor x):
    cdef Py_ssize_t dims[MAX_RANK]
    cdef Py_ssize_t strides[MAX_RANK]
    cdef int last = x.rank - 1
    memcpy(dims, x.dims, x.rank * sizeof(Py_ssize_t))
    row_major_strides(x.code, x.rank, dims, strides)
    dims[last - 1], dims[last] = dims[last], dims[last - 1]
    strides[last - 1], strides[last] = strides[last], strides[last - 1]
    return conjugated(gather_strided(x.code, x.rank, dims, x.data, strides))


cdef Tensor banded(Tensor x, Py_ssize_t lower, Py_ssize_t upper):
    """Keep this many diagonals below and above the main one, or all for a negative count."""
    cdef Tensor out = new_zeros(x.code, x.rank, x.dims)
    cdef Py_ssize_t m = rows(x), n = columns(x), size = itemsize(x.code), row, start, stop
    lower, upper = m if lower < 0 else min(lower, m), n if upper < 0 else min(upper, n)
    for row in range(x.count // n if n else 0):
        start, stop = max(row % m - lower, 0), min(row % m + upper + 1, n)
        if start < stop:
            memcpy(out.data + (row * n + start) * size, x.data + (row * n + start) * size, (stop - start) * size)
    return out


cdef Tensor resized(Tensor x, int count, const Py_ssize_t* sizes):
    """Give the last `count` axes these sizes, by cutting their ends off or adding zeros there."""
    cdef Py_ssize_t dims[MAX_RANK]
    cdef Py_ssize_t source[MAX_RANK]
    cdef Py_ssize_t target[MAX_RANK]
    cdef bint same = True
    cdef int i
    for i in range(x.rank):
        dims[i] = x.dims[i] if i < x.rank - count else sizes[i - x.rank + count]
        same = same and dims[i] == x.dims[i]
    if same:
        return alias(x)
    cdef Tensor out = new_zeros(x.code, x.rank, dims)
    row_major_strides(x.code, x.rank, x.dims, source)
    row_major_strides(x.code, x.rank, dims, target)
    for i in range(x.rank):
        dims[i] = min(dims[i], x.dims[i])
    copy_strided(x.code, x.rank, dims, out.data, target, x.data, source)
    return out


cdef Py_ssize_t read_scalar(Tensor x, str what) except? -1:
    if x.count != 1:
        raise InvalidArgumentError(f"{what} must be one integer, not of shape {shape_of(x)}")
    return index_at(x, 0)


cdef Py_ssize_t diagonal_length(Tensor matrix, Py_ssize_t k) except -1:
    check_matrix(matrix, False)
    if not -rows(matrix) <= k <= columns(matrix):
        raise InvalidArgumentError(f"There is no diagonal {k} in shape {shape_of(matrix)}")
    return min(rows(matrix) + min(k, 0), columns(matrix) - max(k, 0))


cdef void copy_diagonal(Tensor matrix, Tensor diagonal, Py_ssize_t k, bint into_matrix) noexcept:
    if diagonal.count == 0:
        return
    cdef Py_ssize_t size = itemsize(matrix.code), n = columns(matrix)
    cdef Py_ssize_t[2] dims = [product(matrix.dims, 0, matrix.rank - 2), diagonal.dims[diagonal.rank - 1]]
    cdef Py_ssize_t[2] along = [rows(matrix) * n * size, (n + 1) * size]
    cdef Py_ssize_t[2] packed = [dims[1] * size, size]
    cdef char* start = matrix.data + (k if k >= 0 else -k * n) * size
    if into_matrix:
        copy_strided(matrix.code, 2, dims, start, along, diagonal.data, packed)
    else:
        copy_strided(matrix.code, 2, dims, diagonal.data, packed, start, along)


cdef class DiagPart(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        cdef Py_ssize_t k = read_scalar(<Tensor>args[1], "k") if n > 1 else 0, length = diagonal_length(x, k)
        cdef Tensor out = new_stack(x, x.code, 1, length, 0)
        copy_diagonal(x, out, k, False)
        return out


cdef class Diag(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        cdef Py_ssize_t dims[MAX_RANK + 1]
        cdef Py_ssize_t k = read_scalar(<Tensor>args[1], "k") if n > 1 else 0
        if x.rank == 0:
            raise InvalidArgumentError("The diagonal must have at least one axis, but is a scalar")
        if not -(1LL << 31) < k < (1LL << 31):
            raise InvalidArgumentError(f"No matrix with a diagonal {k} fits in memory")
        memcpy(dims, x.dims, x.rank * sizeof(Py_ssize_t))
        dims[x.rank - 1] += max(k, -k)
        dims[x.rank] = dims[x.rank - 1]
        cdef Tensor out = new_zeros(x.code, x.rank + 1, dims)
        copy_diagonal(out, x, k, True)
        return out


cdef class SetDiag(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0], diagonal = <Tensor>args[1]
        cdef Py_ssize_t k = read_scalar(<Tensor>args[2], "k") if n > 2 else 0, length = diagonal_length(x, k)
        cdef bint fits = diagonal.rank == x.rank - 1
        cdef int i
        for i in range(diagonal.rank if fits else 0):
            fits = fits and diagonal.dims[i] == (length if i == x.rank - 2 else x.dims[i])
        if not fits:
            raise InvalidArgumentError(f"Shape {shape_of(diagonal)} is not that of diagonal {k} in shape {shape_of(x)}")
        cdef Tensor out = copy_of(x)
        copy_diagonal(out, diagonal, k, True)
        return out


cdef class BandPart(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        check_matrix(<Tensor>args[0], False)
        return banded(<Tensor>args[0], read_scalar(<Tensor>args[1], "num_lower"),
                      read_scalar(<Tensor>args[2], "num_upper"))


cdef class CropOrPad(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        cdef Py_ssize_t sizes[MAX_RANK]
        cdef int count = read_ints(<Tensor>args[1], sizes, "sizes")
        if count > x.rank:
            raise InvalidArgumentError(f"There are {count} sizes for shape {shape_of(x)}")
        return resized(x, count, sizes)
