"""The ops that read and write a strided part of a tensor.

A part that is a slice of the tensor, in any order of axes, takes a slice op. Any other takes its coordinates.
"""

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.ref cimport PyObject, _Py_REFCNT

from eagercy._ext.autodiff.in_place cimport apply_update
from eagercy._ext.dispatch.apply cimport apply, cast
from eagercy._ext.dispatch.opdef cimport Op, OpDef
from eagercy._ext.dispatch.thread cimport Suspension, ThreadState, active_state, suspend
from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.ops.common cimport has_shape
from eagercy._ext.ops.slicing cimport BEGIN, END, STEP, Index, Masks
from eagercy._ext.ops.subscript cimport slice_op
from eagercy._ext.value.dtype cimport INT64
from eagercy._ext.value.storage cimport int64_vector, new_tensor, new_zeros
from eagercy._ext.value.tensor cimport Tensor

from time import sleep

# A layout's axes along which it moves, from the widest stride to the narrowest.
ctypedef struct Order:
    int rank
    bint is_sorted  # They come in the layout's own order.
    bint repeats  # Another axis repeats its elements.
    Py_ssize_t axes[MAX_RANK]
    Py_ssize_t dims[MAX_RANK]

cdef Op RESHAPE, TRANSPOSE, BROADCAST_TO, GATHER_ND, SCATTER
cdef OpDef SLICE_UPDATE
cdef dict slice_updates = {}  # By the op that reads the slice.


@cython.no_gc
@cython.freelist(64)
cdef class Cell:
    """The base class of arrays."""


def set_ops(OpDef reshape not None, OpDef transpose not None, OpDef broadcast_to not None, OpDef gather_nd not None,
            OpDef scatter not None, OpDef slice_update not None):
    """Give the ops that move elements."""
    global RESHAPE, TRANSPOSE, BROADCAST_TO, GATHER_ND, SCATTER, SLICE_UPDATE
    RESHAPE, TRANSPOSE, BROADCAST_TO = reshape.default(), transpose.default(), broadcast_to.default()
    GATHER_ND, SCATTER, SLICE_UPDATE = gather_nd.default(), scatter.default(), slice_update


cdef Suspension aside_if_constant(PyObject** args, Py_ssize_t n):
    """Set the handlers aside if there are any and all these tensors are constants, so that a trace keeps the value."""
    cdef ThreadState state = active_state()
    cdef Py_ssize_t i
    if state is None or not len(state.handlers):
        return None
    for i in range(n):
        if not is_constant_tensor(args[i]):
            return None
    return suspend(False, True, False)


cdef object run(Op op, PyObject** args, Py_ssize_t n):
    cdef Suspension suspension = aside_if_constant(args, n)
    if suspension is None:
        return apply(op, args, n)
    try:
        return apply(op, args, n)
    finally:
        suspension.end()


cdef inline Tensor run2(Op op, Tensor a, Tensor b):
    cdef PyObject* args[2]
    args[0], args[1] = <PyObject*>a, <PyObject*>b
    return <Tensor>run(op, args, 2)


cdef Tensor converted(Tensor x, int code):
    if x.code == code:
        return x
    cdef PyObject* only = <PyObject*>x
    cdef Suspension suspension = aside_if_constant(&only, 1)
    try:
        return cast(x, code)
    finally:
        if suspension is not None:
            suspension.end()


cdef Tensor with_shape(Tensor x, int rank, const Py_ssize_t* dims):
    return x if has_shape(x, rank, dims) else run2(RESHAPE, x, int64_vector(rank, dims))


cdef Tensor broadcast(Tensor x, int rank, const Py_ssize_t* dims):
    return x if has_shape(x, rank, dims) else run2(BROADCAST_TO, x, int64_vector(rank, dims))


cdef void whole_layout(Tensor whole, Layout* layout) noexcept:
    cdef int i
    cdef Py_ssize_t stride = 1
    layout.rank, layout.offset, layout.count = whole.rank, 0, whole.count
    for i in reversed(range(whole.rank)):
        layout.dims[i], layout.strides[i] = whole.dims[i], stride
        stride *= whole.dims[i]


cdef inline Py_ssize_t magnitude(Py_ssize_t stride) noexcept:
    return -stride if stride < 0 else stride


cdef void sort_axes(const Layout* layout, Order* order) noexcept:
    cdef int axis, place
    order.rank, order.is_sorted, order.repeats = 0, True, False
    for axis in range(layout.rank):
        if layout.dims[axis] == 1:
            continue
        if layout.strides[axis] == 0:
            order.repeats = True
            continue
        place = order.rank
        while place and magnitude(layout.strides[order.axes[place - 1]]) < magnitude(layout.strides[axis]):
            order.axes[place], order.dims[place] = order.axes[place - 1], order.dims[place - 1]
            order.is_sorted = False
            place -= 1
        order.axes[place], order.dims[place] = axis, layout.dims[axis]
        order.rank += 1


