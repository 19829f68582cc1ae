"""Element types, their NumPy counterparts and their promotion."""

cimport cython
cimport numpy as cnp

import os

import numpy as np

from eagercy._base.extras import require
from eagercy.errors import InvalidArgumentError, _BadTypeError

cnp.import_array()

cdef tuple NAMES = (
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "bfloat16", "float32", "float64", "complex64", "complex128", "string",
)


@cython.final
cdef class DType:
    """The type of a tensor's elements. There is one object per type; `as_dtype` finds it."""

    def __cinit__(self):
        if ALL is not None:
            raise TypeError("DType cannot be instantiated; use as_dtype")

    @property
    def as_numpy_dtype(self):
        """The NumPy scalar type."""
        return numpy_dtype(self.code).type

    @property
    def size(self):
        """The bytes per element."""
        return itemsize(self.code)

    @property
    def is_bool(self):
        """Whether this is `bool`."""
        return self.code == BOOL

    @property
    def is_integer(self):
        """Whether this is a signed or unsigned integer type."""
        return kind(self.code) == INT_KIND

    @property
    def is_unsigned(self):
        """Whether this is an unsigned integer type."""
        return UINT8 <= self.code <= UINT64

    @property
    def is_floating(self):
        """Whether this is a real floating-point type."""
        return kind(self.code) == FLOAT_KIND

    @property
    def is_complex(self):
        """Whether this is a complex type."""
        return kind(self.code) == COMPLEX_KIND

    @property
    def is_numeric(self):
        """Whether this is an integer, floating-point or complex type."""
        return INT_KIND <= kind(self.code) <= COMPLEX_KIND

    @property
    def real_dtype(self):
        """The type of the real part."""
        return dtype_of(real_code(self.code))

    @property
    def base_dtype(self):
        """This type. TensorFlow programs use it to strip reference types."""
        return self

    @property
    def min(self):
        """The lowest finite value."""
        return limits(self.code).min

    @property
    def max(self):
        """The highest finite value."""
        return limits(self.code).max

    def is_compatible_with(self, other):
        """Whether `other` names this type."""
        return code_of(other) == self.code

    def __eq__(self, other):
        try:
            return self is other or code_of(other) == self.code
        except TypeError:
            return NotImplemented

    def __hash__(self):
        return self.code

    def __reduce__(self):
        return as_dtype, (self.name,)

    def __repr__(self):
        return f"ec.{self.name}"

    def __str__(self):
        return f"<dtype: '{self.name}'>"


cdef object limits(int code):
    if kind(code) == INT_KIND:
        return np.iinfo(numpy_dtype(code))
    if kind(code) != FLOAT_KIND:
        raise TypeError(f"{dtype_name(code)} has no lowest or highest value")
    return (require("ml_dtypes", "bfloat16") if code == BFLOAT16 else np).finfo(numpy_dtype(code))


cdef DType new_dtype(int code):
    cdef DType dtype = DType.__new__(DType)
    dtype.code = code
    dtype.name = NAMES[code]
    if code != BFLOAT16:
        dtype.descr = np.dtype(object if code == STRING else dtype.name)
    return dtype


cdef tuple ALL = None
ALL = tuple([new_dtype(i) for i in range(DTYPES)])


class DefaultFloat(str):
    """As a dtype, whichever the default float is at the time. A signature shows it as the usual one."""


DEFAULT_FLOAT = DefaultFloat("float32")
default_float = FLOAT32

# Python's own types take the defaults, as its values do.
cdef dict ALIASES = {name: i for i, name in enumerate(NAMES)} | {
    bool: BOOL, int: INT32, complex: COMPLEX128, bytes: STRING, str: STRING,
    "half": FLOAT16, "float": FLOAT32, "double": FLOAT64,
}


cdef DType dtype_of(int code):
    return <DType>ALL[code]


cdef str dtype_name(int code):
    return <str>NAMES[code]


