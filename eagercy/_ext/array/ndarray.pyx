"""The mutable array and its immutable scalar. A write replaces the tensor that the array's owner holds."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.string cimport memcmp

from eagercy._ext.array.layout cimport (
    Cell, Layout, broadcast, converted, is_constant_tensor, read_part, read_row, run, update, whole_layout, with_shape,
    write_part, write_row,
)
from eagercy._ext.dispatch.apply cimport apply1
from eagercy._ext.dispatch.capture cimport convert_data
from eagercy._ext.dispatch.handler cimport is_staging
from eagercy._ext.dispatch.opdef cimport Op, find_definition
from eagercy._ext.dispatch.operands cimport to_tensor
from eagercy._ext.dispatch.thread cimport ThreadState, active_state
from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.ops.common cimport as_tuple, has_shape
from eagercy._ext.ops.slicing cimport Index, View, select_strided
from eagercy._ext.ops.subscript cimport decode
from eagercy._ext.value.convert cimport EXACT, data_code
from eagercy._ext.value.dtype cimport (
    BOOL, COMPLEX_KIND, FLOAT32, FLOAT64, FLOAT_KIND, INT64, INT_KIND, NO_DTYPE, STRING, code_of_descr, is_inexact,
    kind, numpy_dtype,
)
from eagercy._ext.value.operators cimport (
    ABS, ADD, AND, FLOORDIV, INVERT, LSHIFT, LT, MATMUL, MOD, MUL, NEG, OR, POW, RSHIFT, SUB, TRUEDIV, XOR, Operator,
)
from eagercy._ext.value.storage cimport checked_count, next_id
from eagercy._ext.value.tensor cimport UNKNOWN, Tensor, TensorLike, array_view, host_value, same_shape, shape_of

from functools import partial
from operator import getitem

import numpy as np

from eagercy._base.lists import private_copy
from eagercy.errors import InvalidArgumentError, _BadTypeError

cnp.import_array()

cdef extern from "Python.h":
    Py_ssize_t PyNumber_AsSsize_t(object value, PyObject* overflow_error) except? -1

cdef type NUMPY_SCALAR = np.generic
cdef Op PACK = find_definition("Pack").default(), IDENTITY = find_definition("Identity").default()


@cython.no_gc
cdef class Array(Cell):
    """What arrays and scalars share."""

    __array_priority__ = 200
    _outranks_tensors = True  # A tensor leaves an operator to it.

    def __init__(self, *args, **kwargs):
        raise TypeError("Make an array with a function such as eagercy.numpy.array or zeros")

    @property
    def dtype(self):
        """The element type, as a NumPy dtype."""
        return numpy_dtype(described(checked(self)).code)

    @property
    def shape(self):
        """The sizes of the dimensions. One that a trace does not know is None."""
        cdef Layout* layout = layout_of(checked(self))
        if layout != NULL:
            return as_tuple(layout.rank, layout.dims)
        if self.value.count != UNKNOWN:
            return as_tuple(self.value.rank, self.value.dims)
        return tuple(shape_of(self.value))

    @shape.setter
    def shape(self, shape):
        cdef ndarray view = self.reshape(shape) if type(self) is ndarray else None, own
        if view is self:
            return
        if view is None or view.layout == NULL or view.root is not root_of(<ndarray>self):
            raise AttributeError("Incompatible shape for in-place modification; use reshape")
        own = <ndarray>self
        if own.layout != NULL:
            copy_layout(view.layout, own.layout)
        elif own.order is None and own.lens is None:
            announce_write(own)
            own.value = with_shape(own.value, view.layout.rank, view.layout.dims)
        else:
            raise AttributeError("This array's shape cannot be changed in place; use reshape")

    @property
    def ndim(self):
        """The number of dimensions."""
        cdef Layout* layout = layout_of(checked(self))
        return self.value.ndim if layout == NULL else layout.rank

    @property
    def size(self):
        """The number of elements."""
        cdef Layout* layout = layout_of(checked(self))
        return self.value.size if layout == NULL else layout.count

    def __bool__(self):
        cdef Tensor tensor = read(self)
        if tensor.count != 1 and tensor.count != UNKNOWN:
            raise ValueError(f"The truth value of an array of shape {self.shape} is ambiguous; use any() or all()")
        return tensor.data[0] != 0 if tensor.code == BOOL and tensor.proxy == NULL else bool(tensor)

    def __index__(self):
        return read(self).__index__()

    def __int__(self):
        return int(read(self))

    def __float__(self):
        return float(general.leaving(self, "__float__"))

    def __str__(self):
        return format(self, "")

    def __repr__(self):
        return general.describe(self)

    def __hash__(self):
        if type(self) is ndarray:
            raise TypeError("unhashable type: 'eagercy.numpy.ndarray'")
        if not is_constant(self):
            raise TypeError("A scalar that is tracked or traced is unhashable, since a key would lose its history")
        return hash(array_view(self.value)[()])

    def __richcmp__(self, other, int comparison):
        return operate(<Operator>(<int>LT + comparison), self, other)

    def __neg__(self):
        return operate(NEG, self, None)

    def __abs__(self):
        return operate(ABS, self, None)

    def __invert__(self):
        return operate(INVERT, self, None)

    def __pos__(self):
        return self if type(self) is generic else np.positive(self)

    def __add__(self, other):
        return operate(ADD, self, other)

    def __radd__(self, other):
        return operate(ADD, other, self)

    def __sub__(self, other):
        return operate(SUB, self, other)

    def __rsub__(self, other):
        return operate(SUB, other, self)

    def __mul__(self, other):
        return operate(MUL, self, other)

    def __rmul__(self, other):
        return operate(MUL, other, self)

    def __truediv__(self, other):
        return operate(TRUEDIV, self, other)

    def __rtruediv__(self, other):
        return operate(TRUEDIV, other, self)

    def __floordiv__(self, other):
        return operate(FLOORDIV, self, other)

    def __rfloordiv__(self, other):
        return operate(FLOORDIV, other, self)

    def __mod__(self, other):
        return operate(MOD, self, other)

    def __rmod__(self, other):
        return operate(MOD, other, self)

    def __matmul__(self, other):
        return operate(MATMUL, self, other)

    def __rmatmul__(self, other):
        return operate(MATMUL, other, self)

    def __and__(self, other):
        return operate(AND, self, other)

    def __rand__(self, other):
        return operate(AND, other, self)

    def __or__(self, other):
        return operate(OR, self, other)

    def __ror__(self, other):
        return operate(OR, other, self)

    def __xor__(self, other):
        return operate(XOR, self, other)

    def __rxor__(self, other):
        return operate(XOR, other, self)

    def __lshift__(self, other):
        return operate(LSHIFT, self, other)

    def __rlshift__(self, other):
        return operate(LSHIFT, other, self)

    def __rshift__(self, other):
        return operate(RSHIFT, self, other)

    def __rrshift__(self, other):
        return operate(RSHIFT, other, self)

    def __pow__(self, other, modulo):
        return operate(POW, self, other) if modulo is None else NotImplemented

    def __rpow__(self, other, modulo):
        return operate(POW, other, self) if modulo is None else NotImplemented

    def __divmod__(self, other):
        return self // other, self % other

    def __rdivmod__(self, other):
        return other // self, other % self


@cython.final
@cython.no_gc
cdef class generic(Array):
    """An immutable scalar, such as an element of an `ndarray`."""

    def __getitem__(self, key):
        return new_owner(read(self))[key]

    def __iter__(self):
        raise TypeError("A scalar is not iterable")


@cython.final
@cython.no_gc
cdef class ndarray(Array):
    """A mutable n-dimensional array with NumPy's views and dtypes, through which gradients flow."""

    def __dealloc__(self):
        PyMem_Free(self.layout)

    @property
    def T(self):
        """A view with the axes in reverse order."""
        cdef Layout own, reverse
        cdef int i
        if not find_layout(self, &own):
            return self.transpose()
        reverse.rank, reverse.offset, reverse.count = own.rank, own.offset, own.count
        for i in range(own.rank):
            reverse.dims[i], reverse.strides[i] = own.dims[own.rank - 1 - i], own.strides[own.rank - 1 - i]
        return new_view(self, &reverse)

    def __len__(self):
        cdef Layout* layout = layout_of(checked(self))
        if (self.value.rank if layout == NULL else layout.rank) == 0:
            raise TypeError("len() of unsized object")
        return len(self.value) if layout == NULL else layout.dims[0]

    def __iter__(self):
        return map(partial(getitem, self), range(len(self)))

    def __getitem__(self, key):
        cdef Layout layout
        cdef Py_ssize_t position = vector_position(self, key)
        if position >= 0:
            return new_result(read_row(self.value, &position, 1))
        cdef int found = locate(self, key, &layout)
        if found == ELEMENT:
            return new_result(read_part(read(root_of(self)), &layout))
        return new_view(self, &layout) if found == PART else general.get_item(self, key)

    def __setitem__(self, key, value):
        cdef Layout layout
        cdef Py_ssize_t position = vector_position(self, key) if type(value) is generic else -1
        if position >= 0 and read(<Array>value).code == self.value.code:
            announce_write(self)
            write_row(self, &position, 1, (<Array>value).value)
        elif locate(self, key, &layout) == OTHER:
            general.set_item(self, key, value)
        # `a[key] += x` has changed the view already, and then assigns it to itself.
        elif self._readonly or not (type(value) is ndarray and lies_at(<ndarray>value, root_of(self), &layout)):
            write(self, &layout, fitted(assigned(value, described(self).code), &layout))

    def __contains__(self, value):
        return bool(np.any(self == value))

    def __delitem__(self, key):
        raise ValueError("cannot delete array elements")

    def __iadd__(self, other):
        return in_place(ADD, self, other)

    def __isub__(self, other):
        return in_place(SUB, self, other)

    def __imul__(self, other):
        return in_place(MUL, self, other)

    def __itruediv__(self, other):
        return in_place(TRUEDIV, self, other)

    def __ifloordiv__(self, other):
        return in_place(FLOORDIV, self, other)

    def __imod__(self, other):
        return in_place(MOD, self, other)

    def __imatmul__(self, other):
        return in_place(MATMUL, self, other)

    def __iand__(self, other):
        return in_place(AND, self, other)

    def __ior__(self, other):
        return in_place(OR, self, other)

    def __ixor__(self, other):
        return in_place(XOR, self, other)

    def __ilshift__(self, other):
        return in_place(LSHIFT, self, other)

    def __irshift__(self, other):
        return in_place(RSHIFT, self, other)

    def __ipow__(self, other):
        return in_place(POW, self, other)


