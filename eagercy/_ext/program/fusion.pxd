cimport cython
from cpython.ref cimport PyObject

from eagercy._ext.kernels.native cimport Loop
from eagercy._ext.program.interpreter cimport Action

cdef enum:
    OPERANDS = 4  # Three inputs and an output.

cdef enum Kind:
    LOOP, CAST, COPY, GEMM, FINITE_GEMM, FINITE, KERNEL

# One call of an inner loop, a cast, a matrix product or a kernel.
ctypedef struct LoopCall:
    Kind kind
    int operands, source, target  # The last two are the dtypes of the last input and of the output.
    Loop function
    void* data  # For a kernel, its KernelCall, borrowed.
    int slots[OPERANDS]
    Py_ssize_t offsets[OPERANDS]
    Py_ssize_t strides[OPERANDS]  # For a matrix product, the row and column strides of both inputs.
    Py_ssize_t count, rows, depth  # A matrix product has `count` columns.


cdef class LoopSequence(Action):
    cdef LoopCall* calls
    cdef Py_ssize_t length
    cdef list definitions  # Keeps the loops' owners alive.
    cdef list inputs, outputs  # Tensors with no data, for their dtypes and shapes.
    cdef Action fallback


@cython.final
cdef class Block(LoopSequence):
    cdef Py_ssize_t arena_bytes


cdef bint run_block(Block block, char** bases, PyObject** tensors) noexcept
