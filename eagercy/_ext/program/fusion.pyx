"""Operator fusion: a sequence of ops as calls of their inner loops, with no tensors for the intermediate values.

A `Block` is for small ops of known shapes, and a `Fused` chain for large elementwise ones. Each has a `fallback` that
runs the same ops one by one, for inputs that it cannot take, so that those get their usual results and errors.
"""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from eagercy._ext.dispatch.elementwise cimport Elementwise, TypedLoop
from eagercy._ext.dispatch.opdef cimport Op
from eagercy._ext.kernels.finite cimport has_finite_factors
from eagercy._ext.kernels.native cimport MAX_RANK, lib
from eagercy._ext.program.interpreter cimport Action
from eagercy._ext.value.dtype cimport FLOAT32, INT_KIND, STRING, DType, dtype_of, itemsize, kind
from eagercy._ext.value.memory cimport Buffer, new_buffer, release_buffer
from eagercy._ext.value.storage cimport new_tensor, new_zeros
from eagercy._ext.value.tensor cimport Tensor, byte_count, same_shape

cdef extern from * nogil:
    """
    #ifdef __GNUC__
    #define ec_prefetch(address) __builtin_prefetch(address, 0, 2)
    #else
    #define ec_prefetch(address) (void)(address)
    #endif
    """
    void prefetch "ec_prefetch" (const char* address)

cdef enum:
    KERNEL_OPERANDS = 32
    SLOTS = 64
    SCRATCH_BYTES = 1 << 16
    CHUNK = 1024  # Elements. The buffers of a chain then stay in the first-level cache.
    PREFETCH_FROM = 1 << 20  # Elements. From this size the operands are unlikely to be in the cache.
    SHORTEST_SPAN = 64  # Elements. Moving to the next block of an input costs about as much as copying these.
    GRAIN = 1 << 15
    NOGIL_COUNT = 1 << 14
    PARALLEL_WORK = 1 << 19  # Elements times ops.

# Where element i of the broadcast shape is in an input: at i // repeat % period, in block i // span % blocks.
ctypedef struct Layout:
    char* data
    Py_ssize_t size, repeat, period, span, blocks
    bint direct  # It is read or written in place, and not through a scratch buffer.

ctypedef struct Job:
    const LoopCall* calls
    Py_ssize_t length, chunk, scratch_bytes, count  # `scratch_bytes` is the size of one scratch buffer.
    int inputs, outputs, slots
    bint out_of_memory
    Layout layouts[SLOTS]

MAX_FUSED_OPS, MAX_FUSED_INPUTS, MAX_KERNEL_OPERANDS = 32, 24, KERNEL_OPERANDS


cdef TypedLoop* loop_of(Op op, int code) except? NULL:
    if type(op.kernel) is not Elementwise or op._definition._foreign or code == STRING:
        return NULL
    cdef Elementwise kernel = <Elementwise>op.kernel
    cdef TypedLoop* loop = kernel.loop_for(code)
    cdef bint can_fail = kernel.guard and kind(code) == INT_KIND
    return NULL if loop.function == NULL or can_fail else loop


def loop_output(Op op not None, DType dtype not None):
    """Return the output dtype if the op is one inner loop, which cannot fail, on a last input of `dtype`; else None."""
    cdef TypedLoop* loop = loop_of(op, dtype.code)
    return None if loop == NULL else dtype_of(loop.output)


def loop_addresses(Op op not None, DType dtype not None):
    """Return where the function and the data of such a loop are. They last as long as the op."""
    cdef TypedLoop* loop = loop_of(op, dtype.code)
    if loop == NULL:
        raise ValueError(f"{op} is not one inner loop")
    return <size_t>loop.function, <size_t>loop.data


def has_small_matmul(DType dtype not None, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t depth):
    """Return whether our own kernel takes a matrix product of these sizes."""
    cdef Py_ssize_t[3] dims = [max(rows, depth), max(columns, depth), 2]
    cdef Tensor space = new_zeros(dtype.code, 3, dims)
    cdef Py_ssize_t size = itemsize(dtype.code)
    return lib.gemm(dtype.code, rows, columns, depth, space.data, depth * size, size, space.data, columns * size, size,
                    space.data + dims[0] * dims[1] * size) != 0


