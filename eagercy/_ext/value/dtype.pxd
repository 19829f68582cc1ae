# Element types. C code names one by its code; Python sees the DType object.

cimport cython

cdef extern from "kernels/kernels.h" nogil:
    enum:
        BOOL "EC_BOOL"
        INT8 "EC_INT8"
        INT16 "EC_INT16"
        INT32 "EC_INT32"
        INT64 "EC_INT64"
        UINT8 "EC_UINT8"
        UINT16 "EC_UINT16"
        UINT32 "EC_UINT32"
        UINT64 "EC_UINT64"
        FLOAT16 "EC_FLOAT16"
        BFLOAT16 "EC_BFLOAT16"
        FLOAT32 "EC_FLOAT32"
        FLOAT64 "EC_FLOAT64"
        COMPLEX64 "EC_COMPLEX64"
        COMPLEX128 "EC_COMPLEX128"
        STRING "EC_STRING"
        DTYPES "EC_DTYPES"

cdef extern from * nogil:
    """
    #ifndef EC_ITEMSIZES
    #define EC_ITEMSIZES
    static const unsigned char ec_itemsizes[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16, sizeof(void *)};
    static const unsigned char ec_kinds[] = {0, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4};
    #endif
    """
    const unsigned char ITEMSIZES "ec_itemsizes" []
    const unsigned char KINDS "ec_kinds" []

cdef enum:
    NO_DTYPE = -1

# Each numeric kind can hold the ones before it.
cdef enum:
    BOOL_KIND, INT_KIND, FLOAT_KIND, COMPLEX_KIND, STRING_KIND


@cython.final
cdef class DType:
    cdef int code
    cdef readonly str name
    cdef object descr


cdef int default_float  # The dtype of a Python float on its own.

cdef DType dtype_of(int code)
cdef str dtype_name(int code)
cdef object numpy_dtype(int code)
cdef int code_of(object value) except -1
cdef int code_of_descr(object descr) except -2
cdef int promote(int a, int b) noexcept


cdef inline Py_ssize_t itemsize(int code) noexcept nogil:
    return ITEMSIZES[code]


cdef inline int kind(int code) noexcept nogil:
    return KINDS[code]


cdef inline bint is_inexact(int code) noexcept nogil:
    return FLOAT16 <= code <= COMPLEX128


cdef inline bint is_half(int code) noexcept nogil:
    return code == FLOAT16 or code == BFLOAT16


cdef inline int real_code(int code) noexcept nogil:
    return FLOAT32 if code == COMPLEX64 else FLOAT64 if code == COMPLEX128 else code


cdef inline int complex_code(int code) noexcept nogil:
    return COMPLEX128 if code == FLOAT64 or code == COMPLEX128 else COMPLEX64
