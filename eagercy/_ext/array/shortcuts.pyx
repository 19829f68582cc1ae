"""The common operators, subscripts and calls of eager rewritten NumPy code, answered with no Python frame."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from libc.math cimport isfinite

from eagercy._ext.array.ndarray cimport Array, generic, holds_arrays, ndarray
from eagercy._ext.dispatch.vectorcall cimport FastCallable, positional_count, vectorcall
from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.value.dtype cimport FLOAT64
from eagercy._ext.value.tensor cimport Tensor

from types import MethodType

import numpy as np

cnp.import_array()

cdef enum:
    MAX_KNOWN = 4096  # Entries in each cache, which holds what it knows alive.

cdef object FLOAT64_SCALAR = np.float64


cdef inline bint is_ours_or_number(object value) noexcept:
    kind = type(value)
    return kind is generic or kind is ndarray or kind is float or kind is int or kind is FLOAT64_SCALAR


@cython.final
cdef class Shortcuts:
    """Stands in front of a runtime, which gets the cases that C does not take."""

    cdef object runtime
    cdef dict in_place  # Its keys are the in-place operators.
    cdef dict callees  # By id: a callable, and what to call in its place.
    cdef set plain_types  # Those that have no property to follow.

    def __cinit__(self, runtime, dict in_place not None):
        self.runtime, self.in_place, self.callees, self.plain_types = runtime, in_place, {}, set()

    def forget(self):
        """Drop what is known of callables, since the table of replacements has changed."""
        self.callees.clear()

    def callee(self, function, /):
        """Return what to call in place of a callable."""
        known = self.callees.get(<size_t><PyObject*>function)
        if known is not None:
            return (<tuple>known)[1]
        if type(function) is MethodType and isinstance(function.__self__, Array):
            if function.__name__ not in ("item", "tolist"):
                return function
        found = self.runtime.callee(function)
        if self.runtime.is_lasting(function):
            if len(self.callees) >= MAX_KNOWN:
                self.callees.clear()
            self.callees[<size_t><PyObject*>function] = function, found
        return found

    def binary(self, op, a, b, /):
        """Apply an operator."""
        cdef PyObject* operands[2]
        if not (
            is_ours_or_number(a) and is_ours_or_number(b)
            or isinstance(a, Array) and cnp.PyArray_CheckExact(b)
            or isinstance(b, Array) and cnp.PyArray_CheckExact(a) and op not in self.in_place
        ):
            return self.runtime.binary(op, a, b)
        operands[0], operands[1] = <PyObject*>a, <PyObject*>b
        return vectorcall(op, operands, 2, NULL)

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

    def caught(self):
        """Start an `except` block."""
        self.runtime.caught()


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
    """Calls `quick` if our arrays are among the arguments and no function or `out` is, and else `general`.

    A ufunc has `inputs`, and a call with just those is always quick.
    """

    cdef object quick, general
    cdef Py_ssize_t inputs

    def __cinit__(self, quick, general, Py_ssize_t inputs):
        self.entry, self.quick, self.general, self.inputs = call_on_arrays, quick, general, inputs


cdef object call_on_arrays(object own, PyObject** args, size_t nargsf, PyObject* kwnames):
    cdef Py_ssize_t i, n = positional_count(nargsf), count = n + (0 if kwnames == NULL else len(<tuple>kwnames))
    cdef bint is_quick = False
    if (<OnArrays>own).inputs:
        is_quick, count = count == n == (<OnArrays>own).inputs, 0
    for i in range(count):
        if isinstance(<object>args[i], Array):
            is_quick = True
        elif callable(<object>args[i]) and not isinstance(<object>args[i], type):
            is_quick = False
            break
        elif not is_quick:
            is_quick = holds_arrays(<object>args[i], MAX_RANK)
    if is_quick and (kwnames == NULL or "out" not in <tuple>kwnames):
        return vectorcall((<OnArrays>own).quick, args, n, kwnames)
    return vectorcall((<OnArrays>own).general, args, n, kwnames)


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
