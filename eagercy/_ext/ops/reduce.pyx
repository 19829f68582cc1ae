"""Kernels that reduce over axes, and their transposes."""

from cpython.ref cimport PyObject
from cython cimport floating

from eagercy._ext.dispatch.elementwise cimport Elementwise
from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.kernels.native cimport EC_ALL, EC_ANY, EC_MAX, EC_MEAN, EC_MIN, EC_PROD, EC_SUM, MAX_RANK, lib
from eagercy._ext.ops.common cimport as_tuple, checked_axis, ensure_dtype, index_at, read_ints, run_in_float32
from eagercy._ext.ops.nonfinite cimport is_finite, tensor_of
from eagercy._ext.value.convert cimport OPERAND, from_data
from eagercy._ext.value.dtype cimport FLOAT32, INT32, INT64, INT_KIND, code_of, is_half, is_inexact, itemsize, kind
from eagercy._ext.value.storage cimport cast_data, checked_count, new_tensor, reshaped
from eagercy._ext.value.strides cimport NOGIL_COUNT, gather_strided, product, row_major_strides
from eagercy._ext.value.tensor cimport Tensor, array_view, shape_of

import numpy as np

from eagercy.errors import InvalidArgumentError

cdef Elementwise DIVIDE = Elementwise(np.divide), MULTIPLY = Elementwise(np.multiply)
cdef Elementwise REACHES_EXTREMUM = Elementwise(own="reaches_extremum")
KINDS = {
    "Sum": EC_SUM, "Mean": EC_MEAN, "Prod": EC_PROD, "Max": EC_MAX, "Min": EC_MIN, "Any": EC_ANY, "All": EC_ALL,
}


cdef long long axis_mask(PyObject* axes, int rank) except -1:
    """One bit for each axis in an index tensor, or for every axis if that is NULL."""
    cdef Py_ssize_t values[MAX_RANK]
    cdef long long bit, mask = 0
    cdef int i, count
    if axes == NULL:
        return (1LL << rank) - 1
    count = read_ints(<Tensor>axes, values, "list of axes")
    for i in range(count):
        bit = 1LL << checked_axis(values[i], rank)
        if mask & bit:
            raise InvalidArgumentError(f"The axes {as_tuple(count, values)} name an axis twice")
        mask |= bit
    return mask


cdef int single_axis(Tensor axis, int rank) except -1:
    if axis.count != 1:
        raise InvalidArgumentError(f"The axis must be one integer, not of shape {shape_of(axis)}")
    return checked_axis(index_at(axis, 0), rank)


cdef int reduced_dims(Tensor x, long long mask, bint keep_dims, Py_ssize_t* dims) noexcept:
    """Write the shape of a reduction, and return its rank."""
    cdef int i, rank = 0
    for i in range(x.rank):
        if keep_dims or not mask >> i & 1:
            dims[rank] = 1 if mask >> i & 1 else x.dims[i]
            rank += 1
    return rank


cdef bint move_axes_last(int code, int rank, const Py_ssize_t* dims, long long mask, Py_ssize_t* moved,
                         Py_ssize_t* strides, Py_ssize_t* matrix) noexcept:
    """Describe a view that has the axes in `mask` last, and its shape as a matrix. Returns whether any axis moved."""
    cdef Py_ssize_t own[MAX_RANK]
    cdef int i, side, place = 0
    cdef bint changed = False
    row_major_strides(code, rank, dims, own)
    for side in range(2):
        matrix[side] = 1
        for i in range(rank):
            if mask >> i & 1 == side:
                moved[place], strides[place] = dims[i], own[i]
                matrix[side] *= dims[i]
                changed |= place != i
                place += 1
    return changed


cdef Tensor to_rows(Tensor x, long long mask):
    """A matrix each of whose rows holds the elements of one reduction."""
    cdef Py_ssize_t dims[MAX_RANK]
    cdef Py_ssize_t strides[MAX_RANK]
    cdef Py_ssize_t matrix[2]
    if move_axes_last(x.code, x.rank, x.dims, mask, dims, strides, matrix):
        x = gather_strided(x.code, x.rank, dims, x.data, strides)
    return reshaped(x, 2, matrix)


cdef Tensor widened(Tensor x):
    """The same values with 64-bit integers and no 16-bit floats, so that a kernel needs few loops."""
    if is_half(x.code):
        return cast_data(x, FLOAT32)
    return cast_data(x, INT64) if kind(x.code) == INT_KIND and itemsize(x.code) < 8 else x


cdef Tensor run_binary(Elementwise kernel, Op op, Tensor a, Tensor b):
    cdef PyObject* pair[2]
    pair[0], pair[1] = <PyObject*>a, <PyObject*>b
    return kernel.run(op, pair, 2)


cdef Tensor reduce_block(int reduction, Tensor x, Py_ssize_t outer, Py_ssize_t count, Py_ssize_t inner, int rank,
                         const Py_ssize_t* dims):
    cdef Tensor out = new_tensor(x.code, rank, dims)
    cdef int status = 0
    if x.count >= NOGIL_COUNT:
        with nogil:
            status = lib.reduce(reduction, x.code, x.data, out.data, outer, count, inner)
    elif out.count:
        status = lib.reduce(reduction, x.code, x.data, out.data, outer, count, inner)
    if status:
        raise MemoryError()
    return out


