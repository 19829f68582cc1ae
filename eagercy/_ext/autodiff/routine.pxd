# A straight list of ops over numbered registers, which a gradient rule was traced into.
# The registers are the arguments, then the constants, then each instruction's outputs in order.

cimport cython
from cpython.ref cimport PyObject

ctypedef struct Instruction:
    PyObject* op  # Borrowed from the routine's `ops`.
    int* inputs
    int input_count
    int output_count
    unsigned long long needed_by  # One bit per result; see `result_bit`.

ctypedef struct Result:
    int value  # A register, or -1 for no result.
    int indices  # For a sparse result; else -1.
    int dense_shape


@cython.final
cdef class Routine:
    cdef list ops
    cdef list constants
    cdef Instruction* instructions
    cdef Result* results
    cdef int* operands
    cdef Py_ssize_t length, result_count, argument_count, register_count, widest

    # The arguments are `first` followed by `rest`. Stores a new reference for each `wanted` result that there is.
    cdef int run(self, PyObject** first, Py_ssize_t first_count, PyObject** rest, const char* wanted,
                 PyObject** results) except -1

    # Whether the first result is the only one, and comes straight from a kernel that `adds_in_place`.
    cdef bint adds_in_place(self) noexcept
    # Then this adds that result to `total` in place, without dispatch. False declines.
    cdef bint add_to(self, PyObject* total, PyObject* first, PyObject** rest) except -1
