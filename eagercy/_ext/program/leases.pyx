"""What a call of machine code borrows so that it can run without the GIL: memory, variables and random streams."""

cimport cython
from libc.stdlib cimport free
from libc.string cimport memcmp, memcpy, memset

from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.value.storage cimport new_tensor
from eagercy._ext.value.tensor cimport UNKNOWN, Tensor, VariableBase, byte_count, host_value


cdef Tensor copy_from(const Slot* slot, Tensor like):
    cdef Py_ssize_t dims[MAX_RANK]
    memcpy(dims, like.dims, like.rank * sizeof(Py_ssize_t))
    if like.count == UNKNOWN:
        dims[0] = slot.rows
    cdef Tensor tensor = new_tensor(like.code, like.rank, dims)
    if tensor.count:
        memcpy(tensor.data, slot.data, byte_count(tensor))
    return tensor


cdef class Lease:
    """Memory that the code may allocate. Its slot's `rows` is how many rows there is room for."""

    cdef Lease begin(self, Slot* slot):
        cdef Lease lease = Lease.__new__(Lease)
        lease.slot = slot
        return lease

    cdef int pause(self) except -1:
        return 0

    cdef int resume(self) except -1:
        return 0

    cdef int end(self) except -1:
        free(self.slot.data)
        return 0


cpdef enum Change:
    # Each has the bits of those before it, so `|` gives the greater of two.
    UNCHANGED = 0
    ADDED = 1
    PARTLY_REPLACED = 3
    REPLACED = 7


cdef Tensor merged(Tensor seen, Tensor value, Tensor if_changed, Tensor otherwise):
    """Choose each element by whether its bits differ between `seen` and `value`. None stands for zeros."""
    cdef Tensor out = new_tensor(value.code, value.rank, value.dims)
    cdef Py_ssize_t i, place, size = byte_count(value) // max(value.count, 1)
    for i in range(value.count):
        place = i * size
        if memcmp(seen.data + place, value.data + place, size):
            memcpy(out.data + place, if_changed.data + place, size)
        elif otherwise is None:
            memset(out.data + place, 0, size)
        else:
            memcpy(out.data + place, otherwise.data + place, size)
    return out


@cython.final
cdef class VariableLease(Lease):
    """A variable's value, or a copy if the code `writes`. The code marks each `Change` in its slot's `rows`.

    Changes are stored when the call ends, however it ends. Those of a `shared` variable are stored at each pause too,
    and it then takes what other threads have stored.
    """

    cdef VariableBase variable
    cdef public bint writes
    cdef bint shared
    cdef Tensor seen, own

    def __cinit__(self, VariableBase variable not None, bint writes, bint shared):
        if variable.handle is None:
            raise TypeError(f"This {type(variable).__name__} was never initialised")
        self.variable, self.writes, self.shared = variable, writes, shared

    cdef Lease begin(self, Slot* slot):
        if self.variable.current.proxy != NULL:
            return None
        cdef VariableLease lease = VariableLease.__new__(VariableLease, self.variable, self.writes, self.shared)
        lease.slot, lease.seen = slot, self.variable.current
        slot.data = lease.seen.data
        lease.own = copy_from(slot, lease.seen) if self.writes or self.shared else lease.seen
        slot.data = lease.own.data
        return lease

    cdef int store(self, Tensor value) except -1:
        cdef int change = self.slot.rows
        self.slot.rows = UNCHANGED
        if self.variable.current is self.seen:
            self.variable.current = value
            return 0
        # Another thread has stored a value, and its update must not be lost.
        cdef Tensor difference, current = self.variable.current
        if change == ADDED:
            difference = value - self.seen  # It is NaN for an infinity that has not changed.
            self.variable.assign_add(merged(self.seen, value, host_value(difference), None))
        elif change == PARTLY_REPLACED and current.proxy == NULL:
            self.variable.current = merged(self.seen, value, value, current)
        else:
            self.variable.assign(value)
        return 0

    cdef int pause(self) except -1:
        return self.store(copy_from(self.slot, self.own)) if self.shared and self.slot.rows != UNCHANGED else 0

    cdef int resume(self) except -1:
        if self.shared and self.variable.current.proxy == NULL:
            self.seen = self.variable.current
            memcpy(self.own.data, self.seen.data, byte_count(self.own))
        return 0

    cdef int end(self) except -1:
        return self.store(self.own) if self.slot.rows != UNCHANGED else 0


@cython.final
cdef class ContextLease(Lease):
    """`make()` returns a context manager, which gives the address for the slot."""

    cdef object make, manager

    def __cinit__(self, make):
        self.make = make

    cdef Lease begin(self, Slot* slot):
        cdef ContextLease lease = ContextLease.__new__(ContextLease, None)
        lease.manager = self.make()
        slot.data = <char*><size_t>lease.manager.__enter__()
        return lease

    cdef int end(self) except -1:
        self.manager.__exit__(None, None, None)
        return 0
