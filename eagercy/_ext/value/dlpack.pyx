"""DLPack 1.0 for host memory, in both directions."""

cimport cython
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_SetName
from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.value.dtype cimport DTYPES, STRING, dtype_name, itemsize, real_code
from eagercy._ext.value.memory cimport Buffer, borrow_buffer, new_buffer, release_buffer
from eagercy._ext.value.operators cimport AS_ARRAY, up
from eagercy._ext.value.storage cimport checked_count, new_over
from eagercy._ext.value.strides cimport gather_strided, row_major_strides
from eagercy._ext.value.tensor cimport Tensor, TensorLike, byte_count, host_value

cdef extern from "Python.h":
    bint Py_IsInitialized() nogil

cdef enum:
    CPU = 1
    READ_ONLY = 1
    IS_COPIED = 2

ctypedef struct DLTensor:
    void* data
    int32_t device_type
    int32_t device_id
    int32_t ndim
    uint8_t type_code
    uint8_t bits
    uint16_t lanes
    int64_t* shape
    int64_t* strides  # In elements.
    uint64_t byte_offset

ctypedef struct Legacy:
    DLTensor tensor
    void* context
    void (*deleter)(Legacy*) noexcept nogil

ctypedef struct Versioned:
    uint32_t major
    uint32_t minor
    void* context
    void (*deleter)(Versioned*) noexcept nogil
    uint64_t flags
    DLTensor tensor

# One allocation for all that an export needs. A consumer sees only one of the first two members.
ctypedef struct Export:
    Legacy legacy
    Versioned versioned
    PyObject* owner
    int64_t shape[MAX_RANK]
    int64_t strides[MAX_RANK]

# DLPack's type code for each of our dtypes but string.
cdef uint8_t[15] TYPE_CODES = [6, 0, 0, 0, 0, 1, 1, 1, 1, 2, 4, 2, 2, 5, 5]


cdef void free_export(Export* export) noexcept nogil:
    # A consumer may call the deleter on any thread, even after the interpreter has ended.
    if Py_IsInitialized():
        with gil:
            Py_XDECREF(export.owner)
    free(export)


cdef void delete_legacy(Legacy* managed) noexcept nogil:
    free_export(<Export*>managed.context)


cdef void delete_versioned(Versioned* managed) noexcept nogil:
    free_export(<Export*>managed.context)


cdef extern from "Python.h":
    bint capsule_is "PyCapsule_IsValid" (PyObject* capsule, const char* name)
    void* capsule_pointer "PyCapsule_GetPointer" (PyObject* capsule, const char* name)
    object new_capsule "PyCapsule_New" (void* pointer, const char* name, void (*destructor)(PyObject*) noexcept)


cdef void destroy_capsule(PyObject* capsule) noexcept:
    """Free an export that nobody consumed. A consumer renames the capsule, and then calls the deleter itself."""
    if capsule_is(capsule, b"dltensor"):
        delete_legacy(<Legacy*>capsule_pointer(capsule, b"dltensor"))
    elif capsule_is(capsule, b"dltensor_versioned"):
        delete_versioned(<Versioned*>capsule_pointer(capsule, b"dltensor_versioned"))


cdef Tensor aligned_copy(Tensor tensor):
    """A copy in a buffer, however small: TensorFlow aborts unless the data is aligned to 64 bytes."""
    cdef Buffer* buffer = new_buffer(byte_count(tensor))
    memcpy(buffer.data, tensor.data, byte_count(tensor))
    try:
        return new_over(buffer, tensor.code, tensor.rank, tensor.dims)
    finally:
        release_buffer(buffer)


