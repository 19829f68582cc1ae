# A kernel that loops for as long as its data says calls this on each turn, so that it can be cancelled.
cdef int poll_cancellation() except -1
