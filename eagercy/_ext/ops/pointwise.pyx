"""Elementwise kernels that are more than one inner loop: complex parts, powers, sums of lists, and biases."""

from cpython.ref cimport PyObject
from cython cimport floating
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from eagercy._ext.dispatch.elementwise cimport Elementwise, TypedLoop, broadcast_shape, broadcast_strides
from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.ops.common cimport index_at, run_in_float32
from eagercy._ext.value.dtype cimport FLOAT32, FLOAT64, INT32, INT64, complex_code, is_half, itemsize, real_code
from eagercy._ext.value.storage cimport alias, new_tensor
from eagercy._ext.value.strides cimport copy_strided, gather_strided, row_major_strides
from eagercy._ext.value.tensor cimport Tensor, same_shape, shape_of

import numpy as np

from eagercy.errors import InvalidArgumentError

cdef Elementwise ADD = Elementwise(np.add)
cdef Elementwise POWER = Elementwise(np.power, guard="exponent")
cdef Elementwise SQUARE = Elementwise(np.square)
cdef TypedLoop NUMPY_POWER[2]  # For float32 and float64.


cdef inline bint any_sign_bit(const char* data, Py_ssize_t words, uint64_t mask) noexcept nogil:
    cdef uint64_t[4] block
    cdef uint64_t bits = 0
    cdef Py_ssize_t i
    for i in range(words // 4):
        memcpy(block, data + i * sizeof(block), sizeof(block))
        bits |= block[0] | block[1] | block[2] | block[3]
    return bits & mask != 0


cdef void mend_square_roots(floating* exponent, char** pointers, Py_ssize_t count,
                            const Py_ssize_t* steps) noexcept nogil:
    cdef Py_ssize_t i, start = 0, size = sizeof(floating)
    cdef floating x
    if not count or exponent[0] != 0.5:
        return
    # Most data has no negative value, which whole blocks of 32 bytes show quickly.
    if steps[0] == size and not any_sign_bit(pointers[0], count * size // 8, 1ULL << 63 | (1ULL << 31) * (size == 4)):
        start = count - count % (32 // size)
    for i in range(start, count):
        x = (<floating*>(pointers[0] + i * steps[0]))[0]
        if x == 0 or x == -INFINITY:
            (<floating*>(pointers[2] + i * steps[2]))[0] = 0 if x == 0 else INFINITY


cdef void power_loop(char** pointers, const Py_ssize_t* count, const Py_ssize_t* steps, void* data) noexcept nogil:
    """For one exponent of 0.5 NumPy takes square roots, which differ from C's `pow` at -0 and at minus infinity."""
    cdef TypedLoop* loop = <TypedLoop*>data
    loop.function(pointers, count, steps, loop.data)
    if steps[1] == 0 and loop.output == FLOAT32:
        mend_square_roots(<float*>pointers[1], pointers, count[0], steps)
    elif steps[1] == 0:
        mend_square_roots(<double*>pointers[1], pointers, count[0], steps)


cdef int wrap_power_loop(int code, TypedLoop* original) except -1:
    cdef TypedLoop* loop = POWER.loop_for(code)
    original[0] = loop[0]
    loop.function, loop.data = power_loop, original
    return 0


wrap_power_loop(FLOAT32, &NUMPY_POWER[0])
wrap_power_loop(FLOAT64, &NUMPY_POWER[1])


cdef class ComplexPart(Kernel):
    cdef bint imaginary

    def __init__(self, bint imaginary):
        self.imaginary = imaginary

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor z = <Tensor>args[0]
        cdef Py_ssize_t strides[MAX_RANK]
        cdef int code = real_code(z.code)
        row_major_strides(z.code, z.rank, z.dims, strides)
        return gather_strided(code, z.rank, z.dims, z.data + self.imaginary * itemsize(code), strides)


cdef class Complex(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Py_ssize_t dims[MAX_RANK]
        cdef Py_ssize_t source[MAX_RANK]
        cdef Py_ssize_t target[MAX_RANK]
        cdef int i, code = (<Tensor>args[0]).code
        cdef Tensor out = new_tensor(complex_code(code), broadcast_shape(args, 2, dims), dims)
        row_major_strides(out.code, out.rank, dims, target)
        for i in range(2):
            broadcast_strides(<Tensor>args[i], out.rank, source)
            copy_strided(code, out.rank, dims, out.data + i * itemsize(code), target, (<Tensor>args[i]).data, source)
        return out


cdef class Power(Kernel):
    """Has exact fast paths for a scalar exponent of 2, and of 1, which the gradient of a square needs."""

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0], y = <Tensor>args[1]
        cdef double exponent = 0
        if y.count == 1 and y.rank <= x.rank:
            if y.code == FLOAT32 or y.code == FLOAT64:
                exponent = (<float*>y.data)[0] if y.code == FLOAT32 else (<double*>y.data)[0]
            elif y.code == INT32 or y.code == INT64:
                exponent = index_at(y, 0)
        if exponent == 1:
            return alias(x)
        return SQUARE.run(op, args, 1) if exponent == 2 else POWER.run(op, args, 2)


cdef class AddN(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor total = <Tensor>args[0]
        cdef PyObject* pair[2]
        cdef Py_ssize_t i
        for i in range(1, n):
            if not same_shape(total, <Tensor>args[i]):
                raise InvalidArgumentError(f"Shapes {shape_of(total)} and {shape_of(<Tensor>args[i])} must be equal")
        if n == 1:
            return alias(total)
        if is_half(total.code):
            return run_in_float32(self, op, args, n)
        total = ADD.run(op, args, 2)
        for i in range(2, n):
            if not ADD.update(total, <Tensor>args[i], False):
                pair[0], pair[1] = <PyObject*>total, args[i]
                total = ADD.run(op, pair, 2)
        return total


cdef class BiasAdd(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor value = <Tensor>args[0], bias = <Tensor>args[1]
        if value.rank == 0 or bias.rank != 1 or bias.count != value.dims[value.rank - 1]:
            raise InvalidArgumentError(
                f"The bias must be a vector with one entry for each channel, but has shape {shape_of(bias)} "
                f"beside {shape_of(value)}"
            )
        return ADD.run(op, args, 2)