@cython.final
cdef class KernelCall:
    """A pure op that has no inner loop, inside a block. Each operand is `(slot, offset, tensor of its shape)`."""

    cdef Op op
    cdef list shapes
    cdef Py_ssize_t inputs, outputs
    cdef Py_ssize_t slots[KERNEL_OPERANDS]
    cdef Py_ssize_t offsets[KERNEL_OPERANDS]

    def __cinit__(self, Op op not None, list inputs not None, list outputs not None):
        cdef Py_ssize_t i
        self.op, self.inputs, self.outputs, self.shapes = op, len(inputs), len(outputs), []
        if self.inputs + self.outputs > KERNEL_OPERANDS:
            raise ValueError("The op has too many operands")
        for i, (slot, offset, like) in enumerate(inputs + outputs):
            self.slots[i], self.offsets[i] = slot, offset
            self.shapes.append(<Tensor?>like)

    cdef bint run(self, char** bases, PyObject** tensors) noexcept:
        try:
            return self.copy_through(bases, tensors)
        except Exception:
            return False

    cdef bint copy_through(self, char** bases, PyObject** tensors) except -1:
        cdef list inputs = [None] * self.inputs
        cdef Tensor like, tensor
        cdef Py_ssize_t i
        for i in range(self.inputs):
            like = <Tensor>self.shapes[i]
            if tensors != NULL and tensors[self.slots[i]] != NULL and same_shape(<Tensor>tensors[self.slots[i]], like):
                tensor = <Tensor>tensors[self.slots[i]]
            else:
                tensor = new_tensor(like.code, like.rank, like.dims)
                memcpy(tensor.data, bases[self.slots[i]] + self.offsets[i], byte_count(tensor))
            inputs[i] = tensor
        result = self.op.kernel.run(self.op, PySequence_Fast_ITEMS(inputs), self.inputs)
        for i in range(self.inputs, self.inputs + self.outputs):
            tensor = <Tensor>result if type(result) is Tensor else <Tensor>result[i - self.inputs]
            if not same_shape(tensor, <Tensor>self.shapes[i]) or tensor.code != (<Tensor>self.shapes[i]).code:
                return False
            memcpy(bases[self.slots[i]] + self.offsets[i], tensor.data, byte_count(tensor))
        return True


cdef class LoopSequence(Action):
    """Each call is given as `(operation, source dtype, target dtype, sizes, locations, strides)`.

    `operation` is an elementwise op, "cast", "matmul" or a KernelCall. "finite" declines an output that holds an inf
    or a NaN, and "finite matmul" a product of such operands.
    A location is `(slot, offset)`, and the last is the output's.
    """

    def __cinit__(self, list calls not None, inputs, outputs, Action fallback not None, *_):
        cdef LoopCall* call
        cdef TypedLoop* loop
        cdef Py_ssize_t i, j
        self.definitions, self.fallback = list(calls), fallback
        self.inputs, self.outputs = [<Tensor?>x for x in inputs], [<Tensor?>x for x in outputs]
        self.calls = <LoopCall*>PyMem_Malloc(len(calls) * sizeof(LoopCall))
        if self.calls == NULL:
            raise MemoryError()
        for i, (operation, source, target, sizes, locations, strides) in enumerate(self.definitions):
            if len(locations) > OPERANDS or len(strides) > OPERANDS:
                raise ValueError("A call has too many operands")
            call = &self.calls[i]
            call.source, call.target = (<DType?>source).code, (<DType?>target).code
            call.count, call.rows, call.depth = (*sizes, 0, 0, 0)[:3]
            call.operands = len(locations)
            for j, (slot, offset) in enumerate(locations):
                call.slots[j], call.offsets[j] = slot, offset
            for j, stride in enumerate(strides):
                call.strides[j] = stride
            if type(operation) is Op:
                loop = loop_of(<Op>operation, call.source)
                if loop == NULL:
                    raise ValueError(f"{operation} is not one inner loop")
                call.kind, call.function, call.data = LOOP, loop.function, loop.data
            elif type(operation) is KernelCall:
                call.kind, call.data = KERNEL, <void*>operation
            elif operation in ("matmul", "finite matmul", "finite"):
                call.kind = GEMM if operation == "matmul" else FINITE if operation == "finite" else FINITE_GEMM
            else:
                call.kind = COPY if source is target else CAST
            self.length += 1

    def __dealloc__(self):
        PyMem_Free(self.calls)


