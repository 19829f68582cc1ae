# The declared inputs, outputs and attributes of an op.

cimport cython

cdef enum Arity:
    SINGLE, LIST, MIXED_LIST

cdef enum AttrKind:
    INT_ATTR, FLOAT_ATTR, BOOL_ATTR, STRING_ATTR, TYPE_ATTR, SHAPE_ATTR, FUNC_ATTR, ANY_ATTR


@cython.final
cdef class Arg:
    cdef readonly str name
    cdef readonly object dtype  # A DType, if the declaration fixes one.
    cdef readonly str type_attr
    cdef readonly str number_attr
    cdef readonly bint optional
    cdef Arity arity
    cdef str part  # "real" or "complex" for an output whose dtype is derived from its attribute's.
    cdef str text


@cython.final
cdef class Attr:
    cdef readonly str name
    cdef readonly str type
    cdef readonly object default
    cdef readonly bint has_default
    cdef readonly tuple allowed  # The permitted dtypes or strings, or None for any.
    cdef AttrKind kind
    cdef bint is_list
    cdef unsigned int mask  # `allowed` dtypes, as one bit per code.
    cdef str text

    cdef object check(self, object value)
    cdef object check_item(self, object value)


cdef Arg parse_arg(str text, dict attrs)
cdef Attr parse_attr(str text)
