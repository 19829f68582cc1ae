"""Kernels that take a slice, and their adjoints, which add one into zeros."""

from cpython.pyport cimport PY_SSIZE_T_MAX, PY_SSIZE_T_MIN
from cpython.ref cimport PyObject
from libc.string cimport memcpy

from eagercy._ext.dispatch.elementwise cimport TypedLoop
from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.ops.common cimport as_tuple, copy_of, has_shape, index_at, read_ints
from eagercy._ext.ops.selection cimport ADD
from eagercy._ext.value.dtype cimport is_half, itemsize
from eagercy._ext.value.storage cimport checked_count, new_tensor, new_zeros
from eagercy._ext.value.strides cimport NOGIL_COUNT, copy_strided, gather_strided, row_major_strides
from eagercy._ext.value.tensor cimport Tensor, shape_of

from eagercy.errors import InvalidArgumentError, _BadIndexError

cdef extern from "Python.h":
    Py_ssize_t PySlice_AdjustIndices(Py_ssize_t length, Py_ssize_t* start, Py_ssize_t* stop, Py_ssize_t step)

cdef enum:
    FEW = 64  # Elements that a plain loop copies in less time than it takes to plan a copy.


cdef inline void add_axis(View* view, Py_ssize_t size, Py_ssize_t stride) noexcept:
    view.dims[view.rank], view.strides[view.rank] = size, stride
    view.rank += 1


cdef int select(const Index* index, int code, int rank, const Py_ssize_t* dims, View* view) except -1:
    """Find the part of a valid shape that an index selects."""
    cdef Py_ssize_t strides[MAX_RANK]
    row_major_strides(code, rank, dims, strides)
    return select_strided(index, rank, dims, strides, view)


cdef int select_strided(const Index* index, int rank, const Py_ssize_t* dims, const Py_ssize_t* strides,
                        View* view) except -1:
    """The same for elements that lie these strides apart. The view's offset and strides are in the same unit."""
    cdef Py_ssize_t start, stop, step, length
    cdef Masks masks = index.masks
    cdef int i, axis = 0, spare = rank - index.count, ellipses = 0
    for i in range(index.count if masks.ellipsis | masks.new_axis else 0):
        ellipses += masks.ellipsis >> i & 1
        spare += (masks.ellipsis | masks.new_axis) >> i & 1
    if ellipses > 1:
        raise _BadIndexError("An index can have only one ellipsis")
    if spare < 0:
        raise _BadIndexError(f"Too many indices for shape {as_tuple(rank, dims)}: {rank - spare}")
    view.rank = view.offset = 0
    for i in range(index.count):
        start, stop, step = index.bounds[BEGIN][i], index.bounds[END][i], max(index.bounds[STEP][i], -PY_SSIZE_T_MAX)
        if masks.ellipsis >> i & 1:
            for _ in range(spare):
                add_axis(view, dims[axis], strides[axis])
                axis += 1
        elif masks.new_axis >> i & 1:
            add_axis(view, 1, 0)
        elif masks.shrink >> i & 1:
            if not -dims[axis] <= start < dims[axis]:
                raise _BadIndexError(f"Index {start} is out of range for axis {axis} of shape {as_tuple(rank, dims)}")
            view.offset += (start + dims[axis] if start < 0 else start) * strides[axis]
            axis += 1
        elif step == 0:
            raise _BadIndexError(f"The step of the slice of axis {axis} cannot be zero")
        elif step == 1 and (masks.begin & masks.end) >> i & 1:
            add_axis(view, dims[axis], strides[axis])
            axis += 1
        else:
            if masks.begin >> i & 1:
                start = 0 if step > 0 else PY_SSIZE_T_MAX
            if masks.end >> i & 1:
                stop = PY_SSIZE_T_MAX if step > 0 else PY_SSIZE_T_MIN
            length = PySlice_AdjustIndices(dims[axis], &start, &stop, step)
            view.offset += start * strides[axis] if length else 0
            add_axis(view, length, strides[axis] * step if length > 1 else 0)
            axis += 1
    for i in range(axis, rank):
        add_axis(view, dims[i], strides[i])
    if view.rank > MAX_RANK:
        raise _BadIndexError(f"Rank {view.rank} is over the limit of {MAX_RANK}")
    return 0


cdef inline void copy_few(char* target, const char* source, const View* view, size_t size) noexcept:
    cdef Py_ssize_t i, j, last = view.rank - 1
    cdef Py_ssize_t columns = view.dims[last], row_step = view.strides[0], column_step = view.strides[last]
    for i in range(view.dims[0] if last and columns else 1):  # Empty rows may be very many.
        for j in range(columns):
            memcpy(target, source + i * row_step + j * column_step, size)
            target += size


