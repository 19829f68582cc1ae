from libc.stdint cimport int64_t

from eagercy._ext.value.tensor cimport Tensor

# An operand of machine code, or memory that it uses for the length of a call.
ctypedef struct Slot:
    char* data
    int64_t rows  # The size of the first axis, unless its user says otherwise.


cdef class Lease:
    cdef Slot* slot

    # Return a lease like this one for one call, with its slot filled in, or None if machine code cannot run now.
    cdef Lease begin(self, Slot* slot)
    # Other threads are about to run, or have just done so.
    cdef int pause(self) except -1
    cdef int resume(self) except -1
    cdef int end(self) except -1


cdef Tensor copy_from(const Slot* slot, Tensor like)
