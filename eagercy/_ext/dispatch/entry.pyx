"""The ways from Python into dispatch: operators, op functions, `execute` and calls of definitions.

None of them makes a Python frame, a tuple or a dict for a common call.
"""

cimport cython
from cpython.object cimport PyObject, PyTypeObject

from eagercy._ext.dispatch cimport opdef
from eagercy._ext.dispatch.opdef cimport MAX_ATTRS, MAX_INPUTS, Op, OpDef, Vectorcall, find_definition
from eagercy._ext.dispatch.operands cimport call, call_uniform, convertible
from eagercy._ext.dispatch.thread cimport ThreadState, active_state
from eagercy._ext.value.convert cimport EXACT, from_data
from eagercy._ext.value.dtype cimport NO_DTYPE, code_of
from eagercy._ext.value.tensor cimport GETITEM, NEG, OPERATORS, Operator, up

import functools
from types import MethodType

from eagercy._ext.dispatch.thread import placed
from eagercy.errors import _BadTypeError

cdef extern from "support.h":
    int ec_enable_vectorcall(PyTypeObject* cls, Py_ssize_t offset) except -1
    Py_ssize_t PyVectorcall_NARGS(size_t nargsf)
    object PyObject_Vectorcall(object callable, PyObject** args, size_t nargsf, PyObject* kwnames)

cdef tuple OPERATOR_NAMES = (
    "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor", "lshift", "rshift",
    "lt", "le", "eq", "ne", "gt", "ge", "neg", "abs", "invert", "getitem", "iter",
)
cdef list operators = [None] * OPERATORS


@cython.final
@cython.trashcan(True)
cdef class FastFunction:
    """A function whose common calls are answered in C."""

    def __cinit__(self, function):
        self.function = function
        self.entry = <Vectorcall>fall_back

    def __get__(self, instance, owner):
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self):
        return self.__qualname__

    def __repr__(self):
        return repr(self.function)


cdef FastFunction fast_function(object function, Vectorcall entry):
    cdef FastFunction fast = FastFunction(function)
    fast.entry = entry
    functools.update_wrapper(fast, function)
    return fast


cdef Py_ssize_t positional_count(size_t nargsf) noexcept:
    return PyVectorcall_NARGS(nargsf)


cdef object fall_back(FastFunction function, PyObject** args, size_t nargsf, PyObject* kwnames):
    cdef Py_ssize_t i
    cdef ThreadState state = active_state() if kwnames != NULL else None
    if state is None or not len(state.callbacks) or "name" not in <tuple>kwnames:
        return PyObject_Vectorcall(function.function, args, nargsf, kwnames)
    i = PyVectorcall_NARGS(nargsf) + (<tuple>kwnames).index("name")
    state.op_name = <object>args[i]
    try:
        return PyObject_Vectorcall(function.function, args, nargsf, kwnames)
    finally:
        state.op_name = None


cdef object enter_op_function(object function, PyObject** args, size_t nargsf, PyObject* kwnames):
    if kwnames == NULL:
        result = call_uniform((<FastFunction>function).op, args, PyVectorcall_NARGS(nargsf))
        if result is not NotImplemented:
            return result
    return fall_back(<FastFunction>function, args, nargsf, kwnames)


cdef object enter_constant(object function, PyObject** args, size_t nargsf, PyObject* kwnames):
    cdef Py_ssize_t n = PyVectorcall_NARGS(nargsf)
    if kwnames != NULL and n == 1 and len(<tuple>kwnames) == 1 and (<tuple>kwnames)[0] == "dtype":
        n = 2
    elif kwnames != NULL:
        n = 0
    if n == 1 or n == 2:
        tensor = from_data(<object>args[0], NO_DTYPE if n == 1 or <object>args[1] is None else code_of(<object>args[1]),
                           EXACT)
        if tensor is not None:
            return tensor if active_state() is None else placed(tensor)
    return fall_back(<FastFunction>function, args, nargsf, kwnames)