cdef enum:
    OTHER, ELEMENT, PART  # What an index picks.


cdef inline Array checked(Array array):
    if array.value is None and (type(array) is not ndarray or (<ndarray>array).root is None):
        raise TypeError(f"This {type(array).__name__} was never initialised")
    return array


cdef inline Layout* layout_of(Array array) noexcept:
    return (<ndarray>array).layout if type(array) is ndarray else NULL


cdef inline ndarray root_of(ndarray array):
    return array if array.root is None else array.root


cdef bint find_layout(ndarray array, Layout* layout) except -1:
    """Find where an array lies in its root. That fails only if its shape is not known."""
    if array.layout != NULL:
        copy_layout(array.layout, layout)
    elif checked(array).value.count == UNKNOWN:
        return False
    else:
        whole_layout(array.value, layout)
    return True


cdef inline void copy_layout(const Layout* source, Layout* target) noexcept:
    cdef int i
    target.rank, target.offset, target.count = source.rank, source.offset, source.count
    for i in range(source.rank):
        target.dims[i], target.strides[i] = source.dims[i], source.strides[i]


cdef bint lies_at(ndarray array, ndarray root, const Layout* layout) except -1:
    cdef Layout own
    cdef size_t nbytes = layout.rank * sizeof(Py_ssize_t)
    return (root_of(array) is root and find_layout(array, &own) and own.rank == layout.rank
            and own.offset == layout.offset and not memcmp(own.dims, layout.dims, nbytes)
            and not memcmp(own.strides, layout.strides, nbytes))


