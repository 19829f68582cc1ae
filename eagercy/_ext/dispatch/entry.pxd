cimport cython
from cpython.ref cimport PyObject

from eagercy._ext.dispatch.opdef cimport Op
from eagercy._ext.dispatch.vectorcall cimport FastCallable

cdef class FastFunction

# Answers a call in C, or returns NotImplemented to leave it to the Python function. `args` has one value for each of
# that function's parameters, defaults included. A shortcut for 0 `parameters` gets the call as it came.
ctypedef object (*Answer)(FastFunction function, PyObject** args, Py_ssize_t n, PyObject* kwnames)


@cython.final
cdef class Shortcut:
    cdef Answer answer
    cdef Py_ssize_t parameters


@cython.final
cdef class FastFunction(FastCallable):
    cdef object function
    cdef str name  # For messages.
    cdef Answer answer
    cdef tuple names  # Of the parameters, or None if calls are passed on as they come.
    cdef tuple defaults  # One for each of those.
    cdef Py_ssize_t positional_only, positional
    cdef Op op
    cdef Py_ssize_t inputs  # How many of the parameters, from the first, are its inputs.
    cdef bint uniform  # Whether `op` can be tried on the arguments before they are matched with the parameters.
    cdef unsigned int mask  # The dtypes that `op` may answer for.
    cdef tuple attributes  # For each parameter, the index of the attribute that it gives, or None.
    cdef dict __dict__
    cdef object __weakref__


cdef Shortcut shortcut(Answer answer, Py_ssize_t parameters)
