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
from eagercy._ext.value.dtype cimport BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT64, code_of, is_half
from eagercy._ext.value.storage cimport new_tensor
from eagercy._ext.value.strides cimport NOGIL_COUNT
from eagercy._ext.value.tensor cimport Tensor, shape_of

from eagercy.errors import InvalidArgumentError

cdef extern from *:
    """
    static inline uint64_t ec_high_product(uint64_t a, uint64_t b) {
    #ifdef _MSC_VER
        return __umulh(a, b);
    #else
        return (uint64_t)((unsigned __int128)a * b >> 64);
    #endif
    }
    """
    uint64_t high_product "ec_high_product" (uint64_t a, uint64_t b) nogil

cdef enum:
    UNIFORM_LANE, NORMAL_LANE, BOUNDED_LANE, BITS_LANE

ctypedef struct Words:
    uint64_t key[2]
    uint64_t lane, position
    uint64_t block[4]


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


cdef Tensor begin(Words* words, int lane, PyObject** args, int code):
    """Read the shape and the seed, and return a tensor to draw into."""
    cdef Tensor seed = <Tensor>args[1]
    cdef Py_ssize_t dims[MAX_RANK]
    if seed.rank != 1 or seed.count != 2:
        raise InvalidArgumentError(f"The seed must have shape (2,), not {shape_of(seed)}")
    words.key[0], words.key[1], words.lane, words.position = index_at(seed, 0), index_at(seed, 1), lane, 0
    cdef int rank = read_ints(<Tensor>args[0], dims, "shape")
    return new_tensor(code, rank, dims)


cdef inline void store(char* data, int code, Py_ssize_t i, double value) noexcept nogil:
    if code == FLOAT64:
        (<double*>data)[i] = value
    else:
        (<float*>data)[i] = <float>value


cdef class Floats(Kernel):
    """A subclass fills float32 or float64 memory."""

    cdef int code, lane

    def __cinit__(self, dtype):
        self.code = code_of(dtype)

    cdef void fill(self, Words* words, char* data, Py_ssize_t count) noexcept nogil:
        pass

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Words words
        cdef Tensor out = begin(&words, self.lane, args, FLOAT32 if is_half(self.code) else self.code)
        if out.count < NOGIL_COUNT:
            self.fill(&words, out.data, out.count)
        else:
            with nogil:
                self.fill(&words, out.data, out.count)
        return ensure_dtype(out, self.code)


cdef class Uniform(Floats):
    def __cinit__(self, dtype):
        self.lane = UNIFORM_LANE

    cdef void fill(self, Words* words, char* data, Py_ssize_t count) noexcept nogil:
        # With no more bits than the dtype holds, no value rounds to 1.
        cdef int bits = 8 if self.code == BFLOAT16 else 11 if self.code == FLOAT16 else 24
        cdef Py_ssize_t i
        for i in range(count):
            store(data, self.code, i, next_fraction(words, 53 if self.code == FLOAT64 else bits))


cdef class Normal(Floats):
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


cdef class UniformInt(Kernel):
    """Scales a fraction of 128 bits, so that no value is more likely than another by over one part in 2 ** 64."""

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor low = <Tensor>args[2], high = <Tensor>args[3]
        cdef Words words
        cdef Tensor out = begin(&words, BOUNDED_LANE, args, INT64)
        if low.rank or high.rank:
            raise InvalidArgumentError(f"The bounds must be scalars, not of shapes {shape_of(low)} and "
                                       f"{shape_of(high)}")
        minval, maxval = low.tolist(), high.tolist()
        if out.count and minval >= maxval:
            raise InvalidArgumentError(f"minval must be below maxval, but they are {minval} and {maxval}")
        cdef uint64_t start = minval & 0xFFFFFFFFFFFFFFFF, span = max(maxval - minval, 0), upper, middle
        cdef Py_ssize_t i
        for i in range(out.count):
            upper = next_word(&words)
            middle = upper * span + high_product(next_word(&words), span)
            (<uint64_t*>out.data)[i] = start + high_product(upper, span) + (middle < upper * span)
        return ensure_dtype(out, low.code)


cdef class Bits(Kernel):
    """Integers over the whole range of their dtype."""

    cdef int code

    def __cinit__(self, dtype):
        self.code = code_of(dtype)

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Words words
        cdef Tensor out = begin(&words, BITS_LANE, args, INT64)
        cdef Py_ssize_t i
        for i in range(out.count):
            (<uint64_t*>out.data)[i] = next_word(&words)
        return ensure_dtype(out, self.code)
