"""Elementwise ops: a formula where there is one, and else a call of the op's own inner loop."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eagercy._compile.arrays import TINY, Array, Shape, Unsupported, check, check_sizes_known, shape_of
from eagercy._compile.emitter import Emitter, lowers
from eagercy._compile.ir import BOOL, FLOAT32, FLOAT64, HALVES, TYPES, Scalar, Verdict
from eagercy._compile.lowerings.formulas import OF_FEW_FLOATS, Formula, formula_of, intrinsic, is_finite, power_formula
from eagercy._compile.nests import coalesce, each_element
from eagercy._ext.dispatch.opdef import Op, prepare
from eagercy._ext.program.fusion import loop_addresses, loop_output
from eagercy._ext.program.services import STRIDES_PER_OPERAND, address_of, ufunc_loop
from eagercy._ext.value.dtype import DType
from eagercy._graph.inference import AbstractTensor

_MAX_OPERANDS = 4  # Of an inner loop of ours; see `services.pyx`.
_THREADED = 1 << 16  # Elements. From here an inner loop may use threads.


def broadcast_shape(*arrays: Array) -> Shape:
    """Return the shape to which some arrays broadcast."""
    check_sizes_known(*arrays)
    try:
        return np.broadcast_shapes(*(x.shape for x in arrays))
    except ValueError:
        raise Unsupported("it fails on these operands") from None


def loop_operands(emitter: Emitter, inputs: Sequence[Array]) -> list[Array]:
    """Return arrays as `each_element` takes them."""
    return [emitter.memory.settled(x) if x.size == 1 else emitter.memory.in_memory(x) for x in inputs]


def by_formula(
    emitter: Emitter, formula: Formula, inputs: Sequence[Array], dtype: DType, shape: Shape, vectors: bool = True
) -> Array:
    """Apply a formula to each element of the inputs, which are broadcast."""
    memory = emitter.memory
    if math.prod(shape) > TINY:
        out = memory.empty(dtype, shape)
        each_element(emitter.builder, lambda *xs: [formula(*xs)], loop_operands(emitter, inputs), [out], vectors)
        return out
    columns = []
    for x in inputs:
        if x.shape == shape:
            columns.append(memory.items_of(x))
        elif x.items is not None and len(x.items) == 1 and len(x.shape) <= len(shape):
            columns.append([x.item] * math.prod(shape))
        else:
            x.steps_in(shape)
            columns.append(np.broadcast_to(memory.grid(x), shape).ravel().tolist() if math.prod(shape) else [])
    return Array(dtype, shape, list(map(formula, *columns)))


def computed(emitter: Emitter, formula: Formula, *inputs: Array) -> Array:
    """Apply a formula whose result has the first input's dtype."""
    return by_formula(emitter, formula, inputs, inputs[0].dtype, broadcast_shape(*inputs))


def update(emitter: Emitter, target: Array, formula: Formula, source: Array) -> None:
    """Replace each element of an array in memory with a formula of it and of another array, which is broadcast."""
    if target.size <= TINY:
        emitter.memory.write(target, by_formula(emitter, formula, [target, source], target.dtype, target.shape))
    else:
        inputs = [target, *loop_operands(emitter, [source])]
        each_element(emitter.builder, lambda *xs: [formula(*xs)], inputs, [target])


