"""Kernels that make ranges, one-hot codes and lists of positions."""

from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.ref cimport PyObject
from libc.math cimport ceil, isfinite
from libc.string cimport memcpy

from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.ops.common cimport checked_axis, ensure_dtype, index_at
from eagercy._ext.ops.indices cimport unshared
from eagercy._ext.ops.shaping cimport read_scalar
from eagercy._ext.value.dtype cimport BOOL, FLOAT64, INT64, INT_KIND, itemsize, kind
from eagercy._ext.value.storage cimport new_tensor
from eagercy._ext.value.strides cimport gather_strided, product
from eagercy._ext.value.tensor cimport Tensor, shape_of

from eagercy.errors import InvalidArgumentError, ResourceExhaustedError


cdef Tensor scalar(PyObject* tensor, int code, str what):
    if (<Tensor>tensor).rank != 0:
        raise InvalidArgumentError(f"The {what} must be a scalar, not of shape {shape_of(<Tensor>tensor)}")
    return ensure_dtype(<Tensor>tensor, code)


cdef Tensor new_range(int code, start, limit, delta, length):
    if delta == 0 or (limit < start if delta > 0 else limit > start):
        raise InvalidArgumentError(f"A delta of {delta} does not lead from start {start} to limit {limit}")
    if not length <= PY_SSIZE_T_MAX // 2:
        raise ResourceExhaustedError(f"The range from {start} to {limit} by {delta} is too large to fit in memory")
    cdef Py_ssize_t count = int(length)
    return new_tensor(code, 1, &count)


cdef class Range(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef int code = (<Tensor>args[0]).code
        cdef int wide = INT64 if kind(code) == INT_KIND else FLOAT64
        cdef Tensor out, start = scalar(args[0], wide, "start")
        cdef Tensor limit = scalar(args[1], wide, "limit"), delta = scalar(args[2], wide, "delta")
        cdef unsigned long long origin, stride
        cdef double first, last, step, steps
        cdef Py_ssize_t i
        if wide == INT64:
            # Python's integers cannot overflow. The length is the quotient rounded up.
            low, high, by = <object>index_at(start, 0), <object>index_at(limit, 0), <object>index_at(delta, 0)
            out = new_range(wide, low, high, by, -((low - high) // by) if by else 0)
            origin, stride = index_at(start, 0), index_at(delta, 0)
            for i in range(out.count):
                (<unsigned long long*>out.data)[i] = origin + i * stride
            return ensure_dtype(out, code)
        first, last, step = (<double*>start.data)[0], (<double*>limit.data)[0], (<double*>delta.data)[0]
        if not (isfinite(first) and isfinite(last) and isfinite(step)):
            raise InvalidArgumentError(f"A range needs finite values, not {first}, {last} and {step}")
        # In the inputs' own precision, 0.3 is three steps of 0.1 and no more.
        steps = (last - first) / step if code == FLOAT64 else <float>(last - first) / <float>step
        out = new_range(wide, first, last, step, ceil(steps))
        for i in range(out.count):
            (<double*>out.data)[i] = first + i * step
        return ensure_dtype(out, code)


cdef class OneHot(Kernel):
    cdef Py_ssize_t axis

    def __cinit__(self, axis):
        self.axis = axis

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor indices = ensure_dtype(<Tensor>args[0], INT64)
        cdef int code = (<Tensor>args[2]).code
        cdef Tensor on = scalar(args[2], code, "on_value"), off = scalar(args[3], code, "off_value")
        cdef Py_ssize_t[MAX_RANK + 1] dims, strides
        cdef Py_ssize_t i, place, size = itemsize(code), depth = read_scalar(<Tensor>args[1], "depth")
        cdef int axis = checked_axis(self.axis, indices.rank + 1)
        if depth < 0:
            raise InvalidArgumentError(f"The depth cannot be negative: {depth}")
        for i in range(indices.rank + 1):
            dims[i], strides[i] = depth if i == axis else indices.dims[i - (i > axis)], 0
        cdef Tensor out = gather_strided(code, indices.rank + 1, dims, off.data, strides)
        cdef Py_ssize_t inner = product(indices.dims, axis, indices.rank)
        for i in range(indices.count):
            place = index_at(indices, i)
            if 0 <= place < depth:
                memcpy(out.data + ((i // inner * depth + place) * inner + i % inner) * size, on.data, size)
        return out


cdef Tensor true_positions(Tensor mask):
    """The flat positions, as an int64 vector."""
    cdef Py_ssize_t i = 0, count = 0, found = 0
    mask = unshared(mask)
    cdef const char* flags = mask.data
    for i in range(mask.count):
        count += flags[i] != 0
    cdef Tensor out = new_tensor(INT64, 1, &count)
    cdef long long* positions = <long long*>out.data
    for i in range(mask.count):
        if found == count:
            break
        positions[found] = i
        found += flags[i] != 0
    return out


cdef class Where(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        cdef Tensor positions = true_positions(ensure_dtype(x, BOOL))
        cdef Py_ssize_t[2] dims = [positions.count, x.rank]
        cdef Tensor out = new_tensor(INT64, 2, dims)
        cdef Py_ssize_t i, rest
        cdef int axis
        for i in range(positions.count):
            rest = index_at(positions, i)
            for axis in reversed(range(x.rank)):
                (<long long*>out.data)[i * x.rank + axis] = rest % x.dims[axis]
                rest //= x.dims[axis]
        return out


cdef class RepeatIndices(Kernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor repeats = unshared(<Tensor>args[0])
        cdef Py_ssize_t i, times, total = 0, size = read_scalar(<Tensor>args[1], "size")
        cdef bint shared = repeats.count == 1
        if size < 0 or repeats.rank > 1 or not shared and repeats.count != size:
            raise InvalidArgumentError(f"An axis of size {size} needs one repeat count or {size}, not shape "
                                       f"{shape_of(repeats)}")
        for i in range(repeats.count):
            times = index_at(repeats, i)
            if times < 0:
                raise InvalidArgumentError(f"A repeat count cannot be negative: {times}")
            if times > (PY_SSIZE_T_MAX - total) // (max(size, 1) if shared else 1):
                raise ResourceExhaustedError(f"Repeating {times} times is too large to fit in memory")
            total += times * size if shared else times
        cdef Tensor out = new_tensor(INT64, 1, &total)
        cdef long long* positions = <long long*>out.data
        for i in range(size if total else 0):
            for _ in range(index_at(repeats, 0 if shared else i)):
                positions[0] = i
                positions += 1
        return out