cdef Py_ssize_t in_memory(ndarray root, Py_ssize_t position) except? -1:
    """Where NumPy would keep the element at a position in a root's tensor."""
    cdef Py_ssize_t coordinates[MAX_RANK]
    cdef Py_ssize_t place = 0
    cdef int axis
    for axis in reversed(range(root.value.rank)):
        position, coordinates[axis] = position // root.value.dims[axis], position % root.value.dims[axis]
    for axis in root.order:
        place = place * root.value.dims[axis] + coordinates[axis]
    return place


cdef bint find_memory_layout(ndarray array, Layout* layout) except -1:
    """The same as `find_layout`, with the offset and the strides that NumPy's array would have."""
    cdef ndarray root = root_of(array)
    cdef Py_ssize_t start
    cdef int i
    if not find_layout(array, layout):
        return False
    if root.order is not None and layout.count:
        start = in_memory(root, layout.offset)
        for i in range(layout.rank):
            layout.strides[i] = in_memory(root, layout.offset + layout.strides[i]) - start if layout.dims[i] > 1 else 0
        layout.offset = start
    return True


cpdef tuple memory_order(object value):
    """Return the axes of one of our arrays or NumPy's from the slowest to the fastest, or None for C order."""
    cdef Layout layout
    cdef int axes[MAX_RANK]
    cdef int i, j
    cdef bint is_sorted = True
    if type(value) is ndarray:
        if (<ndarray>value).layout == NULL:
            return (<ndarray>value).order
        find_memory_layout(<ndarray>value, &layout)
    elif cnp.PyArray_Check(value) and 1 < cnp.PyArray_NDIM(value) <= MAX_RANK:
        layout.rank = cnp.PyArray_NDIM(value)
        for i in range(layout.rank):
            layout.dims[i], layout.strides[i] = cnp.PyArray_DIM(value, i), cnp.PyArray_STRIDE(value, i)
    else:
        return None
    for i in range(layout.rank):
        axes[i] = i
        layout.strides[i] = max(layout.strides[i], -layout.strides[i]) if layout.dims[i] > 1 else 0
    # An axis along which nothing moves keeps its place.
    for i in range(layout.rank):
        for j in range(i + 1, layout.rank):
            if 0 < layout.strides[axes[i]] < layout.strides[axes[j]]:
                axes[i], axes[j], is_sorted = axes[j], axes[i], False
    return None if is_sorted else tuple([axes[i] for i in range(layout.rank)])


