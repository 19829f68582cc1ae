"""Operators and plain calls of ufuncs on arrays: NumPy chooses the dtypes, once for each kind of operands."""

cimport cython
cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.math cimport isfinite

from eagercy._ext.array cimport ndarray as arrays
from eagercy._ext.array.layout cimport aside_if_constant, converted, run
from eagercy._ext.array.ndarray cimport Array, described, generic, memory_order, ndarray, new_result, read, wrap
from eagercy._ext.dispatch.capture cimport convert_data
from eagercy._ext.dispatch.entry cimport FastFunction, shortcut
from eagercy._ext.dispatch.opdef cimport Op, OpDef
from eagercy._ext.dispatch.thread cimport Suspension
from eagercy._ext.dispatch.vectorcall cimport FastCallable, keywords_of, positional_count, vectorcall
from eagercy._ext.value.convert cimport EXACT, data_code
from eagercy._ext.value.dtype cimport (
    BOOL, DTYPES, FLOAT64, FLOAT_KIND, INT_KIND, NO_DTYPE, STRING, code_of_descr, kind, numpy_dtype,
)
from eagercy._ext.value.operators cimport AND, FLOORDIV, MOD, NEG, OR, POW, TRUEDIV, XOR, Operator
from eagercy._ext.value.tensor cimport Tensor, as_list

import numpy as np

from eagercy.errors import InvalidArgumentError

cnp.import_array()

# An operand's class is its dtype's code, or one of these for a Python number.
cdef enum:
    PYTHON_INT = 16
    PYTHON_FLOAT, PYTHON_COMPLEX, CLASSES

cdef enum Route:
    UNRESOLVED, BY_OP, BY_FUNCTION, IN_PYTHON

ctypedef struct Loop:
    unsigned char route, first, second

cdef type FLOAT64_SCALAR = np.float64
cdef type NUMPY_SCALAR = np.generic
cdef tuple PYTHON_TYPES = (int, float, complex)
cdef dict ufuncs = {}  # Ours, by NumPy's.
cdef list operators = []  # Ours, in the order of `Operator`.


@cython.final
cdef class ufunc(FastCallable):
    """One of NumPy's ufuncs, with results that are arrays of `eagercy.numpy`."""

    cdef readonly object _original
    cdef object function  # Of tensors that have the dtypes of one of NumPy's loops, or None.
    cdef Op op  # The same for the dtypes that it takes, or None.
    cdef Py_ssize_t inputs
    cdef bint is_elementwise
    cdef Loop loops[<int>CLASSES * <int>CLASSES]
    cdef dict __dict__

    def __cinit__(self, original, function=None):
        if not isinstance(original, np.ufunc):
            raise TypeError(f"Expected one of NumPy's ufuncs, not {original!r}")
        self.entry, self._original, self.function = enter, original, function
        self.inputs = original.nin if function is not None and original.nout == 1 and original.nin <= 2 else -1
        if type(function) is OpDef:
            self.op = (<OpDef>function).default()
        elif type(function) is FastFunction and (<FastFunction>function).uniform:
            self.op = (<FastFunction>function).op
        self.is_elementwise = original.signature is None
        self.__module__ = "eagercy.numpy"
        self.__name__, self.__doc__ = original.__name__, original.__doc__

    def __getattr__(self, name):
        if name in ("reduce", "accumulate", "reduceat", "outer", "at"):
            return arrays.general.ufunc_method(self._original, name)
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._original, name)

    def __reduce__(self):
        return self.__name__

    def __repr__(self):
        return f"<eagercy.numpy ufunc {self._original.__name__!r}>"