cdef Tensor reduce_axes(int reduction, Tensor x, long long mask, int rank, const Py_ssize_t* dims):
    """Reduce the axes in `mask`, one run of neighbours at a time, to a result of the given shape."""
    cdef Py_ssize_t remaining[MAX_RANK]
    cdef Py_ssize_t outer, count, inner
    cdef int i, start, stop = x.rank, own = x.rank
    for i in range(own):
        remaining[i] = x.dims[i]
        if remaining[i] == 1:
            mask &= ~(1LL << i)
    if not mask:
        return reshaped(x, rank, dims)
    if reduction == EC_MEAN and kind(x.code) == INT_KIND:
        # A mean of truncated means would be wrong, so the reduced axes are first brought together.
        x = to_rows(x, mask)
        return reduce_block(reduction, x, x.dims[0], x.dims[1], 1, rank, dims)
    while True:
        while not mask >> (stop - 1) & 1:
            stop -= 1
        start = stop
        while start and (mask >> (start - 1) & 1 or remaining[start - 1] == 1):
            start -= 1
        outer, inner = product(remaining, 0, start), product(remaining, stop, own)
        count = product(remaining, start, stop)
        mask &= (1LL << start) - 1
        if not mask:
            return reduce_block(reduction, x, outer, count, inner, rank, dims)
        for i in range(start, stop):
            remaining[i] = 1
        x = reduce_block(reduction, x, outer, count, inner, own, remaining)
        stop = start


cdef Tensor reduce_to(int reduction, Tensor x, long long mask, bint keep_dims):
    cdef Py_ssize_t dims[MAX_RANK]
    cdef int rank = reduced_dims(x, mask, keep_dims, dims)
    cdef Tensor out = reduce_axes(reduction, x, mask, rank, dims)
    if reduction == EC_MEAN and is_inexact(x.code) and not is_finite(out):
        return mean_without_overflow(x, mask, out)
    return out


cdef Tensor mean_without_overflow(Tensor x, long long mask, Tensor plain):
    """Take again, from scaled elements, each mean that is not finite. It may fit where its sum did not."""
    cdef Tensor scale = from_data(2.0 ** 64, x.code, OPERAND)
    cdef Tensor mean = reduce_axes(EC_MEAN, run_binary(DIVIDE, None, x, scale), mask, plain.rank, plain.dims)
    again = array_view(run_binary(MULTIPLY, None, mean, scale))
    return tensor_of(np.where(np.isfinite(array_view(plain)) | np.isnan(again), array_view(plain), again), x.code)


cdef class Reduce(Kernel):
    """The op's name says how it reduces. Without its second input it reduces every axis."""

    cdef bint keep_dims
    cdef int reduction

    def __cinit__(self, keep_dims):
        self.keep_dims, self.reduction = keep_dims, -1

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        if is_half(x.code):
            return run_in_float32(self, op, args, n)
        if self.reduction < 0:
            self.reduction = KINDS[op._definition.name]
        cdef Tensor out
        if n == 1 and not self.keep_dims:
            out = reduce_block(self.reduction, x, 1, x.count, 1, 0, NULL)
            if self.reduction != EC_MEAN or not is_inexact(x.code) or is_finite(out):
                return out
        return reduce_to(self.reduction, x, axis_mask(args[1] if n > 1 else NULL, x.rank), self.keep_dims)


cdef bint are_ones(const floating* x, Py_ssize_t count) noexcept:
    cdef Py_ssize_t i
    for i in range(count):
        if x[i] != 1:
            return False
    return True


cdef class ExtremumShares(Kernel):
    """The slopes of a maximum or minimum: 1 / k for each of the k entries that reach it, or that are NaN."""

    cdef int reduction

    def __cinit__(self, largest):
        self.reduction = EC_MAX if largest else EC_MIN

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        cdef bint is_unique
        if is_half(x.code):
            return run_in_float32(self, op, args, n)
        cdef long long mask = axis_mask(args[1] if n > 1 else NULL, x.rank)
        cdef Tensor ties = run_binary(REACHES_EXTREMUM, op, x, reduce_to(self.reduction, x, mask, True))
        cdef Tensor counts = reduce_to(EC_SUM, ties, mask, True)
        if x.code == FLOAT32:
            is_unique = are_ones(<float*>counts.data, counts.count)
        else:
            is_unique = are_ones(<double*>counts.data, counts.count)
        return ties if is_unique else run_binary(DIVIDE, op, ties, counts)


