"""What most kernels need: integer operands, axes, casts and copies."""

from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.string cimport memcpy

from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.value.dtype cimport FLOAT32, is_half
from eagercy._ext.value.storage cimport cast_data, new_tensor
from eagercy._ext.value.tensor cimport Tensor, byte_count, shape_of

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


cdef Tensor copy_of(Tensor x):
    cdef Tensor out = new_tensor(x.code, x.rank, x.dims)
    memcpy(out.data, x.data, byte_count(x))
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
