"""Random draws. They call what the kernels call, so a seed gives the same numbers.

For a stream, that is NumPy's C API for distributions, which its extension module exports.
"""

from __future__ import annotations

import ctypes
import functools
import math
from typing import Any

import numpy as np
from numpy.random import _generator

from eagercy._compile.arrays import Array, Shape, Unsupported, check, shape_of
from eagercy._compile.emitter import Emitter, lowers
from eagercy._compile.ir import FLOAT32, FLOAT64, HALVES, INT32, INT64, Pointer, Scalar
from eagercy._compile.lowerings.elementwise import by_formula, computed, holds_for_all
from eagercy._compile.lowerings.indexing import bisect
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.ops.random import Loan
from eagercy._ext.program.leases import ContextLease
from eagercy._ext.program.services import address_of, dtype_code
from eagercy._ext.value.dtype import DType
from eagercy._graph.inference import AbstractTensor
from eagercy.errors import InvalidArgumentError

_MAX_RATE = INT64.max - math.sqrt(INT64.max) * 10  # NumPy refuses a higher Poisson rate.


@functools.cache
def _numpy(name: str) -> int:
    function = getattr(ctypes.CDLL(_generator.__file__), f"random_{name}", None)
    if function is None:
        raise Unsupported("this build of NumPy does not export its distributions")
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _bits(emitter: Emitter, op: Op) -> Pointer:
    """Return the bit generator of an op's stream."""
    kernel: Any = op._kernel
    slot = emitter.lease(("stream", op._attrs["seed"]), lambda: ContextLease(lambda: Loan(kernel)))
    return emitter.builder.load_pointer(slot)


def _shape(given: Array, spec: AbstractTensor) -> Shape:
    check(len(given.shape) <= 1 and min(given.known.ravel().tolist(), default=0) >= 0)
    return shape_of(spec)


def _fill(emitter: Emitter, op: Op, name: str, out: Array, count: Scalar | int) -> None:
    function = _numpy(f"standard_{name}_fill{'_f' * (out.dtype is FLOAT32)}")
    emitter.builder.call(function, _bits(emitter, op), count, out.pointer)


