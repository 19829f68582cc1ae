"""NumPy's generators: making them, their states, and the one that goes with each `seed=`."""

cimport cython
cimport numpy as cnp
from cpython.dict cimport PyDict_GetItem
from cpython.ref cimport _Py_REFCNT
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

import numpy as np

from eagercy._base.locks import new_lock, renew_after_fork
from eagercy.errors import InvalidArgumentError

cnp.import_array()

cdef enum:
    MAX_LIVE = 256
    # A state is six words: two of position, two of increment, and a spare half word with its flag.
    WORDS = 6
    INCREMENT = 2

cdef object WORD = 0x10000000000000000
cdef object lock = new_lock()


def numpy_generator(*seeds):
    """Return a NumPy generator for these integers, which may be negative, or for fresh entropy if there are none."""
    entropy = [len(seeds), *[2 * seed if seed >= 0 else -2 * seed - 1 for seed in seeds]] if seeds else None
    bits = np.random.PCG64(entropy)
    renew_after_fork(bits.lock)
    return np.random.Generator(bits)


def state_of(generator):
    """Return the position of a NumPy generator, as six int64."""
    state = generator.bit_generator.state
    words = [*divmod(state["state"]["state"], WORD), *divmod(state["state"]["inc"], WORD)]
    return np.array([*words, state["has_uint32"], state["uinteger"]], np.uint64).view(np.int64)


cdef object moved_to(generator, state):
    a, b, c, d, buffered, spare = state.view(np.uint64).tolist()
    generator.bit_generator.state = {
        "bit_generator": "PCG64",
        "state": {"state": a * WORD + b, "inc": c * WORD + d},
        "has_uint32": buffered,
        "uinteger": spare,
    }
    return generator


def generator_at(state):
    """Return a NumPy generator at a position that `state_of` gave."""
    words = state.view(np.uint64)
    if words.shape != (6,) or not words[3] & 1 or words[4] > 1 or words[5] >> 32:
        raise InvalidArgumentError(f"This is not a Generator's state: {state}")
    return moved_to(numpy_generator(0), state)


cdef inline uint64_t* words_of(object array) noexcept:
    return <uint64_t*>(<cnp.ndarray>array).data


cdef uint64_t* row_for(object table, const uint64_t* state) noexcept:
    """The row that has this state's increment, or else the empty one where it belongs."""
    cdef uint64_t mask = (<cnp.ndarray>table).shape[0] - 1, slot = state[INCREMENT] & mask
    cdef uint64_t* row = words_of(table) + slot * WORDS
    while row[INCREMENT + 1] and (row[INCREMENT] != state[INCREMENT] or row[INCREMENT + 1] != state[INCREMENT + 1]):
        slot = (slot + 1) & mask
        row = words_of(table) + slot * WORDS
    return row


@cython.final
cdef class SeededStreams:
    """The stream of each op-level seed, and of None, under one global seed.

    A generator takes 1.1 KB, so only the latest are kept. The states of the others go in a hash table. Its key is the
    increment: 128 bits that are a hash of the seed already, never change, and are odd, so that zero marks an empty row.
    """

    def __cinit__(self, global_seed):
        self.global_seed, self.live, self.table = global_seed, {}, np.zeros((1, WORDS), np.int64)

    def restart_unseeded(self):
        """Take fresh entropy for the global stream, if that is what it began with."""
        if self.global_seed is None:
            self.live.pop(None, None)

    cdef object generator(self, object seed):
        generator = self.live.get(seed)
        if generator is not None:
            return generator
        with lock:
            return self.live.get(seed) or self.resume(seed)

    cdef object resume(self, object seed):
        cdef uint64_t* row
        for other in list(self.live)[:MAX_LIVE // 2] if len(self.live) >= MAX_LIVE else ():
            # A thread that is drawing from a generator holds a reference to it.
            if other is not None and other in self.live and _Py_REFCNT(PyDict_GetItem(self.live, other)) == 1:
                generator = self.live.pop(other)
                try:
                    self.store(state_of(generator))
                except BaseException:
                    self.live[other] = generator
                    raise
        seeds = [self.global_seed] if seed is None else [self.global_seed or 0, seed]
        generator = numpy_generator(*[each for each in seeds if each is not None])
        if self.stored:
            state = state_of(generator)
            row = row_for(self.table, words_of(state))
            if row[INCREMENT + 1]:
                memcpy(words_of(state), row, WORDS * sizeof(uint64_t))
                moved_to(generator, state)
        return self.live.setdefault(seed, generator)

    cdef int store(self, object state) except -1:
        cdef Py_ssize_t i
        cdef uint64_t* row
        table = self.table
        if 4 * (self.stored + 1) > 3 * len(table):
            larger = np.zeros((2 * len(table), WORDS), np.int64)
            for i in range(len(table)):
                row = words_of(table) + i * WORDS
                if row[INCREMENT + 1]:
                    memcpy(row_for(larger, row), row, WORDS * sizeof(uint64_t))
            self.table = larger
        row = row_for(self.table, words_of(state))
        self.stored += not row[INCREMENT + 1]
        memcpy(row, words_of(state), WORDS * sizeof(uint64_t))
        return 0
