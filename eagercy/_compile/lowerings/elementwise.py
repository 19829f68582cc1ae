"""Elementwise ops: a formula on scalars where there is one, and else a call of the op's own inner loop."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eagercy._compile.arrays import TINY, Array, Shape, Unsupported, check_middling, shape_of
from eagercy._compile.emitter import Emitter, lowers
from eagercy._compile.ir import INT32, TYPES, Scalar
from eagercy._ext.dispatch.opdef import Op, prepare
from eagercy._ext.foreign.ufunc_kernel import UfuncKernel, loop_caller
from eagercy._ext.ops.special import Lazy
from eagercy._ext.program.fusion import loop_addresses, loop_output
from eagercy._ext.program.machine_code import address_of, dtype_code
from eagercy._ext.value.dtype import DType
from eagercy._graph.inference import AbstractTensor
from eagercy.errors import OpError

Formula = Callable[..., Scalar]
_MAX_OPERANDS = 4  # Of an inner loop; see `InnerLoop`.


def maximum(a: Scalar, b: Scalar) -> Scalar:
    """A NaN wins."""
    return (a.differs(a) | (a > b)).select(a, b)


def minimum(a: Scalar, b: Scalar) -> Scalar:
    """A NaN wins."""
    return (a.differs(a) | (a < b)).select(a, b)


def _zero_mul(a: Scalar, b: Scalar) -> Scalar:
    return (a.differs(0) & b.differs(0)).select(a * b, 0)


def _intrinsic(name: str) -> Formula:
    return lambda x, *others: x.intrinsic(name, *others)


# These follow `kernels/real/arithmetic.c`.
_OF_ANY: dict[str, Formula] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Abs": abs,
    "Square": lambda x: x * x,
    "SquaredDifference": lambda a, b: (difference := a - b) * difference,
    "Maximum": maximum,
    "Minimum": minimum,
    "Relu": lambda x: (x <= 0).select(x.like(0), x),
    "Equal": Scalar.equals,
    "NotEqual": Scalar.differs,
    "Less": operator.lt,
    "LessEqual": operator.le,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
    "LogicalAnd": operator.and_,
    "LogicalOr": operator.or_,
    "LogicalXor": operator.xor,
    "LogicalNot": operator.invert,
    "SelectV2": Scalar.select,
}
# Those of floats that take a few instructions, on vectors too.
ARITHMETIC: dict[str, Formula] = {
    **_OF_ANY,
    "Sqrt": _intrinsic("sqrt"),
    "RealDiv": operator.truediv,
    "Reciprocal": lambda x: 1 / x,
    "Rsqrt": lambda x: 1 / x.intrinsic("sqrt"),
    "DivNoNan": lambda a, b: b.differs(0).select(a / b, 0),
    "MulNoNan": lambda a, b: b.differs(0).select(a * b, 0),
    "ZeroMul": _zero_mul,
    "ZeroDiv": lambda a, b: a.differs(0).select(a / b, 0),
    "TanhGrad": lambda y, g: _zero_mul(g, 1 - y * y),
    "SigmoidGrad": lambda y, g: _zero_mul(g, y * (1 - y)),
    "ReluGrad": lambda g, x: (x > 0).select(g, 0),
}
_OF_FLOATS = ARITHMETIC | {name: _intrinsic(name.lower()) for name in ("Exp", "Log", "Sin", "Cos")}


def _spread(array: Array, shape: Shape) -> Any:
    """Return, in a shape that an array broadcasts to, the place of each element in the array."""
    try:
        return np.broadcast_to(np.arange(array.size).reshape(array.shape), shape)
    except ValueError:
        raise Unsupported("the sizes of the operands disagree") from None


def _axes(arrays: Sequence[Array], shape: Shape) -> tuple[list[int], list[list[int]]]:
    """Return the fewest axes that span a shape, and the stride of each array on each of them, in elements."""
    if all(x.shape in (shape, ()) for x in arrays):
        return [math.prod(shape)], [[int(x.shape == shape)] for x in arrays]
    columns = zip(*([step // 8 for step in _spread(array, shape).strides] for array in arrays), strict=True)
    axes: list[tuple[int, tuple[int, ...]]] = []
    for size, steps in zip(shape, columns, strict=True):
        if axes and axes[-1][1] == tuple(step * size for step in steps):
            axes[-1] = axes[-1][0] * size, steps
        elif size != 1:
            axes.append((size, steps))
    axes = axes or [(1, (0,) * len(arrays))]
    return [size for size, _ in axes], [list(row) for row in zip(*(steps for _, steps in axes), strict=True)]


def by_formula(emitter: Emitter, formula: Formula, inputs: Sequence[Array], dtype: DType, shape: Shape) -> Array:
    """Apply a formula to each element of the inputs, which are broadcast."""
    memory, builder, size = emitter.memory, emitter.builder, math.prod(shape)
    check_middling(size, *(array.size for array in inputs))
    if size <= TINY:
        places = [range(size) if x.shape == shape else _spread(x, shape).ravel().tolist() for x in inputs]
        columns = [[memory.element(x, i) for i in indices] for x, indices in zip(inputs, places, strict=True)]
        return Array(dtype, shape, list(map(formula, *columns)))
    operands = [*(x if x.size == 1 else memory.in_memory(x) for x in inputs), out := memory.empty(dtype, shape)]
    with builder.loops(*_axes(operands, shape)) as (*offsets, place):
        items = [
            x.item if x.size == 1 else builder.load(x.dtype, x.pointer, offset)
            for x, offset in zip(operands, offsets, strict=False)
        ]
        builder.store(formula(*items), out.pointer, place)
    return out


def _by_inner_loop(
    emitter: Emitter, addresses: Sequence[int], inputs: Sequence[Array], dtype: DType, shape: Shape, foreign: bool
) -> Array:
    """Call the inner loop whose function and data are at these addresses. A `foreign` one may raise."""
    builder, out = emitter.builder, emitter.memory.empty(dtype, shape)
    check_middling(out.size, *(array.size for array in inputs))
    operands = [*map(emitter.memory.in_memory, inputs), out]
    sizes, strides = _axes(operands, out.shape)
    steps = [own[-1] * x.dtype.size for x, own in zip(operands, strides, strict=True)]
    loop = builder.table([*addresses, sizes[-1], *steps])
    with builder.loops(sizes[:-1], strides) as offsets:
        pointers = [builder.offset(x.pointer, at, x.dtype.size) for x, at in zip(operands, offsets, strict=True)]
        caller = loop_caller() if foreign else address_of("loop")
        builder.call(caller, loop, *pointers, *["undef"] * (_MAX_OPERANDS - len(pointers)), checked=foreign)
    return emitter.memory.settled(out)


def apply(emitter: Emitter, op: Op, inputs: Sequence[Array], dtype: DType, shape: Shape) -> Array:
    """Emit an op that is one inner loop."""
    if loop_output(op, inputs[-1].dtype) is not dtype:
        raise Unsupported("it has no lowering")
    formula = (_OF_FLOATS if inputs[-1].dtype.is_floating else _OF_ANY).get(op._definition.name)
    if formula is not None and math.prod(shape) <= TINY:
        return by_formula(emitter, formula, inputs, dtype, shape)
    emitter.builder.kept.append(op)
    return _by_inner_loop(emitter, loop_addresses(op, inputs[-1].dtype), inputs, dtype, shape, foreign=False)


@lowers("inner loop")
def _inner_loop(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    return [apply(emitter, op, inputs, specs[0].dtype, shape_of(specs[0]))]


@lowers("AddN")
def _add_n(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    if len({(x.shape, x.size) for x in inputs}) > 1:
        raise Unsupported("the sizes of the operands disagree")
    return [functools.reduce(lambda a, b: apply(emitter, prepare("Add"), [a, b], a.dtype, a.shape), inputs)]


@lowers("Pow")
def _pow(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    dtype, shape, exponent = specs[0].dtype, shape_of(specs[0]), inputs[1].constant
    if exponent is not None and exponent.size == 1 and exponent.item() in (1, 2):
        formula = (lambda x, _: x) if exponent.item() == 1 else (lambda x, _: x * x)
        return [by_formula(emitter, formula, inputs, dtype, shape)]
    if not dtype.is_floating:
        raise Unsupported("it has no lowering")
    return [by_formula(emitter, _intrinsic("pow"), inputs, dtype, shape)]


def _converted(emitter: Emitter, x: Array, dtype: DType) -> Array:
    check_middling(x.size)
    if x.dtype is dtype:
        return x
    if x.size <= TINY and not (x.dtype.is_floating and dtype.is_integer):
        return by_formula(emitter, lambda item: item.to(dtype), [x], dtype, x.shape)
    builder, source, out = emitter.builder, emitter.memory.in_memory(x), emitter.memory.empty(dtype, x.shape)
    codes = [builder.constant(INT32, dtype_code(each)) for each in (x.dtype, dtype)]
    builder.call(address_of("cast"), *codes, source.pointer, out.pointer, x.size)
    return emitter.memory.settled(out)


@lowers("Cast", "NarrowScalar")
def _cast(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    return [_converted(emitter, inputs[0], specs[0].dtype)]


@lowers("ufunc")
def _ufunc(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    try:
        kernel = op._kernel.loaded() if isinstance(op._kernel, Lazy) else op._kernel
        likes = [AbstractTensor((), x.dtype).like for x in inputs]
        loop = kernel.inner_loop(op, likes) if isinstance(kernel, UfuncKernel) else None
    except (ImportError, OpError):
        raise Unsupported("it fails on these operands") from None
    if loop is None or not len(loop[2]) == len(inputs) + 1 <= _MAX_OPERANDS or not TYPES.keys() >= set(loop[2]):
        raise Unsupported("its ufunc has no loop on real numbers with one output and at most three inputs")
    emitter.needs_gil = True  # The loop may be anyone's.
    emitter.builder.kept.append(kernel)
    operands = [_converted(emitter, x, dtype) for x, dtype in zip(inputs, loop[2], strict=False)]
    out = _by_inner_loop(emitter, loop[:2], operands, loop[2][-1], shape_of(specs[0]), foreign=True)
    return [_converted(emitter, out, specs[0].dtype)]
