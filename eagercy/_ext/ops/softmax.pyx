"""Kernels along the last axis: softmax, logsumexp and cross entropy."""

from cpython.pystate cimport PyThreadState
from cpython.ref cimport PyObject
from cython cimport floating
from libc.math cimport INFINITY

from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.kernels.native cimport MAX_RANK, lib
from eagercy._ext.ops.common cimport ensure_dtype, run_in_float32
from eagercy._ext.ops.indices cimport unshared
from eagercy._ext.ops.reduce cimport axis_mask, reduced_dims, to_rows
from eagercy._ext.value.dtype cimport FLOAT32, INT64, is_half
from eagercy._ext.value.storage cimport new_tensor
from eagercy._ext.value.strides cimport NOGIL_COUNT, product
from eagercy._ext.value.tensor cimport Tensor, same_shape, shape_of

from eagercy.errors import InvalidArgumentError, _BadIndexError

cdef extern from "Python.h" nogil:
    PyThreadState* PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState* state)

cdef enum Job:
    SOFTMAX, LOG_SOFTMAX, WEIGHTS, SOFTMAX_GRAD, LOGSUMEXP, DENSE_LOSS, DENSE_SLOPE, SPARSE_LOSS, SPARSE_SLOPE

cdef dict JOBS = {
    "Softmax": SOFTMAX, "LogSoftmax": LOG_SOFTMAX, "LogSumExpGrad": WEIGHTS, "SoftmaxGrad": SOFTMAX_GRAD,
    "SoftmaxCrossEntropy": DENSE_LOSS, "SoftmaxCrossEntropyGrad": DENSE_SLOPE,
    "SparseSoftmaxCrossEntropy": SPARSE_LOSS, "SparseSoftmaxCrossEntropyGrad": SPARSE_SLOPE,
}


cdef void fix_infinite_rows(const floating* x, floating* out, Py_ssize_t rows, Py_ssize_t n) noexcept nogil:
    """Give a row of -inf no weight, and share the weight among entries of +inf. Rows with NaN stay NaN."""
    cdef Py_ssize_t row, i, infinities, nans
    for row in range(rows if n else 0):
        if out[row * n] == out[row * n]:
            continue
        infinities = nans = 0
        for i in range(row * n, row * n + n):
            infinities += x[i] == INFINITY
            nans += x[i] != x[i]
        if not nans:
            for i in range(row * n, row * n + n):
                out[i] = 1.0 / infinities if x[i] == INFINITY else 0


cdef void run_rows(Job job, Tensor x, const char* other, char* out, char* per_row) noexcept:
    cdef Py_ssize_t n = x.dims[x.rank - 1], rows = product(x.dims, 0, x.rank - 1)
    cdef PyThreadState* released = PyEval_SaveThread() if x.count >= NOGIL_COUNT else NULL
    if job == SOFTMAX or job == WEIGHTS:
        lib.softmax(x.code, x.data, out, rows, n)
    elif job == LOG_SOFTMAX:
        lib.log_softmax(x.code, x.data, out, rows, n)
    elif job == SOFTMAX_GRAD:
        lib.softmax_grad(x.code, x.data, other, out, rows, n)
    elif job == LOGSUMEXP:
        lib.logsumexp(x.code, x.data, per_row, rows, n)
    elif job == DENSE_LOSS or job == DENSE_SLOPE:
        lib.cross_entropy(x.code, x.data, other, per_row, out, rows, n)
    else:
        lib.sparse_cross_entropy(x.code, x.data, other, per_row, out, rows, n)
    if job == WEIGHTS and x.code == FLOAT32:
        fix_infinite_rows(<float*>x.data, <float*>out, rows, n)
    elif job == WEIGHTS:
        fix_infinite_rows(<double*>x.data, <double*>out, rows, n)
    if released != NULL:
        PyEval_RestoreThread(released)


cdef Tensor checked_labels(Tensor logits, Tensor labels):
    """One int64 class for each row."""
    cdef Py_ssize_t i, label, classes = logits.dims[logits.rank - 1]
    cdef bint fits = labels.rank == logits.rank - 1
    for i in range(labels.rank if fits else 0):
        fits = fits and labels.dims[i] == logits.dims[i]
    if not fits:
        raise InvalidArgumentError(f"The labels have shape {shape_of(labels)}, but must have the shape of the logits, "
                                   f"{shape_of(logits)}, without its last axis")
    labels = unshared(ensure_dtype(labels, INT64))
    for i in range(labels.count):
        label = (<long long*>labels.data)[i]
        if not 0 <= label < classes:
            raise _BadIndexError(f"The label {label}, of row {i}, is outside the range [0, {classes})")
    return labels


cdef class Rows(Kernel):
    """The op's name says what it computes of each row."""

    cdef int job

    def __cinit__(self):
        self.job = -1

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0], other = <Tensor>args[n - 1], out = None, per_row = None
        if is_half(x.code):
            return run_in_float32(self, op, args, n)
        if x.rank == 0:
            raise InvalidArgumentError("The logits must have at least one axis, not shape ()")
        if self.job < 0:
            self.job = JOBS[op._definition.name]
        cdef Job job = <Job>self.job
        if job >= SPARSE_LOSS:
            other = checked_labels(x, other)
        elif not same_shape(x, other):
            raise InvalidArgumentError(f"The shapes {shape_of(x)} and {shape_of(other)} must be equal")
        if job == DENSE_LOSS or job == SPARSE_LOSS:
            per_row = new_tensor(x.code, x.rank - 1, x.dims)
        else:
            out = new_tensor(x.code, x.rank, x.dims)
        run_rows(job, x, other.data, NULL if out is None else out.data, NULL if per_row is None else per_row.data)
        return per_row if out is None else out


cdef class LogSumExp(Kernel):
    cdef bint keep_dims

    def __cinit__(self, keep_dims):
        self.keep_dims = keep_dims

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0]
        cdef Py_ssize_t dims[MAX_RANK]
        if is_half(x.code):
            return run_in_float32(self, op, args, n)
        cdef long long mask = axis_mask(args[1] if n > 1 else NULL, x.rank)
        cdef int rank = reduced_dims(x, mask, self.keep_dims, dims)
        cdef Tensor out = new_tensor(x.code, rank, dims)
        run_rows(LOGSUMEXP, to_rows(x, mask), NULL, NULL, out.data)
        return out
