"""What devices, executors and cancellation need of the core's C fields."""

cimport numpy as cnp
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS

from eagercy._ext.autodiff.derivative cimport custom_derivative
from eagercy._ext.autodiff.tape cimport record_derivative
from eagercy._ext.dispatch cimport operands
from eagercy._ext.dispatch.opdef cimport READS_VARIABLE, RUNS_INLINE, Op
from eagercy._ext.foreign cimport py_func
from eagercy._ext.value.dtype cimport STRING
from eagercy._ext.value.tensor cimport Tensor, VariableBase, alias, array_view, same_shape

from eagercy._ext.autodiff.tape import should_record
from eagercy.errors import InternalError

cnp.import_array()

cdef extern from "support.h":
    pass

cdef extern from *:
    """
    static EC_THREAD_LOCAL PyObject *ec_cancellation_check;
    """
    PyObject* current_check "ec_cancellation_check"  # Borrowed from a call of `run_polling`.


cdef int poll_cancellation() except -1:
    if current_check != NULL:
        (<object>current_check)()
    return 0


def run_polling(check, function, *arguments):
    """Return `function(*arguments)`. Loops within it call `check`, which raises to end them."""
    global current_check
    cdef PyObject* outer = current_check
    current_check = <PyObject*>check
    try:
        return function(*arguments)
    finally:
        current_check = outer


def as_result(Op op not None, list outputs not None):
    """Return flat outputs in the form that the op returns."""
    return outputs[0] if op._definition.single and len(outputs) == 1 else outputs


def runs_inline(Op op not None):
    """Return whether tapes record the ops that this op's kernel runs, in its place."""
    return op._definition.role == RUNS_INLINE


def reads_variable(Op op not None):
    """Return whether the op's result is the value of the variable in its attribute."""
    return op._definition.role == READS_VARIABLE


def renamed(Tensor tensor not None):
    """Return the same value as a new tensor, which is on no tape."""
    return alias(tensor)


def record_transfer(name, outputs, inputs, backward, forward):
    """Record a linear map between devices, given as `forward(*tangents)` and its transpose `backward(*gradients)`.

    Forward mode cannot derive the one from the other here, since it would not know where its probes should live.
    """
    cdef list sources = [<Tensor?>tensor for tensor in inputs], results = [<Tensor?>tensor for tensor in outputs]
    if should_record(sources):
        record_derivative(custom_derivative(name, backward, lambda tangents, *_: forward(*tangents), False,
                                PySequence_Fast_ITEMS(sources), len(sources), PySequence_Fast_ITEMS(results),
                                len(results)), sources, results)


def stored_value(VariableBase variable not None):
    """Return a variable's value, wherever it is, without an op."""
    if variable.handle is None:
        raise TypeError(f"This {type(variable).__name__} was never initialised")
    return alias(variable.current)


def store_value(VariableBase variable not None, Tensor value not None):
    """Replace a variable's value, without an op."""
    if variable.handle is None or value.code != variable.handle.code or not same_shape(value, variable.handle):
        raise InternalError("A variable cannot change its dtype or shape")
    variable.current = alias(value)


def writable_view(Tensor tensor not None):
    """Return an array through which to fill a new host tensor."""
    if tensor.proxy != NULL or tensor.code == STRING:
        raise TypeError("Only a numeric tensor in host memory can be filled in place")
    cdef cnp.ndarray view = array_view(tensor)
    cnp.PyArray_ENABLEFLAGS(view, cnp.NPY_ARRAY_WRITEABLE)
    return view


def slow_conversions():
    """Return how many values have needed the general conversion path."""
    return operands.slow_conversions


def python_op_calls():
    """Return how many times a Python callable has run as an op."""
    return py_func.python_op_calls