@lowers("RandomStandardNormal")
def _normal(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    out = emitter.memory.empty(specs[0].dtype, _shape(inputs[0], specs[0]))
    _fill(emitter, op, "normal", out, out.size)
    return [out]


@lowers("RandomUniform", halves=True)
def _uniform(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    dtype = specs[0].dtype
    out = emitter.memory.empty(FLOAT32 if dtype in HALVES else dtype, _shape(inputs[0], specs[0]))
    _fill(emitter, op, "uniform", out, out.size)
    if dtype in HALVES:  # Rounding to the nearest could give 1.
        steps = 2048 if dtype.name == "float16" else 256
        out = emitter.cast(computed(emitter, lambda x: (x * steps).intrinsic("floor") / steps, out), dtype)
    return [out]


@lowers("TruncatedNormal")
def _truncated_normal(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    builder, dtype = emitter.builder, specs[0].dtype
    out = emitter.memory.empty(dtype, _shape(inputs[0], specs[0]))
    draws, done, end = emitter.memory.empty(dtype, (min(out.size + 4, 1 << 16),)), builder.local(), builder.label()
    builder.store(builder.integer(0), done)
    with builder.loop(INT64.max, builder.local(), end):
        wanted = out.size - builder.load(INT64, done)
        builder.leave_unless(wanted > 0, end)
        count = (wanted + 4 < draws.size).select(wanted + 4, draws.size)
        _fill(emitter, op, "normal", draws, count)
        with builder.loop(count) as i, builder.when((place := builder.load(INT64, done)) < out.size):
            builder.store(draw := builder.load(dtype, draws.pointer, i), out.pointer, place)
            builder.store(place + (abs(draw) < 2).to(INT64), done)
    return [out]


def _bounds(emitter: Emitter, bounds: list[Array], size: int) -> tuple[Scalar, Scalar]:
    low, high = bounds
    check(low.shape == high.shape == ())
    if size:
        emitter.builder.require(low.item < high.item)
    return low.item, high.item


@lowers("RandomUniformInt")
def _integers(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    builder, out = emitter.builder, emitter.memory.empty(specs[0].dtype, _shape(inputs[0], specs[0]))
    low, high = _bounds(emitter, inputs[1:], out.size)
    # C passes a narrow unsigned integer with zeros above it.
    bounds = [x.to(INT32) & (1 << 8 * x.dtype.size) - 1 if x.dtype.size < 4 else x for x in (low, high - low - 1)]
    function = _numpy(f"bounded_uint{8 * out.dtype.size}_fill")
    builder.call(function, _bits(emitter, op), *bounds, out.size, builder.constant(INT32, False), out.pointer)
    return [out]


def _one_by_one(emitter: Emitter, op: Op, name: str, parameters: Array, dtype: DType, shape: Shape) -> Array:
    draw = functools.partial(emitter.builder.result_of, dtype, _numpy(name), _bits(emitter, op))
    return by_formula(emitter, draw, [parameters], dtype, shape, vectors=False)


@lowers("RandomGamma")
def _gamma(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    alpha = emitter.cast(inputs[1], FLOAT64)
    emitter.builder.require(holds_for_all(emitter, lambda x: x > 0, alpha))
    draws = _one_by_one(emitter, op, "standard_gamma", alpha, FLOAT64, _shape(inputs[0], specs[0]))
    return [emitter.cast(draws, specs[0].dtype)]


@lowers("RandomPoissonV2", halves=True)
def _poisson(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    rate, dtype = emitter.cast(inputs[1], FLOAT64), specs[0].dtype
    emitter.builder.require(holds_for_all(emitter, lambda x: (x >= 0) & (x <= _MAX_RATE), rate))
    counts = _one_by_one(emitter, op, "poisson", rate, INT64, _shape(inputs[0], specs[0]))
    if dtype.max < INT64.max:
        fits = holds_for_all(emitter, lambda count: count <= int(dtype.max), counts)
        emitter.site.require(fits, InvalidArgumentError, f"A count does not fit {dtype.name} [Op:RandomPoissonV2]")
    return [emitter.cast(counts, dtype)]


@lowers("_RandomGammaReparameterize", halves=True)
def _reparameterize(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    alpha, draws = inputs
    check(draws.shape[len(draws.shape) - len(alpha.shape) :] == alpha.shape)
    return [draws]


@lowers("RandomPermutation")
def _permutation(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    builder, memory, (size,) = emitter.builder, emitter.memory, _shape(inputs[0], specs[0])
    out = memory.copy_of(memory.constant_array(INT64, np.arange(size)))
    with builder.loop(max(size - 1, 0)) as turn:
        i = size - 1 - turn
        j = builder.result_of(INT64, _numpy("interval"), _bits(emitter, op), i)
        for item, place in [(builder.load(INT64, out.pointer, source), to) for source, to in ((i, j), (j, i))]:
            builder.store(item, out.pointer, place)
    return [out]


@lowers("Multinomial")
def _multinomial(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    builder, memory, logits = emitter.builder, emitter.memory, emitter.cast(inputs[0], FLOAT64)
    check(len(logits.shape) == 2 and logits.shape[1] > 0 and not inputs[1].shape)
    (rows, classes), draws = logits.shape, memory.empty(FLOAT64, shape_of(specs[0]))
    _fill(emitter, op, "uniform", draws, draws.size)
    totals, out = memory.empty(FLOAT64, logits.shape), memory.empty(INT64, draws.shape)
    code = builder.constant(INT32, dtype_code(FLOAT64))
    builder.call(address_of("softmax"), code, memory.contiguous(logits).pointer, totals.pointer, rows, classes)
    with builder.loop(rows) as row:
        line = memory.row(totals, row).pointer
        with builder.loop(classes - 1) as i:
            builder.store(builder.load(FLOAT64, line, i) + builder.load(FLOAT64, line, i + 1), line, i + 1)
        builder.require((total := builder.load(FLOAT64, line, classes - 1)) > 0)

        def first_above(draw: Scalar) -> Scalar:
            return bisect(builder.integer(0), classes - 1, lambda i: builder.load(FLOAT64, line, i) <= draw * total)

        chosen = by_formula(emitter, first_above, [memory.row(draws, row)], INT64, draws.shape[1:], vectors=False)
        memory.write(memory.row(out, row), chosen)
    return [emitter.cast(memory.settled(out), specs[0].dtype)]


@lowers(*(f"StatelessRandom{name}" for name in ("Normal", "Uniform", "UniformInt", "UniformFullInt")))
def _stateless(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    builder, (shape, seed, *bounds), dtype = emitter.builder, inputs, specs[0].dtype
    kernel: Any = op._kernel
    check(seed.shape == (2,))
    out = emitter.memory.empty(dtype if dtype.is_floating else INT64, _shape(shape, specs[0]))
    low, high = (x.to(INT64) for x in _bounds(emitter, bounds, out.size)) if bounds else [builder.integer(0)] * 2
    key, (function, own) = [x.to(INT64) for x in emitter.memory.items_of(seed)], kernel.filler()
    builder.kept.append(kernel)
    builder.call(function, builder.address(own), *key, low, high - low, out.pointer, out.size)
    return [emitter.cast(emitter.memory.settled(out), dtype)]