def set_memory_order(ndarray root not None, tuple order):
    """Say how NumPy would lay out a new array, as `memory_order` does."""
    if root.value is None or order is not None and sorted(order) != list(range(root.value.rank)):
        raise InvalidArgumentError(f"{order} is no order for the axes of this array")
    root.order = None if order is None else tuple([int(axis) for axis in order])


cdef ndarray new_owner(Tensor tensor):
    cdef ndarray array = ndarray.__new__(ndarray)
    array.value, array.born = tensor, next_id()
    return array


cdef Array new_result(Tensor tensor):
    """An array, or for rank 0 a scalar."""
    if tensor.rank:
        return new_owner(tensor)
    cdef generic scalar = generic.__new__(generic)
    scalar.value = tensor
    return scalar


cdef ndarray new_view(ndarray parent, const Layout* layout):
    cdef ndarray view = ndarray.__new__(ndarray)
    view.layout = <Layout*>PyMem_Malloc(sizeof(Layout))
    if view.layout == NULL:
        raise MemoryError()
    copy_layout(layout, view.layout)
    view.root, view._readonly = root_of(parent), parent._readonly
    return view


cdef Tensor read(Array array):
    """The present value."""
    if type(checked(array)) is not ndarray:
        return array.value
    cdef ndarray own = <ndarray>array
    if own.layout != NULL:
        return read_part(read(own.root), own.layout)
    return own.value if own.lens is None else like(own.lens.read(), own.value)


cdef Tensor like(Tensor tensor, Tensor model):
    """Check a tensor that is to take the place of another, which layouts rely on."""
    if tensor is None or tensor.weak or tensor.code != model.code or (
        model.count != UNKNOWN and not same_shape(tensor, model)
    ):
        raise InvalidArgumentError(f"An array of dtype {model.dtype.name} and shape {shape_of(model)} cannot take the "
                                   f"value {tensor!r:.200}")
    return tensor