cdef object numpy_dtype(int code):
    cdef DType dtype = <DType>ALL[code]
    if dtype.descr is None:
        dtype.descr = np.dtype(require("ml_dtypes", "bfloat16").bfloat16)
    return dtype.descr


cdef int code_of_descr(object descr) except -2:
    """The code for a NumPy dtype of either byte order, or NO_DTYPE."""
    cdef int number = (<cnp.dtype>descr).type_num
    cdef Py_ssize_t size = (<cnp.dtype>descr).itemsize
    if number == cnp.NPY_FLOAT:
        return FLOAT32
    if number == cnp.NPY_DOUBLE:
        return FLOAT64
    if cnp.PyTypeNum_ISINTEGER(number):
        # The codes of each signedness go by size: 1, 2, 4 and 8 bytes.
        return (INT8 if cnp.PyTypeNum_ISSIGNED(number) else UINT8) + (size > 1) + (size > 2) + (size > 4)
    if number == cnp.NPY_BOOL:
        return BOOL
    if number == cnp.NPY_CFLOAT:
        return COMPLEX64
    if number == cnp.NPY_CDOUBLE:
        return COMPLEX128
    if descr.char == "e":
        return FLOAT16
    if descr.kind in "OSUT":
        return STRING
    return BFLOAT16 if size == 2 and descr.name == "bfloat16" else NO_DTYPE


cdef int code_of(object value) except -1:
    """The code for anything that names a dtype."""
    cdef int code = NO_DTYPE
    if type(value) is DType:
        return (<DType>value).code
    if value is float or value is DEFAULT_FLOAT:
        return default_float
    if isinstance(value, (str, type)):
        code = ALIASES.get(value, NO_DTYPE)
        if code == NO_DTYPE and isinstance(value, type) and (value is object or issubclass(value, np.generic)):
            code = code_of_descr(np.dtype(value))
    elif isinstance(value, cnp.dtype):
        code = code_of_descr(value)
    if code == NO_DTYPE:
        raise _BadTypeError(f"{value!r} is not a dtype; the dtypes are {', '.join(NAMES)}")
    return code


cdef int promote(int a, int b) noexcept:
    """The Array API's common dtype of two tensors, or NO_DTYPE where it has none."""
    if a == b:
        return a
    if a > b:
        a, b = b, a
    if kind(a) == INT_KIND and kind(b) == INT_KIND:
        if b <= INT64 or a >= UINT8:
            return b
        # Signed with unsigned: the signed type must be twice as wide as the unsigned one.
        return NO_DTYPE if b == UINT64 else max(a, b - UINT8 + INT16)
    if not is_inexact(a) or not is_inexact(b):
        return NO_DTYPE
    if b == BFLOAT16:
        return FLOAT32
    return COMPLEX128 if a == FLOAT64 and b == COMPLEX64 else b


def as_dtype(type_value):
    """Return the `DType` for a name, a NumPy dtype or scalar type, or a Python type."""
    return dtype_of(code_of(type_value))


def all_dtypes():
    """Return every dtype."""
    return ALL


def promote_dtypes(DType a not None, DType b not None):
    """Return the common dtype of two tensors, or None if they have none."""
    cdef int code = promote(a.code, b.code)
    return None if code == NO_DTYPE else dtype_of(code)


def get_default_float():
    """Return the dtype that Python floats get on their own, and that `zeros` and the like use unless given one."""
    return dtype_of(default_float)


def set_default_float(dtype):
    """Make float32 or float64 the default float, for every thread. Traces that already exist keep their dtypes."""
    global default_float
    cdef int code = code_of(dtype)
    if code != FLOAT32 and code != FLOAT64:
        raise InvalidArgumentError(f"The default float must be float32 or float64, not {dtype_name(code)}")
    default_float = code


cdef int read_environment() except -1:
    name = os.environ.get("EAGERCY_DEFAULT_FLOAT") or "float32"
    if name not in ("float32", "float64"):
        raise InvalidArgumentError(f"EAGERCY_DEFAULT_FLOAT must be float32 or float64, not {name!r}")
    set_default_float(name)
    return 0


read_environment()
