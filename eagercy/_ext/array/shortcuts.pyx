"""The common operators, subscripts and calls of eager rewritten NumPy code, answered with no Python frame."""

cimport cython
cimport numpy as cnp
from cpython.function cimport PyFunction_GetCode
from cpython.object cimport PyObject
from libc.math cimport isfinite

from eagercy._ext.array.ndarray cimport Array, generic, holds_arrays, ndarray
from eagercy._ext.dispatch.vectorcall cimport FastCallable, positional_count, vectorcall
from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.value.dtype cimport FLOAT64
from eagercy._ext.value.tensor cimport Tensor

from types import FunctionType, MethodType

import numpy as np

cnp.import_array()

cdef enum:
    MAX_KNOWN = 4096  # Entries in each cache, which holds what it knows alive.

cdef object FLOAT64_SCALAR = np.float64


cdef inline bint is_ours_or_number(object value) noexcept:
    return (type(value) is generic or type(value) is ndarray or type(value) is float or type(value) is int
            or type(value) is FLOAT64_SCALAR)


cdef int remember(dict cache, object key, object value) except -1:
    if len(cache) >= MAX_KNOWN:
        cache.clear()
    cache[<size_t><PyObject*>key] = key, value
    return 0


@cython.final
cdef class Shortcuts:
    """Stands in front of a runtime, which gets the cases that C does not take."""

    cdef object runtime
    cdef dict in_place  # Its keys are the in-place operators.
    cdef dict callees  # By id: a callable, and what to call in its place.
    cdef dict codes  # By id: the code of a function of the user's, and the rewritten code.
    cdef dict table  # Its keys are the functions that have replacements.
    cdef set plain_types  # Those that have no property to follow.

    def __cinit__(self, runtime, dict in_place not None, dict table not None):
        self.runtime, self.in_place, self.table = runtime, in_place, table
        self.callees, self.codes, self.plain_types = {}, {}, set()

    def forget(self):
        """Drop what is known of callables, since the table of replacements has changed."""
        self.callees.clear()

    def callee(self, function, /):
        """Return what to call in place of a callable."""
        known = self.callees.get(<size_t><PyObject*>function)
        if known is not None:
            return (<tuple>known)[1]
        if type(function) is MethodType and isinstance(function.__self__, Array):
            return self.runtime.callee(function) if function.__name__ in ("item", "tolist") else function
        if type(function) is MethodType and type(function.__func__) is FunctionType and function not in self.table:
            found = self.rewritten(function.__func__)
            if found is not None:
                return MethodType(found, function.__self__)
        elif type(function) is FunctionType:
            found = self.rewritten(function)
            if found is not None:
                return found
        found = self.runtime.callee(function)
        if self.runtime.is_lasting(function):
            remember(self.callees, function, found)
        elif type(found) is type(function) is MethodType:
            self.learn(function.__func__, found.__func__)
        else:
            self.learn(function, found)
        return found

    cdef object rewritten(self, function):
        """A function of the user's, rewritten, if its code has been met, and else None."""
        known = self.codes.get(<size_t>PyFunction_GetCode(function))
        if known is None or function in self.table:
            return None
        code = (<tuple>known)[1]
        result = FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
        if function.__kwdefaults__ is not None:
            result.__kwdefaults__ = function.__kwdefaults__
        return result

    cdef int learn(self, function, found) except -1:
        if type(function) is type(found) is FunctionType and found.__globals__ is function.__globals__:
            if found is not function and found.__closure__ is function.__closure__:
                remember(self.codes, function.__code__, found.__code__)
        return 0

    def operator(self, op, /):
        """Return the function that applies an operator to two operands."""
        return Operator(op, op in self.in_place, self.runtime.operator(op))

    def unary(self, op, a, /):
        """Apply an operator of one operand."""
        return op(a) if is_ours_or_number(a) else self.runtime.unary(op, a)

    def items(self, container, /):
        """Return what a subscript is applied to."""
        kind = type(container)
        if kind is ndarray or kind is list or kind is tuple or kind is dict:
            return container
        return Elements(self.runtime, container) if cnp.PyArray_CheckExact(container) else self.runtime.items(container)

    def updated_items(self, container, /):
        """Return the same for an augmented assignment."""
        return container if type(container) is ndarray else self.runtime.updated_items(container)

    def members(self, owner, /):
        """Return what an attribute is looked up on."""
        if type(owner) in self.plain_types:
            return owner
        found = self.runtime.members(owner)
        if found is owner:
            if len(self.plain_types) >= MAX_KNOWN:
                self.plain_types.clear()
            self.plain_types.add(type(owner))
        return found

    def updated_members(self, owner, /):
        """Return the same for an augmented assignment."""
        return self.runtime.updated_members(owner)

    def iterated(self, value, /):
        """Return what a `for` or a comprehension runs over."""
        if type(value) is range or type(value) is list or type(value) is ndarray:
            return value
        return self.runtime.iterated(value)

    def caught(self):
        """Start an `except` block."""
        self.runtime.caught()


