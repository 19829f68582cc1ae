# What a compiled loop that may run for long owes the rest of the process.

from cpython.time cimport monotonic


cdef inline int share_gil(double* since) except -1:
    """Now and then, let other threads run. `since` is when they last had a chance, or 0 before the first call."""
    cdef double now = monotonic()
    if since[0] == 0:
        since[0] = now
    # A thread insists on the GIL only after it has waited a whole interval, and each release restarts its wait.
    elif now - since[0] > 0.001 and now - since[0] > 1.5 * <double>__import__("sys").getswitchinterval():
        with nogil:
            pass
        since[0] = monotonic()
    return 0
