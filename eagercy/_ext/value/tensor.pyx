"""The tensor: its memory, and the Python protocols that it shares with variables."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject, PyTypeObject
from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.ref cimport Py_INCREF, Py_XDECREF, Py_XINCREF
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE
from libc.string cimport memcpy, memset

from eagercy._ext.kernels.native cimport MAX_RANK, lib
from eagercy._ext.value cimport memory
from eagercy._ext.value.dtype cimport (
    BOOL, FLOAT32, FLOAT64, INT64, INT_KIND, STRING, DType, dtype_name, dtype_of, itemsize, kind, numpy_dtype,
)
from eagercy._ext.value.memory cimport Buffer, new_buffer, release_buffer

import numpy as np

from eagercy._base.shape import UNKNOWN_RANK, TensorShape
from eagercy.errors import InvalidArgumentError, ResourceExhaustedError

cnp.import_array()

cdef extern from "support.h":
    void* ec_take_block(size_t size_class)
    void ec_give_block(void* block, size_t size_class)
    object ec_init_object(void* block, PyTypeObject* cls)
    void ec_manage_instances(PyTypeObject* cls, void (*dealloc)(PyObject*) noexcept, Py_ssize_t weak_offset)
    void ec_release_type(PyTypeObject* cls)
    int ec_set_type_attribute(PyTypeObject* cls, object name, object value) except -1
    bint ec_multiply_overflows(Py_ssize_t a, Py_ssize_t b, Py_ssize_t* product)
    void PyObject_ClearWeakRefs(PyObject* value)
    object PyArray_NewFromDescr(PyTypeObject* cls, cnp.dtype descr, int rank, const Py_ssize_t* dims, void* strides,
                                void* data, int flags, void* parent)
    const size_t BLOCK_STEP "EC_BLOCK_STEP"

cdef enum:
    INLINE_BYTES = 64
    RECENT_SHAPES = 127
    NOGIL_COUNT = 1 << 14

cdef Py_ssize_t HEADER = (<PyTypeObject*>Tensor).tp_basicsize
cdef list recent_shapes = [None] * RECENT_SHAPES
cdef unsigned long long last_id = 0
cdef Py_ssize_t live_count = 0
cdef Py_ssize_t live_inline_bytes = 0


class Proxy:
    """What stands behind a tensor whose data is not in host memory: it is symbolic, pending or on a device.

    Tensors are not garbage collected, so a `Proxy` must not refer back to its tensor.
    """

    __slots__ = ()

    def value(self):
        """Return the value as a host tensor, waiting if need be, or raise if there is none."""
        raise NotImplementedError

    def shape(self, known):
        """Return the shape, given the parts that were `known` when the tensor was made."""
        return known

    def outline(self, op):
        """Return a tensor that has the shape and that this keeps for life, if the rule of `op` should wait for it."""
        return None

    def recorded(self, name, inputs):
        """Return one tensor, for the tapes to take, for each input of the op or rule called `name` that made this."""
        return inputs

    def beside(self, tensor):
        """Return `tensor` in the form that a gradient of this value has, which may be one value per component."""
        return tensor

    def describe(self):
        """Return text to print in place of the value, or None to print the value."""
        return None

    def execute(self, op, inputs):
        """Run an op that has this among its `inputs` and that no handler took. None asks for a run on the host."""
        return None


cdef class TensorLike:
    """The operators and conversions that tensors and variables share."""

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
        cdef Tensor tensor = take_off_tape(self, False)
        view = array_view(tensor)
        return view[()] if tensor.rank == 0 else cnp.PyArray_NewCopy(view, cnp.NPY_CORDER)

    def item(self):
        """Return the only element as a Python value."""
        return only_element(take_off_tape(self, False))

    def tolist(self):
        """Return the elements as nested Python lists."""
        return array_view(take_off_tape(self, False)).tolist()

    def __array__(self, dtype=None, copy=None):
        return np.array(array_view(take_off_tape(self, True)), dtype=dtype, copy=copy)

    def __float__(self):
        return float(only_element(take_off_tape(self, False)))

    def __complex__(self):
        return complex(only_element(take_off_tape(self, False)))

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

    def __hash__(self):
        raise TypeError(f"A {type(self).__name__} is unhashable; use its .ref() as the key")

    def __richcmp__(self, other, int comparison):
        return up.operate(<Operator>(<int>LT + comparison), self, other)

    def __getitem__(self, key):
        return up.operate(GETITEM, self, key)

    def __setitem__(self, key, value):
        raise TypeError("Tensors are immutable and do not support item assignment; use where, "
                        "tensor_scatter_nd_update, or a Variable's assign")

    def __delitem__(self, key):
        raise TypeError("Tensors are immutable and do not support item deletion")

    def __iter__(self):
        return up.operate(ITER, self, None)

    def __contains__(self, value):
        found = self == value
        return bool(found.any() if isinstance(found, Tensor) else found)

    def __neg__(self):
        return up.operate(NEG, self, None)

    def __pos__(self):
        return up.read(<VariableBase>self) if isinstance(self, VariableBase) else self

    def __abs__(self):
        return up.operate(ABS, self, None)

    def __invert__(self):
        return up.operate(INVERT, self, None)

    def __add__(self, other):
        return up.operate(ADD, self, other)

    def __radd__(self, other):
        return up.operate(ADD, other, self)

    def __sub__(self, other):
        return up.operate(SUB, self, other)

    def __rsub__(self, other):
        return up.operate(SUB, other, self)

    def __mul__(self, other):
        return up.operate(MUL, self, other)

    def __rmul__(self, other):
        return up.operate(MUL, other, self)

    def __truediv__(self, other):
        return up.operate(TRUEDIV, self, other)

    def __rtruediv__(self, other):
        return up.operate(TRUEDIV, other, self)

    def __floordiv__(self, other):
        return up.operate(FLOORDIV, self, other)

    def __rfloordiv__(self, other):
        return up.operate(FLOORDIV, other, self)

    def __mod__(self, other):
        return up.operate(MOD, self, other)

    def __rmod__(self, other):
        return up.operate(MOD, other, self)

    def __matmul__(self, other):
        return up.operate(MATMUL, self, other)

    def __rmatmul__(self, other):
        return up.operate(MATMUL, other, self)

    def __and__(self, other):
        return up.operate(AND, self, other)

    def __rand__(self, other):
        return up.operate(AND, other, self)

    def __or__(self, other):
        return up.operate(OR, self, other)

    def __ror__(self, other):
        return up.operate(OR, other, self)

    def __xor__(self, other):
        return up.operate(XOR, self, other)

    def __rxor__(self, other):
        return up.operate(XOR, other, self)

    def __lshift__(self, other):
        return up.operate(LSHIFT, self, other)

    def __rlshift__(self, other):
        return up.operate(LSHIFT, other, self)

    def __rshift__(self, other):
        return up.operate(RSHIFT, self, other)

    def __rrshift__(self, other):
        return up.operate(RSHIFT, other, self)

    def __pow__(self, other, modulo):
        return up.operate(POW, self, other) if modulo is None else NotImplemented

    def __rpow__(self, other, modulo):
        return up.operate(POW, other, self) if modulo is None else NotImplemented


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


cdef inline Tensor new_header(int code, int rank, const Py_ssize_t* dims, Py_ssize_t count, Py_ssize_t room):
    """A tensor whose `data` points at `room` bytes of its own block."""
    global last_id, live_count
    cdef int i, stored = max(rank, 0)
    cdef size_t size_class = <size_t>(HEADER + stored * sizeof(Py_ssize_t) + room + BLOCK_STEP - 1) // BLOCK_STEP
    cdef void* block = ec_take_block(size_class)
    if block == NULL:
        raise MemoryError()
    cdef Tensor tensor = <Tensor>ec_init_object(block, <PyTypeObject*>Tensor)
    last_id += 1
    live_count += 1
    tensor.id = last_id
    tensor.block = size_class
    tensor.code = code
    tensor.rank = rank
    tensor.count = count
    tensor.dims = <Py_ssize_t*>(<char*>block + HEADER)
    tensor.data = <char*>(tensor.dims + stored) if room else NULL
    tensor.buffer = NULL
    tensor.node = NULL
    tensor.proxy = NULL
    tensor.weak_references = NULL
    for i in range(stored):
        tensor.dims[i] = dims[i]
    return tensor


cdef void deallocate(PyObject* dying) noexcept:
    # Casts, and no Tensor variable: the reference count is zero and must stay so.
    global live_count, live_inline_bytes
    if (<Tensor>dying).weak_references != NULL:
        PyObject_ClearWeakRefs(dying)
    if (<Tensor>dying).node != NULL:
        up.forget(dying)
    if (<Tensor>dying).buffer != NULL:
        release_buffer((<Tensor>dying).buffer)
    elif (<Tensor>dying).data != NULL:
        live_inline_bytes -= (<Tensor>dying).count * itemsize((<Tensor>dying).code)
    Py_XDECREF((<Tensor>dying).proxy)
    live_count -= (<Tensor>dying).id != 0
    ec_give_block(dying, (<Tensor>dying).block)
    ec_release_type(<PyTypeObject*>Tensor)


cdef Py_ssize_t checked_count(int rank, const Py_ssize_t* dims) except -1:
    """The number of elements of a valid shape. Every product of its sizes, times any itemsize, fits."""
    cdef Py_ssize_t count = 1
    cdef bint empty = False
    cdef int i
    if rank > MAX_RANK:
        raise InvalidArgumentError(f"Rank {rank} is over the limit of {MAX_RANK}")
    for i in range(rank):
        if dims[i] == 0:
            empty = True
        elif dims[i] < 0:
            raise InvalidArgumentError(f"A shape cannot have a negative size: {sizes(rank, dims)}")
        elif ec_multiply_overflows(count, dims[i], &count) or count > PY_SSIZE_T_MAX // 32:
            raise ResourceExhaustedError(f"Shape {sizes(rank, dims)} is too large: a tensor must fit in memory")
    return 0 if empty else count


cdef inline Py_ssize_t quick_count(int rank, const Py_ssize_t* dims) noexcept:
    """The number of elements of a shape too small to need checks, or else 0."""
    cdef size_t rows = dims[0] if rank > 0 else 1, columns = dims[1] if rank > 1 else 1
    return rows * columns if rank <= 2 and rows | columns < 1 << 12 else 0


cdef Tensor new_tensor(int code, int rank, const Py_ssize_t* dims):
    """A tensor for a kernel to fill. Strings start as NULL, meaning empty, and are borrowed until `seal`."""
    global live_inline_bytes
    cdef Py_ssize_t count = quick_count(rank, dims)
    if not count:
        count = checked_count(rank, dims)
    cdef Py_ssize_t nbytes = count * itemsize(code)
    cdef Tensor tensor
    if nbytes <= INLINE_BYTES and code != STRING:
        tensor = new_header(code, rank, dims, count, max(nbytes, 1))
        live_inline_bytes += nbytes
        return tensor
    tensor = new_header(code, rank, dims, count, 0)
    tensor.buffer = new_buffer(nbytes)
    tensor.data = tensor.buffer.data
    if code == STRING:
        memset(tensor.data, 0, nbytes)
    return tensor


cdef Tensor new_zeros(int code, int rank, const Py_ssize_t* dims):
    cdef Tensor tensor = new_tensor(code, rank, dims)
    memset(tensor.data, 0, byte_count(tensor))
    return tensor


cdef Tensor new_over(Buffer* buffer, int code, int rank, const Py_ssize_t* dims):
    """A tensor that shares `buffer`, from its start."""
    cdef Tensor tensor = new_header(code, rank, dims, checked_count(rank, dims), 0)
    buffer.refs += 1
    tensor.buffer = buffer
    tensor.data = buffer.data
    return tensor


cdef Tensor new_proxy(object proxy, int code, int rank, const Py_ssize_t* dims):
    cdef bint known = rank != UNKNOWN
    cdef int i
    for i in range(rank):
        known = known and dims[i] != UNKNOWN
    cdef Tensor tensor = new_header(code, rank, dims, checked_count(rank, dims) if known else UNKNOWN, 0)
    Py_INCREF(proxy)
    tensor.proxy = <PyObject*>proxy
    return tensor


cdef Tensor reshaped(Tensor source, int rank, const Py_ssize_t* dims):
    """A new tensor with the data of a host tensor, which must have as many elements."""
    cdef Tensor tensor
    if source.buffer == NULL:
        tensor = new_tensor(source.code, rank, dims)
        memcpy(tensor.data, source.data, byte_count(tensor))
    else:
        tensor = new_over(source.buffer, source.code, rank, dims)
        tensor.data = source.data
    return tensor


cdef Tensor alias(Tensor source):
    """The same value under a new id, and on no tape."""
    if source.proxy != NULL:
        return new_proxy(<object>source.proxy, source.code, source.rank, source.dims)
    return reshaped(source, source.rank, source.dims)


cdef Tensor cast_data(Tensor source, int code):
    """Convert a numeric host tensor, outside dispatch."""
    if source.code == code:
        return alias(source)
    cdef Tensor result = new_tensor(code, source.rank, source.dims)
    if source.count < NOGIL_COUNT:
        lib.cast(source.code, code, source.data, result.data, source.count)
    else:
        with nogil:
            lib.cast(source.code, code, source.data, result.data, source.count)
    return result


cdef Tensor int64_vector(Py_ssize_t count, const Py_ssize_t* values):
    cdef Tensor tensor = new_tensor(INT64, 1, &count)
    cdef Py_ssize_t i
    for i in range(count):
        (<long long*>tensor.data)[i] = values[i]
    return tensor


cdef void seal(Tensor strings) noexcept:
    """Make a filled string tensor own its elements. Dispatch does this for every kernel's results."""
    cdef PyObject** items = <PyObject**>strings.data
    cdef Py_ssize_t i
    if strings.buffer == NULL or strings.buffer.strings:
        return
    for i in range(strings.count):
        if items[i] == NULL:
            items[i] = <PyObject*>b""
        Py_XINCREF(items[i])
    strings.buffer.strings = strings.count