cdef Tensor extract_strided(Tensor x, const View* view):
    if view.rank > 2 or view.dims[0] * (view.dims[1] if view.rank == 2 else 1) > FEW or itemsize(x.code) not in (4, 8):
        return gather_strided(x.code, view.rank, view.dims, x.data + view.offset, view.strides)
    cdef Tensor out = new_tensor(x.code, view.rank, view.dims)
    # A constant size makes each copy one move.
    if itemsize(x.code) == 4:
        copy_few(out.data, x.data + view.offset, view, 4)
    else:
        copy_few(out.data, x.data + view.offset, view, 8)
    return out


cdef Tensor extract(Tensor x, const View* view, bint may_change):
    cdef Py_ssize_t nbytes = itemsize(x.code)
    cdef int i
    for i in reversed(range(view.rank)):
        if view.dims[i] != 1 and view.strides[i] != nbytes:
            return extract_strided(x, view)
        nbytes *= view.dims[i]
    return extract_block(x, view.offset, nbytes, view.rank, view.dims, may_change)


cdef class StridedSlice(Kernel):
    def __cinit__(self, begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask, variable=None):
        self.masks = Masks(<long long>begin_mask, <long long>end_mask, <long long>ellipsis_mask,
                           <long long>new_axis_mask, <long long>shrink_axis_mask)

    cdef int read(self, PyObject** bounds, Index* index) except -1:
        cdef Tensor vector
        cdef Py_ssize_t count = (<Tensor>bounds[BEGIN]).count
        cdef int i, part
        for part in range(3):
            vector = <Tensor>bounds[part]
            if vector.rank != 1 or vector.count != count or count > MAX_ENTRIES:
                shapes = ", ".join([str(shape_of(<Tensor>bounds[i])) for i in range(3)])
                raise InvalidArgumentError(f"begin, end and strides must be vectors of one length up to {MAX_ENTRIES}, "
                                           f"not of shapes {shapes}")
            for i in range(count):
                index.bounds[part][i] = index_at(vector, i)
        index.masks, index.count = self.masks, count
        return 0

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        cdef Index index
        cdef View view
        self.read(args + 1, &index)
        select(&index, x.code, x.rank, x.dims, &view)
        return extract(x, &view, True)


cdef void add_rows(const TypedLoop* loop, const View* view, int axis, char* target, char* source,
                   const Py_ssize_t* strides) noexcept nogil:
    cdef char* pointers[3]
    cdef Py_ssize_t steps[3]
    cdef Py_ssize_t i
    if axis < view.rank - 1:
        for i in range(view.dims[axis]):
            add_rows(loop, view, axis + 1, target + i * view.strides[axis], source + i * strides[axis], strides)
    else:
        pointers[0], pointers[1], pointers[2] = target, source, target
        steps[0], steps[1], steps[2] = view.strides[axis], strides[axis], view.strides[axis]
        loop.function(pointers, &view.dims[axis], steps, loop.data)


cdef Tensor overwrite(Tensor whole, const View* view, Tensor part):
    cdef Py_ssize_t strides[MAX_RANK]
    row_major_strides(part.code, part.rank, part.dims, strides)
    copy_strided(part.code, part.rank, part.dims, whole.data + view.offset, view.strides, part.data, strides)
    return whole