cdef int announce_write(ndarray array) except -1:
    if array._readonly:
        raise ValueError("assignment destination is read-only")
    cdef ThreadState state = active_state()
    if state is not None and len(state.handlers) and root_of(array).lens is None:
        general.before_write(root_of(array))
    return 0


cdef int write(ndarray array, const Layout* layout, Tensor part) except -1:
    """Write a tensor of the array's dtype and the layout's shape to that part of the array's root."""
    cdef ndarray root = root_of(array), copy
    announce_write(array)
    if root.lens is None:
        return write_part(root, layout, part)
    copy = new_owner(read(root))
    write_part(copy, layout, part)
    root.lens.write(copy.value)
    return 0


cdef int write_all(ndarray array, Tensor value) except -1:
    if array.layout != NULL:
        return write(array, array.layout, fitted(value, array.layout))
    like(value, checked(array).value)
    announce_write(array)
    if array.lens is None:
        array.value = value
    else:
        array.lens.write(value)
    return 0


cdef Tensor fitted(Tensor value, const Layout* layout):
    """Broadcast a value as an assignment does, which also drops leading axes of size 1."""
    cdef int i, extra = value.rank - layout.rank
    if has_shape(value, layout.rank, layout.dims):
        return value
    if value.count == UNKNOWN:
        return broadcast(value, layout.rank, layout.dims)
    for i in range(value.rank):
        if value.dims[i] != 1 and (i < extra or value.dims[i] != layout.dims[i - extra]):
            raise InvalidArgumentError(f"could not broadcast input array from shape {shape_of(value)} into shape "
                                       f"{as_tuple(layout.rank, layout.dims)}")
    if value.count == layout.count:
        return with_shape(value, layout.rank, layout.dims)
    return broadcast(with_shape(value, layout.rank, value.dims + extra) if extra > 0 else value, layout.rank,
                     layout.dims)


cdef Tensor assigned(object value, int code):
    """Convert a value as an assignment to an array of this dtype does."""
    if (type(value) is float or type(value) is int) and kind(code) == FLOAT_KIND:
        return convert_data(value, code, EXACT)
    if not holds_arrays(value, MAX_RANK):
        return convert_data(np.asarray(private_copy(value), numpy_dtype(code)), code, EXACT)
    cdef Tensor tensor = as_tensor(value)
    if kind(tensor.code) == COMPLEX_KIND and code != BOOL and kind(code) != COMPLEX_KIND:
        general.warn_of_imaginary_parts()
    return converted(tensor, code)


cdef object in_place(Operator which, ndarray array, object other):
    result = operate(which, array, other)
    if result is NotImplemented:
        return result
    cdef Tensor value = (<Array>result).value if isinstance(result, Array) else None
    if value is not None and value.code == described(array).code and (
        same_shape(value, array.value) if array.layout == NULL
        else has_shape(value, array.layout.rank, array.layout.dims)
    ):
        write_all(array, value)
    else:
        general.store_result(array, result)
    return array


cdef inline bint is_plain_bound(object bound) noexcept:
    return bound is None or type(bound) is int


cdef inline bint is_plain_entry(object item) except -1:
    if type(item) is slice:
        return is_plain_bound(item.start) and is_plain_bound(item.stop) and is_plain_bound(item.step)
    return is_plain_bound(item) or item is Ellipsis


cdef object plain_entry(object item):
    """An entry of an index with Python's integers for the integer scalars that have values."""
    cdef Tensor tensor
    if type(item) is slice:
        return slice(plain_bound(item.start), plain_bound(item.stop), plain_bound(item.step))
    if type(item) is generic or type(item) is Tensor:
        tensor = <Tensor>item if type(item) is Tensor else read(<Array>item)
        if tensor.rank == 0 and kind(tensor.code) == INT_KIND and tensor.proxy == NULL:
            return tensor.__index__()
    return int(item) if isinstance(item, np.integer) else item


cdef object plain_bound(object bound):
    if type(bound) is ndarray and bound.ndim == 0:
        return plain_entry(bound[()])
    if cnp.PyArray_Check(bound) or type(bound) is bool:
        return bound.__index__()
    return bound if type(bound) is slice else plain_entry(bound)


def plain_key(key):
    """Return an index as a tuple, with Python's integers for the integer scalars that have values."""
    return tuple([plain_entry(item) for item in (key if isinstance(key, tuple) else (key,))])


