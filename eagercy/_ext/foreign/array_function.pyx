"""`__array_function__`: the way back to NumPy for values that nothing tracks, and the commonest calls for the rest."""

cimport numpy as cnp
from cpython.ref cimport PyObject

from eagercy._ext.dispatch.apply cimport apply_list
from eagercy._ext.dispatch.capture cimport has_rule
from eagercy._ext.dispatch.opdef cimport Op, OpDef
from eagercy._ext.dispatch.operands cimport call
from eagercy._ext.dispatch.recorder cimport tracked
from eagercy._ext.dispatch.thread cimport ThreadState, active_state
from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.value.convert cimport OPERAND, data_code, from_data
from eagercy._ext.value.dtype cimport BOOL, INT32, NO_DTYPE, is_inexact
from eagercy._ext.value.tensor cimport Tensor, TensorLike, VariableBase

import numpy as np

from eagercy._ext.dispatch.recorder import should_record
from eagercy.errors import InvalidArgumentError

cnp.import_array()

cdef enum:
    SEARCH_DEPTH = 4  # How far into nested lists tracked values are looked for.

cdef object DOT = np.dot, CONCATENATE = np.concatenate, WHERE = np.where


cdef bint holds_tracked(ThreadState state, object value, int depth) except -1:
    if type(value) is Tensor:
        return tracked(state, <PyObject*>value)
    if isinstance(value, VariableBase):
        return should_record(value)
    if depth and (type(value) is tuple or type(value) is list):
        for item in value:
            if holds_tracked(state, item, depth - 1):
                return True
    return False


cdef inline int code_of_operand(object value) except -2:
    """The dtype of a tensor, a variable or a plain array, or NO_DTYPE."""
    if type(value) is Tensor:
        return (<Tensor>value).code
    if isinstance(value, VariableBase):
        return (<VariableBase>value).read_code
    return data_code(value) if cnp.PyArray_CheckExact(value) else NO_DTYPE


cdef inline bint is_vector_or_matrix(object value) except -1:
    return 1 <= ((<Tensor>value).rank if type(value) is Tensor else value.ndim) <= 2


cdef object dot(Op matmul, tuple args):
    cdef PyObject* operands[2]
    a, b = args
    cdef int code = code_of_operand(a)
    if code == NO_DTYPE or code != code_of_operand(b) or not (is_vector_or_matrix(a) and is_vector_or_matrix(b)):
        return None
    operands[0], operands[1] = <PyObject*>a, <PyObject*>b
    return call(matmul, operands, 2)


cdef object where(Op select, tuple args):
    cdef PyObject* operands[3]
    condition, x, y = args
    cdef int code = code_of_operand(x if isinstance(x, TensorLike) else y)
    if code == NO_DTYPE or not is_inexact(code) or code_of_operand(condition) != BOOL:
        return None
    for value in (x, y):
        if type(value) is not float and type(value) is not int and code_of_operand(value) != code:
            return None
    operands[0], operands[1], operands[2] = <PyObject*>condition, <PyObject*>x, <PyObject*>y
    return call(select, operands, 3)


cdef object concatenate(Op concat, object values, object axis):
    if type(values) is not list and type(values) is not tuple or type(axis) is not int or abs(axis) > MAX_RANK:
        return None
    cdef list inputs = list(values)
    cdef int code = code_of_operand(inputs[0]) if inputs else NO_DTYPE
    for i, value in enumerate(inputs):
        if code == NO_DTYPE or code_of_operand(value) != code or isinstance(value, VariableBase):
            return None
        if type(value) is not Tensor:
            inputs[i] = <Tensor?>from_data(value, code, OPERAND)
    inputs.append(<Tensor?>from_data(axis, INT32, OPERAND))
    return apply_list(concat, inputs)


def array_function(general, Op matmul not None, OpDef select not None, OpDef concat not None):
    """Make the method. `general(function, args, kwargs)` takes the calls that may need ops and that C does not."""
    cdef Op select_op = select.default(), concat_op = concat.default()

    def __array_function__(self, func, types, tuple args not None, dict kwargs not None, /):
        """Run a NumPy function as differentiable ops if an argument is tracked or traced, and else on arrays."""
        for each in types:
            if each is not Tensor and not issubclass(each, TensorLike) and (
                each.__array_function__ is not cnp.ndarray.__array_function__
            ):
                return NotImplemented
        cdef ThreadState state = active_state()
        if state is None or not (
            holds_tracked(state, self, 0)
            or len(state.handlers)
            or holds_tracked(state, args, SEARCH_DEPTH)
            or holds_tracked(state, list(kwargs.values()), SEARCH_DEPTH)
        ):
            # A function that was given `like=` has no separate implementation, and comes without that argument.
            return getattr(func, "_implementation", func)(*args, **kwargs)
        result = None
        if not len(state.handlers) and (state.capture is None or not has_rule(state)):
            try:
                if func is DOT and len(args) == 2 and not kwargs:
                    result = dot(matmul, args)
                elif func is WHERE and len(args) == 3:
                    result = where(select_op, args)
                elif func is CONCATENATE and len(args) == 2 and not kwargs:
                    result = concatenate(concat_op, args[0], args[1])
                elif func is CONCATENATE and len(args) == 1 and len(kwargs) == ("axis" in kwargs):
                    result = concatenate(concat_op, args[0], kwargs.get("axis", 0))
            except InvalidArgumentError:
                pass  # The general path raises NumPy's error.
        return general(func, args, kwargs) if result is None else result

    return __array_function__
