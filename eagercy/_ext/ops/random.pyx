"""Kernels that draw from NumPy's generators, which lock themselves, so any thread may draw."""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer
from cpython.ref cimport PyObject
from cython cimport floating
from libc.math cimport fabs, floorf

from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.kernels.native cimport MAX_RANK, lib
from eagercy._ext.ops.common cimport as_tuple, ensure_dtype, index_at, read_ints
from eagercy._ext.ops.streams cimport SeededStreams
from eagercy._ext.value.convert cimport adopt_array
from eagercy._ext.value.dtype cimport FLOAT16, FLOAT32, FLOAT64, INT64, code_of, dtype_of, is_half, numpy_dtype
from eagercy._ext.value.storage cimport checked_count, new_tensor
from eagercy._ext.value.tensor cimport Tensor, array_view, shape_of

import os

import numpy as np

from eagercy._ext.ops.streams import generator_at, numpy_generator, state_of
from eagercy.errors import InvalidArgumentError

cnp.import_array()

cdef SeededStreams streams = SeededStreams(None)


def _after_fork():
    # Workers that were given no seed must not repeat each other.
    streams.restart_unseeded()


cdef set lent = set()  # The generators that machine code is drawing from.

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
    os.register_at_fork(after_in_child=lent.clear)


cdef class Stream:
    """Holds a generator's state apart from it, so that a traced op sees the generator being seeded again."""

    cdef public object generator

    def __init__(self, generator):
        self.generator = generator

    def __repr__(self):
        return "<random stream>"


cdef class StreamKernel(Kernel):
    cdef Stream stream

    def __cinit__(self, stream, **_):
        if stream is not None and not isinstance(stream, Stream):
            raise InvalidArgumentError(f"Attribute 'stream' must be a generator's stream, not {stream!r:.60}")
        self.stream = stream

    cdef Stream required_stream(self):
        if self.stream is None:
            raise InvalidArgumentError("Only a generator's stream has a state")
        return self.stream


cdef class Seed(StreamKernel):
    """Restarts a `Stream`, or with None all the others, from the integers of its input or else from `seeds`."""

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        global streams
        seeds = op._attrs["seeds"]
        if n:
            if (<Tensor>args[0]).rank > (self.stream is not None) or not (<Tensor>args[0]).count:
                raise InvalidArgumentError(f"A seed cannot have shape {shape_of(<Tensor>args[0])}")
            seeds = tuple(array_view(<Tensor>args[0]).ravel().tolist())
        if type(seeds) is not tuple or not all([type(seed) is int for seed in seeds]):
            raise InvalidArgumentError(f"Attribute 'seeds' must be a tuple of integers, not {seeds!r:.60}")
        if self.stream is None:
            streams = SeededStreams(seeds[0] if seeds else None)
        else:
            self.stream.generator = numpy_generator(*seeds)
        return []


