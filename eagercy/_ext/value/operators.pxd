from cpython.ref cimport PyObject

cdef enum Operator:
    ADD, SUB, MUL, TRUEDIV, FLOORDIV, MOD, POW, MATMUL, AND, OR, XOR, LSHIFT, RSHIFT
    LT, LE, EQ, NE, GT, GE  # In the order of Py_LT and the rest.
    NEG, ABS, INVERT, GETITEM, ITER
    OPERATORS

# How a value leaves for Python or NumPy.
cdef enum Exit:
    EXPLICIT  # By a method whose name says so, such as `numpy`.
    AS_SCALAR
    AS_ARRAY


# The only calls that go up the layers. The modules that answer them fill them in at import.
ctypedef struct Upcalls:
    object (*operate)(Operator which, object a, object b)
    object (*read)(object variable)
    int (*leave_tape)(object value, Exit how) except -1
    void (*forget)(PyObject* tensor) noexcept
    object (*call_definition)(object definition, PyObject** args, size_t nargsf, PyObject* kwnames)
    object (*call_op)(object op, PyObject** args, size_t nargsf, PyObject* kwnames)

cdef Upcalls up


cdef class Operators:
    pass
