"""Kernels that describe, relabel, convert, fill and stack tensors."""

from cpython.ref cimport PyObject
from libc.string cimport memcpy

from eagercy._ext.dispatch.elementwise cimport broadcast_strides
from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.ops.common cimport as_tuple, checked_axis, read_ints
from eagercy._ext.value.dtype cimport INT32, INT64, STRING, code_of, dtype_name, itemsize
from eagercy._ext.value.storage cimport alias, cast_data, checked_count, int64_vector, new_tensor, reshaped
from eagercy._ext.value.strides cimport copy_strided, gather_strided, product
from eagercy._ext.value.tensor cimport Tensor, same_shape, shape_of

from math import prod

from eagercy.errors import InvalidArgumentError, _BadTypeError


cdef class Identity(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        return alias(<Tensor>args[0])


cdef class Cast(Kernel):
    cdef int code

    def __cinit__(self, DstT, Truncate):
        self.code = code_of(DstT)
        if Truncate:
            raise InvalidArgumentError("Truncate=True is not supported; casts round to the nearest value")

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        if (x.code == STRING) != (self.code == STRING):
            raise _BadTypeError(f"Cannot cast {dtype_name(x.code)} to {dtype_name(self.code)}")
        return cast_data(x, self.code)


cdef class Shape(Kernel):
    cdef int code

    def __cinit__(self, out_type):
        self.code = code_of(out_type)

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        cdef int i
        if self.code == INT64:
            return int64_vector(x.rank, x.dims)
        for i in range(x.rank):
            if x.dims[i] >> 31:
                raise InvalidArgumentError(f"The shape {shape_of(x)} does not fit in int32; use out_type=int64")
        return cast_data(int64_vector(x.rank, x.dims), INT32)


cdef object nonzero_product(int rank, const Py_ssize_t* dims):
    return prod(filter(None, as_tuple(rank, dims)))


cdef class Reshape(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        cdef Py_ssize_t dims[MAX_RANK]
        cdef int i, inferred = -1, rank = read_ints(<Tensor>args[1], dims, "shape")
        for i in range(rank):
            if dims[i] == -1 and inferred < 0:
                inferred, dims[i] = i, 1
        cdef Py_ssize_t count = checked_count(rank, dims)
        if inferred >= 0 and count and x.count % count == 0:
            dims[inferred] = x.count // count
        elif inferred >= 0 and count == x.count == 0:
            # Any size would do. As in TensorFlow the zeros are ignored, so that an empty batch can be flattened.
            dims[inferred] = nonzero_product(x.rank, x.dims) // nonzero_product(rank, dims)
        elif inferred >= 0 or count != x.count:
            if inferred >= 0:
                dims[inferred] = -1
            raise InvalidArgumentError(f"Cannot reshape {shape_of(x)}, which has {x.count} elements, to "
                                       f"{as_tuple(rank, dims)}")
        return reshaped(x, rank, dims)


cdef class ExpandDims(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        cdef Py_ssize_t dims[MAX_RANK + 1]
        if read_ints(<Tensor>args[1], dims, "axis") != 1:
            raise InvalidArgumentError(f"The axis must be one integer, not of shape {shape_of(<Tensor>args[1])}")
        cdef int i, axis = checked_axis(dims[0], x.rank + 1)
        for i in range(x.rank):
            dims[i + (i >= axis)] = x.dims[i]
        dims[axis] = 1
        return reshaped(x, x.rank + 1, dims)


cdef Tensor broadcast(Tensor x, Tensor shape):
    cdef Py_ssize_t dims[MAX_RANK]
    cdef Py_ssize_t strides[MAX_RANK]
    cdef int i, rank = read_ints(shape, dims, "shape")
    cdef bint fits = x.rank <= rank
    for i in range(x.rank if fits else 0):
        fits = fits and (x.dims[i] == 1 or x.dims[i] == dims[rank - x.rank + i])
    if not fits:
        raise InvalidArgumentError(f"Cannot broadcast {shape_of(x)} to {as_tuple(rank, dims)}")
    if checked_count(rank, dims) == x.count:
        return reshaped(x, rank, dims)
    broadcast_strides(x, rank, strides)
    return gather_strided(x.code, rank, dims, x.data, strides)


cdef class BroadcastTo(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        return broadcast(<Tensor>args[0], <Tensor>args[1])


cdef class Fill(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        if (<Tensor>args[1]).rank != 0:
            raise InvalidArgumentError(f"The value must be a scalar, not of shape {shape_of(<Tensor>args[1])}")
        return broadcast(<Tensor>args[1], <Tensor>args[0])


cdef void copy_rows(int code, Py_ssize_t rows, Py_ssize_t length, char* target, Py_ssize_t target_length,
                    const char* source, Py_ssize_t source_length) noexcept:
    cdef Py_ssize_t size = itemsize(code)
    cdef Py_ssize_t[2] dims = [rows, length]
    cdef Py_ssize_t[2] target_strides = [target_length * size, size]
    cdef Py_ssize_t[2] source_strides = [source_length * size, size]
    if rows == 1 and length <= 1024:
        memcpy(target, source, length * size)
    else:
        copy_strided(code, 2, dims, target, target_strides, source, source_strides)


cdef class Pack(Kernel):
    cdef Py_ssize_t axis

    def __cinit__(self, axis):
        self.axis = axis

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor first = <Tensor>args[0]
        cdef Py_ssize_t dims[MAX_RANK + 1]
        cdef Py_ssize_t i
        cdef int axis = checked_axis(self.axis, first.rank + 1)
        for i in range(n):
            if not same_shape(first, <Tensor>args[i]):
                raise InvalidArgumentError(f"All inputs must have one shape, but input 0 has {shape_of(first)} and "
                                           f"input {i} has {shape_of(<Tensor>args[i])}")
        for i in range(first.rank):
            dims[i + (i >= axis)] = first.dims[i]
        dims[axis] = n
        cdef Tensor out = new_tensor(first.code, first.rank + 1, dims)
        cdef Py_ssize_t outer = product(first.dims, 0, axis), inner = product(first.dims, axis, first.rank)
        for i in range(n if out.count else 0):
            copy_rows(out.code, outer, inner, out.data + i * inner * itemsize(out.code), n * inner,
                      (<Tensor>args[i]).data, inner)
        return out


cdef class Unpack(Kernel):
    cdef Py_ssize_t count, axis

    def __cinit__(self, num, axis):
        self.count, self.axis = num, axis

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        cdef Tensor out
        cdef Py_ssize_t dims[MAX_RANK]
        cdef Py_ssize_t i
        cdef int axis = checked_axis(self.axis, x.rank)
        if x.dims[axis] != self.count:
            raise InvalidArgumentError(f"Axis {self.axis} of shape {shape_of(x)} does not have {self.count} parts")
        for i in range(x.rank - 1):
            dims[i] = x.dims[i + (i >= axis)]
        cdef Py_ssize_t outer = product(x.dims, 0, axis), inner = product(x.dims, axis + 1, x.rank)
        cdef list outputs = [None] * self.count
        for i in range(self.count):
            out = outputs[i] = new_tensor(x.code, x.rank - 1, dims)
            if out.count:
                copy_rows(x.code, outer, inner, out.data, inner, x.data + i * inner * itemsize(x.code),
                          self.count * inner)
        return outputs