@cython.final
@cython.internal
cdef class Operator(FastCallable):
    cdef object op, general
    cdef bint is_in_place

    def __cinit__(self, op, bint is_in_place, general):
        self.entry, self.op, self.is_in_place, self.general = call_operator, op, is_in_place, general


cdef object call_operator(object own, PyObject** args, size_t nargsf, PyObject* kwnames):
    cdef bint is_quick = positional_count(nargsf) == 2 and (
        is_ours_or_number(<object>args[0]) and is_ours_or_number(<object>args[1])
        or cnp.PyArray_CheckExact(<object>args[1]) and isinstance(<object>args[0], Array)
        or cnp.PyArray_CheckExact(<object>args[0]) and isinstance(<object>args[1], Array)
        and not (<Operator>own).is_in_place
    )
    return vectorcall((<Operator>own).op if is_quick else (<Operator>own).general, args, nargsf, kwnames)


@cython.final
@cython.internal
@cython.freelist(8)
cdef class Elements:
    """The subscripts of one of NumPy's own arrays."""

    cdef object runtime, array

    def __cinit__(self, runtime, array):
        self.runtime, self.array = runtime, array

    def __getitem__(self, key):
        if type(key) is int or type(key) is tuple and are_ints(<tuple>key):
            return self.array[key]
        return self.runtime.get_item(self.array, key)

    def __setitem__(self, key, value):
        self.runtime.set_item(self.array, key, value)

    def __delitem__(self, key):
        del self.array[key]


cdef bint are_ints(tuple items) noexcept:
    for item in items:
        if type(item) is not int:
            return False
    return True


@cython.final
cdef class OnArrays(FastCallable):
    """Calls `quick`, or else `general` if the arguments have a function, `out`, or others' arrays and none of ours.

    A ufunc has `inputs`, and a call with just those is always quick.
    """

    cdef object quick, general
    cdef Py_ssize_t inputs

    def __cinit__(self, quick, general, Py_ssize_t inputs):
        self.entry, self.quick, self.general, self.inputs = call_on_arrays, quick, general, inputs


cdef bint is_plain_call(PyObject** args, Py_ssize_t count) except -1:
    cdef bint has_ours = False, has_others = False
    cdef Py_ssize_t i
    for i in range(count):
        value = <object>args[i]
        if isinstance(value, Array):
            has_ours = True
        elif type(value) is tuple or type(value) is list:
            has_ours = has_ours or holds_arrays(value, MAX_RANK)
        elif not (is_ours_or_number(value) or isinstance(value, type) or value is None or type(value) is bool):
            if callable(value):
                return False
            has_others = True
    return has_ours or not has_others


cdef object call_on_arrays(object callable, PyObject** args, size_t nargsf, PyObject* kwnames):
    cdef OnArrays own = <OnArrays>callable
    cdef Py_ssize_t n = positional_count(nargsf)
    cdef bint is_quick
    if own.inputs:
        is_quick = kwnames == NULL and n == own.inputs
    elif kwnames == NULL:
        is_quick = is_plain_call(args, n)
    else:
        is_quick = "out" not in <tuple>kwnames and is_plain_call(args, n + len(<tuple>kwnames))
    return vectorcall(own.quick if is_quick else own.general, args, n, kwnames)


@cython.final
cdef class RealFunction(FastCallable):
    """A function of `math`. `quick` is the same on our scalars, and `general` takes every call."""

    cdef object original, quick, general

    def __cinit__(self, original, quick, general):
        self.entry, self.original, self.quick, self.general = call_real, original, quick, general


cdef inline bint is_finite_double(object value) noexcept:
    if type(value) is not generic or (<generic>value).value is None:
        return False
    cdef Tensor tensor = (<generic>value).value
    return tensor.code == FLOAT64 and tensor.proxy == NULL and isfinite((<double*>tensor.data)[0])


cdef object call_real(object callable, PyObject** args, size_t nargsf, PyObject* kwnames):
    cdef RealFunction own = <RealFunction>callable
    cdef Py_ssize_t n = positional_count(nargsf)
    if n == 1 and kwnames == NULL:
        if type(<object>args[0]) is float or type(<object>args[0]) is int:
            return vectorcall(own.original, args, 1, NULL)
        if is_finite_double(<object>args[0]) and (<generic>args[0]).value.node != NULL:
            # Where the result is not finite, Python may raise.
            result = vectorcall(own.quick, args, 1, NULL)
            if is_finite_double(result) and <PyObject*>result != args[0]:
                (<generic>result).is_number = True
                return result
    return vectorcall(own.general, args, n, kwnames)