cdef inline Py_ssize_t vector_position(ndarray array, object key) except -2:
    """The position that an integer picks in a vector that is no view, or -1 for any other case."""
    if type(key) is not int or array.value is None or array.value.rank != 1 or array.lens is not None:
        return -1
    cdef Py_ssize_t position = PyNumber_AsSsize_t(key, NULL), size = array.value.count
    position += size if position < 0 and size > 0 else 0
    return position if 0 <= position < size else -1


cdef int locate(ndarray array, object key, Layout* layout) except -1:
    """Find where in the root the result of an index lies, if that is an element or a strided part."""
    cdef PyObject* only = <PyObject*>key
    cdef PyObject** items = PySequence_Fast_ITEMS(key) if type(key) is tuple else &only
    cdef Py_ssize_t i, count = len(<tuple>key) if type(key) is tuple else 1
    cdef Index index
    cdef View view
    if not find_layout(array, layout):
        return OTHER
    for i in range(count):
        if not is_plain_entry(<object>items[i]):
            key = plain_key(key)
            if not all([is_plain_entry(item) for item in <tuple>key]):
                return OTHER
            items, count = PySequence_Fast_ITEMS(key), len(<tuple>key)
            break
    decode(items, count, &index, None)
    select_strided(&index, layout.rank, layout.dims, layout.strides, &view)
    layout.rank, layout.offset, layout.count = view.rank, layout.offset + view.offset, 1
    for i in range(view.rank):
        layout.dims[i], layout.strides[i] = view.dims[i], view.strides[i]
        layout.count *= view.dims[i]
    return ELEMENT if view.rank == 0 and not index.masks.ellipsis else PART


cdef bint holds_arrays(object value, int depth) except -1:
    """Whether a value is one of our arrays or a tensor, or lists hold one."""
    if isinstance(value, (Array, TensorLike)):
        return True
    if isinstance(value, (list, tuple)):
        if not depth:
            raise InvalidArgumentError(f"The lists nest deeper than the rank limit of {MAX_RANK}, or in a loop")
        for item in value:
            if type(item) is not float and type(item) is not int and holds_arrays(item, depth - 1):
                return True
    return False


cdef Tensor strong(object value):
    """A tensor or a variable's value, as one that is not weak."""
    cdef Tensor tensor = to_tensor(value, NO_DTYPE, EXACT)
    if tensor.code == STRING:
        raise _BadTypeError("An array of eagercy.numpy holds numbers or bools, not strings")
    cdef ThreadState state
    if is_inexact(tensor.code) and is_constant_tensor(<PyObject*>tensor):
        # A tape may watch it during a later call of the trace, so it must not count as a constant.
        state = active_state()
        if state is not None and is_staging(state):
            tensor = apply1(IDENTITY, tensor)
    if not tensor.weak:
        return tensor
    return converted(tensor, FLOAT64) if tensor.code == FLOAT32 else converted(converted(tensor, FLOAT64), tensor.code)


cdef Tensor packed(object value, int depth):
    if isinstance(value, Array):
        return read(<Array>value)
    if type(value) is float:
        return convert_data(value, FLOAT64, EXACT)
    if isinstance(value, TensorLike):
        return strong(value)
    if not holds_arrays(value, depth):
        data = value if cnp.PyArray_Check(value) else np.asarray(private_copy(value))
        if data_code(data) in (NO_DTYPE, STRING):
            raise _BadTypeError(f"An array of eagercy.numpy holds numbers or bools, not values of dtype {data.dtype}")
        return convert_data(data, NO_DTYPE, EXACT)
    cdef list rows = [packed(item, depth - 1) for item in tuple(value)]
    cdef Tensor row
    cdef int code = (<Tensor>rows[0]).code if rows else FLOAT64
    cdef bint mixed = False
    for row in rows:
        if row.code != code:
            code, mixed = code_of_descr(np.promote_types(numpy_dtype(code), numpy_dtype(row.code))), True
    if not rows or code == NO_DTYPE:
        raise _BadTypeError("These values have no common dtype")
    if mixed:
        rows = [converted(row, code) for row in rows]
    return <Tensor>run(PACK, PySequence_Fast_ITEMS(rows), len(rows))