cdef bint add_slice(Tensor total, int rank, const Py_ssize_t* dims, View* view, Tensor part) except -1:
    """Add `part` to a view of `total`, which should have the shape `dims`. False declines."""
    cdef Py_ssize_t strides[MAX_RANK]
    cdef PyObject* pair[2]
    if part is total or part.code != total.code or not has_shape(total, rank, dims):
        return False
    # Most of a large tensor is added sooner on several threads.
    if part.count >= max(<Py_ssize_t>NOGIL_COUNT, total.count // 4):
        return False
    if is_half(part.code):
        old = gather_strided(part.code, view.rank, view.dims, total.data + view.offset, view.strides)
        pair[0], pair[1] = <PyObject*>old, <PyObject*>part
        overwrite(total, view, <Tensor>ADD.run(None, pair, 2))
        return True
    cdef TypedLoop* loop = ADD.loop_for(part.code)
    row_major_strides(part.code, part.rank, part.dims, strides)
    if view.rank == 0:
        strides[0] = itemsize(part.code)
        add_axis(view, 1, strides[0])
    if part.count >= NOGIL_COUNT:
        with nogil:
            add_rows(loop, view, 0, total.data + view.offset, part.data, strides)
    elif part.count:
        add_rows(loop, view, 0, total.data + view.offset, part.data, strides)
    return True


cdef class StridedSliceGrad(StridedSlice):
    def __cinit__(self, *_, **__):
        self.adds_in_place = True

    cdef int place(self, PyObject** args, Py_ssize_t* dims, View* view) except -1:
        """Find the result's shape, and where `dy` goes in it. Returns the rank."""
        cdef Tensor part = <Tensor>args[4]
        cdef Index index
        cdef int rank = read_ints(<Tensor>args[0], dims, "shape")
        checked_count(rank, dims)
        self.read(args + 1, &index)
        select(&index, part.code, rank, dims, view)
        if not has_shape(part, view.rank, view.dims):
            raise InvalidArgumentError(f"The slice has shape {as_tuple(view.rank, view.dims)}, but dy has "
                                       f"{shape_of(part)}")
        return rank

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Py_ssize_t dims[MAX_RANK]
        cdef View view
        cdef int rank = self.place(args, dims, &view)
        return overwrite(new_zeros((<Tensor>args[4]).code, rank, dims), &view, <Tensor>args[4])

    cdef bint add_to(self, Op op, PyObject* total, PyObject** args, Py_ssize_t n) except -1:
        cdef Py_ssize_t dims[MAX_RANK]
        cdef View view
        cdef int rank = self.place(args, dims, &view)
        return add_slice(<Tensor>total, rank, dims, &view, <Tensor>args[4])


cdef class StridedSliceUpdate(StridedSlice):
    """Replaces a slice with a value of its shape."""

    def __cinit__(self, *_, **__):
        self.updates_in_place = True

    cdef int place(self, PyObject** args, View* view) except -1:
        cdef Tensor x = <Tensor>args[0], part = <Tensor>args[4]
        cdef Index index
        self.read(args + 1, &index)
        select(&index, x.code, x.rank, x.dims, view)
        if not has_shape(part, view.rank, view.dims):
            raise InvalidArgumentError(f"The slice has shape {as_tuple(view.rank, view.dims)}, but the value has "
                                       f"{shape_of(part)}")
        return 0

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef View view
        self.place(args, &view)
        return overwrite(copy_of(<Tensor>args[0]), &view, <Tensor>args[4])

    cdef bint run_in_place(self, Op op, PyObject** args, Py_ssize_t n) except -1:
        cdef View view
        if args[0] == args[4]:
            return False
        self.place(args, &view)
        overwrite(<Tensor>args[0], &view, <Tensor>args[4])
        return True


cdef int select_block(int code, int rank, const Py_ssize_t* dims, Tensor begin, int size_count, const Py_ssize_t* size,
                      View* view) except -1:
    """Find the part of a valid shape that starts at `begin`. A size of -1 reaches the end of its axis."""
    cdef Py_ssize_t starts[MAX_RANK]
    cdef int i
    cdef bint fits = read_ints(begin, starts, "begin") == rank == size_count
    view.rank, view.offset = rank, 0
    row_major_strides(code, rank, dims, view.strides)
    for i in range(rank):
        fits = fits and 0 <= starts[i] <= dims[i] and -1 <= size[i] <= dims[i] - starts[i]
        if fits:
            view.offset += starts[i] * view.strides[i]
            view.dims[i] = dims[i] - starts[i] if size[i] == -1 else size[i]
    if not fits:
        raise _BadIndexError(f"Shape {as_tuple(rank, dims)} has no slice with begin {begin.tolist()} and size "
                             f"{list(as_tuple(size_count, size))}")
    return 0


cdef class Slice(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        cdef Py_ssize_t size[MAX_RANK]
        cdef View view
        select_block(x.code, x.rank, x.dims, <Tensor>args[1], read_ints(<Tensor>args[2], size, "size"), size, &view)
        return extract(x, &view, True)


cdef class SliceGrad(Kernel):
    def __cinit__(self):
        self.adds_in_place = True

    cdef int place(self, PyObject** args, Py_ssize_t* dims, View* view) except -1:
        """Find the result's shape, and where `dy` goes in it. Returns the rank."""
        cdef Tensor part = <Tensor>args[2]
        cdef int rank = read_ints(<Tensor>args[0], dims, "shape")
        checked_count(rank, dims)
        select_block(part.code, rank, dims, <Tensor>args[1], part.rank, part.dims, view)
        return rank

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Py_ssize_t dims[MAX_RANK]
        cdef View view
        cdef int rank = self.place(args, dims, &view)
        return overwrite(new_zeros((<Tensor>args[2]).code, rank, dims), &view, <Tensor>args[2])

    cdef bint add_to(self, Op op, PyObject* total, PyObject** args, Py_ssize_t n) except -1:
        cdef Py_ssize_t dims[MAX_RANK]
        cdef View view
        cdef int rank = self.place(args, dims, &view)
        return add_slice(<Tensor>total, rank, dims, &view, <Tensor>args[2])
