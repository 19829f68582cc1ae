"""A variable's storage, and the kernels that read and change it."""

from cpython.ref cimport PyObject, _Py_REFCNT

from eagercy._ext.dispatch.apply cimport apply1, cast, read_stored, read_variable
from eagercy._ext.dispatch.elementwise cimport Elementwise
from eagercy._ext.dispatch.handler cimport first_value, placed
from eagercy._ext.dispatch.opdef cimport Kernel, Op, OpDef
from eagercy._ext.dispatch.operands cimport to_tensor
from eagercy._ext.value.convert cimport OPERAND
from eagercy._ext.value.dtype cimport code_of, dtype_name, is_inexact, promote
from eagercy._ext.value.storage cimport alias, new_proxy, rounded
from eagercy._ext.value.tensor cimport UNKNOWN, Tensor, VariableBase, host_value, known_shape_of, same_shape

from eagercy._ext.value.proxy import Proxy
from eagercy.errors import InternalError, InvalidArgumentError, _BadTypeError


class Handle(Proxy):
    """Stands behind a variable's handle, which has no data. `device` is None for the host."""

    __slots__ = ("device",)

    def __init__(self, device):
        self.device = device


cdef object ON_HOST = Handle(None)


def initialise(VariableBase variable not None, Tensor value not None, bint trainable, read_dtype):
    """Give a new variable its first value."""
    cdef int read_code = value.code if read_dtype is None else code_of(read_dtype)
    if variable.handle is not None:
        raise TypeError("The variable is already initialised; use assign")
    if read_code != value.code and not (is_inexact(read_code) and is_inexact(value.code)):
        raise _BadTypeError(f"A variable of dtype {dtype_name(value.code)} cannot be read as {dtype_name(read_code)}")
    value = first_value(value)
    if value.count == UNKNOWN:
        value = host_value(value)
    variable.current = rounded(placed(value, True))
    variable.read_code, variable.watchable = read_code, trainable
    device = None if variable.current.proxy == NULL else getattr(<object>variable.current.proxy, "device", None)
    variable.handle = new_proxy(ON_HOST if device is None else Handle(device), value.code, value.rank, value.dims)


def read(VariableBase variable not None):
    """Return the value, in the dtype of reads."""
    return read_variable(variable)


def read_uncast(VariableBase variable not None):
    """Return the value, in the stored dtype."""
    return read_stored(variable)


def stored_value(VariableBase variable not None):
    """Return the value, wherever it is, without an op."""
    if variable.handle is None:
        raise TypeError(f"This {type(variable).__name__} was never initialised")
    return alias(variable.current)


def store_value(VariableBase variable not None, Tensor value not None):
    """Replace the value, without an op."""
    if variable.handle is None or value.code != variable.handle.code or not same_shape(value, variable.handle):
        raise InternalError("A variable cannot change its dtype or shape")
    variable.current = rounded(value)


def promoted(VariableBase variable not None, value):
    """Convert a value for part of a variable, and cast it to the stored dtype if that loses nothing."""
    cdef int code = code_of(variable.dtype)
    cdef Tensor tensor = to_tensor(value, code, OPERAND)
    return cast(tensor, code) if tensor.code == variable.read_code or promote(tensor.code, code) == code else tensor


def change(OpDef definition not None, VariableBase variable not None, value):
    """Run an assigning op on anything that converts to the variable's dtype."""
    cdef int code = code_of(variable.dtype) if variable.handle is None else variable.handle.code
    cdef Tensor tensor = to_tensor(value, code, OPERAND)
    if tensor.code == variable.read_code:
        tensor = cast(tensor, code)
    if not definition.masks[0] >> tensor.code & 1:
        raise _BadTypeError(f"A value of dtype {dtype_name(tensor.code)} has no arithmetic [Op:{definition.name}]")
    # Its one attribute needs no checking here, and binding it would cost more than a small update.
    cdef Op op = Op.__new__(Op, definition)
    op._attrs["variable"], op.kernel = variable, definition.kernel
    apply1(op, tensor)


cdef VariableBase variable_of(Op op):
    variable = op._attrs["variable"]
    if not isinstance(variable, VariableBase) or (<VariableBase>variable).handle is None:
        raise _BadTypeError(f"Attribute 'variable' must be a Variable, not a {type(variable).__name__}")
    return <VariableBase>variable


cdef class Read(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor current = variable_of(op).current
        if current.code != code_of(op._attrs["dtype"]):
            raise _BadTypeError(f"The variable has dtype {dtype_name(current.code)}, not {op._attrs['dtype'].name}")
        return alias(current)


cdef class Assign(Kernel):
    """Replaces the value, or with `combine` merges the input into it. No update is lost between threads."""

    cdef Elementwise combine

    def __cinit__(self, Elementwise combine=None):
        self.combine = combine

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef VariableBase variable = variable_of(op)
        cdef Tensor value = <Tensor>args[0]
        cdef Tensor old, host
        cdef PyObject* operands[2]
        if value.code != variable.handle.code:
            raise _BadTypeError(f"The variable has dtype {dtype_name(variable.handle.code)}, but the value has "
                                f"{dtype_name(value.code)}; use cast")
        if not same_shape(value, variable.handle) and (self.combine is None or value.rank != 0):
            raise InvalidArgumentError(f"The variable has shape {known_shape_of(variable.handle)}, but the value has "
                                       f"{known_shape_of(value)}")
        handler = None if variable.current.proxy == NULL else (<object>variable.current.proxy).handler()
        if handler is not None:
            handler.execute(op, [value])
            return []
        if self.combine is None:
            variable.current = rounded(value)
            return []
        if (_Py_REFCNT(<PyObject*>variable.current) == 1
                and self.combine.update(<Tensor>variable.current, value, True)):
            return []
        while True:
            # A large kernel lets other threads run, so the result counts only if the variable is as it was.
            old = variable.current
            host = host_value(old)
            operands[0], operands[1] = <PyObject*>host, args[0]
            new = self.combine.run(op, operands, 2)
            if variable.current is old:
                variable.current = new
                return []