def holds_for_all(emitter: Emitter, test: Callable[[Scalar], Scalar], x: Array) -> Scalar:
    """Return whether a test is true of every element."""
    builder = emitter.builder
    if x.size <= TINY:
        return functools.reduce(operator.and_, map(test, emitter.memory.items_of(x)), builder.constant(BOOL, True))
    verdict, x = Verdict(builder), emitter.memory.contiguous(x)
    lanes = min(TINY, x.size)
    with builder.loop(-(-x.size // lanes)) as turn:
        start = (turn * lanes < x.size - lanes).select(turn * lanes, x.size - lanes)
        verdict.note(test(builder.load(x.dtype, x.pointer, start, lanes)))
    return verdict.holds()


def by_inner_loop(emitter: Emitter, loop: Sequence[int], inputs: Sequence[Array], dtype: DType, shape: Shape) -> Array:
    """Call the inner loop, which cannot fail, whose function and data are at some addresses."""
    builder, out = emitter.builder, emitter.memory.empty(dtype, shape)
    operands = [*map(emitter.memory.in_memory, inputs), out]
    sizes, strides = coalesce(shape, operands)
    steps = [[step * x.dtype.size for step in own] for x, own in zip(operands, strides, strict=True)]
    unused = ["undef"] * (_MAX_OPERANDS - len(operands))
    if len(sizes) > 1 or out.size >= _THREADED:
        itemsizes = [x.dtype.size for x in operands] + [0] * len(unused)
        padded = [number for row in (sizes, *steps[:-1]) for number in row + [0] * (STRIDES_PER_OPERAND - len(row))]
        service, table = "broadcast", [*loop, len(inputs), len(sizes), *itemsizes, *padded]
    else:
        service, table = "loop", [*loop, *sizes, *(step for (step,) in steps)]
    if out.size:
        builder.call(address_of(service), builder.table(table), *(x.pointer for x in operands), *unused)
    return emitter.memory.settled(out)


def apply(emitter: Emitter, op: Op, inputs: Sequence[Array], shape: Shape) -> Array:
    """Emit an op that is one inner loop."""
    source = inputs[-1].dtype
    dtype = loop_output(op, source)
    if dtype is None and source in HALVES:
        out = apply(emitter, op, [emitter.cast(x, FLOAT32) if x.dtype is source else x for x in inputs], shape)
        return emitter.cast(out, source) if out.dtype is FLOAT32 else out
    if dtype not in TYPES:
        raise Unsupported("it has no lowering")
    formula, size = formula_of(op, source), math.prod(shape)
    if formula is None and size <= TINY and source in (FLOAT32, FLOAT64):
        formula = OF_FEW_FLOATS.get(op._definition.name)
    # A call is compiled sooner than a loop is, and is as fast on one long row.
    if formula is not None and (size <= TINY or len(coalesce(shape, inputs)[0]) > 1):
        return by_formula(emitter, formula, inputs, dtype, shape)
    emitter.builder.kept.append(op)
    return by_inner_loop(emitter, loop_addresses(op, source), inputs, dtype, shape)


def add(emitter: Emitter, a: Array, b: Array) -> Array:
    """Return the sum of two arrays, which are broadcast."""
    return apply(emitter, prepare("Add"), [a, b], broadcast_shape(a, b))


@lowers("inner loop", halves=True)
def _inner_loop(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    return [apply(emitter, op, inputs, shape_of(specs[0]))]


@lowers("AddN")
def _add_n(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    check(len({x.shape for x in inputs}) == 1)
    return [functools.reduce(functools.partial(add, emitter), inputs)]


@lowers("BiasAdd")
def _bias_add(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    check(inputs[1].shape == inputs[0].shape[-1:] != ())
    return [add(emitter, *inputs)]


def _by_ufunc(emitter: Emitter, ufunc: Any, inputs: Sequence[Array], spec: AbstractTensor) -> Array:
    loop = ufunc_loop(ufunc, spec.dtype)
    if loop is None:
        raise Unsupported("it has no lowering")
    return by_inner_loop(emitter, loop, inputs, spec.dtype, shape_of(spec))


@lowers("Pow")
def _pow(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    dtype, shape = specs[0].dtype, shape_of(specs[0])
    if formula := power_formula(inputs[1].constant):
        return [by_formula(emitter, formula, inputs, dtype, shape)]
    if dtype.is_floating and math.prod(shape) <= TINY:
        return [by_formula(emitter, intrinsic("pow"), inputs, dtype, shape)]
    if not dtype.is_floating:
        emitter.builder.require(holds_for_all(emitter, lambda x: x >= 0, inputs[1]))
    return [_by_ufunc(emitter, np.power, inputs, specs[0])]


def _divide(a: Scalar, b: Scalar, floor: bool) -> tuple[Scalar, Scalar]:
    """Return the quotient and the remainder of two integers."""
    if not a.is_signed:
        return a / b, a % b
    flips = b.equals(-1)  # The lowest integer has no opposite, and the CPU traps on it.
    divisor = flips.select(b.like(1), b)
    quotient, rest = flips.select(-a, a / divisor), a % divisor
    if not floor:
        return quotient, rest
    is_over = rest.differs(0) & ((rest ^ b) < 0)
    return is_over.select(quotient - 1, quotient), is_over.select(rest + b, rest)


_DIVISIONS: dict[str, Formula] = {
    "FloorDiv": lambda a, b: _divide(a, b, floor=True)[0],
    "FloorMod": lambda a, b: _divide(a, b, floor=True)[1],
    "TruncateMod": lambda a, b: _divide(a, b, floor=False)[1],
}


@lowers(*_DIVISIONS)
def _division(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    dtype, shape = specs[0].dtype, shape_of(specs[0])
    if not dtype.is_integer:
        return [apply(emitter, op, inputs, shape)]
    if inputs[1].constant is None or not inputs[1].constant.all():
        emitter.builder.require(holds_for_all(emitter, lambda x: x.differs(0), inputs[1]))
    return [by_formula(emitter, _DIVISIONS[op._definition.name], inputs, dtype, shape, vectors=False)]


@lowers("Cast", "_WidenScalar", halves=True)
def _cast(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    return [emitter.cast(inputs[0], specs[0].dtype)]


@lowers("_NarrowScalar")
def _narrow(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    out = emitter.cast(inputs[0], FLOAT32)
    return [out if out.shape else Array(FLOAT32, (), out.items, digits=inputs[0].item, is_weak=True)]


@lowers("CheckNumerics")
def _check_numerics(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    emitter.builder.require(holds_for_all(emitter, is_finite, inputs[0]))
    return inputs


@lowers("assertion", halves=True, any_rows=True)
def _assertion(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    emitter.builder.require(holds_for_all(emitter, lambda x: x, inputs[0]))
    return []


@lowers("_MissingSlope")
def _missing_slope(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    emitter.builder.require(holds_for_all(emitter, lambda x: x.equals(0), inputs[0]))
    return inputs


@lowers("Erfinv", "Ndtri", "LgammaDifference", "ZetaDerivative", "RandomGammaGrad")
@lowers("GammaDensity", "IgammaDerivative", "BetaDensity", "BetaincDerivative")
def _in_double(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    kernel: Any = op._kernel
    inputs = [emitter.cast(x, FLOAT64) for x in inputs]
    if op._definition.name == "RandomGammaGrad":
        following = computed(emitter, lambda alpha: alpha + 1, inputs[0])
        inputs.append(apply(emitter, prepare("Digamma"), [following], following.shape))
    emitter.builder.kept.append(kernel)
    return [
        emitter.cast(by_inner_loop(emitter, kernel.double_loop(), inputs, FLOAT64, shape_of(specs[0])), specs[0].dtype)
    ]
