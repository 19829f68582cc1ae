"""Objects that Python calls without building a tuple or a dict."""

from cpython.object cimport PyObject, PyTypeObject

cdef extern from "support.h":
    int ec_enable_vectorcall(PyTypeObject* cls, Py_ssize_t offset) except -1


cdef class FastCallable:
    """A call goes straight to the C function that a subclass stores in `entry`."""


cdef dict keywords_of(PyObject** args, Py_ssize_t n, PyObject* kwnames):
    """The keyword arguments of a call that has `n` positional ones."""
    return {} if kwnames == NULL else {key: <object>args[n + i] for i, key in enumerate(<tuple>kwnames)}


cdef FastCallable sample = FastCallable()
ec_enable_vectorcall(<PyTypeObject*>FastCallable, <char*>&sample.entry - <char*><PyObject*>sample)
