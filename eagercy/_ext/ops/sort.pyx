"""Kernels that order elements, and move them by the positions found. NaN counts as the largest value."""

cimport numpy as cnp
from cpython.ref cimport PyObject
from cython cimport floating
from libc.stdint cimport int64_t, uint64_t

from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.ops.common cimport ensure_dtype, index_at, read_ints, run_in_float32
from eagercy._ext.ops.indices cimport unshared
from eagercy._ext.ops.reduce cimport single_axis, widened
from eagercy._ext.value.convert cimport adopt_array
from eagercy._ext.value.dtype cimport FLOAT32, FLOAT64, INT32, INT64, code_of, is_half
from eagercy._ext.value.storage cimport cast_data, new_tensor, new_zeros
from eagercy._ext.value.strides cimport NOGIL_COUNT, product
from eagercy._ext.value.tensor cimport Tensor, array_view, same_shape, shape_of

import numpy as np

from eagercy.errors import InvalidArgumentError, _BadIndexError

cnp.import_array()

ctypedef fused ordered:
    int64_t
    uint64_t
    float
    double


cdef Tensor as_index_dtype(Tensor wide, int code, Py_ssize_t limit):
    if code == INT32 and limit >> 31:
        raise InvalidArgumentError(f"Positions up to {limit} do not fit in int32")
    return ensure_dtype(wide, code)


cdef object flipped(array, int axis):
    return array[(slice(None),) * axis + (slice(None, None, -1),)]


cdef class Sort(Kernel):
    cdef bint descending

    def __cinit__(self, descending):
        self.descending = descending

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        if is_half(x.code):
            return run_in_float32(self, op, args, n)
        cdef int axis = single_axis(<Tensor>args[1], x.rank)
        array = cnp.PyArray_NewCopy(array_view(x), cnp.NPY_CORDER)
        cnp.PyArray_Sort(array, axis, cnp.NPY_QUICKSORT)
        return adopt_array(flipped(array, axis).copy() if self.descending else array)


cdef class ArgSort(Kernel):
    """Equal elements keep their order, in either direction."""

    cdef bint descending
    cdef int code

    def __cinit__(self, descending, out_type):
        self.descending, self.code = descending, code_of(out_type)

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        cdef int axis = single_axis(<Tensor>args[1], x.rank)
        array = array_view(cast_data(x, FLOAT32) if is_half(x.code) else unshared(x))
        if self.descending:
            order = np.subtract(x.dims[axis] - 1, flipped(flipped(array, axis).argsort(axis, "stable"), axis))
        else:
            order = cnp.PyArray_ArgSort(array, axis, cnp.NPY_MERGESORT)
        return as_index_dtype(adopt_array(order), self.code, x.dims[axis])


cdef inline bint sorts_before(ordered a, ordered b) noexcept nogil:
    if ordered is float or ordered is double:
        return a < b or b != b and a == a
    else:
        return a < b


cdef inline bint ranks_below(const ordered* x, int64_t i, int64_t j) noexcept nogil:
    return sorts_before(x[i], x[j]) or i > j and not sorts_before(x[j], x[i])


cdef inline void sift_down(const ordered* x, int64_t* heap, Py_ssize_t size, Py_ssize_t at,
                           int64_t item) noexcept nogil:
    """Insert an item into a min-heap, at or below the vacant position `at`."""
    cdef Py_ssize_t child = 2 * at + 1
    while child < size:
        child += child + 1 < size and ranks_below(x, heap[child + 1], heap[child])
        if not ranks_below(x, heap[child], item):
            break
        heap[at] = heap[child]
        at, child = child, 2 * child + 1
    heap[at] = item


cdef void select_top(const ordered* x, ordered* values, int64_t* heap, Py_ssize_t rows, Py_ssize_t n,
                     Py_ssize_t k) noexcept nogil:
    cdef Py_ssize_t i
    cdef int64_t item
    cdef ordered lowest
    for _ in range(rows):
        for i in reversed(range(k)):
            sift_down(x, heap, k, i, i)
        lowest = x[heap[0]]
        for i in range(k, n):
            if not x[i] <= lowest and ranks_below(x, heap[0], i):
                sift_down(x, heap, k, 0, i)
                lowest = x[heap[0]]
        for i in reversed(range(k)):
            item, heap[i] = heap[i], heap[0]
            values[i] = x[heap[i]]
            if i:
                sift_down(x, heap, i, 0, item)
        x, values, heap = x + n, values + k, heap + k


cdef void select_top_as(int code, char* x, char* values, int64_t* indices, Py_ssize_t rows, Py_ssize_t n,
                        Py_ssize_t k) noexcept nogil:
    if code == FLOAT32:
        select_top(<float*>x, <float*>values, indices, rows, n, k)
    elif code == FLOAT64:
        select_top(<double*>x, <double*>values, indices, rows, n, k)
    elif code == INT64:
        select_top(<int64_t*>x, <int64_t*>values, indices, rows, n, k)
    else:
        select_top(<uint64_t*>x, <uint64_t*>values, indices, rows, n, k)


