from cpython.ref cimport PyObject

cdef extern from "Python.h":
    Py_ssize_t positional_count "PyVectorcall_NARGS" (size_t nargsf)
    object vectorcall "PyObject_Vectorcall" (object callable, PyObject** args, size_t nargsf, PyObject* kwnames)

ctypedef object (*Vectorcall)(object callable, PyObject** args, size_t nargsf, PyObject* kwnames)


cdef class FastCallable:
    cdef Vectorcall entry


cdef dict keywords_of(PyObject** args, Py_ssize_t n, PyObject* kwnames)
