"""Kernels that pick rows of a tensor by index, and their adjoints, which put rows back.

Every kind of index is first checked and reduced to flat positions. Then one loop takes the rows and one puts them.
"""

from cpython.ref cimport PyObject, _Py_REFCNT
from libc.string cimport memcpy, memset

from eagercy._ext.dispatch.elementwise cimport Elementwise, TypedLoop
from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.kernels.native cimport MAX_RANK, lib
from eagercy._ext.ops.common cimport as_tuple, checked_axis, copy_of, ensure_dtype, index_at, read_ints, run_in_float32
from eagercy._ext.ops.sequences cimport true_positions
from eagercy._ext.ops.shaping cimport check_paddings, read_scalar
from eagercy._ext.value.dtype cimport (
    BOOL, FLOAT32, FLOAT64, INT64, INT_KIND, STRING, dtype_name, is_half, itemsize, kind,
)
from eagercy._ext.value.storage cimport alias, cast_data, checked_count, new_tensor, new_zeros, seal
from eagercy._ext.value.strides cimport NOGIL_COUNT, product
from eagercy._ext.value.tensor cimport Tensor, VariableBase, host_value, owns_data, shape_of

import numpy as np

from eagercy.errors import InvalidArgumentError, _BadIndexError, _BadTypeError

ctypedef struct Shape:
    int rank
    Py_ssize_t dims[2 * MAX_RANK]

# `whole` is the indexed tensor, seen as (batch, outer, size, inner). Positions of shape (batch, count) along its `size`
# select `part`, which is (batch, outer, count, inner).
ctypedef struct Selection:
    Shape whole, part
    Py_ssize_t batch, outer, size, count, inner

cdef Elementwise ADD = Elementwise(np.add)


cdef inline void append(Shape* shape, const Py_ssize_t* dims, int start, int stop) noexcept:
    cdef int i
    for i in range(start, stop):
        shape.dims[shape.rank] = dims[i]
        shape.rank += 1


cdef inline void select_from(Selection* s, Tensor whole) noexcept:
    s.whole.rank = 0
    append(&s.whole, whole.dims, 0, whole.rank)


cdef int select_from_shape(Selection* s, Tensor shape) except -1:
    s.whole.rank = read_ints(shape, s.whole.dims, "shape")
    checked_count(s.whole.rank, s.whole.dims)
    return 0


cdef inline tuple sizes(const Shape* shape):
    return as_tuple(shape.rank, shape.dims)


cdef int lay_out(Selection* s, int batch_dims, int start, int stop, const Py_ssize_t* dims, int rank) except -1:
    """Let positions of the shape `dims` stand for the axes from `start` to `stop`."""
    s.batch, s.outer = product(s.whole.dims, 0, batch_dims), product(s.whole.dims, batch_dims, start)
    s.size, s.inner = product(s.whole.dims, start, stop), product(s.whole.dims, stop, s.whole.rank)
    s.count, s.part.rank = product(dims, batch_dims, rank), 0
    append(&s.part, s.whole.dims, 0, start)
    append(&s.part, dims, batch_dims, rank)
    append(&s.part, s.whole.dims, stop, s.whole.rank)
    checked_count(s.part.rank, s.part.dims)
    return 0


cdef int check_batch(Selection* s, Tensor indices, Py_ssize_t batch_dims, int most) except -1:
    cdef bint fits = 0 <= batch_dims <= most
    cdef int i
    for i in range(batch_dims if fits else 0):
        fits = fits and s.whole.dims[i] == indices.dims[i]
    if not fits:
        raise InvalidArgumentError(f"Shape {sizes(&s.whole)} and indices of shape {shape_of(indices)} do not share "
                                   f"{batch_dims} batch axes before the indexed ones")
    return 0


cdef int out_of_range(Selection* s, long long index, int axis) except -1:
    raise _BadIndexError(f"Index {index} is out of range for axis {axis} of shape {sizes(&s.whole)}")


cdef Tensor along_axis(Selection* s, Tensor indices, Py_ssize_t given_axis, Py_ssize_t batch_dims):
    cdef int axis = checked_axis(given_axis, s.whole.rank)
    cdef Tensor positions = ensure_dtype(indices, INT64)
    cdef const long long* values = <long long*>positions.data
    cdef Py_ssize_t i
    if batch_dims < 0:
        batch_dims += indices.rank
    check_batch(s, indices, batch_dims, min(axis, indices.rank))
    lay_out(s, batch_dims, axis, axis + 1, indices.dims, indices.rank)
    for i in range(positions.count):
        if not 0 <= values[i] < s.size:
            out_of_range(s, values[i], axis)
    return positions


