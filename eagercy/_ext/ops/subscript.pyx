"""The decoding of `x[...]`."""

cimport numpy as cnp
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS

from eagercy._ext.dispatch.apply cimport apply, apply_list, cast
from eagercy._ext.dispatch.entry cimport FastFunction, shortcut
from eagercy._ext.dispatch.opdef cimport Op, find_definition, name_op
from eagercy._ext.dispatch.operands cimport to_tensor
from eagercy._ext.dispatch.thread cimport ThreadState, active_state, is_intercepted
from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.ops.slicing cimport (
    BEGIN, END, MAX_ENTRIES, STEP, Index, Masks, StridedSlice, View, extract, extract_block, select,
)
from eagercy._ext.value.convert cimport EXACT
from eagercy._ext.value.dtype cimport INT64, INT_KIND, NO_DTYPE, STRING, itemsize, kind
from eagercy._ext.value.storage cimport int64_vector, seal
from eagercy._ext.value.strides cimport product
from eagercy._ext.value.tensor cimport Tensor, TensorLike, VariableBase

import weakref

from eagercy.errors import OpError, _BadIndexError, _BadTypeError

cnp.import_array()

cdef extern from "Python.h":
    Py_ssize_t PyNumber_AsSsize_t(object value, PyObject* overflow_error) except? -1
    bint PyIndex_Check(object value)
    ctypedef struct PySliceObject:
        PyObject* start
        PyObject* stop
        PyObject* step

cdef enum:
    RECENT_OPS = 64

cdef list recent_ops = [None] * RECENT_OPS
cdef list take_ops = [None] * MAX_RANK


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


cdef list bounds_of(const Index* index, list deferred):
    """The begin, end and strides, as tensors."""
    cdef list bounds = [int64_vector(index.count, index.bounds[part]) for part in range(3)]
    cdef dict mixed
    if deferred:
        mixed = {part: bounds[part].tolist() for part, _, _ in deferred}
        for part, i, value in deferred:
            mixed[part][i] = cast(to_tensor(value, NO_DTYPE, EXACT), INT64)
        for part, values in mixed.items():
            bounds[part] = to_tensor(values, INT64, EXACT)
    return bounds


cdef Tensor dispatch_slice(Tensor x, const Index* index, list deferred):
    cdef list bounds = bounds_of(index, deferred)
    cdef PyObject* inputs[4]
    inputs[0], inputs[1] = <PyObject*>x, <PyObject*>bounds[BEGIN]
    inputs[2], inputs[3] = <PyObject*>bounds[END], <PyObject*>bounds[STEP]
    return <Tensor>apply(slice_op(index.masks), inputs, 4)


def slice_operands(key):
    """Return the begin, end and strides of a basic index, and then the masks by name. Return None for any other."""
    cdef tuple items = tuple(key) if isinstance(key, tuple) else (key,)
    cdef list deferred = []
    cdef Index index
    if not decode(PySequence_Fast_ITEMS(items), len(items), &index, deferred):
        return None
    return bounds_of(&index, deferred), dict(slice_op(index.masks)._attrs)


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


cdef Tensor index_any(FastFunction function, Tensor x, key, bint may_change):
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
    x = extract(x, &view, may_change)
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
        return subscript(function, <Tensor>value, key, False)
    result = subscript(function, to_tensor(value, NO_DTYPE, EXACT), key, True)
    if isinstance(value, VariableBase) and (type(key) is int or not holds_array(key)):
        remember_origin(<Tensor?>result, <VariableBase>value, key)
    return result


cdef inline object subscript(FastFunction function, Tensor x, key, bint may_change):
    cdef Py_ssize_t row, nbytes
    if type(key) is int and x.rank and x.code != STRING and is_unseen(x):
        row, nbytes = clamped(key), product(x.dims, 1, x.rank) * itemsize(x.code)
        row += x.dims[0] if row < 0 else 0
        if 0 <= row < x.dims[0]:
            return extract_block(x, row * nbytes, nbytes, x.rank - 1, x.dims + 1, may_change)
    return index_any(function, x, key, may_change)


# For `function(x, key)`, which then gets only the keys that mix index arrays with other entries.
GETITEM = shortcut(answer_getitem, 2)
