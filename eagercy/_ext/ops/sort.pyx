"""Kernels that order elements, and move them by the positions found. NaN counts as the largest value."""

from cpython.ref cimport PyObject
from cython cimport floating
from libc.stdint cimport int64_t, uint64_t

from eagercy._ext.convert cimport adopt_array
from eagercy._ext.dtype cimport FLOAT32, FLOAT64, INT32, INT64, UINT64, code_of, is_half
from eagercy._ext.native cimport MAX_RANK
from eagercy._ext.ops.common cimport NOGIL_COUNT, index_at, product, read_ints, run_in_float32
from eagercy._ext.ops.reduce cimport single_axis
from eagercy._ext.registry cimport Kernel, Op
from eagercy._ext.tensor cimport Tensor, array_view, cast_data, new_tensor, new_zeros, same_shape, shape_of

import numpy as np

from eagercy.errors import InvalidArgumentError, _BadIndexError

ctypedef fused ordered:
    int64_t
    uint64_t
    float
    double


cdef Tensor positions(Tensor wide, int code, Py_ssize_t limit):
    if code == INT32 and limit >> 31:
        raise InvalidArgumentError(f"Positions up to {limit} do not fit in int32")
    return wide if wide.code == code else cast_data(wide, code)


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
        array = array_view(x).copy()
        array.sort(axis)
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
        array = array_view(cast_data(x, FLOAT32) if is_half(x.code) else x)
        if self.descending:
            order = np.subtract(x.dims[axis] - 1, flipped(flipped(array, axis).argsort(axis, "stable"), axis))
        else:
            order = array.argsort(axis, "stable")
        return positions(adopt_array(order), self.code, x.dims[axis])


cdef inline bint ranks_below(const ordered* x, int64_t i, int64_t j) noexcept nogil:
    if x[i] < x[j]:
        return True
    if x[i] > x[j]:
        return False
    if (x[i] != x[i]) != (x[j] != x[j]):
        return x[j] != x[j]
    return i > j


cdef inline void sink(const ordered* x, int64_t* heap, Py_ssize_t size, Py_ssize_t at, int64_t item) noexcept nogil:
    """Put an item at or below a vacant place of a heap that has its lowest item first."""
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
            sink(x, heap, k, i, i)
        lowest = x[heap[0]]
        for i in range(k, n):
            if not x[i] <= lowest and ranks_below(x, heap[0], i):
                sink(x, heap, k, 0, i)
                lowest = x[heap[0]]
        for i in reversed(range(k)):
            item, heap[i] = heap[i], heap[0]
            values[i] = x[heap[i]]
            if i:
                sink(x, heap, i, 0, item)
        x, values, heap = x + n, values + k, heap + k


cdef void select_top_as(int code, char* x, char* values, int64_t* places, Py_ssize_t rows, Py_ssize_t n,
                        Py_ssize_t k) noexcept nogil:
    if code == FLOAT32:
        select_top(<float*>x, <float*>values, places, rows, n, k)
    elif code == FLOAT64:
        select_top(<double*>x, <double*>values, places, rows, n, k)
    elif code == INT64:
        select_top(<int64_t*>x, <int64_t*>values, places, rows, n, k)
    else:
        select_top(<uint64_t*>x, <uint64_t*>values, places, rows, n, k)


cdef class TopK(Kernel):
    """The results are always sorted, which `sorted=False` allows too."""

    cdef int code

    def __cinit__(self, sorted, index_type):
        self.code = code_of(index_type)

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0], count = <Tensor>args[1]
        cdef Py_ssize_t dims[MAX_RANK]
        cdef int i, code = x.code, last = x.rank - 1
        if is_half(code):
            return run_in_float32(self, op, args, n)
        if count.rank or last < 0 or not 0 <= index_at(count, 0) <= x.dims[last]:
            raise InvalidArgumentError(f"k must be a scalar from 0 to the last size of {shape_of(x)}, not "
                                       f"{array_view(count)}")
        for i in range(last):
            dims[i] = x.dims[i]
        dims[last] = index_at(count, 0)
        if code < UINT64 and code != INT64:
            x = cast_data(x, INT64)
        cdef Tensor values = new_tensor(x.code, x.rank, dims), places = new_tensor(INT64, x.rank, dims)
        cdef Py_ssize_t rows = product(dims, 0, last) if values.count else 0
        if x.count >= NOGIL_COUNT:
            with nogil:
                select_top_as(x.code, x.data, values.data, <int64_t*>places.data, rows, x.dims[last], dims[last])
        else:
            select_top_as(x.code, x.data, values.data, <int64_t*>places.data, rows, x.dims[last], dims[last])
        return [values if x.code == code else cast_data(values, code), positions(places, self.code, x.dims[last])]


cdef int move_along(floating* whole, floating* picked, Tensor indices, int axis, Py_ssize_t size,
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
            move_along(<float*>whole.data, <float*>picked.data, indices, axis, whole.dims[axis], scatter)
        else:
            move_along(<double*>whole.data, <double*>picked.data, indices, axis, whole.dims[axis], scatter)
        return whole if scatter else picked


def search_sorted(sequence, values, side, out_type):
    """Search each row of `sequence` for the same row of `values`. One row alone serves values of any shape."""
    last = sequence.ndim - 1
    if last < 0 or last and (values.ndim != last + 1 or sequence.shape[:last] != values.shape[:last]):
        raise InvalidArgumentError(f"The sorted sequence, of shape {sequence.shape}, must be a vector or match the "
                                   f"values, of shape {values.shape}, on all axes but the last")
    size = sequence.shape[last]
    if size > out_type.max:
        raise InvalidArgumentError(f"Positions up to {size} do not fit in {out_type.name}")
    if sequence.ndim == 1:
        return sequence.searchsorted(values, side)
    out = np.zeros(values.shape, np.int64)
    if out.size and size:
        rows = sequence.reshape(-1, size)
        for row, wanted, places in zip(rows, values.reshape(len(rows), -1), out.reshape(len(rows), -1)):
            places[:] = row.searchsorted(wanted, side)
    return out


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
