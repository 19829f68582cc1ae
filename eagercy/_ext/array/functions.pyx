"""The common calls of NumPy's functions on arrays, answered with no Python frame beside the function's own."""

cimport cython
from cpython.object cimport PyObject, PyTypeObject
from cpython.sequence cimport PySequence_Fast_ITEMS

from eagercy._ext.array cimport ndarray as arrays
from eagercy._ext.array.ndarray cimport Array, as_tensor, described, holds_arrays, ndarray, new_owner
from eagercy._ext.array.values cimport each_leaf, is_followed, numpy_value, results, tensor_argument
from eagercy._ext.dispatch.entry cimport FastFunction, shortcut
from eagercy._ext.dispatch.recorder cimport tracked
from eagercy._ext.dispatch.thread cimport ThreadState, active_state
from eagercy._ext.dispatch.vectorcall cimport FastCallable, keywords_of, positional_count, vectorcall
from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.value.tensor cimport Tensor, as_list

from types import MethodType

import numpy as np

from eagercy.errors import InvalidArgumentError

cdef extern from "Python.h":
    const unsigned long Py_TPFLAGS_METHOD_DESCRIPTOR

cdef object ARRAY = np.array, ASARRAY = np.asarray
cdef dict table = {}  # The table of replacements.
cdef dict functions = {}  # Ours, by NumPy's, for `__array_function__`.


@cython.final
cdef class function(FastCallable):
    """One of NumPy's or SciPy's functions, with results that are arrays of `eagercy.numpy`.

    C takes calls of up to `positional` arguments, and with -1 none. That leaves out `out`, and what gives views.
    """

    cdef object original
    cdef Py_ssize_t positional
    cdef dict __dict__
    cdef object __weakref__

    def __cinit__(self, original, Py_ssize_t positional):
        self.entry, self.original, self.positional = enter, original, positional

    def __get__(self, instance, owner):
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self):
        return self.__qualname__

    def __repr__(self):
        return f"<eagercy.numpy function {getattr(self.original, '__name__', self.original)}>"


cdef bint needs_ops(ThreadState state, object value, int depth) except -1:
    """Whether an array, or one in a list, is traced or batched, or a recorder of this thread tracks it."""
    cdef Tensor tensor
    if isinstance(value, Array):
        tensor = described(<Array>value)
        return tensor is not None and (tensor.proxy != NULL or tracked(state, <PyObject*>tensor))
    if depth and (type(value) is list or type(value) is tuple):
        for item in value:
            if needs_ops(state, item, depth - 1):
                return True
    return False


cdef object as_numpy(object value):
    return numpy_value(value)


cdef object as_tensors(object value):
    return tensor_argument(value)


cdef object call_mapped(object callee, object (*convert)(object), PyObject** args, Py_ssize_t n, Py_ssize_t count,
                        PyObject* kwnames):
    cdef list given = [each_leaf(convert, <object>args[i], MAX_RANK) for i in range(count)]
    return results(vectorcall(callee, PySequence_Fast_ITEMS(given), n, kwnames))


cdef object call_quickly(function own, object entry, PyObject** args, Py_ssize_t n, PyObject* kwnames):
    """Return the results, or NotImplemented for a call that needs more thought."""
    cdef Py_ssize_t i, count = n + (0 if kwnames == NULL else len(<tuple>kwnames))
    cdef ThreadState state = active_state()
    cdef bint followed = False
    if not 0 < n <= own.positional or count > n and "out" in <tuple>kwnames:
        return NotImplemented
    for i in range(count):
        followed = followed or is_followed(<object>args[i])
    if not followed:
        return call_mapped(own.original, as_numpy, args, n, count, kwnames)
    if entry is None or state is None or state.capture is not None:
        return NotImplemented
    for i in range(count):
        if needs_ops(state, <object>args[i], 1):
            break
    else:
        return NotImplemented
    if not isinstance(<object>args[0], Array) and not arrays.general.takes_list_first(own.original):
        return NotImplemented
    try:
        return call_mapped(entry, as_tensors, args, n, count, kwnames)
    except (TypeError, InvalidArgumentError):
        return NotImplemented  # The general path raises NumPy's error, or finds that there is no op.


cdef object make_quickly(object original, object value):
    """Answer `np.array(value)` and `np.asarray(value)`, or return None."""
    if type(value) is ndarray:
        return value if original is ASARRAY else None
    if type(value) is not list and type(value) is not tuple or not holds_arrays(value, MAX_RANK):
        return None
    try:
        return new_owner(as_tensor(value))
    except InvalidArgumentError:
        return None


cdef object enter(object callable, PyObject** args, size_t nargsf, PyObject* kwnames):
    cdef function own = <function>callable
    cdef Py_ssize_t n = positional_count(nargsf)
    if n == 1 and kwnames == NULL and (own.original is ARRAY or own.original is ASARRAY):
        result = make_quickly(own.original, <object>args[0])
        if result is not None:
            return result
    entry = table.get(own.original)
    if isinstance(entry, tuple):
        return vectorcall(entry[0], args, n, kwnames)
    result = call_quickly(own, entry, args, n, kwnames)
    if result is NotImplemented:
        return arrays.general.call_function(own.original, tuple(as_list(args, n)), keywords_of(args, n, kwnames))
    return result


cdef object answer_function(FastFunction hook, PyObject** args, Py_ssize_t count, PyObject* kwnames):
    # The arguments are (self, function, types, args, kwargs).
    if count != 5 or type(<object>args[2]) is not tuple or type(<object>args[3]) is not tuple:
        return NotImplemented
    for each in <tuple>args[2]:
        if each is not np.ndarray and not issubclass(each, Array):
            return NotImplemented
    found = functions.get(<object>args[1])
    if found is None:
        return NotImplemented
    if type(<object>args[4]) is dict and not <dict>args[4]:
        return enter(found, PySequence_Fast_ITEMS(<tuple>args[3]), len(<tuple>args[3]), NULL)
    return found(*<tuple>args[3], **<object>args[4])


# For `__array_function__`, so that C answers the functions that it has been told of.
ARRAY_FUNCTION = shortcut(answer_function, 0)


def remember(function own not None):
    """Have `__array_function__` go straight to this function."""
    functions[own.original] = own


def set_table(dict replacements not None):
    """Give the table of replacements. An entry is a function of tensors, or a tuple that starts with one of arrays."""
    global table
    table = replacements


# With this flag, calling a method makes no bound method object.
(<PyTypeObject*>function).tp_flags |= Py_TPFLAGS_METHOD_DESCRIPTOR
