# Reference-counted blocks for tensor data that is too large to sit inside the tensor. All calls need the GIL.

from cpython.ref cimport PyObject

ctypedef struct Buffer:
    Py_ssize_t refs
    Py_ssize_t nbytes
    Py_ssize_t strings  # How many bytes objects it owns: 0 until a string tensor is sealed.
    PyObject* lender  # Owned. Keeps foreign memory alive; NULL when the memory is ours.
    char* data
    Buffer* next  # The next in the cache.
    int size_class

cdef Py_ssize_t live_buffer_bytes

cdef Buffer* new_buffer(Py_ssize_t nbytes) except NULL
cdef Buffer* borrow_buffer(object lender, char* data, Py_ssize_t nbytes) except NULL
cdef void release_buffer(Buffer* buffer) noexcept