cdef inline bint is_host(PyObject* value, PyObject* like) noexcept:
    return type(<object>value) is Tensor and (<Tensor>value).proxy == NULL and (
        (<Tensor>value).code == (<Tensor>like).code
    )


@cython.final
cdef class Block(LoopSequence):
    """Slot 0 is an arena of `arena_bytes`, and the inputs and outputs follow it."""

    def __cinit__(self, calls, inputs, outputs, fallback, Py_ssize_t arena_bytes):
        self.arena_bytes = arena_bytes

    cdef list run(self, PyObject** args, Py_ssize_t n):
        cdef Py_ssize_t i, m = len(self.outputs), table_bytes = (1 + n + m) * sizeof(char*)
        cdef Tensor like
        if n != len(self.inputs):
            return self.fallback.run(args, n)
        for i in range(n):
            like = <Tensor>self.inputs[i]
            if not is_host(args[i], <PyObject*>like) or not same_shape(<Tensor>args[i], like):
                return self.fallback.run(args, n)
        cdef list outputs = [None] * m
        for i in range(m):
            like = <Tensor>self.outputs[i]
            outputs[i] = new_tensor(like.code, like.rank, like.dims)
        cdef Buffer* arena = new_buffer(self.arena_bytes + table_bytes)
        cdef char** bases = <char**>(arena.data + self.arena_bytes)
        bases[0] = arena.data
        for i in range(n):
            bases[1 + i] = (<Tensor>args[i]).data
        for i in range(m):
            bases[1 + n + i] = (<Tensor>outputs[i]).data
        cdef bint done = run_block(self, bases, NULL)
        release_buffer(arena)
        return outputs if done else self.fallback.run(args, n)


cdef bint run_block(Block block, char** bases, PyObject** tensors) noexcept:
    """Return False if an op needs to run through dispatch. `tensors` has, for each slot, its tensor or NULL."""
    cdef const LoopCall* call = block.calls
    cdef const LoopCall* end = call + block.length
    cdef char* pointers[OPERANDS]
    cdef int j
    while call != end:
        for j in range(call.operands):
            pointers[j] = bases[call.slots[j]] + call.offsets[j]
        if call.kind == LOOP:
            call.function(pointers, &call.count, call.strides, call.data)
        elif call.kind == KERNEL:
            if not (<KernelCall>call.data).run(bases, tensors):
                return False
        elif call.kind == CAST or call.kind == COPY:
            convert(call, pointers, call.count)
        elif call.kind != FINITE and not lib.gemm(
            call.source, call.rows, call.count, call.depth, pointers[0], call.strides[0], call.strides[1], pointers[1],
            call.strides[2], call.strides[3], pointers[2],
        ):
            return False
        elif call.kind != GEMM and not (
            has_finite_factors(<float*>pointers[2], call.rows, call.count) if call.source == FLOAT32
            else has_finite_factors(<double*>pointers[2], call.rows, call.count)
        ):
            return False
        call += 1
    return True


cdef inline void convert(const LoopCall* call, char** pointers, Py_ssize_t count) noexcept nogil:
    if call.kind == COPY:
        memcpy(pointers[1], pointers[0], count * itemsize(call.source))
    else:
        lib.cast(call.source, call.target, pointers[0], pointers[1], count)


