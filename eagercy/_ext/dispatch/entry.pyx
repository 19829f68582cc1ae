"""The ways from Python into dispatch: operators, public functions, and calls of definitions and prepared ops.

None of them makes a Python frame, a tuple or a dict for a common call.
"""

cimport cython
from cpython.object cimport PyObject, PyObject_TypeCheck, PyTypeObject
from cpython.sequence cimport PySequence_Fast_ITEMS

from eagercy._ext.dispatch.capture cimport convert_data
from eagercy._ext.dispatch.handler cimport placed
from eagercy._ext.dispatch.opdef cimport MAX_ATTRS, MAX_INPUTS, Op, OpDef, find_definition
from eagercy._ext.dispatch.operands cimport call, call_uniform, convertible, operand_code
from eagercy._ext.dispatch.schema cimport Attr, parse_attr
from eagercy._ext.dispatch.thread cimport ThreadState, active_state
from eagercy._ext.dispatch.vectorcall cimport FastCallable, positional_count, vectorcall
from eagercy._ext.value.convert cimport EXACT
from eagercy._ext.value.dtype cimport NO_DTYPE, code_of
from eagercy._ext.value.operators cimport GETITEM, MUL, NEG, OPERATORS, Operator, up
from eagercy._ext.value.tensor cimport Tensor

import functools
from types import MethodType

import numpy as np

from eagercy.errors import _BadTypeError

cdef extern from "Python.h":
    const unsigned long Py_TPFLAGS_METHOD_DESCRIPTOR

cdef enum:
    MAX_PARAMETERS = 16

cdef object REQUIRED = object()  # In place of a default.
cdef type MATRIX = np.matrix
cdef tuple OPERATOR_NAMES = (
    "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor", "lshift", "rshift",
    "lt", "le", "eq", "ne", "gt", "ge", "neg", "abs", "invert", "getitem", "iter",
)
cdef list operators = [None] * OPERATORS


@cython.final
cdef class Shortcut:
    """A C function for `fast`."""


cdef Shortcut shortcut(Answer answer, Py_ssize_t parameters):
    cdef Shortcut result = Shortcut()
    result.answer, result.parameters = answer, parameters
    return result


@cython.final
@cython.trashcan(True)
cdef class FastFunction(FastCallable):
    """A Python function whose common calls are answered in C."""

    def __cinit__(self, function):
        self.entry, self.function = fall_back, function
        self.name = str(getattr(function, "__name__", type(function).__name__))

    def __get__(self, instance, owner):
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self):
        return self.__qualname__

    def __repr__(self):
        return repr(self.function)


# Each kind of function has an entry of its own, so that none pays for another's checks and stack.
cdef object enter_uniform(object function, PyObject** args, size_t nargsf, PyObject* kwnames):
    if kwnames == NULL:
        result = call_uniform((<FastFunction>function).op, args, positional_count(nargsf))
        if result is not NotImplemented:
            return result
    return enter_bound(function, args, nargsf, kwnames)


cdef object enter_bound(object function, PyObject** args, size_t nargsf, PyObject* kwnames):
    cdef PyObject* bound[MAX_PARAMETERS]
    if bind(<FastFunction>function, args, positional_count(nargsf), kwnames, bound):
        count = len((<FastFunction>function).names)
        result = (<FastFunction>function).answer(<FastFunction>function, bound, count, NULL)
        if result is not NotImplemented:
            return result
    return fall_back(function, args, nargsf, kwnames)


cdef object enter_unbound(object function, PyObject** args, size_t nargsf, PyObject* kwnames):
    result = (<FastFunction>function).answer(<FastFunction>function, args, positional_count(nargsf), kwnames)
    return fall_back(function, args, nargsf, kwnames) if result is NotImplemented else result


