# A straight list of ops over numbered registers, which a gradient rule was traced into.
# The registers are the arguments, then the constants, then each instruction's outputs in order.

cimport cython
from cpython.ref cimport PyObject

cdef enum:
    MAX_TERM_INPUTS = 64

ctypedef struct Instruction:
    PyObject* op  # Borrowed from the routine's `ops`.
    int* inputs
    int input_count
    int output_count
    unsigned long long needed_by  # One bit per result; see `result_bit`.
    bint updates  # Its kernel `updates_in_place`,
    bint last_use  # and nothing else needs its first input from then on.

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
    cdef Py_ssize_t length, result_count, argument_count, constant_count, register_count, widest

    # The arguments are `first` followed by `rest`. Stores a new reference for each `wanted` result that there is.
    # If `first[0]` is `given_up`, the caller alone holds it and will not read it again, so it may be overwritten.
    cdef int run(self, PyObject** first, Py_ssize_t first_count, PyObject** rest, const char* wanted,
                 PyObject** results, bint given_up) except -1

    # Whether it could overwrite its first argument.
    cdef bint updates_in_place(self) noexcept

    # The index of the only result, if that comes straight from a kernel that `adds_in_place`; else -1.
    cdef Py_ssize_t sparse_result(self) noexcept
    # Then this stores that op's inputs, at most MAX_TERM_INPUTS, and returns their number.
    cdef Py_ssize_t term_inputs(self, PyObject* first, PyObject** rest, PyObject** inputs) noexcept