cdef Tensor as_tensor(object value):
    return packed(value, MAX_RANK)


def to_array(value):
    """Convert anything that `np.asarray` takes, with the dtype that it gives, to a tensor."""
    return as_tensor(value)


def to_assigned(value, dtype):
    """Convert a value to a tensor as an assignment to an array of this NumPy dtype does."""
    cdef int code = code_of_descr(<cnp.dtype?>np.dtype(dtype))
    if code in (NO_DTYPE, STRING):
        raise _BadTypeError(f"An array of eagercy.numpy holds numbers or bools, not values of dtype {dtype}")
    return assigned(value, code)


cpdef object wrap(object value):
    """Return a tensor, a variable's value or NumPy's numeric data as an array or a scalar, and all else as it is."""
    cdef Array result
    if type(value) is Tensor:
        if (<Tensor>value).code == STRING:
            return value
        result = new_result(strong(value))
        if (<Tensor>value).weak and type(result) is generic:
            (<generic>result).is_number = True
        return result
    if isinstance(value, TensorLike):
        return wrap(to_tensor(value, NO_DTYPE, EXACT))
    if cnp.PyArray_CheckExact(value) or isinstance(value, NUMPY_SCALAR):
        if data_code(value) not in (NO_DTYPE, STRING) and value.ndim <= MAX_RANK:
            if not cnp.PyArray_Check(value):
                return new_result(as_tensor(value))
            result = new_owner(as_tensor(value))
            (<ndarray>result).order = memory_order(value) if result.value.rank == value.ndim else None
            return result
    return value


def unwrap(value):
    """Return the present value of an array or a scalar as a tensor, and anything else as it is."""
    return read(<Array>value) if isinstance(value, Array) else value


def new_array(value):
    """Return a new array, even of rank 0, with a value that `to_array` takes."""
    return new_owner(as_tensor(value))


def python_number(value):
    """Return a scalar that stands for a Python number, and so does not widen the arrays that it meets."""
    cdef Tensor tensor = as_tensor(value)
    if tensor.rank and tensor.count != 1:
        raise TypeError(f"Only an array with one element converts to a Python scalar, not shape {shape_of(tensor)}")
    cdef int code = code_of_descr(np.dtype((bool, np.int64, float, complex)[kind(tensor.code)]))
    cdef generic scalar = new_result(converted(with_shape(tensor, 0, NULL), code))
    scalar.is_number = True
    return scalar


def is_python_number(value):
    """Return whether a value is a scalar that stands for a Python number."""
    return type(value) is generic and (<generic>value).is_number


cpdef bint is_constant(Array array) except -1:
    """Return whether an array has a value that no recorder, trace or `vmap` follows."""
    if array is None:
        raise TypeError("Expected an array")
    checked(array)
    if type(array) is ndarray and root_of(<ndarray>array).lens is not None:
        array = new_owner(read(root_of(<ndarray>array)))
    cdef Tensor tensor = described(array)
    return is_constant_tensor(<PyObject*>tensor)


def to_numpy(Array array not None):
    """Return the value as a new NumPy array or scalar, without telling the recorders."""
    view = array_view(host_value(read(array)))
    return view[()] if type(array) is generic else view.copy()


def owner_of(ndarray array not None):
    """Return the array whose tensor a write to this one replaces."""
    while root_of(array).lens is not None:
        array = <ndarray?>root_of(array).lens.parent
    return root_of(array)


def lens_of(ndarray array not None):
    """Return the lens of an array's root, or None if that is an owner."""
    return root_of(array).lens


def born(ndarray owner not None):
    """Return a `next_id` from when an owner was made."""
    return owner.born


def rebind(ndarray owner not None, Tensor tensor not None):
    """Replace an owner's tensor with one of the same dtype and shape, without any hook hearing of it."""
    if owner.value is None or owner.lens is not None:
        raise TypeError("Only an array that is no view can be bound to another tensor")
    owner.value = like(tensor, owner.value)


def store(ndarray array not None, Tensor value not None):
    """Write a tensor of the array's dtype and shape over all of it."""
    if value.code != described(checked(array)).code or value.weak:
        raise _BadTypeError(f"An array of dtype {array.dtype} cannot take a tensor of dtype {value.dtype.name}")
    write_all(array, value)