cdef bint bind(FastFunction function, PyObject** args, Py_ssize_t n, PyObject* kwnames, PyObject** bound) noexcept:
    """Give each parameter its argument or its default. A call that does not fit is left for Python to refuse."""
    cdef PyObject** names = PySequence_Fast_ITEMS(function.names)
    cdef PyObject** defaults = PySequence_Fast_ITEMS(function.defaults)
    cdef Py_ssize_t i, place, count = len(function.names)
    if n > function.positional:
        return False
    for i in range(count):
        bound[i] = args[i] if i < n else defaults[i]
    for i in range(0 if kwnames == NULL else len(<tuple>kwnames)):
        # Keywords that are written in source code are interned, as the names are.
        place = max(n, function.positional_only)
        while place < count and names[place] != PySequence_Fast_ITEMS(<tuple>kwnames)[i]:
            place += 1
        if place == count:
            return False
        bound[place] = args[n + i]
    for i in range(n, count):
        if bound[i] == <PyObject*>REQUIRED:
            return False
    return True


cdef object fall_back(object callable, PyObject** args, size_t nargsf, PyObject* kwnames):
    cdef FastFunction function = <FastFunction>callable
    cdef ThreadState state = active_state() if kwnames != NULL else None
    if state is None or not len(state.callbacks) or "name" not in <tuple>kwnames:
        return vectorcall(function.function, args, nargsf, kwnames)
    state.op_name = <object>args[positional_count(nargsf) + <Py_ssize_t>(<tuple>kwnames).index("name")]
    try:
        return vectorcall(function.function, args, nargsf, kwnames)
    finally:
        state.op_name = None


cdef object answer_by_op(FastFunction function, PyObject** args, Py_ssize_t n, PyObject* kwnames):
    cdef Op op = function.op
    cdef OpDef definition = op._definition
    cdef PyObject* given[MAX_ATTRS]
    cdef PyObject** defaults = PySequence_Fast_ITEMS(function.defaults)
    cdef Py_ssize_t i, j, inputs = function.inputs
    cdef bint has_attrs = False
    cdef int code = operand_code(args[0])
    for i in range(inputs, n):
        if args[i] == defaults[i]:
            continue
        if function.attributes[i] is None or type(<object>args[i]) is not type(<object>defaults[i]):
            return NotImplemented
        if not has_attrs:
            has_attrs = True
            for j in range(len(definition.attrs)):
                given[j] = NULL
        given[<Py_ssize_t>function.attributes[i]] = args[i]
    while inputs and <object>args[inputs - 1] is None:
        inputs -= 1
    if inputs < definition.required or code == NO_DTYPE or not function.mask >> code & 1:
        return NotImplemented
    if has_attrs:
        op = definition.bind(given)
    # Operands that share a dtype but need promoting are the Python function's business.
    return call_uniform(op, args, inputs) if inputs <= op.uniform else call(op, args, inputs)


cdef int read_signature(FastFunction fast, object function) except -1:
    code = function.__code__
    defaults, keyword_defaults = function.__defaults__ or (), function.__kwdefaults__ or {}
    fast.positional_only, fast.positional = code.co_posonlyargcount, code.co_argcount
    names = code.co_varnames[:code.co_argcount + code.co_kwonlyargcount]
    if not 0 < len(names) <= MAX_PARAMETERS:
        raise ValueError(f"A fast function needs from 1 to {MAX_PARAMETERS} parameters")
    fast.defaults = ((REQUIRED,) * (fast.positional - len(defaults)) + defaults
                     + tuple([keyword_defaults.get(name, REQUIRED) for name in names[fast.positional:]]))
    fast.names = names
    return 0


