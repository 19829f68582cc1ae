"""Kernels that rearrange, join, split and pad tensors."""

from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.ref cimport PyObject
from libc.string cimport memcpy

from eagercy._ext.dispatch.apply cimport apply_list
from eagercy._ext.dispatch.opdef cimport Kernel, Op, OpDef
from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.ops.common cimport as_tuple, checked_axis, index_at, read_ints
from eagercy._ext.ops.indices cimport unshared
from eagercy._ext.value.dtype cimport INT32, INT64, code_of, itemsize
from eagercy._ext.value.storage cimport alias, cast_data, new_tensor, reshaped
from eagercy._ext.value.strides cimport copy_strided, gather_strided, product, row_major_strides
from eagercy._ext.value.tensor cimport Tensor, shape_of

from eagercy.errors import InvalidArgumentError, ResourceExhaustedError

cdef extern from "support.h":
    bint ec_multiply_overflows(Py_ssize_t a, Py_ssize_t b, Py_ssize_t* product)


cdef Py_ssize_t read_scalar(Tensor tensor, str what) except? -1:
    if tensor.count != 1 or tensor.rank > 1:
        raise InvalidArgumentError(f"The {what} must be one integer, not of shape {shape_of(tensor)}")
    return index_at(tensor, 0)


cdef Tensor index_scalar(Py_ssize_t value, int code):
    cdef Tensor out = new_tensor(code, 0, NULL)
    if code == INT64:
        (<long long*>out.data)[0] = value
    elif value == <int>value:
        (<int*>out.data)[0] = value
    else:
        raise InvalidArgumentError(f"{value} does not fit in int32; use out_type=int64")
    return out


cdef class Size(Kernel):
    cdef int code

    def __cinit__(self, out_type):
        self.code = code_of(out_type)

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        return index_scalar((<Tensor>args[0]).count, self.code)


