from eagercy._ext.value.tensor cimport Tensor

# Hear of a recorded output that its own nodes may keep alive. This can run Python code.
cdef int watch_for_cycle(Tensor output) except -1
