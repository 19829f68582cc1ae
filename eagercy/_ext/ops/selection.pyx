"""Selecting rows of a tensor by index, and moving them out and in."""

from cpython.ref cimport PyObject
from libc.string cimport memcpy

from eagercy._ext.dispatch.elementwise cimport Elementwise, TypedLoop
from eagercy._ext.kernels.native cimport lib
from eagercy._ext.ops.common cimport as_tuple, checked_axis, ensure_dtype, has_shape, read_ints
from eagercy._ext.ops.indices cimport unshared
from eagercy._ext.ops.sequences cimport true_positions
from eagercy._ext.value.dtype cimport (
    BOOL, COMPLEX128, COMPLEX64, FLOAT32, FLOAT64, INT64, INT_KIND, UINT8, dtype_name, is_half, itemsize, kind,
)
from eagercy._ext.value.storage cimport checked_count, new_tensor, new_zeros
from eagercy._ext.value.strides cimport NOGIL_COUNT, product
from eagercy._ext.value.tensor cimport Tensor, shape_of

import numpy as np

from eagercy.errors import InvalidArgumentError, _BadIndexError

ADD = Elementwise(np.add)


cdef inline void append(Shape* shape, const Py_ssize_t* dims, int start, int stop) noexcept:
    cdef int i
    for i in range(start, stop):
        shape.dims[shape.rank] = dims[i]
        shape.rank += 1


cdef void select_from(Selection* s, Tensor whole) noexcept:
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
    cdef Tensor positions = unshared(ensure_dtype(indices, INT64))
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
    cdef Tensor wide = unshared(ensure_dtype(indices, INT64))
    cdef Tensor positions = new_tensor(INT64, indices.rank - 1, indices.dims)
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
            array, offsets = unshared(ensure_dtype(array, INT64)), new_tensor(INT64, array.rank, array.dims)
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
    if not has_shape(part, s.part.rank, s.part.dims):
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
    cdef bint adds_scalars = combine is ADD and inner == 1
    if not whole.count or not positions.count:
        return 0
    if loop != NULL and (is_half(code) or (code == FLOAT32 or code == COMPLEX64) and repeats_often(s, positions)):
        return put_in_double(s, whole, positions, part, combine)
    for _batch in range(s.batch):
        for _outer in range(s.outer):
            for i in range(s.count):
                target = block + places[i] * inner * size
                if adds_scalars and code == FLOAT32:
                    (<float*>target)[0] += (<float*>source)[0]
                elif adds_scalars and code == FLOAT64:
                    (<double*>target)[0] += (<double*>source)[0]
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


cdef bint repeats_often(const Selection* s, Tensor positions) except -1:
    """Whether a position may occur over 255 times in its batch. A sum of so many drifts in single precision."""
    cdef const long long* values = <long long*>positions.data
    cdef unsigned char* counts  # A hash table, in which a collision can only add to a count.
    cdef Py_ssize_t i, slot, room = 256
    cdef int shift = 56
    cdef Tensor table
    if s.count < 256:
        return False
    while room < s.count // 8:
        room, shift = 2 * room, shift - 1
    for _batch in range(s.batch):
        table = new_zeros(UINT8, 1, &room)
        counts = <unsigned char*>table.data
        for i in range(s.count):
            slot = <unsigned long long>values[i] * 0x9E3779B97F4A7C15ULL >> shift
            if counts[slot] == 255:
                return True
            counts[slot] += 1
        values += s.count
    return False


cdef Tensor in_double(Tensor x):
    """Unlike `cast_data`, this keeps the GIL."""
    cdef Tensor wide = new_tensor(COMPLEX128 if x.code == COMPLEX64 else FLOAT64, x.rank, x.dims)
    lib.cast(x.code, wide.code, x.data, wide.data, x.count)
    return wide


cdef int put_in_double(const Selection* s, Tensor whole, Tensor positions, Tensor part, Elementwise combine) except -1:
    """Merge rows of narrower floats, rounding each only once, however often its position is repeated."""
    cdef Tensor wide, rows
    cdef Selection among_rows = s[0]
    if s.size <= s.count:
        wide = in_double(whole)
        put(s, wide, positions, in_double(part), combine)
        lib.cast(wide.code, whole.code, wide.data, whole.data, whole.count)
        return 0
    # Only the selected rows are widened, so that the cost is that of the updates.
    rows, among_rows.size = new_tensor(whole.code, s.part.rank, s.part.dims), s.count
    take_rows(s, rows.data, whole.data, <long long*>positions.data, s.inner * itemsize(whole.code))
    wide = in_double(rows)
    put(&among_rows, wide, last_occurrences(s, positions), in_double(part), combine)
    lib.cast(wide.code, whole.code, wide.data, rows.data, rows.count)
    return put(s, whole, positions, rows, None)


cdef Tensor last_occurrences(const Selection* s, Tensor positions):
    """For each position, the index of the last in its batch that is equal to it. The cost is that of the positions."""
    cdef Tensor lasts = new_tensor(INT64, 1, &positions.count), table
    cdef const long long* values = <long long*>positions.data
    cdef long long* found = <long long*>lasts.data
    cdef long long* slots  # A hash table of indices plus one.
    cdef Py_ssize_t i, slot, room = 2
    cdef int shift = 63
    if not positions.count:
        return lasts
    while room < 2 * s.count:
        room, shift = 2 * room, shift - 1
    for _batch in range(s.batch):
        table = new_zeros(INT64, 1, &room)
        slots = <long long*>table.data
        for i in reversed(range(s.count)):
            slot = <unsigned long long>values[i] * 0x9E3779B97F4A7C15ULL >> shift
            while slots[slot] and values[slots[slot] - 1] != values[i]:
                slot = (slot + 1) & (room - 1)
            if not slots[slot]:
                slots[slot] = i + 1
            found[i] = slots[slot] - 1
        values, found = values + s.count, found + s.count
    return lasts
