"""Make NumPy ufuncs of compiled code: of a scalar C function, or of a loop with NumPy's signature."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_Occurred
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetContext, PyCapsule_GetName, PyCapsule_GetPointer
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy, memset

from eagercy._ext.kernels.native cimport MAX_OPERANDS

cnp.import_array()
cnp.import_umath()

cdef extern from "numpy/ufuncobject.h":
    ctypedef struct PyUFuncObject:
        PyObject* obj
    object new_ufunc "PyUFunc_FromFuncAndDataAndSignature" (
        cnp.PyUFuncGenericFunction* functions, void** data, char* types, int count, int inputs, int outputs,
        int identity, const char* name, const char* doc, int unused, const char* signature)
    int PyUFunc_None

cdef extern from *:
    """
    /* These ABIs fill the integer and the floating-point registers separately, each in the arguments' order, and keep a
       narrow value in a register's low bytes. So one prototype can call any function whose arguments fit there. */
    #if !defined(_WIN32) && (defined(__x86_64__) || defined(__aarch64__) && !defined(__AARCH64EB__))
    #define EC_HAS_REGISTER_CALLS 1
    #else
    #define EC_HAS_REGISTER_CALLS 0
    #endif
    #define EC_CALL(type, f, i, d) \\
        ((type (*)(int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, \\
                   double, double, double, double, double, double, double, double))(f))( \\
            i[0], i[1], i[2], i[3], i[4], i[5], d[0], d[1], d[2], d[3], d[4], d[5], d[6], d[7])
    #define ec_call_for_float(f, i, d) EC_CALL(double, f, i, d)
    #define ec_call_for_integer(f, i, d) EC_CALL(int64_t, f, i, d)
    """
    bint HAS_REGISTER_CALLS "EC_HAS_REGISTER_CALLS"
    double call_for_float "ec_call_for_float"(void* function, int64_t* integers, double* floats) noexcept nogil
    int64_t call_for_integer "ec_call_for_integer"(void* function, int64_t* integers, double* floats) noexcept nogil
    PyObject* error_is_set "PyErr_Occurred"() noexcept nogil  # Only for a thread that holds the GIL.

cdef enum:
    INTEGER_REGISTERS = 6
    FLOAT_REGISTERS = 8

cdef enum Scalar:
    DOUBLE, FLOAT, INT64, INT32, INT16, INT8, UINT32, UINT16, UINT8

cdef dict SCALARS = {"f8": DOUBLE, "f4": FLOAT, "i8": INT64, "u8": INT64, "i4": INT32, "i2": INT16, "i1": INT8,
                     "u4": UINT32, "u2": UINT16, "u1": UINT8, "b1": UINT8}

ctypedef struct Prototype:
    void* function
    void* last  # An argument after the inputs, which a function that has no such parameter does not see.
    int inputs
    bint may_raise
    Scalar scalars[MAX_OPERANDS]  # The inputs', and then the result's.


@cython.final
cdef class Tables:
    """What a ufunc points to, and whatever its code needs to stay loaded. The ufunc owns this."""

    cdef cnp.PyUFuncGenericFunction function
    cdef void* data
    cdef Prototype prototype
    cdef bytes name, types
    cdef object owner

    cdef object ufunc(self, str name, list inputs, list outputs, signature, owner):
        if not inputs or not outputs or len(inputs) + len(outputs) > MAX_OPERANDS:
            raise ValueError(f"A compiled kernel has an input, an output and at most {MAX_OPERANDS} of them in all")
        self.name, self.owner = name.encode(), owner
        self.types = bytes([(<cnp.dtype?>dtype).type_num for dtype in inputs + outputs])
        cdef bytes core = None if signature is None else signature.encode()
        result = new_ufunc(&self.function, &self.data, self.types, 1, len(inputs), len(outputs), PyUFunc_None,
                           self.name, NULL, 0, NULL if core is None else <char*>core)
        Py_INCREF(self)
        (<PyUFuncObject*><PyObject*>result).obj = <PyObject*>self
        return result


cdef inline int64_t integer_at(const char* place, Scalar scalar) noexcept nogil:
    if scalar == INT64:
        return (<int64_t*>place)[0]
    if scalar == INT32:
        return (<int32_t*>place)[0]
    if scalar == INT16:
        return (<int16_t*>place)[0]
    if scalar == INT8:
        return (<int8_t*>place)[0]
    if scalar == UINT32:
        return (<uint32_t*>place)[0]
    return (<uint16_t*>place)[0] if scalar == UINT16 else (<uint8_t*>place)[0]


cdef inline void store(char* place, const void* register_, Scalar scalar) noexcept nogil:
    if scalar == DOUBLE or scalar == INT64:
        memcpy(place, register_, 8)
    elif scalar == FLOAT or scalar == INT32 or scalar == UINT32:
        memcpy(place, register_, 4)
    else:
        memcpy(place, register_, 2 if scalar == INT16 or scalar == UINT16 else 1)


cdef void scalar_loop(char** args, const cnp.npy_intp* count, const cnp.npy_intp* steps, void* data) noexcept nogil:
    cdef Prototype* prototype = <Prototype*>data
    cdef int j, used_floats, used_integers, n = prototype.inputs
    cdef Scalar scalar, result = prototype.scalars[n]
    cdef int64_t integers[INTEGER_REGISTERS + 1]
    cdef double floats[FLOAT_REGISTERS]
    cdef int64_t integer
    cdef double real
    cdef Py_ssize_t i
    memset(integers, 0, sizeof(integers))
    memset(floats, 0, sizeof(floats))
    for i in range(count[0]):
        if prototype.may_raise and error_is_set() != NULL:
            return
        used_floats = used_integers = 0
        for j in range(n):
            scalar = prototype.scalars[j]
            if scalar == DOUBLE or scalar == FLOAT:
                store(<char*>&floats[used_floats], args[j] + i * steps[j], scalar)
                used_floats += 1
            else:
                integers[used_integers] = integer_at(args[j] + i * steps[j], scalar)
                used_integers += 1
        integers[used_integers] = <size_t>prototype.last
        if result == DOUBLE or result == FLOAT:
            real = call_for_float(prototype.function, integers, floats)
            store(args[n] + i * steps[n], &real, result)
        else:
            integer = call_for_integer(prototype.function, integers, floats)
            store(args[n] + i * steps[n], &integer, result)


cdef int python_loop(char** args, const cnp.npy_intp* count, const cnp.npy_intp* steps, void* data) except -1:
    cdef Tables tables = <Tables>data
    cdef Py_ssize_t i, j
    for i in range(0 if PyErr_Occurred() != NULL else count[0]):
        tables.owner(*[<size_t>(args[j] + i * steps[j]) for j in range(tables.prototype.inputs + 1)])
    return 0


def fits_registers(list inputs not None, bint has_last):
    """Return whether `ufunc_of_function` can call a function whose parameters have these NumPy dtypes."""
    floats = len([dtype for dtype in inputs if dtype.kind == "f"])
    return HAS_REGISTER_CALLS and floats <= FLOAT_REGISTERS and len(inputs) - floats + has_last <= INTEGER_REGISTERS


def ufunc_of_function(str name not None, size_t address, list inputs not None, result, last, bint may_raise, owner):
    """Return a ufunc that calls a scalar function, with the address `last` as a further argument unless it is None.

    Only `UfuncKernel` may run one that `may_raise`, since NumPy would release the GIL.
    """
    if not fits_registers(inputs, last is not None):
        raise ValueError("The function's arguments do not fit in registers")
    cdef Tables tables = Tables()
    tables.function, tables.data = <cnp.PyUFuncGenericFunction>scalar_loop, &tables.prototype
    tables.prototype.function, tables.prototype.last = <void*>address, <void*><size_t>(last or 0)
    tables.prototype.inputs, tables.prototype.may_raise = len(inputs), may_raise
    for i, dtype in enumerate([*inputs, result]):
        tables.prototype.scalars[i] = SCALARS[f"{dtype.kind}{dtype.itemsize}"]
    return tables.ufunc(name, inputs, [result], None, owner)


def ufunc_of_callback(str name not None, callback, list inputs not None, result):
    """Return a ufunc, for `UfuncKernel` alone, that calls Python with the addresses of each element's operands."""
    cdef Tables tables = Tables()
    tables.function, tables.data = <cnp.PyUFuncGenericFunction>python_loop, <void*>tables
    tables.prototype.inputs = len(inputs)
    return tables.ufunc(name, inputs, [result], None, callback)


def ufunc_of_loop(str name not None, size_t address, size_t data, list inputs not None, list outputs not None,
                  signature, owner):
    """Return a ufunc with one loop. With a `signature` it is generalized."""
    cdef Tables tables = Tables()
    tables.function, tables.data = <cnp.PyUFuncGenericFunction><void*>address, <void*>data
    return tables.ufunc(name, inputs, outputs, signature, owner)


def read_capsule(capsule):
    """Return a capsule's name, and the addresses of its pointer and its context."""
    cdef const char* name = PyCapsule_GetName(capsule)
    address = <size_t>PyCapsule_GetPointer(capsule, name)
    return "" if name == NULL else name.decode(), address, <size_t>PyCapsule_GetContext(capsule)
