"""Slices, and the decoding of `x[...]`."""

cimport numpy as cnp
from cpython.pyport cimport PY_SSIZE_T_MAX, PY_SSIZE_T_MIN
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.string cimport memcmp, memcpy

from eagercy._ext.dispatch.apply cimport apply, apply_list, cast
from eagercy._ext.dispatch.elementwise cimport Elementwise, TypedLoop
from eagercy._ext.dispatch.entry cimport FastFunction, shortcut
from eagercy._ext.dispatch.opdef cimport Kernel, Op, find_definition, name_op
from eagercy._ext.dispatch.operands cimport to_tensor
from eagercy._ext.dispatch.thread cimport ThreadState, active_state, is_intercepted
from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.ops.common cimport as_tuple, index_at, read_ints
from eagercy._ext.value.convert cimport EXACT
from eagercy._ext.value.dtype cimport INT64, INT_KIND, NO_DTYPE, STRING, is_half, itemsize, kind
from eagercy._ext.value.storage cimport checked_count, int64_vector, new_over, new_tensor, new_zeros, seal
from eagercy._ext.value.strides cimport NOGIL_COUNT, copy_strided, gather_strided, product, row_major_strides
from eagercy._ext.value.tensor cimport Tensor, TensorLike, VariableBase, shape_of

import weakref

from eagercy.errors import InvalidArgumentError, OpError, _BadIndexError, _BadTypeError

cnp.import_array()

cdef extern from "Python.h":
    Py_ssize_t PySlice_AdjustIndices(Py_ssize_t length, Py_ssize_t* start, Py_ssize_t* stop, Py_ssize_t step)
    Py_ssize_t PyNumber_AsSsize_t(object value, PyObject* overflow_error) except? -1
    bint PyIndex_Check(object value)
    ctypedef struct PySliceObject:
        PyObject* start
        PyObject* stop
        PyObject* step

cdef enum:
    MAX_ENTRIES = 62  # Each has a bit in an integer attribute.
    SHARED_BYTES = 1024  # A contiguous slice above this shares its source's memory; a copy is as quick below.
    RECENT_OPS = 64
    FEW = 64  # Elements that a plain loop copies in less time than it takes to plan a copy.

cdef enum:
    BEGIN, END, STEP

ctypedef struct Masks:
    unsigned long long begin, end, ellipsis, new_axis, shrink

ctypedef struct Index:
    Masks masks
    int count
    Py_ssize_t bounds[3][MAX_ENTRIES]

# Part of a contiguous block, with the offset and strides in bytes.
ctypedef struct View:
    int rank
    Py_ssize_t offset
    Py_ssize_t dims[MAX_RANK + MAX_ENTRIES]
    Py_ssize_t strides[MAX_RANK + MAX_ENTRIES]

cdef list recent_ops = [None] * RECENT_OPS
cdef list take_ops = [None] * MAX_RANK


cdef inline void add_axis(View* view, Py_ssize_t size, Py_ssize_t stride) noexcept:
    view.dims[view.rank], view.strides[view.rank] = size, stride
    view.rank += 1


cdef int select(const Index* index, int code, int rank, const Py_ssize_t* dims, View* view) except -1:
    """Find the part of a valid shape that an index selects."""
    cdef Py_ssize_t strides[MAX_RANK]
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
    row_major_strides(code, rank, dims, strides)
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


cdef inline Tensor extract_block(Tensor x, Py_ssize_t offset, Py_ssize_t nbytes, int rank, const Py_ssize_t* dims):
    cdef Tensor out
    if nbytes > SHARED_BYTES:
        out = new_over(x.buffer, x.code, rank, dims)
        out.data = x.data + offset
    else:
        out = new_tensor(x.code, rank, dims)
        memcpy(out.data, x.data + offset, nbytes)
    return out


cdef Tensor extract(Tensor x, const View* view):
    cdef Py_ssize_t nbytes = itemsize(x.code)
    cdef int i
    for i in reversed(range(view.rank)):
        if view.dims[i] != 1 and view.strides[i] != nbytes:
            return extract_strided(x, view)
        nbytes *= view.dims[i]
    return extract_block(x, view.offset, nbytes, view.rank, view.dims)


