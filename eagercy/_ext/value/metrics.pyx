"""The cells that hold a metric's values.

A cell changes only between two calls into Python and with the GIL held, so updates are atomic without a lock.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.number cimport PyNumber_Index
from libc.float cimport DBL_MAX
from libc.math cimport isfinite
from libc.stdint cimport INT64_MAX, int64_t
from libc.string cimport memcpy

import numpy as np

from eagercy._base.histogram import Histogram
from eagercy.errors import InvalidArgumentError, OutOfRangeError, _BadTypeError


cdef int64_t to_int64(object value, str what) except? -1:
    try:
        return PyNumber_Index(value)
    except TypeError:
        raise _BadTypeError(f"{what} must be an integer, got {type(value).__name__}") from None
    except OverflowError:
        raise InvalidArgumentError(f"{what} must fit in int64") from None


@cython.final
cdef class CounterCell:
    """An integer that only grows."""

    def increase_by(self, value):
        """Add `value`, an integer that is not negative."""
        cdef int64_t step = to_int64(value, "A counter's increment")
        if step < 0:
            raise InvalidArgumentError(f"A counter's increment cannot be negative, got {step}; use an IntGauge")
        if step > INT64_MAX - self.count:
            raise OutOfRangeError(f"Adding {step} to a counter at {self.count} would overflow int64")
        self.count += step

    def value(self):
        """The sum of all increments."""
        return self.count


@cython.final
cdef class IntGaugeCell:
    """An integer that can be replaced."""

    def set(self, value):
        """Replace the value."""
        self.current = to_int64(value, "An IntGauge's value")

    def value(self):
        """The last value set, or 0."""
        return self.current


@cython.final
cdef class BoolGaugeCell:
    """A flag that can be replaced."""

    def set(self, value):
        """Replace the value."""
        if not isinstance(value, (bool, np.bool_)):
            raise _BadTypeError(f"A BoolGauge's value must be a bool, got {type(value).__name__}")
        self.current = value

    def value(self):
        """The last value set, or False."""
        return self.current


@cython.final
cdef class StringGaugeCell:
    """A string that can be replaced."""

    def __cinit__(self):
        self.current = ""

    def set(self, value):
        """Replace the value."""
        if not isinstance(value, str):
            raise _BadTypeError(f"A StringGauge's value must be a str, got {type(value).__name__}")
        self.current = str.__str__(value)

    def value(self):
        """The last value set, or the empty string."""
        return self.current


cdef Bucket* new_buckets(Py_ssize_t size) except NULL:
    cdef Bucket* buckets = <Bucket*>PyMem_Calloc(size, sizeof(Bucket))
    if buckets == NULL:
        raise MemoryError()
    return buckets


@cython.final
cdef class SamplerCell:
    """A histogram over ascending `limits`, with one more bucket for everything from the last limit up."""

    def __cinit__(self, limits):
        cdef tuple bounds = (*limits, DBL_MAX)
        cdef Py_ssize_t i
        self.buckets = new_buckets(len(bounds))
        self.size = len(bounds)
        for i in range(self.size):
            self.buckets[i].limit = bounds[i]
        self.totals = Totals(num=0, min=DBL_MAX, max=-DBL_MAX, sum=0, sum_squares=0)

    def __dealloc__(self):
        PyMem_Free(self.buckets)

    def add(self, value):
        """Record one sample, a finite number."""
        cdef double sample
        cdef Py_ssize_t middle, low = 0, high = self.size - 1
        try:
            sample = value
        except TypeError:
            raise _BadTypeError(f"A sample must be a real number, got {type(value).__name__}") from None
        except OverflowError:
            raise InvalidArgumentError("A sample must fit in float64") from None
        if not isfinite(sample):
            raise InvalidArgumentError(f"A sample must be finite, got {sample}")

        while low < high:
            middle = (low + high) // 2
            if sample < self.buckets[middle].limit:
                high = middle
            else:
                low = middle + 1
        self.buckets[low].count += 1
        if low > 0 and sample == self.buckets[low - 1].limit:
            self.buckets[low].on_floor += 1
        self.totals.num += 1
        self.totals.min = min(self.totals.min, sample)
        self.totals.max = max(self.totals.max, sample)
        self.totals.sum += sample
        self.totals.sum_squares += sample * sample

    def value(self):
        """A `Histogram` of the samples so far."""
        return self._snapshot()[0]

    def _snapshot(self):
        """The histogram, and for each bucket the number of samples equal to its lower bound."""
        # Building Python objects can let another thread in, so they are built from a copy.
        cdef Bucket* copy = new_buckets(self.size)
        cdef Totals totals = self.totals
        memcpy(copy, self.buckets, self.size * sizeof(Bucket))
        try:
            limits = [copy[i].limit for i in range(self.size)]
            counts = [copy[i].count for i in range(self.size)]
            on_floor = [copy[i].on_floor for i in range(self.size)]
        finally:
            PyMem_Free(copy)
        histogram = Histogram(totals.min, totals.max, totals.num, totals.sum, totals.sum_squares, limits, counts)
        return histogram, on_floor
