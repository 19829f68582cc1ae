"""Kernels that reduce over axes, and their transposes."""

from cpython.ref cimport PyObject

from eagercy._ext.dtype cimport INT_KIND, is_half, itemsize, kind
from eagercy._ext.native cimport EC_ALL, EC_ANY, EC_MAX, EC_MEAN, EC_MIN, EC_PROD, EC_SUM, MAX_RANK, lib
from eagercy._ext.ops.common cimport (
    NOGIL_COUNT, as_tuple, checked_axis, gather_strided, product, read_ints, run_in_float32,
)
from eagercy._ext.registry cimport Kernel, Op
from eagercy._ext.tensor cimport Tensor, checked_count, new_tensor, reshaped, shape_of

from eagercy.errors import InvalidArgumentError

cdef dict KINDS = {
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


cdef Tensor reduce_block(int how, Tensor x, Py_ssize_t outer, Py_ssize_t count, Py_ssize_t inner, int rank,
                         const Py_ssize_t* dims):
    cdef Tensor out = new_tensor(x.code, rank, dims)
    cdef int status = 0
    if x.count >= NOGIL_COUNT:
        with nogil:
            status = lib.reduce(how, x.code, x.data, out.data, outer, count, inner)
    elif out.count:
        status = lib.reduce(how, x.code, x.data, out.data, outer, count, inner)
    if status:
        raise MemoryError()
    return out


cdef Tensor reduce_axes(int how, Tensor x, long long mask, int rank, const Py_ssize_t* dims):
    """Reduce the axes in `mask`, one run of neighbours at a time, to a result of the given shape."""
    cdef Py_ssize_t left[MAX_RANK]
    cdef Py_ssize_t strides[MAX_RANK]
    cdef Py_ssize_t stride = itemsize(x.code), outer, count, inner
    cdef int i, start, stop = x.rank, own = x.rank, place
    for i in range(own):
        left[i] = x.dims[i]
        if left[i] == 1:
            mask &= ~(1LL << i)
    if not mask:
        return reshaped(x, rank, dims)
    if how == EC_MEAN and kind(x.code) == INT_KIND:
        # A mean of truncated means would be wrong, so the reduced axes are first brought together.
        start, place = own - sum([mask >> i & 1 for i in range(own)]), own
        stop = start
        for i in reversed(range(own)):
            if mask >> i & 1:
                place -= 1
                left[place], strides[place] = x.dims[i], stride
            else:
                stop -= 1
                left[stop], strides[stop] = x.dims[i], stride
            stride *= x.dims[i]
        return reduce_block(how, gather_strided(x.code, own, left, x.data, strides), product(left, 0, start),
                            product(left, start, own), 1, rank, dims)
    while True:
        while not mask >> (stop - 1) & 1:
            stop -= 1
        start = stop
        while start and (mask >> (start - 1) & 1 or left[start - 1] == 1):
            start -= 1
        outer, count, inner = product(left, 0, start), product(left, start, stop), product(left, stop, own)
        mask &= (1LL << start) - 1
        if not mask:
            return reduce_block(how, x, outer, count, inner, rank, dims)
        for i in range(start, stop):
            left[i] = 1
        x = reduce_block(how, x, outer, count, inner, own, left)
        stop = start


cdef class Reduce(Kernel):
    """The op's name says how it reduces. Without its second input it reduces every axis."""

    cdef bint keep_dims
    cdef int how

    def __cinit__(self, keep_dims):
        self.keep_dims, self.how = keep_dims, -1

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        cdef Py_ssize_t dims[MAX_RANK]
        cdef int i, rank = 0
        if is_half(x.code):
            return run_in_float32(self, op, args, n)
        if self.how < 0:
            self.how = KINDS[op._definition.name]
        if n == 1 and not self.keep_dims:
            return reduce_block(self.how, x, 1, x.count, 1, 0, NULL)
        cdef long long mask = axis_mask(args[1] if n > 1 else NULL, x.rank)
        for i in range(x.rank):
            if self.keep_dims or not mask >> i & 1:
                dims[rank] = 1 if mask >> i & 1 else x.dims[i]
                rank += 1
        return reduce_axes(self.how, x, mask, rank, dims)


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
    """The transpose of a sum: repeats the input along the axes that were reduced from a shape."""

    cdef bint keep_dims

    def __cinit__(self, keep_dims):
        self.keep_dims = keep_dims

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        cdef Py_ssize_t dims[MAX_RANK]
        cdef Py_ssize_t strides[MAX_RANK]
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
        if checked_count(rank, dims) == x.count:
            return reshaped(x, rank, dims)
        return gather_strided(x.code, rank, dims, x.data, strides)