def fast(target, /, dtypes=None, **attributes):
    """Decorate a function, or a method, so that C answers its common calls. The function must do the same for those.

    If `target` is an op, the function's first parameters, up to `name`, are its inputs, and each keyword here names the
    parameter that gives an attribute, as in `fast(SUM, keep_dims="keepdims")`. C takes a call whose first argument is a
    tensor or a variable of a dtype that the op takes, or of one among `dtypes` such as "inexact", and whose other
    parameters are left at their defaults. Otherwise `target` is a `Shortcut`.
    """
    cdef Op op = (<OpDef>target).default() if type(target) is OpDef else target if type(target) is Op else None

    def decorate(function):
        cdef FastFunction result = FastFunction(function)
        functools.update_wrapper(result, function)
        if op is None:
            if (<Shortcut?>target).parameters:
                read_signature(result, function)
                if len(result.names) != (<Shortcut>target).parameters:
                    raise ValueError(f"This shortcut is for a function of {(<Shortcut>target).parameters} parameters")
            result.answer = (<Shortcut>target).answer
            result.entry = enter_unbound if result.names is None else enter_bound
            return result
        read_signature(result, function)
        leading = result.names[:len(op._definition.inputs)]
        result.inputs = leading.index("name") if "name" in leading else len(leading)
        places = {parameter: op._definition.positions[name] - MAX_INPUTS for name, parameter in attributes.items()}
        if not places.keys() <= set(result.names) or any([place < 0 for place in places.values()]):
            raise ValueError(f"{attributes} must map attributes of the op to parameters of the function")
        result.attributes = tuple([places.get(name) for name in result.names])
        result.mask = op.mask if dtypes is None else op.mask & (<Attr>parse_attr(f"T: {{{dtypes}}}")).mask
        result.op, result.answer, result.uniform = op, answer_by_op, dtypes is None
        result.entry = enter_uniform if result.uniform else enter_bound
        return result

    return decorate


cdef object answer_constant(FastFunction function, PyObject** args, Py_ssize_t n, PyObject* kwnames):
    """For `constant(value, dtype)` of plain data. `bind` would add a tenth to the cost of a small constant."""
    if kwnames != NULL and n == 1 and <tuple>kwnames == ("dtype",):
        n = 2
    elif kwnames != NULL or not 1 <= n <= 2:
        return NotImplemented
    cdef int code = NO_DTYPE if n == 1 or <object>args[1] is None else code_of(<object>args[1])
    tensor = convert_data(<object>args[0], code, EXACT)
    return NotImplemented if tensor is None else tensor if active_state() is None else placed(tensor)


cdef object answer_execute(FastFunction function, PyObject** args, Py_ssize_t n, PyObject* kwnames):
    return call_definition(find_definition(<object>args[0]), args + 1, n - 1, kwnames) if n else NotImplemented


CONSTANT = shortcut(answer_constant, 0)
EXECUTE = shortcut(answer_execute, 0)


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
    return call_definition(<OpDef>definition, args, positional_count(nargsf), kwnames)


cdef object enter_op(object op, PyObject** args, size_t nargsf, PyObject* kwnames):
    if kwnames != NULL and len(<tuple>kwnames):
        raise _BadTypeError(f"A prepared op takes only its inputs, by position [Op:{(<Op>op)._definition.name}]")
    return call(<Op>op, args, positional_count(nargsf))


cdef inline bint is_matrix(object value) noexcept:
    return type(value) is not Tensor and type(value) is not float and PyObject_TypeCheck(value, <PyTypeObject*>MATRIX)


cdef int check_matrix_product(object a, object b) except -1:
    if a.shape != () and b.shape != ():
        raise _BadTypeError("For an np.matrix `*` is the matrix product, and for a tensor it is elementwise; use `@` "
                            "or np.multiply")
    return 0


cdef object operate(Operator which, object a, object b):
    cdef PyObject* args[2]
    cdef Py_ssize_t n = 1 if NEG <= which != GETITEM else 2
    args[0], args[1] = <PyObject*>a, <PyObject*>b
    if which == MUL and type(a) is not type(b) and (is_matrix(a) or is_matrix(b)):
        check_matrix_product(a, b)
    function = operators[<int>which]
    if type(function) is FastFunction and (<FastFunction>function).uniform:
        result = call_uniform((<FastFunction>function).op, args, n)
        if result is not NotImplemented:
            return result
    if which < NEG and (not (convertible(a) and convertible(b)) or hasattr(b, "_outranks_tensors")):
        return NotImplemented
    return vectorcall(function, args, n, NULL)


def set_operator(str name not None, function):
    """Make `function` answer a Python operator, named as in the `operator` module."""
    operators[OPERATOR_NAMES.index(name)] = function


# With this flag, calling a method makes no bound method object.
(<PyTypeObject*>FastFunction).tp_flags |= Py_TPFLAGS_METHOD_DESCRIPTOR
up.call_definition, up.call_op, up.operate = enter_definition, enter_op, operate
