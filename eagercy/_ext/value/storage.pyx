"""Allocating and freeing tensors."""

from cpython.object cimport PyObject, PyTypeObject
from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.ref cimport Py_INCREF, Py_XDECREF, Py_XINCREF
from libc.string cimport memcpy, memset

from eagercy._ext.kernels.native cimport MAX_RANK, lib
from eagercy._ext.value cimport memory
from eagercy._ext.value.dtype cimport BOOL, COMPLEX128, FLOAT32, FLOAT64, INT64, STRING, DType, itemsize
from eagercy._ext.value.memory cimport Buffer, new_buffer, release_buffer
from eagercy._ext.value.operators cimport up
from eagercy._ext.value.tensor cimport DOUBLE_OFFSET, UNKNOWN, Tensor, byte_count, double_of, is_weak_float, sizes

from eagercy._base.shape import TensorShape
from eagercy.errors import InvalidArgumentError, ResourceExhaustedError

cdef extern from "support.h":
    void* ec_take_block(size_t size_class)
    void ec_give_block(void* block, size_t size_class)
    object ec_init_object(void* block, PyTypeObject* cls)
    void ec_manage_instances(PyTypeObject* cls, void (*dealloc)(PyObject*) noexcept, Py_ssize_t weak_offset)
    void ec_release_type(PyTypeObject* cls)
    bint ec_multiply_overflows(Py_ssize_t a, Py_ssize_t b, Py_ssize_t* product)
    void PyObject_ClearWeakRefs(PyObject* value)
    const size_t BLOCK_STEP "EC_BLOCK_STEP"

cdef enum:
    INLINE_BYTES = 64
    NOGIL_COUNT = 1 << 14

cdef Py_ssize_t HEADER = (<PyTypeObject*>Tensor).tp_basicsize
cdef unsigned long long last_id = 0
cdef Py_ssize_t live_count = 0
cdef Py_ssize_t live_inline_bytes = 0


cpdef unsigned long long next_id() noexcept:
    """Return a number that is above the id of every tensor so far, and below that of every later one."""
    global last_id
    last_id += 1
    return last_id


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
    tensor.weak = False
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
    # Strings need a buffer to own them, and other libraries need complex128 aligned to 16 bytes.
    if nbytes <= INLINE_BYTES and code < COMPLEX128:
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


cdef Tensor new_weak(double value):
    """A float32 scalar that also keeps `value` in full."""
    global live_inline_bytes
    cdef Tensor tensor = new_header(FLOAT32, 0, NULL, 1, DOUBLE_OFFSET + sizeof(double))
    live_inline_bytes += sizeof(float)
    tensor.weak = True
    (<float*>tensor.data)[0] = <float>value
    double_of(tensor)[0] = value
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
    if not source.weak:
        return rounded(source)
    if source.code == FLOAT32 and source.proxy == NULL:
        return new_weak(double_of(source)[0])
    cdef Tensor tensor = rounded(source)
    tensor.weak = True
    return tensor


cdef Tensor rounded(Tensor source):
    """An alias that is not weak."""
    if source.proxy != NULL:
        return new_proxy(<object>source.proxy, source.code, source.rank, source.dims)
    return reshaped(source, source.rank, source.dims)


cdef Tensor cast_data(Tensor source, int code):
    """Convert a numeric host tensor, outside dispatch."""
    if source.code == code:
        return alias(source)
    cdef Tensor result = new_tensor(code, source.rank, source.dims)
    if is_weak_float(source):
        lib.cast(FLOAT64, code, double_of(source), result.data, 1)
    elif source.count < NOGIL_COUNT:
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


def fresh(Tensor tensor not None):
    """Return the same value as a new tensor with no history."""
    return alias(tensor)


def string_scalar(item):
    """Return a string tensor that holds this very object, which may be of a subclass of bytes."""
    if not isinstance(item, bytes):
        raise TypeError(f"A string tensor holds bytes, not a {type(item).__name__}")
    cdef Tensor tensor = new_tensor(STRING, 0, NULL)
    (<PyObject**>tensor.data)[0] = <PyObject*>item
    seal(tensor)
    return tensor


def live_tensors():
    """Return how many tensors exist, and the bytes that their data takes."""
    return live_count, live_inline_bytes + memory.live_buffer_bytes


cdef void install_allocator():
    cdef Tensor sample = new_header(BOOL, 0, NULL, 1, 0)
    cdef Py_ssize_t weak_offset = <char*>&sample.weak_references - <char*><PyObject*>sample
    ec_manage_instances(<PyTypeObject*>Tensor, deallocate, weak_offset)


install_allocator()
