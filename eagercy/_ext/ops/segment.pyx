"""Kernels that reduce the slices that share a segment id, and their transpose. A negative id drops its slice."""

from cpython.ref cimport PyObject
from cython cimport floating
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.kernels.native cimport EC_MAX, EC_MEAN, EC_MIN, EC_SUM, MAX_RANK
from eagercy._ext.ops.common cimport ensure_dtype, index_at
from eagercy._ext.ops.reduce cimport widened
from eagercy._ext.value.convert cimport EXACT, from_data
from eagercy._ext.value.dtype cimport COMPLEX128, COMPLEX64, FLOAT32, FLOAT64, INT64, dtype_of, itemsize, real_code
from eagercy._ext.value.storage cimport new_zeros
from eagercy._ext.value.strides cimport NOGIL_COUNT, product
from eagercy._ext.value.tensor cimport Tensor, array_view, shape_of

from eagercy.errors import InvalidArgumentError, _BadIndexError

cdef enum:
    LONG = 255  # The most terms of a sum in single precision.

# Narrower types are widened to these, and a complex number is two reals.
ctypedef fused number:
    int64_t
    uint64_t
    float
    double

ctypedef struct Job:
    int reduction
    Py_ssize_t slices, segments, width
    const int64_t* ids
    int64_t* counts
    const char* data


cdef dict KINDS = {
    f"{prefix}Segment{name}": reduction
    for prefix in ("", "Unsorted")
    for name, reduction in [("Sum", EC_SUM), ("Mean", EC_MEAN), ("Max", EC_MAX), ("Min", EC_MIN)]
}


cdef int check_ids(Tensor ids, Py_ssize_t segments) except -1:
    cdef Py_ssize_t i
    for i in range(ids.count):
        if index_at(ids, i) >= segments:
            raise _BadIndexError(f"The segment id {index_at(ids, i)}, at position {i}, is not below {segments}")
    return 0


cdef Tensor count_members(Tensor ids, Py_ssize_t segments):
    """How many of the ids name each segment."""
    cdef Tensor counts = new_zeros(INT64, 1, &segments)
    cdef Py_ssize_t i, segment
    for i in range(ids.count):
        segment = index_at(ids, i)
        if 0 <= segment < segments:
            (<int64_t*>counts.data)[segment] += 1
    return counts


cdef int64_t longest(Tensor ids, Py_ssize_t segments) except -1:
    cdef Tensor counts = count_members(ids, segments)
    cdef int64_t most = 0
    cdef Py_ssize_t i
    for i in range(segments):
        most = max(most, (<int64_t*>counts.data)[i])
    return most


cdef Py_ssize_t sorted_count(Tensor ids) except -1:
    """The number of segments that sorted ids imply."""
    cdef Py_ssize_t i, last = 0
    if ids.rank != 1:
        raise InvalidArgumentError(f"The segment ids must be a vector, not of shape {shape_of(ids)}")
    for i in range(ids.count):
        if not last <= index_at(ids, i) < 1LL << 62:
            raise InvalidArgumentError(f"The segment ids must be sorted and lie in [0, 2**62), but position {i} has "
                                       f"{index_at(ids, i)}")
        last = index_at(ids, i)
    return last + 1 if ids.count else 0


cdef void sum_singles(const Job* job, double* out) noexcept nogil:
    """Add single precision into double, as `reduce_segments` would."""
    cdef Py_ssize_t i, j, segment, width = job.width
    for i in range(job.slices):
        segment = job.ids[i]
        if 0 <= segment < job.segments:
            for j in range(width):
                out[segment * width + j] += (<const float*>job.data)[i * width + j]
            job.counts[segment] += 1
    divide_by_counts(job, out)


cdef inline void divide_by_counts(const Job* job, number* out) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(job.segments if job.reduction == EC_MEAN else 0):
        for j in range(i * job.width, (i + 1) * job.width if job.counts[i] > 1 else 0):
            out[j] = out[j] / <number>job.counts[i]


cdef void reduce_segments(const Job* job, number* out) noexcept nogil:
    """Reduce into zeros. `counts` starts as zeros too, and ends with the size of each segment."""
    cdef Py_ssize_t i, j, segment, width = job.width
    cdef const number* row
    cdef number* total
    for i in range(job.slices):
        # The ids were checked, but their memory may be shared with a library that can change it meanwhile.
        segment = job.ids[i]
        if not 0 <= segment < job.segments:
            continue
        row, total = <const number*>job.data + i * width, out + segment * width
        if job.reduction <= EC_MEAN:
            for j in range(width):
                if number is int64_t:
                    total[j] = <int64_t>(<uint64_t>total[j] + <uint64_t>row[j])
                else:
                    total[j] += row[j]
        elif not job.counts[segment]:
            memcpy(total, row, width * sizeof(number))
        elif job.reduction == EC_MAX:
            for j in range(width):
                total[j] = row[j] if row[j] > total[j] or row[j] != row[j] else total[j]
        else:
            for j in range(width):
                total[j] = row[j] if row[j] < total[j] or row[j] != row[j] else total[j]
        job.counts[segment] += 1
    divide_by_counts(job, out)