cdef inline Tensor description(TensorLike value):
    """A tensor with the dtype and shape of `value`."""
    if type(value) is Tensor:
        return <Tensor>value
    if not isinstance(value, VariableBase) or (<VariableBase>value).handle is None:
        raise TypeError(f"This {type(value).__name__} was never initialised")
    return (<VariableBase>value).handle


cdef Tensor host_value(TensorLike value):
    """The value in host memory."""
    cdef Tensor tensor = description(value)
    if tensor is not value:
        tensor = up.read(<VariableBase>value)
    while tensor.proxy != NULL:
        tensor = <Tensor?>(<object>tensor.proxy).value()
    return tensor


cdef Tensor take_off_tape(TensorLike value, bint implicit):
    """The value, for code whose arithmetic no tape can follow."""
    cdef Tensor tensor = host_value(value)
    up.leave_tape(value, implicit)
    return tensor


cdef object array_view(Tensor tensor):
    """A read-only array over a host tensor, which it keeps alive."""
    descr = numpy_dtype(tensor.code)
    Py_INCREF(descr)  # The next call steals it.
    view = PyArray_NewFromDescr(<PyTypeObject*>cnp.ndarray, <cnp.dtype>descr, tensor.rank, tensor.dims, NULL,
                                tensor.data, cnp.NPY_ARRAY_CARRAY_RO, NULL)
    cnp.set_array_base(view, tensor)
    return view


