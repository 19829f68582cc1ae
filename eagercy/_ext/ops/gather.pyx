"""Kernels that pick rows of a tensor by index, and their adjoints, which add rows into zeros."""

from cpython.ref cimport PyObject
from libc.string cimport memset

from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.ops.common cimport copy_of, has_shape, index_at
from eagercy._ext.ops.indices cimport unshared
from eagercy._ext.ops.selection cimport (
    ADD, Selection, along_axis, by_arrays, by_coordinates, check_part, last_occurrences, lay_out, put, select_from,
    select_from_shape, take,
)
from eagercy._ext.ops.shaping cimport check_paddings, read_scalar
from eagercy._ext.value.dtype cimport FLOAT32, INT64, is_half, itemsize
from eagercy._ext.value.storage cimport alias, cast_data, new_tensor, new_zeros
from eagercy._ext.value.tensor cimport Tensor

from eagercy.errors import InvalidArgumentError


cdef Tensor scatter_add(const Selection* s, Tensor positions, Tensor part):
    """Add the rows into zeros of the indexed tensor's shape."""
    check_part(s, part)
    if is_half(part.code):
        return cast_data(scatter_add(s, positions, cast_data(part, FLOAT32)), part.code)
    cdef Tensor whole = new_zeros(part.code, s.whole.rank, s.whole.dims)
    put(s, whole, positions, part, ADD)
    return whole


cdef class ScatterAdd(Kernel):
    """The adjoint of a way to pick rows. A subclass says which rows, and what goes there."""

    def __cinit__(self, *_, **__):
        self.adds_in_place = True

    cdef Tensor locate(self, Selection* s, PyObject** args, Py_ssize_t n):
        raise NotImplementedError

    cdef Tensor values(self, const Selection* s, Tensor positions, PyObject** args):
        return <Tensor>args[0]

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Selection s
        cdef Tensor positions = self.locate(&s, args, n)
        return scatter_add(&s, positions, self.values(&s, positions, args))

    cdef bint add_to(self, Op op, PyObject* total, PyObject** args, Py_ssize_t n) except -1:
        cdef Selection s
        cdef Tensor whole = <Tensor>total, positions = self.locate(&s, args, n), part = self.values(&s, positions, args)
        check_part(&s, part)
        if part is whole or part.code != whole.code or not has_shape(whole, s.whole.rank, s.whole.dims):
            return False
        put(&s, whole, positions, part, ADD)
        return True


cdef class Gather(Kernel):
    cdef Py_ssize_t batch_dims

    def __cinit__(self, batch_dims=0):
        self.batch_dims = batch_dims

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Selection s
        select_from(&s, <Tensor>args[0])
        axis = read_scalar(<Tensor>args[2], "axis") if n > 2 else 0
        return take(&s, <Tensor>args[0], along_axis(&s, <Tensor>args[1], axis, self.batch_dims))


cdef class GatherGrad(ScatterAdd):
    cdef Py_ssize_t batch_dims

    def __cinit__(self, batch_dims=0):
        self.batch_dims = batch_dims

    cdef Tensor locate(self, Selection* s, PyObject** args, Py_ssize_t n):
        select_from_shape(s, <Tensor>args[2])
        axis = read_scalar(<Tensor>args[3], "axis") if n > 3 else 0
        return along_axis(s, <Tensor>args[1], axis, self.batch_dims)


cdef class GatherNd(Gather):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Selection s
        select_from(&s, <Tensor>args[0])
        return take(&s, <Tensor>args[0], by_coordinates(&s, <Tensor>args[1], self.batch_dims))


cdef class ScatterNd(GatherGrad):
    cdef Tensor locate(self, Selection* s, PyObject** args, Py_ssize_t n):
        select_from_shape(s, <Tensor>args[2])
        return by_coordinates(s, <Tensor>args[0], self.batch_dims)

    cdef Tensor values(self, const Selection* s, Tensor positions, PyObject** args):
        return <Tensor>args[1]


cdef Tensor keep_last(const Selection* s, Tensor positions, Tensor rows):
    """Overwrite with zeros each of the rows whose position comes again later."""
    cdef Tensor lasts = last_occurrences(s, positions)
    cdef Py_ssize_t i, row = s.inner * itemsize(rows.code)
    for i in range(lasts.count):
        if index_at(lasts, i) != i:
            memset(rows.data + i * row, 0, row)
    return rows


cdef class GatherLast(Kernel):
    """Like GatherNd, but a row that is picked several times goes only to the last, and the others get zeros."""

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Selection s
        select_from(&s, <Tensor>args[0])
        cdef Tensor positions = by_coordinates(&s, <Tensor>args[1], 0)
        return keep_last(&s, positions, take(&s, <Tensor>args[0], positions))


cdef class ScatterLast(ScatterNd):
    """Like ScatterNd, but of the rows for one position only the last counts."""

    cdef Tensor values(self, const Selection* s, Tensor positions, PyObject** args):
        check_part(s, <Tensor>args[1])
        return keep_last(s, positions, copy_of(<Tensor>args[1]))


cdef class Take(Kernel):
    cdef Py_ssize_t axis

    def __cinit__(self, axis):
        self.axis = axis

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Selection s
        select_from(&s, <Tensor>args[0])
        return take(&s, <Tensor>args[0], by_arrays(&s, args + 1, n - 1, self.axis))


cdef class TakeGrad(ScatterAdd):
    cdef Py_ssize_t axis

    def __cinit__(self, axis):
        self.axis = axis

    cdef Tensor locate(self, Selection* s, PyObject** args, Py_ssize_t n):
        select_from_shape(s, <Tensor>args[1])
        return by_arrays(s, args + 2, n - 2, self.axis)


cdef class MirrorPad(Kernel):
    cdef bint skips_edge

    def __cinit__(self, mode):
        self.skips_edge = mode == "REFLECT"

    cdef Tensor mirrored(self, Selection* s, int axis, Tensor paddings):
        cdef Py_ssize_t before = index_at(paddings, 2 * axis), after = index_at(paddings, 2 * axis + 1)
        cdef Py_ssize_t i, size = s.whole.dims[axis], skip = self.skips_edge
        if max(before, after) > size - skip:
            raise InvalidArgumentError(f"Axis {axis}, of size {size}, is too short to mirror the paddings "
                                       f"{paddings.tolist()}")
        cdef Py_ssize_t count = before + size + after
        cdef Tensor positions = new_tensor(INT64, 1, &count)
        for i in range(-before, size + after):
            (<long long*>positions.data)[before + i] = (
                skip - 1 - i if i < 0 else i if i < size else 2 * size - 1 - skip - i
            )
        lay_out(s, 0, axis, axis + 1, &count, 1)
        return positions

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = alias(<Tensor>args[0]), paddings = unshared(<Tensor>args[1])
        cdef Selection s
        cdef int axis
        check_paddings(x, paddings)
        for axis in range(x.rank):
            if index_at(paddings, 2 * axis) or index_at(paddings, 2 * axis + 1):
                select_from(&s, x)
                x = self.pad_axis(&s, x, axis, paddings)
        return x

    cdef Tensor pad_axis(self, Selection* s, Tensor x, int axis, Tensor paddings):
        return take(s, x, self.mirrored(s, axis, paddings))


cdef class MirrorPadGrad(MirrorPad):
    cdef Tensor pad_axis(self, Selection* s, Tensor x, int axis, Tensor paddings):
        s.whole.dims[axis] -= index_at(paddings, 2 * axis) + index_at(paddings, 2 * axis + 1)
        return scatter_add(s, self.mirrored(s, axis, paddings), x)