cdef void reduce_segments_as(int code, int out_code, const Job* job, char* out) noexcept nogil:
    if code != out_code:
        sum_singles(job, <double*>out)
    elif real_code(code) == FLOAT32:
        reduce_segments(job, <float*>out)
    elif real_code(code) == FLOAT64:
        reduce_segments(job, <double*>out)
    elif code == INT64:
        reduce_segments(job, <int64_t*>out)
    else:
        reduce_segments(job, <uint64_t*>out)


cdef inline Py_ssize_t real_count(int code) noexcept:
    return 2 if code == COMPLEX64 or code == COMPLEX128 else 1


cdef int accumulator_code(int reduction, int code, Tensor ids, Py_ssize_t segments) except -1:
    """In single precision a long sum drifts, and that of a mean can overflow."""
    if real_code(code) != FLOAT32 or reduction > EC_MEAN:
        return code
    if reduction == EC_SUM and (ids.count <= LONG or longest(ids, segments) <= LONG):
        return code
    return FLOAT64 if code == FLOAT32 else COMPLEX128


cdef class SegmentReduce(Kernel):
    """The op's name says how it reduces. Without the third input, their number, the segments must be sorted."""

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = widened(<Tensor>args[0]), ids = <Tensor>args[1], empty
        cdef Py_ssize_t dims[MAX_RANK + 1]
        cdef Py_ssize_t i, j, size
        cdef int code = (<Tensor>args[0]).code, reduction = KINDS[op._definition.name]
        cdef bint fits = ids.rank <= x.rank
        for i in range(ids.rank if fits else 0):
            fits = fits and ids.dims[i] == x.dims[i]
        if not fits:
            raise InvalidArgumentError(f"The data's shape {shape_of(x)} must start with that of the segment ids, "
                                       f"{shape_of(ids)}")
        if n > 2 and ((<Tensor>args[2]).rank or index_at(<Tensor>args[2], 0) < 0):
            raise InvalidArgumentError("num_segments must be a scalar that is not negative, not "
                                       f"{array_view(<Tensor>args[2])}")
        dims[0] = index_at(<Tensor>args[2], 0) if n > 2 else sorted_count(ids)
        for i in range(ids.rank, x.rank):
            dims[i - ids.rank + 1] = x.dims[i]
        ids = ensure_dtype(ids, INT64)
        check_ids(ids, dims[0])
        cdef Tensor out = new_zeros(accumulator_code(reduction, x.code, ids, dims[0]), x.rank - ids.rank + 1, dims)
        cdef Tensor counts = new_zeros(INT64, 1, dims)
        cdef Py_ssize_t width = product(x.dims, ids.rank, x.rank)
        cdef Job job = Job(reduction, ids.count, dims[0], width * real_count(code), <int64_t*>ids.data,
                           <int64_t*>counts.data, x.data)
        if x.count >= NOGIL_COUNT:
            with nogil:
                reduce_segments_as(x.code, out.code, &job, out.data)
        else:
            reduce_segments_as(x.code, out.code, &job, out.data)
        out = ensure_dtype(out, code)
        if n > 2 and reduction >= EC_MAX:
            size = itemsize(code)
            empty = from_data(dtype_of(code).min if reduction == EC_MAX else dtype_of(code).max, code, EXACT)
            for i in range(dims[0]):
                for j in range(0 if job.counts[i] else width):
                    memcpy(out.data + (i * width + j) * size, empty.data, size)
        return out


cdef void divide_row(floating* row, Py_ssize_t width, int64_t count) noexcept:
    cdef Py_ssize_t j
    for j in range(width):
        row[j] /= count


cdef class SegmentSpread(Kernel):
    """The transpose of a segment sum or `mean`: gives each id its segment's slice, or zeros if it is negative."""

    cdef bint mean

    def __cinit__(self, mean):
        self.mean = mean

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = widened(<Tensor>args[0]), ids = <Tensor>args[1]
        cdef Py_ssize_t dims[2 * MAX_RANK]
        cdef Py_ssize_t i, segment
        cdef int code = (<Tensor>args[0]).code
        if x.rank == 0:
            raise InvalidArgumentError("The data must have an axis of segments, not shape ()")
        for i in range(ids.rank + x.rank - 1):
            dims[i] = ids.dims[i] if i < ids.rank else x.dims[i - ids.rank + 1]
        check_ids(ids, x.dims[0])
        cdef Tensor out = new_zeros(x.code, ids.rank + x.rank - 1, dims)
        cdef Tensor counts = count_members(ids, x.dims[0]) if self.mean else None
        cdef Py_ssize_t width = product(x.dims, 1, x.rank), size = width * itemsize(x.code)
        for i in range(ids.count):
            segment = index_at(ids, i)
            if not 0 <= segment < x.dims[0]:
                continue
            memcpy(out.data + i * size, x.data + segment * size, size)
            if self.mean and real_code(x.code) == FLOAT32:
                divide_row(<float*>(out.data + i * size), width * real_count(code), (<int64_t*>counts.data)[segment])
            elif self.mean:
                divide_row(<double*>(out.data + i * size), width * real_count(code), (<int64_t*>counts.data)[segment])
        return ensure_dtype(out, code)
