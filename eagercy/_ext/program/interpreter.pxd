# What a graph is run as. A Program is a straight list of ops and Actions over registers.

cimport cython
from cpython.ref cimport PyObject

ctypedef struct Step:
    PyObject* target  # An Op or an Action, borrowed from the program's `sources`.
    int* operands  # The inputs, then the outputs, then the registers to clear. A constant is negative.
    int inputs, outputs, clears
    bint is_op, checked
    bint donates  # Its kernel can update its first input in place, and no later step needs that.


cdef class Action:
    cdef list run(self, PyObject** args, Py_ssize_t n)
    # The same, but it takes the references, so that a tensor that nothing else holds can be updated in place.
    cdef list run_moving(self, PyObject** args, Py_ssize_t n)


@cython.final
cdef class Program(Action):
    cdef list sources
    cdef list constants
    cdef Step* steps
    cdef int* operands  # The arguments' registers, the results', and then each step's.
    cdef Py_ssize_t length, argument_count, result_count, register_count, widest

    cdef int run_step(self, Py_ssize_t index, PyObject** registers, PyObject** inputs) except -1


@cython.final
cdef class Replay(Action):
    cdef readonly object graph
    cdef object build
    cdef int fuse  # 1 or 0, or -1 to follow the default.
    cdef Program faithful, planned, fused

    cdef Program choose(self, PyObject** args, Py_ssize_t n)


cdef list consume(Action action, list inputs)
cdef void release_all(PyObject** args, Py_ssize_t n) noexcept
cdef bint is_watched(PyObject** args, Py_ssize_t n) except -1
cdef bint is_writable(PyObject** args, Py_ssize_t n) except -1
