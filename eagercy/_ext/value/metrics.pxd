cimport cython
from libc.stdint cimport int64_t


@cython.final
cdef class CounterCell:
    cdef int64_t count


@cython.final
cdef class IntGaugeCell:
    cdef int64_t current


@cython.final
cdef class BoolGaugeCell:
    cdef bint current


@cython.final
cdef class StringGaugeCell:
    cdef str current


cdef struct Totals:
    int64_t num
    double min
    double max
    double sum
    double sum_squares


cdef struct Bucket:
    double limit  # exclusive upper bound
    int64_t count
    int64_t on_floor  # how many of `count` equal the limit of the bucket before


@cython.final
cdef class SamplerCell:
    cdef Totals totals
    cdef Bucket* buckets  # owned
    cdef Py_ssize_t size