cdef Tensor by_coordinates(Selection* s, Tensor indices, Py_ssize_t batch_dims):
    """For indices whose last axis holds coordinates."""
    if indices.rank == 0 or batch_dims >= 0 and indices.dims[indices.rank - 1] > s.whole.rank - batch_dims:
        raise _BadIndexError(f"Indices of shape {shape_of(indices)} need a last axis no longer than the rank of shape "
                             f"{sizes(&s.whole)}, less {batch_dims} batch axes")
    check_batch(s, indices, batch_dims, indices.rank - 1)
    cdef int axis, stop = batch_dims + indices.dims[indices.rank - 1]
    lay_out(s, batch_dims, batch_dims, stop, indices.dims, indices.rank - 1)
    cdef Tensor wide = ensure_dtype(indices, INT64), positions = new_tensor(INT64, indices.rank - 1, indices.dims)
    cdef const long long* values = <long long*>wide.data
    cdef Py_ssize_t i, position
    for i in range(positions.count):
        position = 0
        for axis in range(batch_dims, stop):
            if not 0 <= values[0] < s.whole.dims[axis]:
                out_of_range(s, values[0], axis)
            position = position * s.whole.dims[axis] + values[0]
            values += 1
        (<long long*>positions.data)[i] = position
    return positions


cdef Tensor by_arrays(Selection* s, PyObject** arrays, Py_ssize_t n, Py_ssize_t start):
    """For NumPy's index arrays and masks, on the axes from `start` on."""
    cdef Py_ssize_t i, j, stride, index, covered = 0
    cdef Tensor array, offsets, positions = None
    cdef PyObject* pair[2]
    for i in range(n):
        array = <Tensor>arrays[i]
        if array.code != BOOL and kind(array.code) != INT_KIND:
            raise _BadIndexError(f"An index array must hold integers or booleans, not {dtype_name(array.code)}")
        covered += array.rank if array.code == BOOL else 1
    if not -s.whole.rank <= start <= s.whole.rank or n == 0:
        raise _BadIndexError(f"Cannot index axis {start} of shape {sizes(&s.whole)} by {n} arrays")
    if start < 0:
        start += s.whole.rank
    if start + covered > s.whole.rank:
        raise _BadIndexError(f"Too many indices for shape {sizes(&s.whole)}: {start + covered}")
    cdef int axis = start, stop = start + covered
    for i in range(n):
        array = <Tensor>arrays[i]
        if array.code == BOOL:
            for j in range(array.rank):
                if array.dims[j] != s.whole.dims[axis + j]:
                    raise _BadIndexError(f"A mask of shape {shape_of(array)} does not match shape {sizes(&s.whole)} "
                                         f"from axis {axis}")
            offsets, axis = true_positions(array), axis + array.rank
        else:
            array, offsets = ensure_dtype(array, INT64), new_tensor(INT64, array.rank, array.dims)
            for j in range(offsets.count):
                index = (<long long*>array.data)[j]
                if not -s.whole.dims[axis] <= index < s.whole.dims[axis]:
                    out_of_range(s, index, axis)
                (<long long*>offsets.data)[j] = index + s.whole.dims[axis] if index < 0 else index
            axis += 1
        stride = product(s.whole.dims, axis, stop)
        for j in range(offsets.count if stride != 1 else 0):
            (<long long*>offsets.data)[j] *= stride
        pair[0], pair[1] = <PyObject*>positions, <PyObject*>offsets
        try:
            positions = offsets if positions is None else <Tensor>ADD.run(None, pair, 2)
        except InvalidArgumentError as error:
            raise _BadIndexError(f"The index arrays do not fit together. {error}") from None
    lay_out(s, 0, start, stop, positions.dims, positions.rank)
    return positions


cdef inline void copy_row(char* target, const char* source, Py_ssize_t nbytes) noexcept nogil:
    # A constant size makes the copy one move.
    if nbytes == 4:
        memcpy(target, source, 4)
    elif nbytes == 8:
        memcpy(target, source, 8)
    else:
        memcpy(target, source, nbytes)