cdef class ArgReduce(Kernel):
    """ArgMax or ArgMin, by the op's name."""

    cdef int code, reduction

    def __cinit__(self, output_type):
        self.code, self.reduction = code_of(output_type), -1

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        cdef Py_ssize_t dims[MAX_RANK]
        cdef int axis = single_axis(<Tensor>args[1], x.rank)
        cdef Py_ssize_t count = x.dims[axis]
        if count == 0:
            raise InvalidArgumentError(f"Axis {axis} of shape {shape_of(x)} is empty")
        if self.code == INT32 and count >> 31:
            raise InvalidArgumentError(f"Positions on axis {axis} of shape {shape_of(x)} do not fit in int32")
        if self.reduction < 0:
            self.reduction = KINDS[op._definition.name.removeprefix("Arg")]
        if is_half(x.code):
            x = cast_data(x, FLOAT32)
        cdef int rank = reduced_dims(x, 1LL << axis, False, dims)
        cdef Tensor out = new_tensor(INT64, rank, dims)
        cdef Py_ssize_t outer = product(x.dims, 0, axis), inner = product(x.dims, axis + 1, x.rank)
        if x.count >= NOGIL_COUNT:
            with nogil:
                lib.arg_reduce(self.reduction, x.code, x.data, out.data, outer, count, inner)
        elif x.count:
            lib.arg_reduce(self.reduction, x.code, x.data, out.data, outer, count, inner)
        return ensure_dtype(out, self.code)


cdef class SumTo(Kernel):
    """Undoes broadcasting: sums the input down to a shape."""

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        cdef Py_ssize_t dims[MAX_RANK]
        if is_half(x.code):
            return run_in_float32(self, op, args, n)
        cdef int i, rank = read_ints(<Tensor>args[1], dims, "shape")
        cdef int extra = x.rank - rank
        cdef long long mask = 0
        cdef bint fits = extra >= 0
        for i in range(x.rank if fits else 0):
            if i < extra or dims[i - extra] == 1:
                mask |= 1LL << i
            elif dims[i - extra] != x.dims[i]:
                fits = False
        if not fits:
            raise InvalidArgumentError(f"The shape {as_tuple(rank, dims)} does not broadcast to {shape_of(x)}")
        return reduce_axes(EC_SUM, x, mask, rank, dims)


cdef class Spread(Kernel):
    """The transpose of a sum or `mean`: repeats the input along the axes that were reduced from a shape."""

    cdef bint keep_dims, mean

    def __cinit__(self, keep_dims, mean):
        self.keep_dims, self.mean = keep_dims, mean

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        cdef Py_ssize_t dims[MAX_RANK]
        cdef Py_ssize_t strides[MAX_RANK]
        if self.mean and is_half(x.code):
            return run_in_float32(self, op, args, n)
        if self.mean and not is_inexact(x.code):
            raise InvalidArgumentError("Only floating-point and complex values can be spread as a mean")
        cdef int i, own = x.rank, rank = read_ints(<Tensor>args[1], dims, "shape")
        cdef long long mask = axis_mask(args[2] if n > 2 else NULL, rank)
        cdef Py_ssize_t stride = itemsize(x.code)
        cdef bint fits = True
        for i in reversed(range(rank)):
            strides[i] = 0 if mask >> i & 1 else stride
            if self.keep_dims or not mask >> i & 1:
                own -= 1
                fits = fits and own >= 0 and x.dims[own] == (1 if mask >> i & 1 else dims[i])
                stride *= x.dims[own] if fits else 1
        if not fits or own != 0:
            raise InvalidArgumentError(f"The shape {shape_of(x)} is not that reduction of {as_tuple(rank, dims)}")
        cdef Py_ssize_t count = checked_count(rank, dims)
        if count == x.count:
            return reshaped(x, rank, dims)
        if self.mean and count:
            x = run_binary(DIVIDE, op, x, from_data(<double>(count // x.count), x.code, OPERAND))
        return gather_strided(x.code, rank, dims, x.data, strides)


cdef class ToRows(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        return to_rows(<Tensor>args[0], axis_mask(args[1] if n > 1 else NULL, (<Tensor>args[0]).rank))


cdef class FromRows(Kernel):
    """Undoes ToRows, given the shape that it started from."""

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        cdef Py_ssize_t dims[MAX_RANK]
        cdef Py_ssize_t moved[MAX_RANK]
        cdef Py_ssize_t strides[MAX_RANK]
        cdef Py_ssize_t own[MAX_RANK]
        cdef Py_ssize_t matrix[2]
        cdef int i, rank = read_ints(<Tensor>args[1], dims, "shape")
        cdef long long mask = axis_mask(args[2] if n > 2 else NULL, rank)
        checked_count(rank, dims)
        cdef bint changed = move_axes_last(x.code, rank, dims, mask, moved, strides, matrix)
        if x.rank != 2 or x.dims[0] != matrix[0] or x.dims[1] != matrix[1]:
            raise InvalidArgumentError(f"The shape {shape_of(x)} is not that of the rows of {as_tuple(rank, dims)}")
        if not changed:
            return reshaped(x, rank, dims)
        # The copy is quickest when it runs in the target's order.
        row_major_strides(x.code, rank, moved, own)
        cdef int kept = rank, masked = rank
        for i in range(rank):
            kept -= mask >> i & 1
        for i in reversed(range(rank)):
            if mask >> i & 1:
                masked -= 1
                strides[i] = own[masked]
            else:
                kept -= 1
                strides[i] = own[kept]
        return gather_strided(x.code, rank, dims, x.data, strides)
