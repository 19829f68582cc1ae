"""Calls machine code as a step of a program, and answers its calls back into the interpreter."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.ref cimport PyObject
from cpython.time cimport PyTime_MonotonicRaw
from libc.stdint cimport INT64_MAX, int64_t
from libc.stdlib cimport realloc
from libc.string cimport memcpy, memset

from eagercy._ext.dispatch.thread cimport poll_cancellation
from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.program.interpreter cimport Action, consume, is_writable, release_all
from eagercy._ext.program.leases cimport Lease, Slot, copy_from
from eagercy._ext.value.dtype cimport FLOAT32
from eagercy._ext.value.memory cimport Buffer, new_buffer, release_buffer
from eagercy._ext.value.storage cimport new_tensor, new_weak, reshaped
from eagercy._ext.value.strides cimport gather_strided
from eagercy._ext.value.tensor cimport UNKNOWN, Tensor, byte_count, double_of, is_weak_float, stand_in

import enum

from eagercy.errors import InternalError

cdef int64_t POLL_NANOSECONDS = 50_000_000  # Taking the GIL may mean a wait of 5 ms.

ctypedef struct Run:
    int64_t polled
    PyObject* errors  # Lists, borrowed.
    PyObject* leases

# It returns 0 once there is an error.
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


cdef int share(list leases) except -1:
    cdef Lease lease
    for lease in leases:
        lease.pause()
    PyErr_CheckSignals()
    poll_cancellation()
    with nogil:  # Code that holds the GIL lets other threads run here.
        pass
    for lease in leases:
        lease.resume()
    return 0


cdef int poll(Run* run) noexcept nogil:
    """Now and then, answer signals and cancellation. Return 0 if either raised."""
    cdef int64_t now = PyTime_MonotonicRaw()  # Cython's `monotonic` would take the GIL.
    if run.polled == 0:
        run.polled = now
    if now - run.polled < POLL_NANOSECONDS:
        return 1
    run.polled = now
    with gil:
        try:
            share(<list>run.leases)
        except BaseException as error:
            (<list>run.errors).append(error)
            return 0
    return 1


cdef bint fits(Tensor tensor, Tensor like) noexcept:
    cdef int axis
    if tensor.proxy != NULL or tensor.code != like.code or tensor.rank != like.rank:
        return False
    for axis in range(like.rank):
        if tensor.dims[axis] != like.dims[axis] and (axis or like.dims[0] != UNKNOWN):
            return False
    return True


@cython.final
cdef class Callback:
    """An action that machine code has the interpreter run, on copies of what is in a table of slots.

    Each input is a tensor of its shape, and its strides in bytes or None. The slots of the outputs follow theirs.
    With `outputs` None, the code has found that the action fails, and wants its error.
    """

    cdef Action action
    cdef list inputs, outputs

    def __cinit__(self, Action action not None, inputs, outputs):
        self.action, self.inputs = action, [(stand_in(like, "An input"), strides) for like, strides in inputs]
        self.outputs = None if outputs is None else [stand_in(like, "An output") for like in outputs]

    @property
    def address(self):
        """What the code passes to `call_back`."""
        return <size_t><PyObject*>self

    cdef int run(self, const Slot* slots) except -1:
        cdef Py_ssize_t steps[MAX_RANK]
        cdef list inputs = []
        cdef Tensor like, tensor
        cdef int axis
        for like, strides in self.inputs:
            for axis in range(0 if strides is None else like.rank):
                steps[axis] = strides[axis]
            inputs.append(copy_from(slots, like) if strides is None
                          else gather_strided(like.code, like.rank, like.dims, slots.data, steps))
            slots += 1
        results = consume(self.action, inputs)
        if self.outputs is None:
            raise InternalError("Machine code has refused operands that the op takes")
        for tensor, like in zip(results, self.outputs, strict=True):
            if like.count == UNKNOWN or not fits(tensor, like):
                raise InternalError("An op's result does not have the shape that was inferred")
            memcpy(slots.data, tensor.data, byte_count(tensor))
            slots += 1
        return 0


cdef int call_back(Run* run, PyObject* callback, const Slot* slots) noexcept with gil:
    """Return 0 if it raised."""
    try:
        (<Callback>callback).run(slots)
    except BaseException as error:
        (<list>run.errors).append(error)
        return 0
    return 1


RESERVE, POLL, CALL_BACK = <size_t>reserve, <size_t>poll, <size_t>call_back


cdef enum:
    # Where machine code leaves an output, if not in the memory of the input with some index.
    NEW_TENSOR = -1  # Its slot points at the memory to fill.
    ROWS = -2  # The code points the slot at them.
    DIGITS = -3  # The slot's `rows` is the double of a weak scalar.

# A `cpdef enum` would be an IntFlag, which cannot hold negative values from Python 3.15 on.
Place = enum.IntEnum("Place", {"NEW_TENSOR": NEW_TENSOR, "ROWS": ROWS, "DIGITS": DIGITS})


@cython.final
cdef class MachineCode(Action):
    """Runs the function at `address`, which `owner` keeps alive. `inputs` and `outputs` are tensors of their shapes.

    Its slots are the inputs, the outputs, and then one for each of `leases`. In place of `rows`, a float32 scalar has
    its double. The code writes to the inputs whose indices are in `overwritten`, and `places` has a `Place` or such an
    index for each output. `fallback` runs the same ops on tensors or variables that are not as they were traced.
    """

    cdef Entry entry
    cdef object owner
    cdef list inputs, outputs, leases, overwritten, places
    cdef Action fallback
    cdef Py_ssize_t arena_bytes
    cdef bint releases_gil

    def __cinit__(self, size_t address, owner, inputs, outputs, Action fallback not None, *, Py_ssize_t arena_bytes,
                  leases, overwritten, places, bint releases_gil):
        self.entry, self.owner, self.fallback = <Entry>address, owner, fallback
        self.inputs = [stand_in(like, "An input") for like in inputs]
        self.outputs = [stand_in(like, "An output") for like in outputs]
        self.leases, self.overwritten = [<Lease?>lease for lease in leases], list(overwritten)
        self.places = [int(place) for place in places]
        self.arena_bytes, self.releases_gil = arena_bytes, releases_gil

    cdef list run(self, PyObject** args, Py_ssize_t n):
        return self.run_on(args, n, False)

    cdef list run_moving(self, PyObject** args, Py_ssize_t n):
        try:
            return self.run_on(args, n, True)
        finally:
            release_all(args, n)

    cdef list run_on(self, PyObject** args, Py_ssize_t n, bint moving):
        cdef Py_ssize_t i
        if n != len(self.inputs):
            return self.fallback.run(args, n)
        for i in range(n):
            if not fits(<Tensor>args[i], <Tensor>self.inputs[i]):
                return self.fallback.run(args, n)
        cdef Py_ssize_t operands = n + len(self.outputs), count = operands + len(self.leases)
        cdef list leases = [], outputs = None
        cdef Buffer* arena = new_buffer(self.arena_bytes + count * sizeof(Slot))
        cdef Slot* slots = <Slot*>(arena.data + self.arena_bytes)
        memset(slots, 0, count * sizeof(Slot))
        try:
            for i in range(len(self.leases)):
                lease = (<Lease>self.leases[i]).begin(slots + operands + i)
                if lease is None:
                    break
                leases.append(lease)
            else:
                outputs = self.call(args, n, moving, slots, arena.data, leases)
        finally:
            try:
                end_all(leases)
            finally:
                release_buffer(arena)
        return self.fallback.run(args, n) if outputs is None else outputs

    cdef list call(self, PyObject** args, Py_ssize_t n, bint moving, Slot* slots, char* arena, list leases):
        cdef list outputs = [None] * len(self.outputs), errors = [], written = [None] * n if self.overwritten else None
        cdef Run run = Run(0, <PyObject*>errors, <PyObject*>leases)
        cdef Tensor like, tensor
        cdef Py_ssize_t i, place
        for i in range(n):
            fill(slots + i, <Tensor>args[i])
        for i in self.overwritten:
            is_spare = moving and is_writable(args + i, 1)
            tensor = <Tensor>args[i] if is_spare else copy_from(slots + i, <Tensor>args[i])
            written[i], slots[i].data = tensor, tensor.data
        for i, like in enumerate(self.outputs):
            if <Py_ssize_t>self.places[i] == NEW_TENSOR:
                outputs[i] = tensor = new_tensor(like.code, like.rank, like.dims)
                slots[n + i].data = tensor.data
        if self.releases_gil:
            with nogil:
                self.entry(slots, arena, &run)
        else:
            self.entry(slots, arena, &run)
        if errors:
            raise errors.pop()
        for i, like in enumerate(self.outputs):
            place = self.places[i]
            if place == ROWS:
                outputs[i] = copy_from(slots + n + i, like)
            elif place == DIGITS:
                outputs[i] = new_weak((<double*>&slots[n + i].rows)[0])
            elif place != NEW_TENSOR:
                outputs[i] = reshaped(<Tensor>written[place], like.rank, like.dims)
        return outputs


cdef inline void fill(Slot* slot, Tensor tensor) noexcept:
    slot.data = tensor.data
    if tensor.rank:
        slot.rows = tensor.dims[0]
    elif tensor.code == FLOAT32:
        (<double*>&slot.rows)[0] = double_of(tensor)[0] if is_weak_float(tensor) else (<float*>tensor.data)[0]


cdef int end_all(list leases) except -1:
    """End each lease, even if one raises."""
    failure = None
    for lease in leases:
        try:
            (<Lease>lease).end()
        except BaseException as error:
            failure = error
    if failure is not None:
        raise failure
    return 0
