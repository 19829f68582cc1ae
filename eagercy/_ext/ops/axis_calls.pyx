"""Decorators that answer the common calls of a function of a tensor and its axes without a Python frame."""

from cpython.ref cimport PyObject

from eagercy._ext.dispatch.entry cimport FastFunction, fall_back, fast_function, positional_count
from eagercy._ext.dispatch.opdef cimport Op, OpDef
from eagercy._ext.dispatch.operands cimport call

cdef dict keeping = {}  # For each reduction, the same with keep_dims.


cdef object enter_reduction(object function, PyObject** args, size_t nargsf, PyObject* kwnames):
    cdef Op op = (<FastFunction>function).op
    cdef Py_ssize_t i, n = positional_count(nargsf)
    cdef PyObject* inputs[2]
    cdef PyObject* keep = args[2] if n == 3 else NULL
    if not 1 <= n <= 3:
        return fall_back(<FastFunction>function, args, nargsf, kwnames)
    inputs[0], inputs[1] = args[0], args[1] if n > 1 else <PyObject*>None
    for i in range(0 if kwnames == NULL else len(<tuple>kwnames)):
        keyword = (<tuple>kwnames)[i]
        if n < 2 and keyword == "axis":
            inputs[1] = args[n + i]
        elif n < 3 and keyword == "keepdims":
            keep = args[n + i]
        else:
            return fall_back(<FastFunction>function, args, nargsf, kwnames)
    if keep != NULL and <object>keep:
        op = keeping[op]
    return call(op, inputs, 1 if <object>inputs[1] is None else 2)


cdef object enter_along(object function, PyObject** args, size_t nargsf, PyObject* kwnames):
    cdef Py_ssize_t n = positional_count(nargsf)
    if kwnames != NULL:
        n = 2 if n == 1 and len(<tuple>kwnames) == 1 and (<tuple>kwnames)[0] == "axis" else 0
    if n != 2 or <object>args[1] is None:
        return fall_back(<FastFunction>function, args, nargsf, kwnames)
    return call((<FastFunction>function).op, args, 2)


cdef object decorator(Op op, bint reduces):
    def decorate(function):
        cdef FastFunction result = fast_function(function, enter_reduction if reduces else enter_along)
        result.op = op
        return result

    return decorate


def fast_reduction(OpDef definition not None):
    """Decorate `function(input_tensor, axis=None, keepdims=False, name=None)`, which only runs this reduction."""
    plain = definition.default()
    keeping[plain] = definition._prepare(keep_dims=True)
    return decorator(plain, True)


def fast_along(OpDef definition not None):
    """Decorate `function(x, axis, ...)`, which only runs this op when it is given just those two."""
    return decorator(definition.default(), False)