cdef class StridedSlice(Kernel):
    cdef Masks masks

    def __cinit__(self, begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask):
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
        return extract(x, &view)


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


cdef class StridedSliceGrad(StridedSlice):
    cdef Elementwise add

    def __cinit__(self, *_, **__):
        self.adds_in_place = True

    cdef int place(self, PyObject** args, int rank, const Py_ssize_t* dims, View* view) except -1:
        """Find where `dy` goes in a result of this shape."""
        cdef Tensor part = <Tensor>args[4]
        cdef Index index
        cdef int i
        self.read(args + 1, &index)
        select(&index, part.code, rank, dims, view)
        cdef bint fits = part.rank == view.rank
        for i in range(view.rank):
            fits = fits and part.dims[i] == view.dims[i]
        if not fits:
            raise InvalidArgumentError(f"The slice has shape {as_tuple(view.rank, view.dims)}, but dy has "
                                       f"{shape_of(part)}")
        return 0

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor part = <Tensor>args[4]
        cdef Py_ssize_t dims[MAX_RANK]
        cdef Py_ssize_t strides[MAX_RANK]
        cdef View view
        cdef int rank = read_ints(<Tensor>args[0], dims, "shape")
        checked_count(rank, dims)
        self.place(args, rank, dims, &view)
        cdef Tensor out = new_zeros(part.code, rank, dims)
        row_major_strides(part.code, part.rank, part.dims, strides)
        copy_strided(part.code, part.rank, part.dims, out.data + view.offset, view.strides, part.data, strides)
        return out

    cdef bint add_to(self, Op op, PyObject* total, PyObject** args, Py_ssize_t n) except -1:
        cdef Tensor out = <Tensor>total, part = <Tensor>args[4]
        cdef Py_ssize_t dims[MAX_RANK]
        cdef Py_ssize_t strides[MAX_RANK]
        cdef View view
        # Sums of 16-bit floats are taken in float32. And most of a large tensor is added sooner on several threads.
        if out.code != part.code or is_half(part.code) or part.count >= max(<Py_ssize_t>NOGIL_COUNT, out.count // 4):
            return False
        if read_ints(<Tensor>args[0], dims, "shape") != out.rank or memcmp(dims, out.dims, out.rank * sizeof(dims[0])):
            return False
        if self.add is None:
            self.add = find_definition("Add").default().kernel
        cdef TypedLoop* loop = self.add.loop_for(part.code)
        self.place(args, out.rank, out.dims, &view)
        row_major_strides(part.code, part.rank, part.dims, strides)
        if view.rank == 0:
            strides[0] = itemsize(part.code)
            add_axis(&view, 1, strides[0])
        if part.count >= NOGIL_COUNT:
            with nogil:
                add_rows(loop, &view, 0, out.data + view.offset, part.data, strides)
        elif part.count:
            add_rows(loop, &view, 0, out.data + view.offset, part.data, strides)
        return True


cdef class Slice(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        cdef Py_ssize_t begin[MAX_RANK]
        cdef View view
        cdef int i
        cdef bint fits = (read_ints(<Tensor>args[1], begin, "begin") == x.rank
                          and read_ints(<Tensor>args[2], view.dims, "size") == x.rank)
        view.rank, view.offset = x.rank, 0
        row_major_strides(x.code, x.rank, x.dims, view.strides)
        for i in range(x.rank):
            fits = fits and 0 <= begin[i] <= x.dims[i] and -1 <= view.dims[i] <= x.dims[i] - begin[i]
            if fits:
                view.offset += begin[i] * view.strides[i]
                view.dims[i] = x.dims[i] - begin[i] if view.dims[i] == -1 else view.dims[i]
        if not fits:
            raise _BadIndexError(f"Shape {shape_of(x)} has no slice with begin {(<Tensor>args[1]).tolist()} and size "
                                 f"{(<Tensor>args[2]).tolist()}")
        return extract(x, &view)


cdef inline Py_ssize_t clamped(value) except? -1:
    return PyNumber_AsSsize_t(value, NULL)


cdef int read_bound(Index* index, int part, value, list deferred) except -1:
    """Store an integer. Returns 0 for anything else, and also for one with no value yet unless it can be `deferred`."""
    cdef Tensor tensor
    if type(value) is int:
        pass
    elif isinstance(value, TensorLike):
        tensor = <Tensor>value if type(value) is Tensor else (<VariableBase?>value).handle
        if tensor is None or kind(tensor.code) != INT_KIND or tensor.rank > 0:
            return 0
        if tensor.proxy != NULL:
            if deferred is not None:
                deferred.append((part, index.count, value))
            return deferred is not None
    elif not PyIndex_Check(value) or (cnp.PyArray_Check(value) and (value.ndim or value.dtype.kind not in "iu")):
        return 0
    index.bounds[part][index.count] = clamped(value)
    return 1


cdef int decode(PyObject** items, Py_ssize_t count, Index* index, list deferred) except -1:
    """Read integers, slices, None and Ellipsis. Returns 0 if there is anything else."""
    cdef unsigned long long bit
    cdef PySliceObject* span
    cdef Py_ssize_t i
    if count > MAX_ENTRIES:
        raise _BadIndexError(f"An index has {count} entries, over the limit of {MAX_ENTRIES} [Op:StridedSlice]")
    index.masks = Masks(0, 0, 0, 0, 0)
    for i in range(count):
        item, bit, index.count = <object>items[i], 1ULL << i, i
        index.bounds[BEGIN][i], index.bounds[END][i], index.bounds[STEP][i] = 0, 0, 1
        if type(item) is int:
            index.masks.shrink |= bit
            index.bounds[BEGIN][i] = clamped(item)
        elif type(item) is slice:
            span = <PySliceObject*>items[i]
            index.masks.begin |= bit if <object>span.start is None else 0
            index.masks.end |= bit if <object>span.stop is None else 0
            if not ((<object>span.start is None or read_bound(index, BEGIN, <object>span.start, deferred))
                    and (<object>span.stop is None or read_bound(index, END, <object>span.stop, deferred))
                    and (<object>span.step is None or read_bound(index, STEP, <object>span.step, deferred))):
                if deferred is None:
                    return 0
                raise _BadTypeError(f"A slice needs integer scalars or None, not {item!r:.200} [Op:StridedSlice]")
        elif item is None:
            index.masks.new_axis |= bit
        elif item is Ellipsis:
            index.masks.ellipsis |= bit
        elif (isinstance(item, bool) or type(item) is Tensor and (<Tensor>item).rank != 0
              or not read_bound(index, BEGIN, item, deferred)):
            return 0
        else:
            index.masks.shrink |= bit
    index.count = count
    return 1


cdef Op slice_op(Masks masks):
    cdef size_t slot = ((((masks.begin * 31 + masks.end) * 31 + masks.ellipsis) * 31 + masks.new_axis) * 31
                        + masks.shrink) * 0x9E3779B97F4A7C15ULL >> 58
    cdef Op op = <Op>recent_ops[slot]
    cdef Masks* known
    if op is not None:
        known = &(<StridedSlice>op.kernel).masks
        if (known.begin == masks.begin and known.end == masks.end and known.ellipsis == masks.ellipsis
                and known.new_axis == masks.new_axis and known.shrink == masks.shrink):
            return op
    op = recent_ops[slot] = find_definition("StridedSlice")._prepare(
        begin_mask=masks.begin, end_mask=masks.end, ellipsis_mask=masks.ellipsis, new_axis_mask=masks.new_axis,
        shrink_axis_mask=masks.shrink,
    )
    return op


cdef Tensor dispatch_slice(Tensor x, const Index* index, list deferred):
    cdef list inputs = [x] + [int64_vector(index.count, index.bounds[part]) for part in range(3)]
    cdef dict mixed
    if deferred:
        mixed = {part: inputs[1 + part].tolist() for part, _, _ in deferred}
        for part, i, value in deferred:
            mixed[part][i] = cast(to_tensor(value, NO_DTYPE, EXACT), INT64)
        for part, values in mixed.items():
            inputs[1 + part] = to_tensor(values, INT64, EXACT)
    return <Tensor>apply(slice_op(index.masks), PySequence_Fast_ITEMS(inputs), 4)


cdef Tensor take_arrays(Tensor x, PyObject** items, Py_ssize_t count):
    """Answer an index of colons followed by arrays, or return None for any other."""
    cdef PySliceObject* span
    cdef Py_ssize_t i, axis = 0
    while axis < min(count, MAX_RANK) - 1 and type(<object>items[axis]) is slice:
        span = <PySliceObject*>items[axis]
        if not (<object>span.start is None and <object>span.stop is None and <object>span.step is None):
            return None
        axis += 1
    for i in range(axis, count):
        item = <object>items[i]
        if not (type(item) is Tensor or type(item) is cnp.ndarray and item.dtype.kind in "iub"):
            return None
    if take_ops[axis] is None:
        take_ops[axis] = find_definition("Take")._prepare(axis=axis)
    inputs = [x] + [to_tensor(<object>items[i], NO_DTYPE, EXACT) for i in range(axis, count)]
    return apply_list(<Op>take_ops[axis], inputs)


cdef inline bint is_unseen(Tensor x) except -1:
    """Whether nothing would hear of an op on `x`, so that its other inputs need not become tensors."""
    cdef ThreadState state = active_state()
    return x.proxy == NULL and (state is None or x.node == NULL and not is_intercepted(state))


cdef Tensor index_any(FastFunction function, Tensor x, key):
    cdef PyObject* only = <PyObject*>key
    cdef PyObject** items = PySequence_Fast_ITEMS(key) if isinstance(key, tuple) else &only
    cdef Py_ssize_t count = len(<tuple>key) if items != &only else 1
    cdef Index index
    cdef View view
    cdef Tensor taken
    if not decode(items, count, &index, None):
        taken = take_arrays(x, items, count)
        if taken is not None:
            return taken
        deferred = []
        if not decode(items, count, &index, deferred):
            return function.function(x, key)
        return dispatch_slice(x, &index, deferred)
    if not is_unseen(x):
        return dispatch_slice(x, &index, None)
    try:
        select(&index, x.code, x.rank, x.dims, &view)
    except OpError as error:
        name_op(error, "StridedSlice")
        raise
    x = extract(x, &view)
    if x.code == STRING:
        seal(x)
    return x


class SliceOrigin(weakref.ref):
    """Remembers, for `v[key].assign(...)`, where a slice came from. A tensor has no room for that itself."""

    __slots__ = ("key", "variable")
    __hash__ = object.__hash__
    __eq__ = object.__eq__


cdef int remember_origin(Tensor result, VariableBase variable, key) except -1:
    if variable.slices is None:
        variable.slices = set()
    origin = SliceOrigin(result, (<object>variable.slices).discard)
    origin.key, origin.variable = key, weakref.ref(variable)
    variable.slices.add(origin)
    return 0


def slice_origin(Tensor x not None):
    """Return the variable and the key if `x` is a basic slice of a variable that still exists."""
    for origin in weakref.getweakrefs(x):
        if type(origin) is SliceOrigin and origin.variable() is not None:
            return origin.variable(), origin.key
    return None


cdef bint holds_array(key) except -1:
    for item in <tuple>key if type(key) is tuple else (key,):
        if type(item) is not int and type(item) is not slice and (type(item) is list or getattr(item, "ndim", 0)):
            return True
    return False


cdef object answer_getitem(FastFunction function, PyObject** args, Py_ssize_t n, PyObject* kwnames):
    value, key = <object>args[0], <object>args[1]
    if type(value) is Tensor:
        return subscript(function, <Tensor>value, key)
    result = subscript(function, to_tensor(value, NO_DTYPE, EXACT), key)
    if isinstance(value, VariableBase) and (type(key) is int or not holds_array(key)):
        remember_origin(<Tensor?>result, <VariableBase>value, key)
    return result


cdef inline object subscript(FastFunction function, Tensor x, key):
    cdef Py_ssize_t row, nbytes
    if type(key) is int and x.rank and x.code != STRING and is_unseen(x):
        row, nbytes = clamped(key), product(x.dims, 1, x.rank) * itemsize(x.code)
        row += x.dims[0] if row < 0 else 0
        if 0 <= row < x.dims[0]:
            return extract_block(x, row * nbytes, nbytes, x.rank - 1, x.dims + 1)
    return index_any(function, x, key)


# For `function(x, key)`, which then gets only the keys that mix index arrays with other entries.
GETITEM = shortcut(answer_getitem, 2)