cdef list sizes(int rank, const Py_ssize_t* dims):
    return [dims[i] for i in range(rank)]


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
            text += "0" * text.endswith(".")
    return f"\n{text}" if "\n" in text else text


def known_shape(Tensor tensor not None):
    """Return the parts of the shape that were known when the tensor was made. This never waits."""
    return known_shape_of(tensor)


def proxy_tensor(proxy, DType dtype not None, shape):
    """Make a tensor that `proxy` stands behind. `shape` may have unknown parts."""
    cdef Py_ssize_t dims[MAX_RANK]
    shape = TensorShape(shape)
    cdef int i, rank = UNKNOWN if shape.rank is None else len(shape)
    if rank > MAX_RANK:
        raise InvalidArgumentError(f"Rank {rank} is over the limit of {MAX_RANK}")
    for i, size in enumerate(tuple.__iter__(shape)):
        dims[i] = UNKNOWN if size is None else size
    return new_proxy(proxy, dtype.code, rank, dims)


def proxy_of(Tensor tensor not None):
    """Return what stands behind a tensor, or None if its data is in host memory."""
    return None if tensor.proxy == NULL else <object>tensor.proxy


def host_array(TensorLike value not None):
    """Return a read-only view of a value without telling the tapes."""
    return array_view(host_value(value))


def tensor_id(Tensor tensor not None):
    """Return a number that no other tensor in this process has."""
    return tensor.id


def live_tensors():
    """Return how many tensors exist, and the bytes that their data takes."""
    return live_count, live_inline_bytes + memory.live_buffer_bytes


def add_member(type cls not None, str name not None, member):
    """Give one of this module's types a method or property that is built on ops."""
    ec_set_type_attribute(<PyTypeObject*>cls, name, member)


cdef void install_allocator():
    cdef Tensor sample = new_header(BOOL, 0, NULL, 1, 0)
    cdef Py_ssize_t weak_offset = <char*>&sample.weak_references - <char*><PyObject*>sample
    ec_manage_instances(<PyTypeObject*>Tensor, deallocate, weak_offset)


install_allocator()