cdef class Rank(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        return index_scalar((<Tensor>args[0]).rank, INT32)


cdef class EnsureShape(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        wanted, shape = op._attrs["shape"], shape_of(<Tensor>args[0])
        if not shape.is_compatible_with(wanted):
            raise InvalidArgumentError(f"The shape {shape} is not compatible with the expected {wanted}")
        return alias(<Tensor>args[0])


cdef class Squeeze(Kernel):
    cdef tuple axes

    def __cinit__(self, squeeze_dims):
        self.axes = tuple(squeeze_dims)

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        cdef Py_ssize_t dims[MAX_RANK]
        cdef unsigned long long chosen = 0 if self.axes else ~0ULL
        cdef int i, rank = 0
        for axis in self.axes:
            i = checked_axis(axis, x.rank)
            if x.dims[i] != 1:
                raise InvalidArgumentError(f"Cannot squeeze axis {axis} of shape {shape_of(x)}, as its size is not 1")
            chosen |= 1ULL << i
        for i in range(x.rank):
            if x.dims[i] != 1 or not chosen >> i & 1:
                dims[rank] = x.dims[i]
                rank += 1
        return reshaped(x, rank, dims)


cdef int read_distinct_axes(Tensor tensor, int rank, Py_ssize_t* axes) except -1:
    cdef unsigned long long seen = 0
    cdef int i, count = read_ints(tensor, axes, "list of axes")
    for i in range(count):
        axes[i] = checked_axis(axes[i], rank)
        if seen >> axes[i] & 1:
            raise InvalidArgumentError(f"Axis {axes[i]} is repeated in {tensor.tolist()}")
        seen |= 1ULL << axes[i]
    return count


cdef class Transpose(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        cdef Py_ssize_t[MAX_RANK] order, source_strides, dims, strides
        cdef Py_ssize_t last = -1
        cdef bint moves = False
        cdef int i
        if n == 2 and read_distinct_axes(<Tensor>args[1], x.rank, order) != x.rank:
            raise InvalidArgumentError(f"{(<Tensor>args[1]).tolist()} does not list each axis of shape {shape_of(x)}")
        row_major_strides(x.code, x.rank, x.dims, source_strides)
        for i in range(x.rank):
            if n == 1:
                order[i] = x.rank - 1 - i
            dims[i], strides[i] = x.dims[order[i]], source_strides[order[i]]
            if dims[i] != 1:
                moves = moves or order[i] < last
                last = order[i]
        return gather_strided(x.code, x.rank, dims, x.data, strides) if moves else reshaped(x, x.rank, dims)


cdef class InvertPermutation(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        cdef Py_ssize_t i, place
        if x.rank > 1:
            raise InvalidArgumentError(f"A permutation must be a vector, not of shape {shape_of(x)}")
        cdef Tensor out = new_tensor(INT64, x.rank, x.dims)
        cdef long long* inverse = <long long*>out.data
        for i in range(x.count):
            inverse[i] = -1
        for i in range(x.count):
            place = index_at(x, i)
            if place < 0:
                place += x.count
            if not 0 <= place < x.count or inverse[place] >= 0:
                raise InvalidArgumentError(f"Entry {i}, {index_at(x, i)}, does not fit a permutation of {x.count}")
            inverse[place] = i
        return out if x.code == INT64 else cast_data(out, x.code)


cdef class Reverse(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        cdef Py_ssize_t[MAX_RANK] axes, strides
        cdef Py_ssize_t offset = 0
        cdef int i, count = read_distinct_axes(<Tensor>args[1], x.rank, axes)
        row_major_strides(x.code, x.rank, x.dims, strides)
        for i in range(count if x.count else 0):
            offset += (x.dims[axes[i]] - 1) * strides[axes[i]]
            strides[axes[i]] *= -1
        return gather_strided(x.code, x.rank, x.dims, x.data + offset, strides)


cdef void copy_span(Tensor target, Py_ssize_t to, Tensor source, Py_ssize_t start, int axis,
                    Py_ssize_t length) noexcept:
    """Copy `length` places along an axis, between tensors whose other sizes agree."""
    cdef Py_ssize_t size = itemsize(source.code), inner = product(source.dims, axis + 1, source.rank)
    cdef Py_ssize_t[2] dims = [product(source.dims, 0, axis), length * inner]
    cdef Py_ssize_t[2] target_strides = [target.dims[axis] * inner * size, size]
    cdef Py_ssize_t[2] source_strides = [source.dims[axis] * inner * size, size]
    copy_strided(source.code, 2, dims, target.data + to * inner * size, target_strides,
                 source.data + start * inner * size, source_strides)


cdef class Roll(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor out, x = alias(<Tensor>args[0])
        cdef Py_ssize_t[MAX_RANK] shifts, axes
        cdef Py_ssize_t shift, size
        cdef int i, axis, count = read_ints(<Tensor>args[1], shifts, "shift")
        if read_ints(<Tensor>args[2], axes, "axis") != count:
            raise InvalidArgumentError(f"shift and axis must have one length, not the shapes "
                                       f"{shape_of(<Tensor>args[1])} and {shape_of(<Tensor>args[2])}")
        for i in range(count):
            axis = checked_axis(axes[i], x.rank)
            size = x.dims[axis]
            shift = (shifts[i] % size + size) % size if size else 0
            if shift:
                out = new_tensor(x.code, x.rank, x.dims)
                copy_span(out, shift, x, 0, axis, size - shift)
                copy_span(out, 0, x, size - shift, axis, shift)
                x = out
        return x


cdef class Concat(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x, first = <Tensor>args[0]
        cdef Py_ssize_t dims[MAX_RANK]
        cdef Py_ssize_t i, place = 0
        cdef bint fits
        if first.rank == 0:
            raise InvalidArgumentError("Scalars cannot be concatenated; use stack")
        cdef int j, axis = checked_axis(read_scalar(<Tensor>args[n - 1], "axis"), first.rank)
        memcpy(dims, first.dims, first.rank * sizeof(Py_ssize_t))
        for i in range(1, n - 1):
            x = <Tensor>args[i]
            fits = x.rank == first.rank
            for j in range(first.rank):
                fits = fits and (j == axis or x.dims[j] == dims[j])
            if not fits:
                raise InvalidArgumentError(f"Shapes may differ only on axis {axis}, but input 0 has {shape_of(first)} "
                                           f"and input {i} has {shape_of(x)}")
            dims[axis] = min(dims[axis] + x.dims[axis], PY_SSIZE_T_MAX // 2)
        cdef Tensor out = new_tensor(first.code, first.rank, dims)
        for i in range(n - 1):
            x = <Tensor>args[i]
            copy_span(out, place, x, 0, axis, x.dims[axis])
            place += x.dims[axis]
        return out


def concat(OpDef definition not None, values, axis, /):
    """Run the op, sparing a list of tensors of one dtype the general conversion."""
    cdef list inputs = list(values)
    for value in inputs:
        if type(value) is not Tensor or (<Tensor>value).code != (<Tensor>inputs[0]).code:
            return definition(inputs, axis)
    if not inputs or type(axis) is not int or not -MAX_RANK <= axis < MAX_RANK:
        return definition(inputs, axis)
    inputs.append(index_scalar(axis, INT32))
    return apply_list(definition.default(), inputs)


cdef list split(Tensor x, int axis, list sizes):
    cdef Py_ssize_t dims[MAX_RANK]
    cdef Py_ssize_t place = 0
    cdef list outputs = []
    cdef Tensor out
    if min(sizes) < 0 or sum(sizes) != x.dims[axis]:
        raise InvalidArgumentError(f"Cannot split axis {axis} of shape {shape_of(x)} into the sizes {sizes}")
    memcpy(dims, x.dims, x.rank * sizeof(Py_ssize_t))
    for size in sizes:
        dims[axis] = size
        out = new_tensor(x.code, x.rank, dims)
        copy_span(out, 0, x, place, axis, dims[axis])
        place += dims[axis]
        outputs.append(out)
    return outputs


cdef class Split(Kernel):
    cdef Py_ssize_t count

    def __cinit__(self, num_split):
        self.count = num_split
        if self.count < 1:
            raise InvalidArgumentError(f"The number of parts must be positive, not {num_split}")

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[1]
        cdef int axis = checked_axis(read_scalar(<Tensor>args[0], "axis"), x.rank)
        if x.dims[axis] % self.count:
            raise InvalidArgumentError(f"Cannot split axis {axis} of shape {shape_of(x)} into {self.count} equal parts")
        return split(x, axis, [x.dims[axis] // self.count] * self.count)


cdef class SplitV(Split):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0], given = <Tensor>args[1]
        cdef int axis = checked_axis(read_scalar(<Tensor>args[2], "axis"), x.rank)
        cdef Py_ssize_t i
        if given.rank != 1 or given.count != self.count:
            raise InvalidArgumentError(f"The sizes must be a vector of {self.count}, not of shape {shape_of(given)}")
        cdef list sizes = [index_at(given, i) for i in range(given.count)]
        if sizes.count(-1) == 1 and sum(sizes) < x.dims[axis]:
            sizes[sizes.index(-1)] = x.dims[axis] - sum(sizes) - 1
        return split(x, axis, sizes)


cdef class SplitLike(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        cdef int axis = checked_axis(read_scalar(<Tensor>args[1], "axis"), x.rank)
        cdef Py_ssize_t i, j
        cdef bint fits
        for i in range(2, n):
            fits = (<Tensor>args[i]).count == x.rank
            for j in range(x.rank):
                fits = fits and (j == axis or index_at(<Tensor>args[i], j) == x.dims[j])
            if not fits:
                raise InvalidArgumentError(f"{(<Tensor>args[i]).tolist()} is no shape for a part of {shape_of(x)}")
        return split(x, axis, [index_at(<Tensor>args[i], axis) for i in range(2, n)])


cdef class Tile(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        cdef Py_ssize_t[MAX_RANK] times, dims, source_strides
        cdef Py_ssize_t[2 * MAX_RANK] sizes, source, target
        cdef int i, rank = 0, count = read_ints(<Tensor>args[1], times, "list of multiples")
        if count != x.rank or count and min(as_tuple(count, times)) < 0:
            raise InvalidArgumentError(f"Shape {shape_of(x)} needs {x.rank} multiples that are not negative, but got "
                                       f"{as_tuple(count, times)}")
        for i in range(x.rank):
            if ec_multiply_overflows(times[i], x.dims[i], &dims[i]):
                raise ResourceExhaustedError(f"Shape {shape_of(x)} times {as_tuple(count, times)} is too large")
        cdef Tensor out = new_tensor(x.code, x.rank, dims)
        row_major_strides(x.code, x.rank, x.dims, source_strides)
        # Each axis becomes two, the first of which repeats. Those of size 1 are left out, to stay within the limit.
        for i in range(x.rank if out.count else 0):
            sizes[rank], source[rank] = times[i], 0
            rank += times[i] > 1
            sizes[rank], source[rank] = x.dims[i], source_strides[i]
            rank += x.dims[i] > 1
        if rank > MAX_RANK:
            raise InvalidArgumentError(f"Tiling needs {rank} axes, over the rank limit of {MAX_RANK}")
        if out.count:
            row_major_strides(x.code, rank, sizes, target)
            copy_strided(x.code, rank, sizes, out.data, target, x.data, source)
        return out


cdef int check_paddings(Tensor x, Tensor paddings) except -1:
    cdef int i
    if paddings.rank != 2 or paddings.dims[0] != x.rank or paddings.dims[1] != 2:
        raise InvalidArgumentError(f"Shape {shape_of(x)} needs paddings of shape ({x.rank}, 2), not "
                                   f"{shape_of(paddings)}")
    for i in range(paddings.count):
        if index_at(paddings, i) < 0:
            raise InvalidArgumentError(f"Paddings cannot be negative: {paddings.tolist()}")
        if index_at(paddings, i) > PY_SSIZE_T_MAX // 4:
            raise ResourceExhaustedError(f"The paddings {paddings.tolist()} are too large")
    return 0


cdef class Pad(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0], paddings = unshared(<Tensor>args[1]), value = <Tensor>args[2]
        cdef Py_ssize_t[MAX_RANK] dims, source_strides, strides
        cdef Py_ssize_t offset = 0
        cdef int i
        check_paddings(x, paddings)
        if value.rank != 0:
            raise InvalidArgumentError(f"The constant must be a scalar, not of shape {shape_of(value)}")
        for i in range(x.rank):
            dims[i], strides[i] = index_at(paddings, 2 * i) + x.dims[i] + index_at(paddings, 2 * i + 1), 0
        cdef Tensor out = gather_strided(x.code, x.rank, dims, value.data, strides)
        row_major_strides(x.code, x.rank, dims, strides)
        row_major_strides(x.code, x.rank, x.dims, source_strides)
        for i in range(x.rank):
            offset += index_at(paddings, 2 * i) * strides[i]
        copy_strided(x.code, x.rank, x.dims, out.data + offset, strides, x.data, source_strides)
        return out