@cython.final
cdef class Fused(LoopSequence):
    """Runs every op on one chunk before it goes on to the next, so that a large tensor is read or written once.

    The slots are the inputs, the outputs and then scratch buffers, `slots` in all. `input_masks` has for each output
    a bit mask of the inputs that it depends on. Shapes are looked at only when it runs.
    """

    cdef list input_masks
    cdef int slots
    cdef Py_ssize_t max_itemsize
    cdef unsigned long long cast_slots  # A cast cannot broadcast.

    def __cinit__(self, calls, inputs, outputs, fallback, list input_masks not None, int slots):
        cdef LoopCall* call
        cdef Py_ssize_t i
        if not len(inputs) + len(outputs) <= slots <= SLOTS or len(input_masks) != len(outputs):
            raise ValueError("The slots do not fit the inputs and outputs")
        self.input_masks, self.slots = input_masks, slots
        self.max_itemsize = max([x.dtype.size for x in inputs] + [target.size for _, _, target, *_ in calls])
        for i in range(self.length):
            call = &self.calls[i]
            if call.kind != LOOP:
                self.cast_slots |= 1ULL << call.slots[0]

    cdef list run(self, PyObject** args, Py_ssize_t n):
        cdef Py_ssize_t dims[MAX_RANK]
        cdef Py_ssize_t own_dims[MAX_RANK]
        cdef Py_ssize_t i
        cdef Job job
        cdef Tensor out
        cdef int axis, rank
        if n != len(self.inputs):
            return self.fallback.run(args, n)
        for i in range(n):
            if not is_host(args[i], <PyObject*>self.inputs[i]):
                return self.fallback.run(args, n)
        rank = broadcast(args, n, ~0ULL, dims)
        if rank < 0:
            return self.fallback.run(args, n)
        for input_mask in self.input_masks:
            if broadcast(args, n, input_mask, own_dims) != rank:
                return self.fallback.run(args, n)
            for axis in range(rank):
                if own_dims[axis] != dims[axis]:
                    return self.fallback.run(args, n)
        for i in range(n):
            if not find_layout(<Tensor>args[i], rank, dims, &job.layouts[i]):
                return self.fallback.run(args, n)
        cdef list outputs = [new_tensor((<Tensor>like).code, rank, dims) for like in self.outputs]
        job.count = (<Tensor>outputs[0]).count
        for i in range(n):
            job.layouts[i].direct = job.layouts[i].period == job.count or (
                job.layouts[i].period == 1 and not self.cast_slots >> i & 1
            )
        for i, out in enumerate(outputs):
            job.layouts[n + i] = Layout(out.data, itemsize(out.code), 1, job.count, job.count, 1, True)
        job.calls, job.length = self.calls, self.length
        job.inputs, job.outputs, job.slots = n, len(outputs), self.slots
        job.chunk = CHUNK
        while job.chunk * self.max_itemsize * self.slots > SCRATCH_BYTES:
            job.chunk //= 2
        job.scratch_bytes = job.chunk * self.max_itemsize
        job.out_of_memory = False
        if job.count < NOGIL_COUNT:
            run_chunks(&job, 0, job.count)
        else:
            with nogil:
                lib.parallel_for(job.count, GRAIN if job.count * job.length >= PARALLEL_WORK else job.count, run_chunks,
                                 &job)
        if job.out_of_memory:
            return self.fallback.run(args, n)
        return outputs


cdef int broadcast(PyObject** args, Py_ssize_t n, unsigned long long mask, Py_ssize_t* dims) noexcept:
    """Store the shape to which the inputs in `mask` broadcast. Return its rank, or -1 if there is none."""
    cdef Py_ssize_t i, size
    cdef Py_ssize_t* own_dims
    cdef int axis, rank = 0
    for i in range(n):
        if mask >> i & 1:
            rank = max(rank, (<Tensor>args[i]).rank)
    for axis in range(rank):
        dims[axis] = 1
    for i in range(n):
        if not mask >> i & 1:
            continue
        own_dims = dims + rank - (<Tensor>args[i]).rank
        for axis in range((<Tensor>args[i]).rank):
            size = (<Tensor>args[i]).dims[axis]
            if own_dims[axis] == 1:
                own_dims[axis] = size
            elif size != 1 and size != own_dims[axis]:
                return -1
    return rank


cdef bint find_layout(Tensor tensor, int rank, const Py_ssize_t* dims, Layout* layout) noexcept:
    """Return whether the axes that an input has form one run, as in a row, a column or a channel, or two."""
    cdef Py_ssize_t size, inner = 1
    cdef int axis, runs = 0
    cdef bint has_axis, had_axis = False
    layout[0] = Layout(tensor.data, itemsize(tensor.code), 1, 1, 1, 1, False)
    for axis in range(1, rank + 1):
        size = dims[rank - axis]
        if size == 0:
            return False
        if size == 1:
            continue
        has_axis = axis <= tensor.rank and tensor.dims[tensor.rank - axis] != 1
        runs += has_axis and not had_axis
        had_axis, inner = has_axis, inner * size
        if runs == 0:
            layout.repeat = inner
        elif has_axis and runs == 1:
            layout.period *= size
        elif has_axis:
            layout.blocks *= size
        if runs < 2:
            layout.span = inner
    return runs < 2 or (runs == 2 and layout.span >= SHORTEST_SPAN)