def scatter_into(ndarray root not None, Op op not None, Tensor indices not None, Tensor values not None):
    """Replace the tensor of an array that is not a strided view with `op(tensor, indices, values)`."""
    cdef PyObject* args[3]
    if root.value is None or op._definition.name not in ("TensorScatterUpdate", "TensorScatterAdd"):
        raise TypeError("Expected an array that is no strided view, and a scatter")
    if indices.code != INT64 or values.code != root.value.code:
        raise _BadTypeError("The indices must be int64, and the values of the array's dtype")
    announce_write(root)
    cdef ndarray target = root if root.lens is None else new_owner(read(root))
    args[1], args[2] = <PyObject*>indices, <PyObject*>values
    update(target, op, args, 3)
    if target is not root:
        root.lens.write(target.value)


def lens_view(lens):
    """Return a view of `lens.parent` whose value is `lens.read()`, and to which a write is `lens.write(tensor)`."""
    cdef ndarray view = new_owner(strong(<Tensor?>lens.read()))
    view.lens, view._readonly = lens, (<ndarray?>lens.parent)._readonly
    return view


def strides_of(ndarray array not None, bint as_numpy=False):
    """Return the root, and the offset and the strides in its elements, or None if the shape is not known.

    They count in the root's tensor, or with `as_numpy` in the memory that NumPy's array would have.
    """
    cdef Layout layout
    if not (find_memory_layout(array, &layout) if as_numpy else find_layout(array, &layout)):
        return None
    return root_of(array), layout.offset, as_tuple(layout.rank, layout.strides)


def strided_view(ndarray array not None, Py_ssize_t offset, tuple shape not None, tuple strides not None):
    """Return a view of the array's root, with the offset and the strides in elements."""
    cdef Layout layout
    cdef int i
    if not len(shape) == len(strides) <= MAX_RANK:
        raise InvalidArgumentError(f"A view needs one stride for each of at most {MAX_RANK} axes")
    layout.rank, layout.offset = len(shape), offset
    lowest = highest = int(offset)
    for i in range(layout.rank):
        layout.dims[i], layout.strides[i] = shape[i], strides[i] if shape[i] > 1 else 0
        reach = int(layout.strides[i]) * (int(layout.dims[i]) - 1)
        lowest, highest = lowest + min(reach, 0), highest + max(reach, 0)
    layout.count = checked_count(layout.rank, layout.dims)
    cdef Py_ssize_t available = described(checked(array)).count
    if available == UNKNOWN or layout.count and not 0 <= lowest <= highest < available:
        raise InvalidArgumentError("The view reaches outside its array")
    if not layout.count:
        layout.offset = 0
        for i in range(layout.rank):
            layout.strides[i] = 0
    return new_view(array, &layout)


def reshaped_view(ndarray array not None, shape):
    """Return a contiguous array in a shape of plain integers, one of which may be -1. Return None for all else."""
    cdef Layout layout
    cdef Py_ssize_t size, stride = 1, free = -1
    cdef int i
    cdef tuple sizes = shape if type(shape) is tuple else (shape,)
    if not find_layout(array, &layout) or not layout.count or len(sizes) > MAX_RANK:
        return None
    if root_of(array).order is not None or root_of(array).lens is not None:
        return None
    for i in reversed(range(layout.rank)):
        if layout.dims[i] != 1 and layout.strides[i] != stride:
            return None
        stride *= layout.dims[i]
    layout.rank = len(sizes)
    for i in range(layout.rank):
        size = layout.dims[i] = PyNumber_AsSsize_t(sizes[i], NULL) if type(sizes[i]) is int else 0
        if size == -1 and free < 0:
            free = i
        elif size <= 0 or stride % size:
            return None
        else:
            stride //= size
    if free >= 0:
        layout.dims[free] = stride
    elif stride != 1:
        return None
    stride = 1
    for i in reversed(range(layout.rank)):
        layout.strides[i], stride = stride, stride * layout.dims[i]
    return new_view(array, &layout)


def set_general_paths(module):
    """Give the module that answers what the compiled code does not."""
    global general
    general = module
