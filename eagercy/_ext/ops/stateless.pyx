"""Random numbers as pure functions of a seed, by the counter-based generator Philox4x64-10 (Salmon et al., 2011).

The seed is the key. Block `i` of four 64-bit words comes from the counter `(i + 1, lane, 0, 0)`, and each kernel has a
lane of its own. So a word depends only on its position, and starting costs nothing.
"""

from cpython.ref cimport PyObject
from libc.math cimport M_PI, cos, log, sin, sqrt
from libc.stdint cimport uint64_t

from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.ops.common cimport ensure_dtype, index_at, read_ints
from eagercy._ext.value.dtype cimport BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT64, code_of, is_half, is_inexact
from eagercy._ext.value.storage cimport new_tensor
from eagercy._ext.value.strides cimport NOGIL_COUNT
from eagercy._ext.value.tensor cimport Tensor, shape_of

from eagercy.errors import InvalidArgumentError

cdef extern from *:
    """
    #ifdef _MSC_VER
    #include <intrin.h>
    #define ec_high_product __umulh
    #else
    #define ec_high_product(a, b) ((uint64_t)((unsigned __int128)(a) * (b) >> 64))
    #endif
    """
    uint64_t high_product "ec_high_product" (uint64_t a, uint64_t b) nogil

cdef enum:
    UNIFORM_LANE, NORMAL_LANE, BOUNDED_LANE, BITS_LANE

ctypedef struct Words:
    uint64_t key[2]
    uint64_t lane, position
    uint64_t block[4]
    uint64_t start, span  # Of bounded integers.


cdef void make_block(Words* words) noexcept nogil:
    cdef uint64_t first_factor = 0xD2E7470EE14C6C93ULL, second_factor = 0xCA5A826395121157ULL
    cdef uint64_t a = words.position // 4 + 1, b = words.lane, c = 0, d = 0
    cdef uint64_t first_key = words.key[0], second_key = words.key[1]
    for _ in range(10):
        a, b, c, d = (high_product(second_factor, c) ^ b ^ first_key, second_factor * c,
                      high_product(first_factor, a) ^ d ^ second_key, first_factor * a)
        first_key += 0x9E3779B97F4A7C15ULL
        second_key += 0xBB67AE8584CAA73BULL
    words.block[0], words.block[1], words.block[2], words.block[3] = a, b, c, d


cdef inline uint64_t next_word(Words* words) noexcept nogil:
    if words.position % 4 == 0:
        make_block(words)
    words.position += 1
    return words.block[(words.position - 1) % 4]


cdef inline double next_fraction(Words* words, int bits) noexcept nogil:
    """A multiple of 2 ** -bits in [0, 1)."""
    return <double><long long>(next_word(words) >> (64 - bits)) / <double>(1LL << bits)


cdef inline void store(char* data, int code, Py_ssize_t i, double value) noexcept nogil:
    if code == FLOAT64:
        (<double*>data)[i] = value
    else:
        (<float*>data)[i] = <float>value


cdef void fill_from(PyObject* kernel, uint64_t first, uint64_t second, uint64_t start, uint64_t span, char* data,
                    Py_ssize_t count) noexcept nogil:
    cdef Words words
    words.key[0], words.key[1], words.lane, words.position = first, second, (<Stateless>kernel).lane, 0
    words.start, words.span = start, span
    (<Stateless>kernel).fill(&words, data, count)


cdef class Stateless(Kernel):
    """A subclass fills memory of float32, float64 or int64."""

    cdef int code, lane

    def __cinit__(self, dtype="int64"):
        self.code = code_of(dtype)

    def filler(self):
        """Return, for machine code, where `fill_from` is and its first argument."""
        return <size_t>fill_from, <size_t><PyObject*>self

    cdef void fill(self, Words* words, char* data, Py_ssize_t count) noexcept nogil:
        pass

    cdef Tensor draw(self, PyObject** args, uint64_t start, uint64_t span):
        cdef Tensor seed = <Tensor>args[1]
        cdef Py_ssize_t dims[MAX_RANK]
        if seed.rank != 1 or seed.count != 2:
            raise InvalidArgumentError(f"The seed must have shape (2,), not {shape_of(seed)}")
        cdef uint64_t first = index_at(seed, 0), second = index_at(seed, 1)
        cdef int code = FLOAT32 if is_half(self.code) else self.code if is_inexact(self.code) else INT64
        cdef Tensor out = new_tensor(code, read_ints(<Tensor>args[0], dims, "shape"), dims)
        if out.count < NOGIL_COUNT:
            fill_from(<PyObject*>self, first, second, start, span, out.data, out.count)
        else:
            with nogil:
                fill_from(<PyObject*>self, first, second, start, span, out.data, out.count)
        return out

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        return ensure_dtype(self.draw(args, 0, 0), self.code)


cdef class Uniform(Stateless):
    def __cinit__(self, dtype):
        self.lane = UNIFORM_LANE

    cdef void fill(self, Words* words, char* data, Py_ssize_t count) noexcept nogil:
        # With no more bits than the dtype holds, no value rounds to 1.
        cdef int bits = 8 if self.code == BFLOAT16 else 11 if self.code == FLOAT16 else 24
        cdef Py_ssize_t i
        for i in range(count):
            store(data, self.code, i, next_fraction(words, 53 if self.code == FLOAT64 else bits))


cdef class Normal(Stateless):
    """The Box-Muller transform, which makes two values of two words."""

    def __cinit__(self, dtype):
        self.lane = NORMAL_LANE

    cdef void fill(self, Words* words, char* data, Py_ssize_t count) noexcept nogil:
        cdef double radius, angle, first, second
        cdef Py_ssize_t i
        for i in range(0, count, 2):
            radius = sqrt(-2 * log(1 - next_fraction(words, 53)))
            angle = 2 * M_PI * next_fraction(words, 53)
            first, second = radius * cos(angle), radius * sin(angle)
            store(data, self.code, i, first)
            if i + 1 < count:
                store(data, self.code, i + 1, second)


cdef class UniformInt(Stateless):
    """Scales a fraction of 128 bits, so that no value is more likely than another by over one part in 2 ** 64."""

    def __cinit__(self):
        self.lane = BOUNDED_LANE

    cdef void fill(self, Words* words, char* data, Py_ssize_t count) noexcept nogil:
        cdef uint64_t upper, middle, span = words.span
        cdef Py_ssize_t i
        for i in range(count):
            upper = next_word(words)
            middle = upper * span + high_product(next_word(words), span)
            (<uint64_t*>data)[i] = words.start + high_product(upper, span) + (middle < upper * span)

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor low = <Tensor>args[2], high = <Tensor>args[3]
        if low.rank or high.rank:
            raise InvalidArgumentError(f"The bounds must be scalars, not of shapes {shape_of(low)} and "
                                       f"{shape_of(high)}")
        minval, maxval = low.tolist(), high.tolist()
        cdef Tensor out = self.draw(args, minval & 0xFFFFFFFFFFFFFFFF, max(maxval - minval, 0))
        if out.count and minval >= maxval:
            raise InvalidArgumentError(f"minval must be below maxval, but they are {minval} and {maxval}")
        return ensure_dtype(out, low.code)


cdef class Bits(Stateless):
    """Integers over the whole range of their dtype."""

    def __cinit__(self, dtype):
        self.lane = BITS_LANE

    cdef void fill(self, Words* words, char* data, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(count):
            (<uint64_t*>data)[i] = next_word(words)
