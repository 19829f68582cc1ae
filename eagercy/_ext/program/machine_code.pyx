"""Calls compiled code as a step of a program, and gives it the few services that it needs."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.ref cimport PyObject
from cpython.time cimport monotonic
from libc.stdint cimport INT64_MAX, int64_t
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy, memset

from eagercy._ext.dispatch.thread cimport poll_cancellation
from eagercy._ext.kernels.native cimport MAX_RANK, lib
from eagercy._ext.program.interpreter cimport Action
from eagercy._ext.value.dtype cimport DType
from eagercy._ext.value.memory cimport Buffer, new_buffer, release_buffer
from eagercy._ext.value.storage cimport new_tensor
from eagercy._ext.value.tensor cimport UNKNOWN, Tensor, byte_count, stand_in

cdef double POLL_SECONDS = 0.05  # Taking the GIL may mean a wait of 5 ms.

# An input, an output, or memory that grows. `rows` is the size of the first axis, or how many rows there is room for.
ctypedef struct Slot:
    char* data
    int64_t rows

ctypedef struct Run:
    double polled
    PyObject* errors  # A list, borrowed.

# It returns 0 if it gave up.
ctypedef int (*Entry)(Slot* slots, char* arena, Run* run) noexcept nogil


cdef int reserve(Slot* slot, int64_t rows, int64_t row_bytes) noexcept nogil:
    """Make room for at least `rows`, and keep the contents. Return 0 if there is no memory."""
    rows = max(rows, 2 * slot.rows, 16)
    if rows > INT64_MAX // 4 // max(row_bytes, 1):
        return 0
    cdef char* data = <char*>realloc(slot.data, rows * row_bytes + 1)
    if data == NULL:
        return 0
    slot.data, slot.rows = data, rows
    return 1


cdef int poll(Run* run) noexcept nogil:
    """Now and then, answer signals and cancellation. Return 0 if either raised."""
    cdef double now = monotonic()
    if run.polled == 0:
        run.polled = now
    if now - run.polled < POLL_SECONDS:
        return 1
    run.polled = now
    with gil:
        try:
            PyErr_CheckSignals()
            poll_cancellation()
        except BaseException as error:
            (<list>run.errors).append(error)
            return 0
        with nogil:  # Code that holds the GIL lets other threads run here.
            pass
    return 1


cdef int reduce(int kind, int dtype, const void* source, void* target, Py_ssize_t outer, Py_ssize_t count,
                Py_ssize_t inner) noexcept nogil:
    """Return 0 if there is no memory."""
    return lib.reduce(kind, dtype, source, target, outer, count, inner) == 0


cdef void call_loop(const InnerLoop* loop, char* a, char* b, char* c, char* d) noexcept nogil:
    """LLVM compiles a call of this several times sooner than the stores that it does."""
    cdef char* operands[4]
    operands[:] = [a, b, c, d]
    loop.function(operands, &loop.count, loop.steps, loop.data)


def address_of(str service):
    """Return where a C function that compiled code may call is."""
    return {
        "reserve": <size_t>reserve, "poll": <size_t>poll, "reduce": <size_t>reduce, "cast": <size_t>lib.cast,
        "gemm": <size_t>lib.gemm, "loop": <size_t>call_loop,
    }[service]


def dtype_code(DType dtype not None):
    """Return the number by which our C functions know a dtype."""
    return dtype.code


cdef bint fits(Tensor tensor, Tensor like) noexcept:
    cdef int axis
    if tensor.proxy != NULL or tensor.code != like.code or tensor.rank != like.rank:
        return False
    for axis in range(like.rank):
        if tensor.dims[axis] != like.dims[axis] and (axis or like.dims[0] != UNKNOWN):
            return False
    return True


@cython.final
cdef class MachineCode(Action):
    """Runs the function at `address`, which `owner` keeps alive. `inputs` and `outputs` are tensors of their shapes.

    Its slots are the inputs, the outputs, and then `growing` more. It fills each output of known shape, and points the
    slot of any other at the rows. It has no effects, so where it gives up `fallback` gives the result or the error.
    """

    cdef Entry entry
    cdef object owner
    cdef list inputs, outputs
    cdef Action fallback
    cdef Py_ssize_t arena_bytes, growing
    cdef bint releases_gil

    def __cinit__(self, size_t address, owner, inputs, outputs, Action fallback not None, Py_ssize_t arena_bytes,
                  Py_ssize_t growing, bint releases_gil):
        self.entry, self.owner, self.fallback = <Entry>address, owner, fallback
        self.inputs = [stand_in(like, "An input") for like in inputs]
        self.outputs = [stand_in(like, "An output") for like in outputs]
        self.arena_bytes, self.growing, self.releases_gil = arena_bytes, growing, releases_gil

    cdef list run(self, PyObject** args, Py_ssize_t n):
        cdef Py_ssize_t i
        if n != len(self.inputs):
            return self.fallback.run(args, n)
        for i in range(n):
            if not fits(<Tensor>args[i], <Tensor>self.inputs[i]):
                return self.fallback.run(args, n)
        cdef Py_ssize_t operands = n + len(self.outputs), count = operands + self.growing
        cdef Buffer* arena = new_buffer(self.arena_bytes + count * sizeof(Slot))
        cdef Slot* slots = <Slot*>(arena.data + self.arena_bytes)
        memset(slots, 0, count * sizeof(Slot))
        try:
            outputs = self.call(args, n, slots, arena.data)
        finally:
            for i in range(operands, count):
                free(slots[i].data)
            release_buffer(arena)
        return self.fallback.run(args, n) if outputs is None else outputs

    cdef list call(self, PyObject** args, Py_ssize_t n, Slot* slots, char* arena):
        cdef Py_ssize_t dims[MAX_RANK]
        cdef list outputs = [None] * len(self.outputs), errors = []
        cdef Run run = Run(0, <PyObject*>errors)
        cdef Tensor like, tensor
        cdef Py_ssize_t i
        cdef int done
        for i in range(n):
            slots[i] = Slot((<Tensor>args[i]).data, (<Tensor>args[i]).dims[0] if (<Tensor>args[i]).rank else 0)
        for i, like in enumerate(self.outputs):
            if like.count != UNKNOWN:
                outputs[i] = tensor = new_tensor(like.code, like.rank, like.dims)
                slots[n + i].data = tensor.data
        if self.releases_gil:
            with nogil:
                done = self.entry(slots, arena, &run)
        else:
            done = self.entry(slots, arena, &run)
        if errors:
            raise errors.pop()
        if not done:
            return None
        for i, like in enumerate(self.outputs):
            if like.count == UNKNOWN:
                memcpy(dims, like.dims, like.rank * sizeof(Py_ssize_t))
                dims[0] = slots[n + i].rows
                outputs[i] = tensor = new_tensor(like.code, like.rank, dims)
                if tensor.count:
                    memcpy(tensor.data, slots[n + i].data, byte_count(tensor))
        return outputs
