"""Choose the C kernels for this CPU, and size their thread pool."""

import os
from operator import index

cdef extern from "kernels/kernels.h" nogil:
    const Kernels* ec_load_kernels()

cdef extern from "kernels/threads.h" nogil:
    enum:
        EC_MAX_THREADS
    int ec_get_threads()
    void ec_set_threads(int count)

cdef const Kernels* best = ec_load_kernels()


def simd_level():
    """Return the instruction set in use: "baseline", "avx2" or "avx512"."""
    return lib.level.decode()


def simd_levels():
    """Return the instruction sets that this build can run on this CPU, lowest first."""
    cdef const Kernels* table = best
    names = ()
    while table != NULL:
        names = (table.level.decode(),) + names
        table = table.lower
    return names


def get_num_threads():
    """Return the most threads that one kernel uses, the calling thread included."""
    return ec_get_threads()


def set_num_threads(n):
    """Set the most threads that one kernel uses, from 1 to 256. BLAS and LAPACK keep their own count."""
    n = index(n)
    if not 1 <= n <= EC_MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {<int>EC_MAX_THREADS}, got {n}")
    ec_set_threads(n)


cdef const Kernels* choose_kernels() except NULL:
    cdef const Kernels* table = best
    wanted = os.environ.get("EAGERCY_SIMD")
    while wanted and table.level.decode() != wanted:
        table = table.lower
        if table == NULL:
            raise ImportError(f"EAGERCY_SIMD is {wanted!r}, but this machine runs only {', '.join(simd_levels())}")
    return table


cdef int default_threads() except -1:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # OpenMP allows a list, with one count for each level of nesting.
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if limit.isdecimal() and int(limit) > 0:
        count = min(count, int(limit))
    return min(count, <int>EC_MAX_THREADS)


lib = choose_kernels()
ec_set_threads(default_threads())