cdef bint covers(Tensor whole, const Layout* layout, const Order* order) noexcept:
    """Whether the sorted axes go through all of the tensor's elements in order."""
    cdef Py_ssize_t stride = 1
    cdef int i
    for i in reversed(range(order.rank)):
        if layout.strides[order.axes[i]] != stride:
            return False
        stride *= order.dims[i]
    return stride == whole.count


cdef int find_slice(Tensor whole, const Layout* layout, const Order* order, Index* index, Py_ssize_t* dims) noexcept:
    """Find the slice that has the elements of the sorted axes, and its sizes. Returns its rank, or -1 for none."""
    cdef Py_ssize_t unit = whole.count, rest = layout.offset, start, step, count, stride, last
    cdef int axis, rank = 0, i = 0
    index.masks, index.count = Masks(0, 0, 0, 0, 0), whole.rank
    for axis in range(whole.rank):
        unit //= whole.dims[axis]
        start, rest, step, count = rest // unit, rest % unit, 1, 1
        while i < order.rank and whole.dims[axis] > 1 and magnitude(layout.strides[order.axes[i]]) >= unit:
            stride = layout.strides[order.axes[i]]
            if stride % unit or count > 1 and step * unit != stride * order.dims[i]:
                return -1
            step, count, i = stride // unit, count * order.dims[i], i + 1
        last = start + (count - 1) * step
        if not 0 <= last < whole.dims[axis]:
            return -1
        index.bounds[BEGIN][axis], index.bounds[END][axis], index.bounds[STEP][axis] = start, 0, step
        if count == 1:
            index.masks.shrink |= 1ULL << axis
            continue
        dims[rank], rank = count, rank + 1
        if not 0 <= last + step < whole.dims[axis]:
            index.masks.end |= 1ULL << axis
            index.masks.begin |= 1ULL << axis if start == 0 and step > 0 else 0
        else:
            index.bounds[END][axis] = last + step
    return rank if i == order.rank else -1


cdef Tensor coordinates(Tensor whole, const Layout* layout):
    """The coordinates in the tensor of each element, along a last axis."""
    cdef Py_ssize_t dims[MAX_RANK + 1]
    cdef Py_ssize_t counter[MAX_RANK]
    cdef Py_ssize_t i, rest, position = layout.offset
    cdef int axis
    for axis in range(layout.rank):
        dims[axis], counter[axis] = layout.dims[axis], 0
    dims[layout.rank] = whole.rank
    cdef Tensor result = new_tensor(INT64, layout.rank + 1, dims)
    for i in range(layout.count):
        rest = position
        for axis in reversed(range(whole.rank)):
            (<long long*>result.data)[i * whole.rank + axis] = rest % whole.dims[axis]
            rest //= whole.dims[axis]
        for axis in reversed(range(layout.rank)):
            counter[axis], position = counter[axis] + 1, position + layout.strides[axis]
            if counter[axis] < dims[axis]:
                break
            counter[axis], position = 0, position - dims[axis] * layout.strides[axis]
    return result


cdef int row_depth(const Index* index) noexcept:
    """How many leading integers a slice is, if it takes all of the other axes, and else 0."""
    cdef int i, leading = 0
    while index.masks.shrink >> leading & 1:
        leading += 1
    for i in range(leading, index.count):
        if index.bounds[STEP][i] != 1 or not (index.masks.begin & index.masks.end) >> i & 1:
            return 0
    return leading


cdef Tensor read_row(Tensor whole, const Py_ssize_t* coordinates, int count):
    return run2(GATHER_ND, whole, int64_vector(count, coordinates))


cdef Tensor take_slice(Tensor whole, const Index* index):
    cdef PyObject* args[4]
    if index.masks.shrink == (1ULL << index.count) - 1:
        return read_row(whole, index.bounds[BEGIN], index.count)
    begin, end = int64_vector(index.count, index.bounds[BEGIN]), int64_vector(index.count, index.bounds[END])
    step = int64_vector(index.count, index.bounds[STEP])
    args[0], args[1], args[2], args[3] = <PyObject*>whole, <PyObject*>begin, <PyObject*>end, <PyObject*>step
    return <Tensor>run(slice_op(index.masks), args, 4)


