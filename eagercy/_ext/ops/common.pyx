"""What most kernels need: integer operands, axes, strides and copies."""

from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS

from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.kernels.native cimport MAX_RANK, lib
from eagercy._ext.value.dtype cimport FLOAT32, is_half, itemsize
from eagercy._ext.value.tensor cimport Tensor, cast_data, new_tensor, shape_of

from eagercy.errors import InvalidArgumentError, _BadIndexError


cdef int read_ints(Tensor tensor, Py_ssize_t* values, str what) except -1:
    """Copy an index scalar or vector, such as a shape or axes, into MAX_RANK slots. Returns how many there are."""
    cdef int i
    if tensor.rank > 1:
        raise InvalidArgumentError(f"The {what} must be a scalar or a vector, not of shape {shape_of(tensor)}")
    if tensor.count > MAX_RANK:
        raise InvalidArgumentError(f"The {what} has {tensor.count} entries, over the rank limit of {MAX_RANK}")
    for i in range(tensor.count):
        values[i] = index_at(tensor, i)
    return tensor.count


cdef int checked_axis(Py_ssize_t axis, int rank) except -1:
    """The position of an axis that may count from the end."""
    if not -rank <= axis < rank:
        raise _BadIndexError(f"Axis {axis} is out of range for rank {rank}")
    return axis + rank if axis < 0 else axis


cdef void copy_strided(int code, int rank, const Py_ssize_t* dims, char* target, const Py_ssize_t* target_strides,
                       const char* source, const Py_ssize_t* source_strides) noexcept:
    cdef Py_ssize_t count = product(dims, 0, rank)
    if count >= NOGIL_COUNT:
        with nogil:
            lib.copy(itemsize(code), rank, dims, target, target_strides, source, source_strides)
    elif count:
        lib.copy(itemsize(code), rank, dims, target, target_strides, source, source_strides)


cdef Tensor gather_strided(int code, int rank, const Py_ssize_t* dims, const char* source, const Py_ssize_t* strides):
    """A new tensor with the elements of a strided view."""
    cdef Py_ssize_t own[MAX_RANK]
    cdef Tensor out = new_tensor(code, rank, dims)
    row_major_strides(code, rank, dims, own)
    copy_strided(code, rank, dims, out.data, own, source, strides)
    return out


cdef object run_in_float32(Kernel kernel, Op op, PyObject** args, Py_ssize_t n):
    """Run a kernel with its 16-bit float inputs widened, and round its float32 results back."""
    cdef list inputs = [<object>args[i] for i in range(n)]
    cdef int code = FLOAT32
    for i in range(n):
        if is_half((<Tensor>args[i]).code):
            code, inputs[i] = (<Tensor>args[i]).code, cast_data(<Tensor>args[i], FLOAT32)
    result = kernel.run(op, PySequence_Fast_ITEMS(inputs), n)
    outputs = [cast_data(y, code) if (<Tensor>y).code == FLOAT32 else y
               for y in ([result] if type(result) is Tensor else result)]
    return outputs[0] if type(result) is Tensor else outputs


cdef tuple as_tuple(int count, const Py_ssize_t* values):
    return tuple([values[i] for i in range(count)])
