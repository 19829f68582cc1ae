"""Weak scalars: Python floats that were converted implicitly, and the scalars computed from them alone.

A weak float is a float32 tensor to everything that asks, and keeps a double behind its data. An op on weak floats alone
runs on those doubles and gives weak results, and a cast reads the double. A comparison of weak floats is a weak bool,
so that a mask made from it costs no digits. A weak proxy has no double; its flag says that its value will have one.
"""

from cpython.ref cimport PyObject

from eagercy._ext.dispatch.elementwise cimport Elementwise, TypedLoop
from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.value.dtype cimport BOOL, COMPLEX128, COMPLEX64, FLOAT32, FLOAT64, is_inexact
from eagercy._ext.value.storage cimport cast_data, new_weak
from eagercy._ext.value.tensor cimport Tensor, double_of, is_weak_float


cdef bint is_weak_call(Op op, PyObject** args, Py_ssize_t n) noexcept:
    """Whether an op must run in double: its inputs are weak, but for conditions, empty shapes and empty axes."""
    cdef bint any_weak = False
    cdef Py_ssize_t i
    for i in range(n):
        if (<Tensor>args[i]).weak:
            any_weak = True
        elif is_inexact((<Tensor>args[i]).code):
            return False
        elif (<Tensor>args[i]).count != 0 and ((<Tensor>args[i]).code != BOOL or (<Tensor>args[i]).rank != 0):
            return False
    return any_weak and op._definition.runs_in_double


cdef Tensor run_double_loop(Op op, PyObject** args, Py_ssize_t n):
    """Run the commonest weak calls, of arithmetic on floats, with no tensors in between. None declines."""
    cdef char* pointers[3]
    cdef Py_ssize_t steps[3]
    cdef Py_ssize_t i, count = 1
    cdef double result
    if n > 2 or type(op.kernel) is not Elementwise:
        return None
    for i in range(n):
        if (<Tensor>args[i]).code != FLOAT32:
            return None
        pointers[i], steps[i] = <char*>double_of(<Tensor>args[i]), sizeof(double)
    cdef TypedLoop* loop = (<Elementwise>op.kernel).loop_for(FLOAT64)
    if loop.function == NULL or loop.output != FLOAT64:
        return None
    pointers[n], steps[n] = <char*>&result, sizeof(double)
    loop.function(pointers, &count, steps, loop.data)
    return new_weak(result)


cdef Tensor narrowed(Tensor wide):
    """A new host tensor from an op that ran in double, in the dtype that the op would have given."""
    if wide.code == FLOAT64:
        return new_weak((<double*>wide.data)[0]) if wide.rank == 0 else cast_data(wide, FLOAT32)
    if wide.code == COMPLEX128:
        return cast_data(wide, COMPLEX64)
    wide.weak = wide.code == BOOL and wide.rank == 0
    return wide


cdef int mark_proxies(object result) except -1:
    """Flag the scalars among the outputs that a handler gave for a weak call."""
    cdef Tensor output
    for output in (result,) if type(result) is Tensor else result:
        if output.proxy != NULL and output.rank == 0 and (output.code == FLOAT32 or output.code == BOOL):
            output.weak = True
    return 0


cdef class Widen(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        return cast_data(<Tensor>args[0], FLOAT64)


cdef class Narrow(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        return narrowed(<Tensor>args[0])


def is_weak(value):
    """Return whether a value, traced or not, is a float32 scalar that keeps a Python float's digits."""
    return type(value) is Tensor and is_weak_float(<Tensor>value)


def copy_weakness(source, Tensor placeholder not None):
    """Make a new placeholder weak if the tensor or spec that it stands for is, and return it."""
    if is_weak(source):
        mark_proxies(placeholder)
    return placeholder
