"""The C loops that machine code calls by address. None of them needs the GIL.

Where a call has many constant arguments, they come in one table: LLVM compiles that several times sooner.
"""

from eagercy._ext.dispatch.elementwise cimport find_ufunc_loop
from eagercy._ext.kernels.finite cimport has_finite_factors
from eagercy._ext.kernels.native cimport MAX_OPERANDS, MAX_RANK, Loop, lib
from eagercy._ext.value.dtype cimport FLOAT32, DType

cdef extern from "<fenv.h>" nogil:
    int FE_INVALID
    int feclearexcept(int flags)
    int fetestexcept(int flags)

ctypedef struct BroadcastLoop:
    Loop function
    void* data
    Py_ssize_t inputs, rank
    Py_ssize_t itemsizes[4]
    Py_ssize_t shape[MAX_RANK]
    Py_ssize_t strides[3 * MAX_RANK]

# The loop of one of NumPy's generalized ufuncs.
ctypedef struct CoreLoop:
    Loop function
    void* data
    Py_ssize_t dtype
    Py_ssize_t sizes[4]
    Py_ssize_t steps[12]

STRIDES_PER_OPERAND = MAX_RANK


cdef void call_loop(const InnerLoop* loop, char* a, char* b, char* c, char* d) noexcept nogil:
    cdef char* operands[4]
    operands[:] = [a, b, c, d]
    loop.function(operands, &loop.count, loop.steps, loop.data)


cdef void broadcast(const BroadcastLoop* loop, char* a, char* b, char* c, char* d) noexcept nogil:
    cdef char* operands[4]
    operands[:] = [a, b, c, d]
    lib.map(loop.function, loop.data, True, loop.inputs, 1, operands, loop.itemsizes, loop.rank, loop.shape,
            loop.strides)


cdef int lapack(const CoreLoop* loop, char* a, char* b, char* c, char* d) noexcept nogil:
    """Return 0 if the loop failed, which it reports by a floating-point flag."""
    cdef char* operands[4]
    operands[:] = [a, b, c, d]
    if fetestexcept(FE_INVALID):
        feclearexcept(FE_INVALID)
    loop.function(operands, loop.sizes, loop.steps, loop.data)
    return not fetestexcept(FE_INVALID)


cdef void matmul(const CoreLoop* loop, char* a, char* b, char* c) noexcept nogil:
    """One product, by our own kernel or else by BLAS."""
    cdef char* operands[3]
    if not lib.gemm(loop.dtype, loop.sizes[1], loop.sizes[3], loop.sizes[2], a, loop.steps[3], loop.steps[4], b,
                    loop.steps[5], loop.steps[6], c):
        operands[:] = [a, b, c]
        loop.function(operands, loop.sizes, loop.steps, loop.data)


cdef int finite_matmul(const CoreLoop* loop, char* a, char* b, char* c) noexcept nogil:
    """The same for floats. Return 0 if a factor may hold an inf or a NaN."""
    matmul(loop, a, b, c)
    if loop.dtype == FLOAT32:
        return has_finite_factors(<float*>c, loop.sizes[1], loop.sizes[3])
    return has_finite_factors(<double*>c, loop.sizes[1], loop.sizes[3])


cdef int reduce(int kind, int dtype, const void* source, void* target, Py_ssize_t outer, Py_ssize_t count,
                Py_ssize_t inner) noexcept nogil:
    """Return 0 if there is no memory."""
    return lib.reduce(kind, dtype, source, target, outer, count, inner) == 0


def address_of(str service):
    """Return where a function of this module or of `kernels.h` is."""
    return {
        "loop": <size_t>call_loop, "broadcast": <size_t>broadcast, "lapack": <size_t>lapack, "matmul": <size_t>matmul,
        "finite_matmul": <size_t>finite_matmul, "reduce": <size_t>reduce, "arg_reduce": <size_t>lib.arg_reduce,
        "cast": <size_t>lib.cast, "copy": <size_t>lib.copy,
        "softmax": <size_t>lib.softmax, "log_softmax": <size_t>lib.log_softmax,
        "logsumexp": <size_t>lib.logsumexp, "softmax_grad": <size_t>lib.softmax_grad,
        "cross_entropy": <size_t>lib.cross_entropy, "sparse_cross_entropy": <size_t>lib.sparse_cross_entropy,
    }[service]


def ufunc_loop(ufunc, DType dtype not None):
    """Return where the function and the data of a ufunc's loop are, for inputs of one dtype; or None."""
    cdef int codes[MAX_OPERANDS]
    cdef int outputs[MAX_OPERANDS]
    cdef Loop function
    cdef void* data
    for i in range(MAX_OPERANDS):
        codes[i] = dtype.code
    return (<size_t>function, <size_t>data) if find_ufunc_loop(ufunc, codes, &function, &data, outputs) else None


def dtype_code(DType dtype not None):
    """Return the number by which our C functions know a dtype."""
    return dtype.code
