"""The common calls of `__array_ufunc__`, answered with no Python frame."""

cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.ref cimport PyObject

from eagercy._ext.dispatch.capture cimport convert_data
from eagercy._ext.dispatch.entry cimport FastFunction, shortcut
from eagercy._ext.dispatch.vectorcall cimport vectorcall
from eagercy._ext.value.convert cimport WEAK
from eagercy._ext.value.dtype cimport FLOAT_KIND, NO_DTYPE, kind
from eagercy._ext.value.tensor cimport Tensor, TensorLike, VariableBase

import numpy as np

from eagercy.errors import _BadTypeError

cnp.import_array()

cdef type FLOAT64_SCALAR = np.float64
cdef type NUMPY_SCALAR = np.generic
cdef dict table = {}


cdef inline int float_code(object value) noexcept:
    """The dtype of a floating-point tensor or variable, or NO_DTYPE."""
    cdef int code = NO_DTYPE
    if type(value) is Tensor:
        code = (<Tensor>value).code
    elif isinstance(value, VariableBase):
        code = (<VariableBase>value).read_code
    return code if code != NO_DTYPE and kind(code) == FLOAT_KIND else NO_DTYPE


cdef inline object operand(object value, object other):
    """`value` in the form that op functions take fastest, or None if its class may want a say."""
    if isinstance(value, TensorLike) or type(value) is float or type(value) is int:
        return value
    if not cnp.PyArray_CheckExact(value) and not isinstance(value, NUMPY_SCALAR):
        return None
    cdef int code = float_code(other)
    if code == NO_DTYPE or type(other) is Tensor and (<Tensor>other).weak and cnp.PyArray_CheckExact(value):
        return value
    return PyFloat_AS_DOUBLE(value) if type(value) is FLOAT64_SCALAR else convert_data(value, code, WEAK)


cdef object answer_ufunc(FastFunction hook, PyObject** args, Py_ssize_t count, PyObject* kwnames):
    # The arguments are (self, ufunc, method, *inputs).
    cdef Py_ssize_t n = count - 3
    cdef PyObject* operands[2]
    if 1 <= n <= 2 and (kwnames == NULL or not len(<tuple>kwnames)) and <object>args[2] == "__call__":
        function = table.get(<object>args[1])
        if function is not None:
            try:
                a = operand(<object>args[3], <object>args[2 + n])
                b = a if n == 1 else operand(<object>args[4], <object>args[3])
                if a is not None and b is not None:
                    operands[0], operands[1] = <PyObject*>a, <PyObject*>b
                    return vectorcall(function, operands, n, NULL)
            except _BadTypeError:
                pass  # The general path may cast as NumPy does.
    return NotImplemented


# For `__array_ufunc__`, so that C answers plain calls of the ufuncs given to `set_fast_ufuncs`.
ARRAY_UFUNC = shortcut(answer_ufunc, 0)


def set_fast_ufuncs(dict functions not None):
    """Give the function that stands for each built-in ufunc."""
    table.update(functions)