cdef class GetState(StreamKernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        return adopt_array(state_of(self.required_stream().generator).copy())


cdef class SetState(StreamKernel):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        self.required_stream().generator = generator_at(array_view(<Tensor>args[0]))
        return []


cdef class Draw(Kernel):
    """`seed` is None, an integer or a `Stream`."""

    cdef object seed
    cdef int code

    def __cinit__(self, seed, dtype="int64", output_dtype=None):
        if not (seed is None or isinstance(seed, (int, Stream))):
            raise InvalidArgumentError(f"The seed must be an integer or None, not {seed!r:.60}")
        self.seed, self.code = seed, code_of(dtype if output_dtype is None else output_dtype)

    cdef object generator(self):
        # The order of two threads' draws is a matter of chance, so one need not wait for the other's machine code.
        own = self.own_generator()
        return numpy_generator() if lent and own in lent else own

    cdef object own_generator(self):
        if isinstance(self.seed, Stream):
            return (<Stream>self.seed).generator
        cdef SeededStreams current = streams  # Another thread may replace it meanwhile.
        return current.generator(self.seed)


cdef class Loan:
    """Keeps a kernel's generator for machine code inside a `with` block, which gives the address of its bits."""

    cdef object generator

    def __cinit__(self, Draw kernel not None):
        self.generator = kernel.generator()

    def __enter__(self):
        bits = self.generator.bit_generator
        lent.add(self.generator)
        try:
            bits.lock.acquire()
        except BaseException:
            lent.discard(self.generator)
            raise
        return <size_t>PyCapsule_GetPointer(bits.capsule, "BitGenerator")

    def __exit__(self, *_):
        lent.discard(self.generator)
        self.generator.bit_generator.lock.release()


cdef Tensor new_draws(int code, Tensor shape):
    """A tensor to draw into. NumPy draws no 16-bit floats."""
    cdef Py_ssize_t dims[MAX_RANK]
    cdef int rank = read_ints(shape, dims, "shape")
    return new_tensor(FLOAT32 if is_half(code) else code, rank, dims)


cdef Tensor filled_by(object method, Tensor out):
    view = array_view(out)
    cnp.PyArray_ENABLEFLAGS(<cnp.ndarray>view, cnp.NPY_ARRAY_WRITEABLE)
    method(None, numpy_dtype(out.code), view)
    return out


cdef class Normal(Draw):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor out = filled_by(self.generator().standard_normal, new_draws(self.code, <Tensor>args[0]))
        return ensure_dtype(out, self.code)


cdef class Uniform(Draw):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor out = filled_by(self.generator().random, new_draws(self.code, <Tensor>args[0]))
        cdef float steps = 2048 if self.code == FLOAT16 else 256
        cdef Py_ssize_t i
        # Rounding to the nearest 16-bit value could give 1.
        for i in range(out.count if is_half(self.code) else 0):
            (<float*>out.data)[i] = floorf((<float*>out.data)[i] * steps) / steps
        return ensure_dtype(out, self.code)


cdef Py_ssize_t keep_within_two_sigma(const floating* draws, Py_ssize_t count, floating* out, Py_ssize_t done,
                                      Py_ssize_t wanted) noexcept:
    cdef Py_ssize_t i
    for i in range(count):
        if done == wanted:
            break
        out[done] = draws[i]
        done += fabs(draws[i]) < 2
    return done


cdef class TruncatedNormal(Draw):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor draws, out = new_draws(self.code, <Tensor>args[0])
        cdef Py_ssize_t count, done = 0
        method = self.generator().standard_normal
        while done < out.count:
            count = min(out.count - done + 4, 1 << 16)
            draws = filled_by(method, new_tensor(out.code, 1, &count))
            if out.code == FLOAT32:
                done = keep_within_two_sigma(<float*>draws.data, count, <float*>out.data, done, out.count)
            else:
                done = keep_within_two_sigma(<double*>draws.data, count, <double*>out.data, done, out.count)
        return ensure_dtype(out, self.code)


cdef class UniformInt(Draw):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor low = <Tensor>args[1], high = <Tensor>args[2], out = new_draws(low.code, <Tensor>args[0])
        if low.rank or high.rank:
            raise InvalidArgumentError(f"The bounds must be scalars, not of shapes {shape_of(low)} and "
                                       f"{shape_of(high)}")
        if not out.count:
            return out
        minval, maxval = array_view(low).item(), array_view(high).item()
        if minval >= maxval:
            raise InvalidArgumentError(f"minval must be below maxval, but they are {minval} and {maxval}")
        generator = self.generator()
        if out.rank == 0:
            return adopt_array(np.asarray(generator.integers(minval, maxval, None, numpy_dtype(out.code))))
        return adopt_array(generator.integers(minval, maxval, tuple(shape_of(out)), numpy_dtype(out.code)))


cdef tuple shape_per_parameter(Tensor shape, Tensor parameters):
    cdef Py_ssize_t dims[2 * MAX_RANK]
    cdef int i, rank = read_ints(shape, dims, "shape")
    for i in range(parameters.rank):
        dims[rank + i] = parameters.dims[i]
    checked_count(rank + parameters.rank, dims)
    return as_tuple(rank + parameters.rank, dims)


cdef class Gamma(Draw):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor alpha = ensure_dtype(<Tensor>args[1], FLOAT64)
        cdef Py_ssize_t i
        for i in range(alpha.count):
            if not (<double*>alpha.data)[i] > 0:
                raise InvalidArgumentError("Every alpha and beta must be positive")
        draws = self.generator().standard_gamma(array_view(alpha), shape_per_parameter(<Tensor>args[0], alpha))
        return ensure_dtype(adopt_array(draws), (<Tensor>args[1]).code)


cdef class Poisson(Draw):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor rate = ensure_dtype(<Tensor>args[1], FLOAT64)
        counts = self.generator().poisson(array_view(rate), shape_per_parameter(<Tensor>args[0], rate))
        dtype = dtype_of(self.code)
        if counts.size and counts.max().item() > (dtype.max if dtype.is_integer else float(dtype.max)):
            raise InvalidArgumentError(f"A count of {counts.max()} does not fit {dtype.name}")
        return ensure_dtype(adopt_array(counts), self.code)


cdef class Permutation(Draw):
    """The positions along the first axis of a shape, in random order."""

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Py_ssize_t dims[MAX_RANK]
        if read_ints(<Tensor>args[0], dims, "shape") == 0 or dims[0] < 0:
            raise InvalidArgumentError(f"The shape {array_view(<Tensor>args[0]).tolist()} has no first axis to shuffle")
        cdef Tensor out = new_tensor(INT64, 1, dims)
        cdef Py_ssize_t i
        for i in range(out.count):
            (<long long*>out.data)[i] = i
        view = array_view(out)
        cnp.PyArray_ENABLEFLAGS(<cnp.ndarray>view, cnp.NPY_ARRAY_WRITEABLE)
        self.generator().shuffle(view)
        return out


cdef Py_ssize_t first_above(const double* totals, Py_ssize_t count, double value) noexcept:
    cdef Py_ssize_t middle, low = 0, high = count - 1
    while low < high:
        middle = (low + high) // 2
        if totals[middle] > value:
            high = middle
        else:
            low = middle + 1
    return low


cdef class Multinomial(Draw):
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor logits = <Tensor>args[0], samples = <Tensor>args[1]
        if logits.rank != 2 or logits.dims[1] == 0 or samples.rank:
            raise InvalidArgumentError(f"The logits must be a matrix with at least one class and num_samples a scalar, "
                                       f"not of shapes {shape_of(logits)} and {shape_of(samples)}")
        cdef Py_ssize_t row, i, classes = logits.dims[1]
        cdef Py_ssize_t[2] dims = [logits.dims[0], index_at(samples, 0)]
        cdef Tensor out = new_tensor(INT64, 2, dims), weights = new_tensor(FLOAT64, 2, logits.dims)
        cdef Tensor draws = filled_by(self.generator().random, new_tensor(FLOAT64, 2, dims))
        cdef double* totals
        logits = ensure_dtype(logits, FLOAT64)
        lib.softmax(FLOAT64, logits.data, weights.data, dims[0], classes)
        for row in range(dims[0]):
            totals = <double*>weights.data + row * classes
            for i in range(1, classes):
                totals[i] += totals[i - 1]
            if not totals[classes - 1] > 0:
                raise InvalidArgumentError(f"Row {row} of the logits has NaN, +inf or nothing but -inf")
            for i in range(row * dims[1], (row + 1) * dims[1]):
                (<long long*>out.data)[i] = first_above(totals, classes, (<double*>draws.data)[i] * totals[classes - 1])
        return ensure_dtype(out, self.code)
