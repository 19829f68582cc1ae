"""Arrays among a call's arguments and results, and the running of NumPy itself when all of them are constant."""

from eagercy._ext.array.ndarray cimport Array, described, generic, is_constant, ndarray, read, wrap
from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.ops.common cimport as_tuple
from eagercy._ext.value.dtype cimport is_inexact
from eagercy._ext.value.tensor cimport Tensor, TensorLike, array_view, host_value

import numpy as np

from eagercy._ext.dispatch.recorder import should_record
from eagercy.errors import InvalidArgumentError


cdef inline bint is_plain(object value) noexcept:
    return type(value) is float or type(value) is int or value is None or type(value) is bool or type(value) is str


cdef int check_depth(int depth) except -1:
    if depth <= 0:
        raise InvalidArgumentError(f"The lists nest deeper than the rank limit of {MAX_RANK}, or in a loop")
    return 0


cdef inline object like(object sequence, list items):
    if isinstance(sequence, list):
        return items
    return tuple(items) if type(sequence) is tuple else getattr(sequence, "_make", tuple)(items)


cdef object each_leaf(object (*function)(object), object value, int depth):
    if not isinstance(value, (list, tuple)):
        return function(value)
    check_depth(depth)
    return like(value, [item if is_plain(item) else each_leaf(function, item, depth - 1) for item in tuple(value)])


def map_leaves(function, value, int depth=MAX_RANK):
    """Apply a function to what nested lists, tuples and named tuples hold, apart from Python's numbers and text."""
    if not isinstance(value, (list, tuple)):
        return function(value)
    check_depth(min(depth, <int>MAX_RANK))
    depth = min(depth, <int>MAX_RANK) - 1
    return like(value, [item if is_plain(item) else map_leaves(function, item, depth) for item in tuple(value)])


cpdef bint is_followed(object value, int depth=MAX_RANK) except -1:
    """Return whether a recorder, a trace or `vmap` follows a value, or anything in nested lists and tuples."""
    if isinstance(value, Array):
        return not is_constant(<Array>value)
    if isinstance(value, TensorLike):
        return type(value) is Tensor and (<Tensor>value).proxy != NULL or should_record(value)
    if isinstance(value, (list, tuple)):
        check_depth(depth)
        for item in value:
            if not is_plain(item) and is_followed(item, min(depth, <int>MAX_RANK) - 1):
                return True
    return False


def laid_out(memory, offset, shape, strides):
    """Return a NumPy view of a contiguous array. The offset and the strides count elements."""
    size = memory.itemsize
    if 0 in shape:
        return np.empty(shape, memory.dtype)
    return np.ndarray(shape, memory.dtype, memory, offset * size, [stride * size for stride in strides])


cpdef object numpy_value(object value):
    """Return a constant as NumPy would have it. An array is read-only, and has the strides of ours."""
    if type(value) is generic:
        view = array_view(host_value(read(<Array>value)))
        return view.item() if (<generic>value).is_number else view[()]
    if type(value) is not ndarray:
        return np.asarray(value)[()] if isinstance(value, TensorLike) else value
    cdef ndarray array = <ndarray>value
    if array.layout == NULL:
        return array_view(host_value(read(array)))
    return laid_out(array_view(host_value(read(array.root))), array.layout.offset,
                    as_tuple(array.layout.rank, array.layout.dims), as_tuple(array.layout.rank, array.layout.strides))


cpdef object tensor_argument(object value):
    """Return an argument for a function of tensors. Constants that may be sizes, axes or options stay NumPy's."""
    if not isinstance(value, Array):
        return value
    if is_constant(<Array>value) and (type(value) is generic or not is_inexact(described(<Array>value).code)):
        return numpy_value(value)
    return read(<Array>value)


cdef object wrapped(object value):
    return wrap(value)


cdef object as_numpy(object value):
    return numpy_value(value)


cpdef object results(object value):
    """Return a function's results with our arrays in place of tensors and NumPy's."""
    return each_leaf(wrapped, value, MAX_RANK)


def run_on_values(function, args, dict kwargs not None):
    """Call one of NumPy's or SciPy's own functions, when nothing follows the arguments."""
    named = {name: each_leaf(as_numpy, value, MAX_RANK) for name, value in kwargs.items()}
    return results(function(*each_leaf(as_numpy, list(args), MAX_RANK), **named))