def export(TensorLike self not None, *, stream=None, max_version=None, dl_device=None, copy=None):
    """Share the data through DLPack, flagged read-only. A consumer too old for that flag gets a copy."""
    cdef Tensor tensor = host_value(self)
    cdef bint versioned = max_version is not None and next(iter(max_version)) >= 1
    cdef bint copied = copy or not versioned
    cdef Py_ssize_t strides[MAX_RANK]
    cdef int i
    if tensor.code == STRING:
        raise BufferError("DLPack has no string dtype")
    if stream is not None and stream != -1 or dl_device is not None and tuple(dl_device) != (CPU, 0):
        raise BufferError(f"A tensor is exported in host memory, not on device {dl_device} or stream {stream}")
    if copied and copy is not None and not copy:
        raise BufferError("A consumer older than DLPack 1.0 cannot be told that a tensor is read-only, so needs a copy")
    if <uintptr_t>tensor.data % itemsize(tensor.code):
        # Borrowed complex numbers may be aligned only as their parts are, which crashes PyTorch.
        if copy is not None and not copy:
            raise BufferError(f"This {dtype_name(tensor.code)} data is unaligned, so a consumer needs a copy of it")
        copied = True
    up.leave_tape(self, AS_ARRAY)
    if copied:
        tensor = aligned_copy(tensor)
    cdef Export* out = <Export*>malloc(sizeof(Export))
    if out == NULL:
        raise MemoryError()
    row_major_strides(tensor.code, tensor.rank, tensor.dims, strides)
    for i in range(tensor.rank):
        out.shape[i], out.strides[i] = tensor.dims[i], strides[i] // itemsize(tensor.code)
    cdef DLTensor described = DLTensor(tensor.data, CPU, 0, tensor.rank, TYPE_CODES[tensor.code],
                                       8 * itemsize(tensor.code), 1, &out.shape[0], &out.strides[0], 0)
    out.legacy = Legacy(described, out, delete_legacy)
    out.versioned = Versioned(1, 0, out, delete_versioned, IS_COPIED if copied else READ_ONLY, described)
    Py_INCREF(tensor)
    out.owner = <PyObject*>tensor
    if versioned:
        return new_capsule(&out.versioned, b"dltensor_versioned", destroy_capsule)
    return new_capsule(&out.legacy, b"dltensor", destroy_capsule)


@cython.final
@cython.internal
cdef class ImportedMemory:
    """Owns a producer's managed tensor, and calls its deleter."""

    cdef Legacy* legacy
    cdef Versioned* versioned

    def __dealloc__(self):
        if self.legacy != NULL and self.legacy.deleter != NULL:
            self.legacy.deleter(self.legacy)
        if self.versioned != NULL and self.versioned.deleter != NULL:
            self.versioned.deleter(self.versioned)


cdef int code_for(DLTensor* source) except -1:
    cdef int code
    for code in range(DTYPES - 1):
        if TYPE_CODES[code] == source.type_code and 8 * itemsize(code) == source.bits and source.lanes == 1:
            return code
    raise BufferError(f"No tensor dtype matches DLPack type {source.type_code} of {source.bits} bits")


def consume(capsule, bint share):
    """Make a tensor from a DLPack capsule. With `share` it uses the producer's memory, or raises if it cannot."""
    cdef ImportedMemory owner = ImportedMemory()
    cdef DLTensor* source
    cdef Py_ssize_t dims[MAX_RANK]
    cdef Py_ssize_t strides[MAX_RANK]
    cdef Buffer* buffer
    if PyCapsule_IsValid(capsule, b"dltensor_versioned"):
        owner.versioned = <Versioned*>PyCapsule_GetPointer(capsule, b"dltensor_versioned")
        PyCapsule_SetName(capsule, b"used_dltensor_versioned")
        if owner.versioned.major != 1:
            raise BufferError(f"DLPack version {owner.versioned.major} is not supported")
        source = &owner.versioned.tensor
    elif PyCapsule_IsValid(capsule, b"dltensor"):
        owner.legacy = <Legacy*>PyCapsule_GetPointer(capsule, b"dltensor")
        PyCapsule_SetName(capsule, b"used_dltensor")
        source = &owner.legacy.tensor
    else:
        raise TypeError(f"Expected an object with __dlpack__ or an unused DLPack capsule, not {capsule!r:.80}")
    if source.device_type != CPU:
        raise BufferError(f"The data is on a device of DLPack type {source.device_type}; move it to the host first")
    if not 0 <= source.ndim <= MAX_RANK:
        raise BufferError(f"Rank {source.ndim} is over the limit of {MAX_RANK}")
    cdef int i, code = code_for(source)
    cdef char* data = <char*>source.data + source.byte_offset
    cdef bint contiguous = True
    for i in range(source.ndim):
        dims[i] = source.shape[i]
    cdef Py_ssize_t count = checked_count(source.ndim, dims)
    row_major_strides(code, source.ndim, dims, strides)
    for i in range(source.ndim if source.strides != NULL else 0):
        contiguous = contiguous and (dims[i] == 1 or strides[i] == source.strides[i] * itemsize(code))
        strides[i] = source.strides[i] * itemsize(code)
    if not share or count == 0:
        return gather_strided(code, source.ndim, dims, data, strides)
    if not contiguous or <uintptr_t>data % itemsize(real_code(code)):
        raise BufferError(f"This {dtype_name(code)} data is strided or unaligned, so a tensor needs a copy of it")
    buffer = borrow_buffer(owner, data, count * itemsize(code))
    try:
        return new_over(buffer, code, source.ndim, dims)
    finally:
        release_buffer(buffer)
