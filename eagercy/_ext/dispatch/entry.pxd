cimport cython
from cpython.ref cimport PyObject

from eagercy._ext.dispatch.opdef cimport Op, Vectorcall


# A public function whose `entry` answers the common calls in C, and leaves the rest to the Python `function`.
@cython.final
cdef class FastFunction:
    cdef Vectorcall entry
    cdef object function
    cdef Op op
    cdef str op_name  # For messages, where there is no `op`.
    cdef dict __dict__
    cdef object __weakref__


cdef FastFunction fast_function(object function, Vectorcall entry)
cdef object fall_back(FastFunction function, PyObject** args, size_t nargsf, PyObject* kwnames)
cdef Py_ssize_t positional_count(size_t nargsf) noexcept