cdef class TopK(Kernel):
    """The results are always sorted, which `sorted=False` allows too."""

    cdef int code

    def __cinit__(self, sorted, index_type):
        self.code = code_of(index_type)

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0], count = unshared(<Tensor>args[1])
        cdef Py_ssize_t dims[MAX_RANK]
        cdef int i, code = x.code, last = x.rank - 1
        if count.rank or last < 0 or not 0 <= index_at(count, 0) <= x.dims[last]:
            raise InvalidArgumentError(f"k must be a scalar from 0 to the last size of {shape_of(x)}, not "
                                       f"{array_view(count)}")
        for i in range(last):
            dims[i] = x.dims[i]
        dims[last] = index_at(count, 0)
        x = widened(x)
        cdef Tensor values = new_tensor(x.code, x.rank, dims), indices = new_tensor(INT64, x.rank, dims)
        cdef Py_ssize_t rows = product(dims, 0, last) if values.count else 0
        if x.count >= NOGIL_COUNT:
            with nogil:
                select_top_as(x.code, x.data, values.data, <int64_t*>indices.data, rows, x.dims[last], dims[last])
        else:
            select_top_as(x.code, x.data, values.data, <int64_t*>indices.data, rows, x.dims[last], dims[last])
        return [ensure_dtype(values, code), as_index_dtype(indices, self.code, x.dims[last])]


cdef int gather_or_scatter(floating* whole, floating* picked, Tensor indices, int axis, Py_ssize_t size,
                           bint scatter) except -1:
    cdef Py_ssize_t block, j, index, at = 0, inner = product(indices.dims, axis + 1, indices.rank)
    for block in range(product(indices.dims, 0, axis) if indices.count else 0):
        for _ in range(indices.dims[axis]):
            for j in range(inner):
                index = index_at(indices, at)
                if not 0 <= index < size:
                    raise _BadIndexError(f"The index {index} is outside the range [0, {size})")
                if scatter:
                    whole[(block * size + index) * inner + j] += picked[at]
                else:
                    picked[at] = whole[(block * size + index) * inner + j]
                at += 1
    return 0


cdef class Reorder(Kernel):
    """Picks elements along an axis by their positions. Given a shape too, it adds them back into zeros instead."""

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0], indices = <Tensor>args[1], whole = x, picked = x
        cdef Py_ssize_t dims[MAX_RANK]
        cdef bint scatter = n == 4
        if is_half(x.code):
            return run_in_float32(self, op, args, n)
        if scatter:
            whole = new_zeros(x.code, read_ints(<Tensor>args[3], dims, "shape"), dims)
        else:
            picked = new_tensor(x.code, indices.rank, indices.dims)
        cdef int i, axis = single_axis(<Tensor>args[2], whole.rank)
        cdef bint fits = whole.rank == indices.rank and same_shape(picked, indices)
        for i in range(whole.rank if fits else 0):
            fits = fits and (i == axis or whole.dims[i] == indices.dims[i])
        if not fits:
            raise InvalidArgumentError(f"Indices of shape {shape_of(indices)} cannot pick {shape_of(picked)} along "
                                       f"axis {axis} of {shape_of(whole)}")
        if x.code == FLOAT32:
            gather_or_scatter(<float*>whole.data, <float*>picked.data, indices, axis, whole.dims[axis], scatter)
        else:
            gather_or_scatter(<double*>whole.data, <double*>picked.data, indices, axis, whole.dims[axis], scatter)
        return whole if scatter else picked


cdef void bisect(const ordered* rows, const ordered* values, int64_t* indices, Py_ssize_t size, Py_ssize_t per_row,
                 Py_ssize_t count, bint right) noexcept nogil:
    cdef Py_ssize_t i, low, left, half
    cdef const ordered* row
    cdef bint beyond
    for i in range(count):
        row, low, left = rows + i // per_row * size, 0, size
        while left:
            half = left // 2
            beyond = not sorts_before(values[i], row[low + half]) if right else sorts_before(row[low + half], values[i])
            low += (left - half) * beyond
            left = half
        indices[i] = low


cdef class SearchSorted(Kernel):
    """Searches each row of a sequence for the same row of the values. A vector serves values of any shape."""

    cdef bint right
    cdef int code

    def __cinit__(self, side, out_type):
        self.right, self.code = side == "right", code_of(out_type)

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor rows = widened(<Tensor>args[0]), values = widened(<Tensor>args[1])
        cdef int i, last = rows.rank - 1
        cdef bint fits = last == 0 or last > 0 and values.rank == rows.rank
        for i in range(last if fits else 0):
            fits = fits and rows.dims[i] == values.dims[i]
        if not fits:
            raise InvalidArgumentError(f"The sorted sequence, of shape {shape_of(rows)}, must be a vector or match the "
                                       f"values, of shape {shape_of(values)}, on all axes but the last")
        cdef Tensor out = new_tensor(INT64, values.rank, values.dims)
        cdef Py_ssize_t size = rows.dims[last], per_row = values.dims[last] if last else values.count
        cdef int64_t* indices = <int64_t*>out.data
        if rows.code == FLOAT32:
            bisect(<float*>rows.data, <float*>values.data, indices, size, per_row, out.count, self.right)
        elif rows.code == FLOAT64:
            bisect(<double*>rows.data, <double*>values.data, indices, size, per_row, out.count, self.right)
        elif rows.code == INT64:
            bisect(<int64_t*>rows.data, <int64_t*>values.data, indices, size, per_row, out.count, self.right)
        else:
            bisect(<uint64_t*>rows.data, <uint64_t*>values.data, indices, size, per_row, out.count, self.right)
        return as_index_dtype(out, self.code, size)


def unique(x, out_idx):
    """Return the distinct elements in order of first appearance, and each element's position among them."""
    if x.ndim != 1:
        raise InvalidArgumentError(f"The input must be a vector, not of shape {x.shape}")
    _, first, inverse = np.unique(x, return_index=True, return_inverse=True, equal_nan=False)
    if len(first) > out_idx.max:
        raise InvalidArgumentError(f"Positions up to {len(first)} do not fit in {out_idx.name}")
    order = first.argsort()
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    return x[first[order]], ranks[inverse]
