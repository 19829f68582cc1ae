"""The tensor type, and the Python protocols that it shares with variables."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE

from eagercy._ext.value.dtype cimport (
    BOOL, FLOAT32, FLOAT64, INT_KIND, STRING, DType, dtype_name, dtype_of, is_inexact as is_inexact_code, itemsize,
    kind, numpy_dtype,
)
from eagercy._ext.value.operators cimport AS_ARRAY, AS_SCALAR, EXPLICIT, Exit, Operators, up

import numpy as np

from eagercy._base.shape import UNKNOWN_RANK, TensorShape
from eagercy.errors import _BadTypeError

cnp.import_array()

cdef extern from "support.h":
    int ec_set_type_attribute(PyTypeObject* cls, object name, object value) except -1
    object PyArray_NewFromDescr(PyTypeObject* cls, cnp.dtype descr, int rank, const Py_ssize_t* dims, void* strides,
                                void* data, int flags, void* parent)

cdef enum:
    RECENT_SHAPES = 127

cdef list recent_shapes = [None] * RECENT_SHAPES


cdef class TensorLike(Operators):
    """The properties and conversions that tensors and variables share."""

    __array_priority__ = 100

    @property
    def dtype(self):
        """The element type."""
        return dtype_of(description(self).code)

    @property
    def shape(self):
        """The sizes of the dimensions."""
        return shape_of(description(self))

    @property
    def ndim(self):
        """The number of dimensions."""
        cdef Tensor tensor = description(self)
        return tensor.rank if tensor.rank != UNKNOWN else shape_of(tensor).rank

    @property
    def size(self):
        """The number of elements."""
        cdef Tensor tensor = description(self)
        return tensor.count if tensor.count != UNKNOWN else shape_of(tensor).num_elements()

    @property
    def nbytes(self):
        """The size of the buffer. A string counts as one pointer."""
        size = self.size
        return None if size is None else size * itemsize(description(self).code)

    def get_shape(self):
        """Return `shape`."""
        return self.shape

    def data_ptr(self):
        """Return the address of the data in host memory."""
        return <size_t>host_value(self).data

    def ref(self):
        """Return a hashable stand-in that compares by identity."""
        return Reference(self)

    def numpy(self):
        """Return a writable copy as an array, or a NumPy scalar for rank 0."""
        cdef Tensor tensor = take_off_tape(self, EXPLICIT)
        view = array_view(tensor)
        return view[()] if tensor.rank == 0 else cnp.PyArray_NewCopy(view, cnp.NPY_CORDER)

    def item(self):
        """Return the only element as a Python value."""
        return only_element(take_off_tape(self, EXPLICIT))

    def tolist(self):
        """Return the elements as nested Python lists."""
        return array_view(take_off_tape(self, EXPLICIT)).tolist()

    def __array__(self, dtype=None, copy=None):
        return np.array(array_view(take_off_tape(self, AS_ARRAY)), dtype=dtype, copy=copy)

    def __float__(self):
        return float(only_element(take_off_tape(self, AS_SCALAR)))

    def __complex__(self):
        return complex(only_element(take_off_tape(self, AS_SCALAR)))

    def __int__(self):
        return int(only_element(host_value(self)))

    def __index__(self):
        cdef Tensor tensor = host_value(self)
        if kind(tensor.code) != INT_KIND or tensor.rank != 0:
            raise TypeError(f"Only an integer scalar can be an index, not {summary(tensor)}")
        return only_element(tensor)

    def __bool__(self):
        cdef Tensor tensor = host_value(self)
        if tensor.count != 1:
            raise ValueError(f"The truth value of {summary(tensor)} is ambiguous; use reduce_any or reduce_all")
        return tensor.data[0] != 0 if tensor.code == BOOL else bool(only_element(tensor))

    def __len__(self):
        cdef Tensor tensor = description(self)
        if tensor.rank == 0:
            raise TypeError("A scalar tensor has no len()")
        length = tensor.dims[0] if tensor.count != UNKNOWN else shape_of(tensor)[0]
        if length is None:
            raise TypeError("The length of this tensor is not known while tracing; use shape(x)[0]")
        return length

    def __format__(self, spec):
        cdef Tensor tensor = description(self)
        if tensor.proxy != NULL and (<object>tensor.proxy).describe() is not None:
            return str(self)
        return format(array_view(host_value(self))[()], spec)

    def __contains__(self, value):
        found = self == value
        return bool(found.any() if isinstance(found, Tensor) else found)

    def __pos__(self):
        return up.read(self) if isinstance(self, VariableBase) else self


@cython.final
cdef class Tensor(TensorLike):
    """An immutable n-dimensional array. `constant` and the ops make them."""

    def __cinit__(self):
        raise TypeError("Tensor cannot be instantiated; use constant or convert_to_tensor")

    def __str__(self):
        return f"ec.Tensor({value_text(self, str)}, shape={shape_of(self)}, dtype={dtype_name(self.code)})"

    def __repr__(self):
        return f"<ec.Tensor: shape={shape_of(self)}, dtype={dtype_name(self.code)}, numpy={value_text(self, repr)}>"

    def __copy__(self):
        return self

    def __deepcopy__(self, memo):
        return self


cdef class VariableBase(TensorLike):
    """The fields of a variable that dispatch reads."""


cdef class Reference:
    """A hashable stand-in for a tensor or variable."""

    cdef object target
    cdef object __weakref__

    def __cinit__(self, TensorLike target not None):
        self.target = target

    def deref(self):
        """Return the tensor or variable."""
        return self.target

    def __hash__(self):
        return id(self.target) >> 4

    def __eq__(self, other):
        return isinstance(other, Reference) and self.target is (<Reference>other).target

    def __repr__(self):
        return f"<Reference to {self.target!r}>"


cdef inline Tensor description(TensorLike value):
    """A tensor with the dtype and shape of `value`."""
    if type(value) is Tensor:
        return <Tensor>value
    if not isinstance(value, VariableBase) or (<VariableBase>value).handle is None:
        raise TypeError(f"This {type(value).__name__} was never initialised")
    return (<VariableBase>value).handle


cdef Tensor stand_in(object value, str role):
    """The tensor that recorders know a tensor or variable by. `role` names the value in the error."""
    if type(value) is Tensor:
        return <Tensor>value
    if isinstance(value, VariableBase) and (<VariableBase>value).handle is not None:
        return (<VariableBase>value).handle
    raise _BadTypeError(f"{role} must be a tensor or a variable, not a {type(value).__name__}")


cdef list as_list(PyObject** items, Py_ssize_t count):
    return [<object>items[i] for i in range(count)]


cdef Tensor host_value(TensorLike value):
    """The value in host memory."""
    cdef Tensor tensor = description(value)
    if tensor is not value:
        tensor = <Tensor>up.read(value)
    while tensor.proxy != NULL:
        tensor = <Tensor?>(<object>tensor.proxy).value()
    return tensor


cdef Tensor take_off_tape(TensorLike value, Exit how):
    """The value, for code whose arithmetic no tape can follow."""
    cdef Tensor tensor = host_value(value)
    up.leave_tape(value, how)
    return tensor


cdef object array_view(Tensor tensor):
    """A read-only array over a host tensor, which it keeps alive."""
    descr = numpy_dtype(tensor.code)
    Py_INCREF(descr)  # The next call steals it.
    view = PyArray_NewFromDescr(<PyTypeObject*>cnp.ndarray, <cnp.dtype>descr, tensor.rank, tensor.dims, NULL,
                                tensor.data, cnp.NPY_ARRAY_CARRAY_RO, NULL)
    cnp.set_array_base(view, tensor)
    return view


cdef object shape_of(Tensor tensor):
    if tensor.count == UNKNOWN:
        return (<object>tensor.proxy).shape(known_shape_of(tensor))
    cdef Py_ssize_t i, slot = (tensor.count * 5 + tensor.rank) % RECENT_SHAPES
    shape = recent_shapes[slot]
    if shape is not None and PyTuple_GET_SIZE(shape) == tensor.rank:
        for i in range(tensor.rank):
            if <Py_ssize_t><object>PyTuple_GET_ITEM(shape, i) != tensor.dims[i]:
                break
        else:
            return shape
    shape = recent_shapes[slot] = tuple.__new__(TensorShape, sizes(tensor.rank, tensor.dims))
    return shape


cdef object known_shape_of(Tensor tensor):
    if tensor.rank == UNKNOWN:
        return UNKNOWN_RANK
    return tuple.__new__(TensorShape, [None if d == UNKNOWN else d for d in sizes(tensor.rank, tensor.dims)])


cdef object only_element(Tensor tensor):
    if tensor.count != 1:
        raise TypeError(f"Only a tensor with one element converts to a Python scalar, not {summary(tensor)}")
    if tensor.code == FLOAT32:
        return (<float*>tensor.data)[0]
    if tensor.code == FLOAT64:
        return (<double*>tensor.data)[0]
    return array_view(tensor).item()


cdef str summary(Tensor tensor):
    return f"a tensor of dtype {dtype_name(tensor.code)} and shape {shape_of(tensor)}"


cdef str value_text(Tensor tensor, form):
    text = (<object>tensor.proxy).describe() if tensor.proxy != NULL else None
    if text is None:
        view = array_view(host_value(tensor))
        options = np.get_printoptions()
        if view.ndim:
            text = form(view)
        elif tensor.code == STRING or (options["precision"], options["suppress"], options["floatmode"],
                                       options["formatter"]) == (8, False, "maxprec", None):
            text = str(view[()])
        else:
            # A NumPy scalar prints all its digits whatever the options say.
            text = np.array2string(view).strip()
            if text.endswith("."):
                text += "0"
    return f"\n{text}" if "\n" in text else text


def known_shape(Tensor tensor not None):
    """Return the parts of the shape that were known when the tensor was made. This never waits."""
    return known_shape_of(tensor)


def proxy_of(Tensor tensor not None):
    """Return a tensor's proxy, or None if its data is in host memory."""
    return None if tensor.proxy == NULL else <object>tensor.proxy


def host_array(TensorLike value not None):
    """Return a read-only view of a value without telling the tapes."""
    return array_view(host_value(value))


def tensor_id(Tensor tensor not None):
    """Return a number that no other tensor in this process has."""
    return tensor.id


def writable_view(Tensor tensor not None):
    """Return an array through which to fill a new host tensor."""
    if tensor.proxy != NULL or tensor.code == STRING or tensor.weak:
        raise TypeError("Only a numeric tensor in host memory can be filled in place")
    cdef cnp.ndarray view = array_view(tensor)
    cnp.PyArray_ENABLEFLAGS(view, cnp.NPY_ARRAY_WRITEABLE)
    return view


def has_history(Tensor tensor not None):
    """Return whether any recorder knows a tensor, even a suspended one."""
    return tensor.node != NULL


def handle_of(value):
    """Return the tensor that recorders know a tensor or variable by."""
    return stand_in(value, "A value")


def is_inexact(value):
    """Return whether a tensor, variable or spec has a dtype that can have a derivative."""
    return is_inexact_code((<DType?>value.dtype).code)


def add_member(type cls not None, str name not None, member):
    """Give one of this module's types a method or property that is built on ops."""
    ec_set_type_attribute(<PyTypeObject*>cls, name, member)
