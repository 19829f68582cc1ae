"""Kernels that run along one axis and keep every partial result."""

from cpython.ref cimport PyObject
from libc.stdint cimport uint64_t

from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.ops.common cimport ensure_dtype, run_in_float32
from eagercy._ext.ops.reduce cimport single_axis, widened
from eagercy._ext.value.dtype cimport COMPLEX128, COMPLEX64, FLOAT32, FLOAT64, is_half
from eagercy._ext.value.storage cimport new_tensor
from eagercy._ext.value.strides cimport NOGIL_COUNT, product
from eagercy._ext.value.tensor cimport Tensor, same_shape, shape_of

from eagercy.errors import InvalidArgumentError

# Integers of every width wrap to the same low bits as these do.
ctypedef fused number:
    uint64_t
    float
    double
    float complex
    double complex

cdef enum:
    STRIP = 512  # Columns whose running sums are kept at once.

cdef enum Step:
    ADD, MULTIPLY, RECUR

cdef dict STEPS = {"Cumsum": ADD, "Cumprod": MULTIPLY, "LinearRecurrence": RECUR}

ctypedef struct Job:
    Step step
    bint exclusive, reverse
    Py_ssize_t outer, count, inner
    char* x
    char* terms


cdef inline number advance(Step step, number state, const number* x, const number* terms, Py_ssize_t i) noexcept nogil:
    if step == ADD:
        return state + x[i]
    if step == MULTIPLY:
        return state * x[i]
    return terms[i] if state == 0 or x[i] == 0 else state * x[i] + terms[i]


cdef void scan(const Job* job, number* out) noexcept nogil:
    cdef const number* x = <number*>job.x
    cdef const number* terms = <number*>job.terms
    cdef Py_ssize_t block, i, j, at, inner = job.inner, stride = -inner if job.reverse else inner
    cdef Py_ssize_t lag = stride if job.exclusive else 0
    cdef Step step = job.step
    cdef number state
    for block in range(job.outer):
        at = (block * job.count + (job.count - 1 if job.reverse else 0)) * inner
        for j in range(at, at + inner):
            out[j] = <number>(step == MULTIPLY) if job.exclusive else x[j]
        if inner == 1:
            state = out[at]
            for _ in range(1, job.count):
                at += stride
                state = advance(step, state, x, terms, at - lag)
                out[at] = state
            continue
        for i in range(1, job.count):
            for j in range(at + i * stride, at + i * stride + inner):
                out[j] = advance(step, out[j - stride], x, terms, j - lag)


cdef void sum_singles(const Job* job, Py_ssize_t inner, float* out) noexcept nogil:
    """Keep the running sums in double, since in single precision a long one drifts, and in the end stalls."""
    cdef const float* x = <float*>job.x
    cdef double totals[STRIP]
    cdef double total
    cdef Py_ssize_t block, strip, j, at, width, stride = -inner if job.reverse else inner
    cdef Py_ssize_t lag = stride if job.exclusive else 0
    for block in range(job.outer):
        for strip in range((inner + STRIP - 1) // STRIP):
            at = (block * job.count + (job.count - 1 if job.reverse else 0)) * inner + strip * STRIP
            width = min(<Py_ssize_t>STRIP, inner - strip * STRIP)
            for j in range(width):
                totals[j] = out[at + j] = 0 if job.exclusive else x[at + j]
            total = totals[0]
            for _ in range(1, job.count if width == 1 else 0):
                at += stride
                total += x[at - lag]
                out[at] = <float>total
            for _ in range(1, job.count if width > 1 else 0):
                at += stride
                for j in range(width):
                    totals[j] += x[at - lag + j]
                    out[at + j] = <float>totals[j]


cdef void scan_as(int code, const Job* job, char* out) noexcept nogil:
    if job.step == ADD and (code == FLOAT32 or code == COMPLEX64):
        sum_singles(job, job.inner if code == FLOAT32 else 2 * job.inner, <float*>out)
    elif code == FLOAT32:
        scan(job, <float*>out)
    elif code == FLOAT64:
        scan(job, <double*>out)
    elif code == COMPLEX64:
        scan(job, <float complex*>out)
    elif code == COMPLEX128:
        scan(job, <double complex*>out)
    else:
        scan(job, <uint64_t*>out)


cdef class Scan(Kernel):
    """The op's name says what a step does. The axis is the last input."""

    cdef bint exclusive, reverse

    def __cinit__(self, reverse, exclusive=True):
        self.exclusive, self.reverse = exclusive, reverse

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0], terms = <Tensor>args[n - 2]
        cdef int code = x.code
        if is_half(code):
            return run_in_float32(self, op, args, n)
        cdef int axis = single_axis(<Tensor>args[n - 1], x.rank)
        if not same_shape(x, terms):
            raise InvalidArgumentError(f"The shapes {shape_of(x)} and {shape_of(terms)} must be equal")
        x = widened(x)
        cdef Tensor out = new_tensor(x.code, x.rank, x.dims)
        cdef Job job = Job(STEPS[op._definition.name], self.exclusive, self.reverse, product(x.dims, 0, axis),
                           x.dims[axis], product(x.dims, axis + 1, x.rank), x.data, terms.data)
        if x.count >= NOGIL_COUNT:
            with nogil:
                scan_as(x.code, &job, out.data)
        elif x.count:
            scan_as(x.code, &job, out.data)
        return ensure_dtype(out, code)