cdef inline int class_of(object value) except -2:
    """An operand's class, or NO_DTYPE if it needs more thought."""
    cdef int code
    if type(value) is generic and (<generic>value).value is not None:
        code = (<generic>value).value.code
        return PYTHON_INT + kind(code) - INT_KIND if (<generic>value).is_number and code != BOOL else code
    if type(value) is float:
        return PYTHON_FLOAT
    if type(value) is ndarray and ((<ndarray>value).value is not None or (<ndarray>value).root is not None):
        return described(<Array>value).code
    if type(value) is int:
        return PYTHON_INT
    if type(value) is FLOAT64_SCALAR:
        return FLOAT64
    if type(value) is bool:
        return BOOL
    if type(value) is complex:
        return PYTHON_COMPLEX
    code = data_code(value) if cnp.PyArray_CheckExact(value) or isinstance(value, NUMPY_SCALAR) else NO_DTYPE
    return NO_DTYPE if code == STRING else code


cdef int resolve(ufunc function, int first, int second, Loop* loop) except -1:
    given = [numpy_dtype(each) if each < DTYPES else PYTHON_TYPES[each - PYTHON_INT] for each in (first, second)]
    try:
        dtypes = function._original.resolve_dtypes((*given[:function.inputs], None))
    except TypeError:
        loop.route = IN_PYTHON
        return 0
    first, second = code_of_descr(dtypes[0]), code_of_descr(dtypes[function.inputs - 1])
    if first in (NO_DTYPE, STRING) or first != second:
        loop.route = IN_PYTHON
        return 0
    loop.first, loop.second = first, second
    loop.route = BY_OP if function.op is not None and function.op.mask >> first & 1 else BY_FUNCTION
    return 0


cdef inline Tensor operand(object value, int code):
    """The operand in the loop's dtype, or None for an integer that may not fit."""
    cdef Tensor tensor
    if type(value) is generic:
        tensor = (<generic>value).value
    elif type(value) is ndarray:
        tensor = read(<Array>value)
    elif type(value) is int and kind(code) != FLOAT_KIND:
        return fitting(value, code)
    else:
        return convert_data(value, code, EXACT)
    return tensor if tensor.code == code else converted(tensor, code)


cdef Tensor fitting(object number, int code):
    try:
        return convert_data(number, code, EXACT) if code != BOOL else None
    except InvalidArgumentError:
        return None


cdef Array call(ufunc function, object a, object b, int first, int second):
    """Apply a ufunc to operands of these classes, or return None to leave that to Python."""
    cdef PyObject* args[2]
    if first == NO_DTYPE or second == NO_DTYPE:
        return None
    cdef Loop* loop = &function.loops[first * CLASSES + second]
    if loop.route == UNRESOLVED:
        resolve(function, first, second, loop)
    if loop.route == IN_PYTHON:
        return None
    cdef Tensor x = operand(a, loop.first), y = x if function.inputs == 1 else operand(b, loop.second)
    if x is None or y is None:
        return None
    args[0], args[1] = <PyObject*>x, <PyObject*>y
    cdef Array result = (new_result(<Tensor>run(function.op, args, function.inputs)) if loop.route == BY_OP
                         else call_function(function, args))
    if type(result) is ndarray and result.value.rank > 1 and function.is_elementwise:
        (<ndarray>result).order = common_order(a, x, b, y, result.value.rank)
    return result


cdef bint has_a_say(Tensor operand) noexcept:
    """Whether an operand moves along more than one axis, and so has an order."""
    cdef int i, moving = 0
    for i in range(operand.rank):
        moving += operand.dims[i] > 1
    return moving > 1


cdef tuple common_order(object a, Tensor x, object b, Tensor y, int rank):
    """The order in which NumPy lays out an elementwise result: that of the operands, or C if they disagree."""
    cdef tuple first = memory_order(a), second = memory_order(b)
    if first is None and second is None or has_a_say(x) and has_a_say(y) and first != second:
        return None
    cdef tuple order = first or second
    if len(order) > rank:
        return None
    return tuple([*range(rank - len(order)), *[axis + rank - len(order) for axis in order]])