cdef object call_definition(OpDef definition, PyObject** args, Py_ssize_t n, PyObject* kwnames):
    """Sort keywords into inputs, attributes and `name`."""
    cdef PyObject* slots[MAX_INPUTS + MAX_ATTRS]
    cdef Py_ssize_t i, place, inputs = len(definition.inputs), given = n
    cdef bint has_attrs = False
    cdef ThreadState state = None
    if kwnames == NULL or n > inputs:
        return call(definition.default(), args, n)
    for i in range(inputs):
        slots[i] = args[i] if i < n else NULL
    for i in range(len(definition.attrs)):
        slots[MAX_INPUTS + i] = NULL
    name = None
    for i in range(len(<tuple>kwnames)):
        keyword = (<tuple>kwnames)[i]
        place = definition.positions.get(keyword, -1)
        if place >= 0 and slots[place] == NULL:
            slots[place] = args[n + i]
            has_attrs = has_attrs or place >= MAX_INPUTS
            given = max(given, place + 1) if place < MAX_INPUTS else given
        elif keyword == "name":
            name, state = <object>args[n + i], active_state()
        else:
            raise _BadTypeError(f"'{keyword}' is {'given twice' if place >= 0 else 'no input or attribute'}; the op "
                                f"takes {list(definition.inputs + definition.attrs)} [Op:{definition.name}]")
    for i in range(given):
        if slots[i] == NULL:
            raise _BadTypeError(f"Input '{definition.inputs[i].name}' is required [Op:{definition.name}]")
    cdef Op op = definition.bind(slots + <int>MAX_INPUTS) if has_attrs else definition.default()
    if state is None:
        return call(op, slots, given)
    state.op_name = name
    try:
        return call(op, slots, given)
    finally:
        state.op_name = None


cdef object enter_definition(object definition, PyObject** args, size_t nargsf, PyObject* kwnames):
    return call_definition(<OpDef>definition, args, PyVectorcall_NARGS(nargsf), kwnames)


cdef object enter_op(object op, PyObject** args, size_t nargsf, PyObject* kwnames):
    if kwnames != NULL and len(<tuple>kwnames):
        raise _BadTypeError(f"A prepared op takes only its inputs, by position [Op:{(<Op>op)._definition.name}]")
    return call(<Op>op, args, PyVectorcall_NARGS(nargsf))


cdef object enter_execute(object function, PyObject** args, size_t nargsf, PyObject* kwnames):
    cdef Py_ssize_t n = PyVectorcall_NARGS(nargsf)
    if n == 0:
        return fall_back(<FastFunction>function, args, nargsf, kwnames)
    return call_definition(find_definition(<object>args[0]), args + 1, n - 1, kwnames)


cdef object operate(Operator which, object a, object b):
    cdef PyObject* args[2]
    cdef Py_ssize_t n = 1 if NEG <= which != GETITEM else 2
    args[0], args[1] = <PyObject*>a, <PyObject*>b
    function = operators[<int>which]
    if type(function) is FastFunction and (<FastFunction>function).op is not None:
        result = call_uniform((<FastFunction>function).op, args, n)
        if result is not NotImplemented:
            return result
    if which < NEG and not (convertible(a) and convertible(b)):
        return NotImplemented
    return PyObject_Vectorcall(function, args, n, NULL)


def set_operator(str name not None, function):
    """Make `function` answer a Python operator, named as in the `operator` module."""
    operators[OPERATOR_NAMES.index(name)] = function


def fast(op):
    """Decorate a function so that `op` answers calls that pass only tensors, or numbers beside them, by position.

    The function must do the same for those calls. It still gets the dtypes that `op` does not take.
    """
    cdef Op prepared = (<OpDef>op).default() if type(op) is OpDef else <Op?>op

    def decorate(function):
        cdef FastFunction result = fast_function(function, enter_op_function)
        result.op = prepared
        return result

    return decorate


def fast_constant(function):
    """Decorate a function whose first arguments are plain data and a dtype, so that C converts them."""
    return fast_function(function, enter_constant)


def fast_execute(function):
    """Decorate `execute`."""
    return fast_function(function, enter_execute)


cdef FastFunction sample = FastFunction(None)
ec_enable_vectorcall(<PyTypeObject*>FastFunction, <char*>&sample.entry - <char*><PyObject*>sample)
opdef.definition_entry = enter_definition
opdef.op_entry = enter_op
up.operate = operate