cdef void rank_axes(const Order* order, Py_ssize_t* ranks) noexcept:
    """For each sorted axis, find its place among the moving axes in the layout's order."""
    cdef int i, j
    for i in range(order.rank):
        ranks[i] = 0
        for j in range(order.rank):
            ranks[i] += order.axes[j] < order.axes[i]


cdef Tensor read_part(Tensor whole, const Layout* layout):
    cdef Order order
    cdef Index index
    cdef Py_ssize_t dims[MAX_RANK]
    cdef Py_ssize_t ranks[MAX_RANK]
    cdef Tensor part = whole
    cdef int i
    if layout.count == 0:
        return new_zeros(whole.code, layout.rank, layout.dims)
    sort_axes(layout, &order)
    if not covers(whole, layout, &order):
        if find_slice(whole, layout, &order, &index, dims) < 0:
            return run2(GATHER_ND, whole, coordinates(whole, layout))
        part = take_slice(whole, &index)
    if not order.is_sorted:
        rank_axes(&order, ranks)
        for i in range(order.rank):
            dims[ranks[i]] = i
        part = run2(TRANSPOSE, with_shape(part, order.rank, order.dims), int64_vector(order.rank, dims))
    if not order.repeats:
        return with_shape(part, layout.rank, layout.dims)
    for i in range(layout.rank):
        dims[i] = layout.dims[i] if layout.strides[i] else 1
    return broadcast(with_shape(part, layout.rank, dims), layout.rank, layout.dims)


cdef int update(Cell cell, Op op, PyObject** args, Py_ssize_t n) except -1:
    """Replace the cell's tensor with an op's result on it and `args[1:]`: in place if nothing else holds it."""
    cdef unsigned long thread = PyThread_get_thread_ident()
    cdef Suspension suspension = None
    # A large update lets other threads run. One that wrote to another part meanwhile would lose its write.
    while cell.writer and cell.writer != thread:
        sleep(1e-5)
    cdef Tensor whole = cell.value
    cdef unsigned long outer = cell.writer
    args[0], cell.writer = <PyObject*>whole, thread
    try:
        suspension = aside_if_constant(args, n)
        cell.value = apply_update(op, args, n, _Py_REFCNT(args[0]) == 2)
    finally:
        cell.writer = outer
        if suspension is not None:
            suspension.end()
    return 0


cdef int scatter(Cell cell, Tensor indices, Tensor part) except -1:
    cdef PyObject* args[3]
    args[1], args[2] = <PyObject*>indices, <PyObject*>part
    return update(cell, SCATTER, args, 3)


cdef int write_row(Cell cell, const Py_ssize_t* coordinates, int count, Tensor row) except -1:
    return scatter(cell, int64_vector(count, coordinates), row)


cdef int write_slice(Cell cell, const Index* index, Tensor part) except -1:
    cdef PyObject* args[5]
    cdef int depth = row_depth(index)
    if depth:
        return write_row(cell, index.bounds[BEGIN], depth, part)
    cdef Op read = slice_op(index.masks)
    op = slice_updates.get(read)
    if op is None:
        op = slice_updates[read] = SLICE_UPDATE._prepare(**read._attrs)
    begin, end = int64_vector(index.count, index.bounds[BEGIN]), int64_vector(index.count, index.bounds[END])
    step = int64_vector(index.count, index.bounds[STEP])
    args[1], args[2], args[3], args[4] = <PyObject*>begin, <PyObject*>end, <PyObject*>step, <PyObject*>part
    return update(cell, <Op>op, args, 5)


cdef int write_part(Cell cell, const Layout* layout, Tensor part) except -1:
    """Write a tensor of the layout's shape and the cell's dtype."""
    cdef Order order
    cdef Index index
    cdef Py_ssize_t dims[MAX_RANK]
    cdef Py_ssize_t ranks[MAX_RANK]
    cdef Py_ssize_t own[MAX_RANK]
    cdef int i, rank = 0
    if layout.count == 0:
        return 0
    sort_axes(layout, &order)
    cdef bint is_whole = covers(cell.value, layout, &order)
    if not is_whole:
        rank = find_slice(cell.value, layout, &order, &index, dims)
    if order.repeats or rank < 0:
        return scatter(cell, coordinates(cell.value, layout), part)
    if not order.is_sorted:
        rank_axes(&order, ranks)
        for i in range(order.rank):
            own[ranks[i]] = order.dims[i]
        part = run2(TRANSPOSE, with_shape(part, order.rank, own), int64_vector(order.rank, ranks))
    if not is_whole:
        return write_slice(cell, &index, with_shape(part, rank, dims))
    cdef Tensor whole = cell.value
    cell.value = with_shape(part, whole.rank, whole.dims)
    return 0