cdef Array call_function(ufunc function, PyObject** args):
    cdef Suspension suspension = aside_if_constant(args, function.inputs)
    try:
        return <Array?>wrap(vectorcall(function.function, args, function.inputs, NULL))
    except (TypeError, InvalidArgumentError):
        return None  # No op takes this dtype, or NumPy has its own error.
    finally:
        if suspension is not None:
            suspension.end()


cdef inline Array call_plain(ufunc function, PyObject** args, Py_ssize_t n):
    if n != function.inputs:
        return None
    a, b = <object>args[0], <object>args[n - 1]
    return call(function, a, b, class_of(a), class_of(b))


cdef object enter(object function, PyObject** args, size_t nargsf, PyObject* kwnames):
    cdef Py_ssize_t n = positional_count(nargsf)
    result = call_plain(<ufunc>function, args, n) if kwnames == NULL else None
    if result is not None:
        return result
    return arrays.general.call_ufunc((<ufunc>function)._original, "__call__", as_list(args, n),
                                     keywords_of(args, n, kwnames))


cdef inline bint is_number(object value) noexcept:
    if type(value) is generic:
        return (<generic>value).is_number
    return type(value) is float or type(value) is int or type(value) is bool or type(value) is complex


cdef inline bint is_infinite_or_nan(Tensor scalar) noexcept:
    return scalar.code == FLOAT64 and scalar.proxy == NULL and not isfinite((<double*>scalar.data)[0])


cdef ufunc square


cdef object operate(Operator which, object a, object b):
    if which >= NEG:
        b = a
    cdef ufunc function = <ufunc>operators[<int>which]
    cdef int first = class_of(a), second = class_of(b)
    cdef bint numbers = is_number(a) and is_number(b)
    if numbers and which != AND and which != OR and which != XOR:
        # In Python's own arithmetic a bool is an integer, and a negative power of an integer is a float.
        first, second = PYTHON_INT if first == BOOL else first, PYTHON_INT if second == BOOL else second
        if which == POW and type(b) is int and b < 0:
            second = PYTHON_FLOAT
    if which == POW and type(b) is int and b == 2 and (type(a) is ndarray or type(a) is generic and first != BOOL):
        function, b, second = square, a, first  # As NumPy does, and its gradient costs less.
    cdef Array result = call(function, a, b, first, second)
    if result is None:
        return arrays.general.operate(function._original, (a, b)[:function.inputs])
    if numbers:
        (<generic>result).is_number = True
        if (which == TRUEDIV or which == FLOORDIV or which == MOD or which == POW) and is_infinite_or_nan(result.value):
            return arrays.general.as_python_would(function._original, a, b, result)
    return result


cdef object answer_ufunc(FastFunction hook, PyObject** args, Py_ssize_t count, PyObject* kwnames):
    # The arguments are (self, ufunc, method, *inputs).
    if count < 4 or kwnames != NULL and len(<tuple>kwnames) or <object>args[2] != "__call__":
        return NotImplemented
    function = ufuncs.get(<object>args[1])
    result = None if function is None else call_plain(<ufunc>function, args + 3, count - 3)
    return NotImplemented if result is None else result


# For `__array_ufunc__`, so that C answers plain calls.
ARRAY_UFUNC = shortcut(answer_ufunc, 0)


def ufunc_for(original):
    """Return the one that stands for a ufunc."""
    return ufuncs.get(original) or ufunc(original)


def set_ufuncs(dict functions not None):
    """Give the function of tensors that stands for each of NumPy's ufuncs."""
    global square
    ufuncs.update({original: ufunc(original, function) for original, function in functions.items()})
    operators[:] = [ufuncs[original] for original in (
        np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder, np.power, np.matmul,
        np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift, np.right_shift,
        np.less, np.less_equal, np.equal, np.not_equal, np.greater, np.greater_equal,
        np.negative, np.absolute, np.invert,
    )]
    square, arrays.operate = ufuncs[np.square], operate