cdef void expand(const Layout* layout, char* target, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    """Write `count` elements of a broadcast input, from position `start` of the broadcast shape."""
    cdef Py_ssize_t run, block_bytes = layout.period * layout.size
    while count:
        run = min(count, layout.span - start % layout.span)
        expand_block(layout, layout.data + start // layout.span % layout.blocks * block_bytes, target, start, run)
        target, start, count = target + run * layout.size, start + run, count - run


cdef void expand_block(const Layout* layout, const char* data, char* target, Py_ssize_t start,
                       Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t size = layout.size, done = 0, run, i
    cdef Py_ssize_t index = start // layout.repeat % layout.period, left = layout.repeat - start % layout.repeat
    while done < count:
        if layout.repeat == 1:
            if done >= layout.period and done % layout.period == 0:
                run = min(done, count - done)
                memcpy(target + done * size, target, run * size)
            else:
                run = min(layout.period - index, count - done)
                if done < layout.period:
                    run = min(run, layout.period - done)
                memcpy(target + done * size, data + index * size, run * size)
                index = (index + run) % layout.period
        else:
            run = min(left, count - done)
            if size == 4:
                for i in range(done, done + run):
                    (<int*>target)[i] = (<int*>data)[index]
            elif size == 8:
                for i in range(done, done + run):
                    (<long long*>target)[i] = (<long long*>data)[index]
            else:
                for i in range(done, done + run):
                    memcpy(target + i * size, data + index * size, size)
            left = layout.repeat
            index = index + 1 if index + 1 < layout.period else 0
        done += run


cdef inline void prefetch_chunk(const Job* job, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    """Prefetch during the middle ops of a chain, which work in the cache and leave the memory bus idle."""
    cdef const Layout* layout
    cdef Py_ssize_t at
    cdef int slot
    for slot in range(job.inputs + job.outputs):
        layout = &job.layouts[slot]
        if layout.period == job.count:
            for at in range(start * layout.size, (start + count) * layout.size, 64):
                prefetch(layout.data + at)


cdef void run_chunks(void* context, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
    cdef Job* job = <Job*>context
    # Not on the stack, since a thread's whole stack may be no larger than this.
    cdef char* space = <char*>malloc(job.slots * job.scratch_bytes + 64)
    if space == NULL:
        job.out_of_memory = True
        return
    cdef char* scratch = space + (-<size_t>space & 63)
    cdef char* bases[SLOTS]
    cdef char* pointers[OPERANDS]
    cdef Py_ssize_t strides[OPERANDS]
    cdef unsigned long long scalars = 0
    cdef const LoopCall* call
    cdef const Layout* layout
    cdef Py_ssize_t count, i, prefetch_count = job.chunk // job.length
    cdef int slot, j
    for slot in range(job.slots):
        bases[slot] = scratch + slot * job.scratch_bytes
        if slot < job.inputs and job.layouts[slot].direct and job.layouts[slot].period != job.count:
            bases[slot] = job.layouts[slot].data
            scalars |= 1ULL << slot
    while start < end:
        count = min(job.chunk, end - start)
        for slot in range(job.inputs + job.outputs):
            layout = &job.layouts[slot]
            if not layout.direct:
                expand(layout, bases[slot], start, count)
            elif not scalars >> slot & 1:
                bases[slot] = layout.data + start * layout.size
        for i in range(job.length):
            call = &job.calls[i]
            if job.count >= PREFETCH_FROM and start + 2 * count <= end:
                prefetch_chunk(job, start + count + i * prefetch_count, prefetch_count)
            for j in range(call.operands):
                pointers[j] = bases[call.slots[j]]
                strides[j] = 0 if scalars >> call.slots[j] & 1 else call.strides[j]
            if call.kind == LOOP:
                call.function(pointers, &count, strides, call.data)
            else:
                convert(call, pointers, count)
        start += count
    free(space)