cdef void take_rows(const Selection* s, char* part, const char* whole, const long long* positions,
                    Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t i, count = s.count
    for _batch in range(s.batch):
        for _outer in range(s.outer):
            for i in range(count):
                copy_row(part + i * row, whole + positions[i] * row, row)
            part, whole = part + count * row, whole + s.size * row
        positions += count


cdef Tensor take(const Selection* s, Tensor whole, Tensor positions):
    cdef Tensor part = new_tensor(whole.code, s.part.rank, s.part.dims)
    cdef Py_ssize_t row = s.inner * itemsize(whole.code)
    if part.count >= NOGIL_COUNT:
        with nogil:
            take_rows(s, part.data, whole.data, <long long*>positions.data, row)
    elif part.count:
        take_rows(s, part.data, whole.data, <long long*>positions.data, row)
    return part


cdef int check_part(const Selection* s, Tensor part) except -1:
    cdef bint fits = part.rank == s.part.rank
    cdef int i
    for i in range(part.rank):
        fits = fits and part.dims[i] == s.part.dims[i]
    if not fits:
        raise InvalidArgumentError(f"The indices select shape {sizes(&s.part)} of shape {sizes(&s.whole)}, but the "
                                   f"values have shape {shape_of(part)}")
    return 0


cdef inline void combine_row(const TypedLoop* loop, char* target, char* source, Py_ssize_t count, Py_ssize_t size,
                             Py_ssize_t source_step) noexcept:
    cdef char* pointers[3]
    cdef Py_ssize_t[3] steps = [size, source_step, size]
    pointers[0], pointers[1], pointers[2] = target, source, target
    loop.function(pointers, &count, steps, loop.data)


cdef int put(const Selection* s, Tensor whole, Tensor positions, Tensor part, Elementwise combine) except -1:
    """Merge rows into `whole` in order, or with no `combine` overwrite it. A scalar `part` stands for every element.

    This keeps the GIL, so that no thread sees a variable half changed.
    """
    cdef int code = whole.code
    cdef Py_ssize_t i, j, size = itemsize(code), inner = s.inner, step = size if part.rank else 0
    cdef const TypedLoop* loop = NULL if combine is None else combine.loop_for(code)
    cdef const long long* places = <long long*>positions.data
    cdef char* block = whole.data
    cdef char* source = part.data
    cdef char* target
    cdef float[2] wide
    cdef bint adds_scalars = combine is ADD and inner == 1
    cdef bint widens = loop != NULL and loop.function == NULL
    if widens:
        loop = combine.loop_for(FLOAT32)
    for _batch in range(s.batch if whole.count and positions.count else 0):
        for _outer in range(s.outer):
            for i in range(s.count):
                target = block + places[i] * inner * size
                if adds_scalars and code == FLOAT32:
                    (<float*>target)[0] += (<float*>source)[0]
                elif adds_scalars and code == FLOAT64:
                    (<double*>target)[0] += (<double*>source)[0]
                elif widens:
                    for j in range(inner):
                        lib.cast(code, FLOAT32, target + j * size, &wide[0], 1)
                        lib.cast(code, FLOAT32, source + j * step, &wide[1], 1)
                        combine_row(loop, <char*>&wide[0], <char*>&wide[1], 1, sizeof(float), sizeof(float))
                        lib.cast(FLOAT32, code, &wide[0], target + j * size, 1)
                elif loop != NULL:
                    combine_row(loop, target, source, inner, size, step)
                elif step:
                    copy_row(target, source, inner * size)
                else:
                    for j in range(inner):
                        copy_row(target + j * size, source, size)
                source += inner * step
            block += s.size * inner * size
        places += s.count
    return 0


cdef Tensor scatter_add(const Selection* s, Tensor positions, Tensor part):
    """Add the rows into zeros of the indexed tensor's shape."""
    check_part(s, part)
    if is_half(part.code):
        return cast_data(scatter_add(s, positions, cast_data(part, FLOAT32)), part.code)
    cdef Tensor whole = new_zeros(part.code, s.whole.rank, s.whole.dims)
    put(s, whole, positions, part, ADD)
    return whole


cdef class Gather(Kernel):
    cdef Py_ssize_t batch_dims

    def __cinit__(self, batch_dims=0):
        self.batch_dims = batch_dims

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Selection s
        select_from(&s, <Tensor>args[0])
        axis = read_scalar(<Tensor>args[2], "axis") if n > 2 else 0
        return take(&s, <Tensor>args[0], along_axis(&s, <Tensor>args[1], axis, self.batch_dims))


cdef class GatherGrad(Gather):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Selection s
        select_from_shape(&s, <Tensor>args[2])
        axis = read_scalar(<Tensor>args[3], "axis") if n > 3 else 0
        return scatter_add(&s, along_axis(&s, <Tensor>args[1], axis, self.batch_dims), <Tensor>args[0])


cdef class GatherNd(Gather):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Selection s
        select_from(&s, <Tensor>args[0])
        return take(&s, <Tensor>args[0], by_coordinates(&s, <Tensor>args[1], self.batch_dims))


cdef class ScatterNd(Gather):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Selection s
        select_from_shape(&s, <Tensor>args[2])
        return scatter_add(&s, by_coordinates(&s, <Tensor>args[0], self.batch_dims), <Tensor>args[1])


cdef class Take(Kernel):
    cdef Py_ssize_t axis

    def __cinit__(self, axis):
        self.axis = axis

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Selection s
        select_from(&s, <Tensor>args[0])
        return take(&s, <Tensor>args[0], by_arrays(&s, args + 1, n - 1, self.axis))


cdef class TakeGrad(Take):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Selection s
        select_from_shape(&s, <Tensor>args[1])
        return scatter_add(&s, by_arrays(&s, args + 2, n - 2, self.axis), <Tensor>args[0])


cdef class TensorScatter(Kernel):
    """Overwrites rows of a copy, or with `combine` merges the updates into them."""

    cdef Elementwise combine

    def __cinit__(self, Elementwise combine=None):
        self.combine = combine

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Selection s
        if self.combine is not None and is_half((<Tensor>args[0]).code):
            return run_in_float32(self, op, args, n)
        select_from(&s, <Tensor>args[0])
        cdef Tensor positions = by_coordinates(&s, <Tensor>args[1], 0)
        check_part(&s, <Tensor>args[2])
        cdef Tensor out = copy_of(<Tensor>args[0])
        put(&s, out, positions, <Tensor>args[2], self.combine)
        return out


cdef class GatherLast(Kernel):
    """Like GatherNd, but a row that is picked several times goes only to the last, and the others get zeros."""

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Selection s
        select_from(&s, <Tensor>args[0])
        cdef Tensor positions = by_coordinates(&s, <Tensor>args[1], 0)
        cdef Tensor out = take(&s, <Tensor>args[0], positions)
        if out.count == 0:
            return out
        cdef Tensor seen = new_zeros(BOOL, 1, &s.size)
        cdef Py_ssize_t i, row = s.inner * itemsize(out.code)
        for i in reversed(range(s.count)):
            if seen.data[index_at(positions, i)]:
                memset(out.data + i * row, 0, row)
            seen.data[index_at(positions, i)] = True
        return out


cdef class VariableScatter(TensorScatter):
    """Changes rows of a variable: in place, unless something else holds its value."""

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor updates = <Tensor>args[1]
        cdef Selection s
        given = op._attrs["variable"]
        if not isinstance(given, VariableBase) or (<VariableBase>given).handle is None:
            raise _BadTypeError(f"Attribute 'variable' must be a Variable, not a {type(given).__name__}")
        cdef VariableBase variable = <VariableBase>given
        if updates.code != variable.handle.code:
            raise _BadTypeError(f"The variable has dtype {dtype_name(variable.handle.code)}, but the updates have "
                                f"{dtype_name(updates.code)}; use cast")
        select_from(&s, variable.handle)
        cdef Tensor positions = along_axis(&s, <Tensor>args[0], 0, 0)
        if updates.rank:
            check_part(&s, updates)
        cdef Tensor value = variable.current
        handler = None if value.proxy == NULL else (<object>value.proxy).handler()
        if handler is not None:
            handler.execute(op, [<object>args[0], updates])
            return []
        while value.proxy != NULL:
            # Waiting lets other threads run, so the result counts only if the variable is as it was.
            host = alias(host_value(value))
            if variable.current is value:
                variable.current = host
            value = variable.current
        # The variable and `value` make two references. Strings need a new tensor to own them.
        if _Py_REFCNT(<PyObject*>value) > 2 or not owns_data(value) or value.code == STRING:
            value = copy_of(value)
        put(&s, value, positions, updates, self.combine)
        if value.code == STRING:
            seal(value)
        variable.current = value
        return []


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
        cdef Tensor x = alias(<Tensor>args[0]), paddings = <Tensor>args[1]
        cdef Selection s
        cdef int axis
        check_paddings(x, paddings)
        for axis in range(x.rank):
            if index_at(paddings, 2 * axis) or index_at(paddings, 2 * axis + 1):
                select_from(&s, x)
                x = self.along_axis(&s, x, axis, paddings)
        return x

    cdef Tensor along_axis(self, Selection* s, Tensor x, int axis, Tensor paddings):
        return take(s, x, self.mirrored(s, axis, paddings))


cdef class MirrorPadGrad(MirrorPad):
    cdef Tensor along_axis(self, Selection* s, Tensor x, int axis, Tensor paddings):
        s.whole.dims[axis] -= index_at(paddings, 2 * axis) + index_at(paddings, 2 * axis + 1)
        return scatter_add(s, self.mirrored(s, axis, paddings), x)
