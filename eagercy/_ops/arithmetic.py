"""Elementwise arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from eagercy._base.typing import Operand
from eagercy._define import batching
from eagercy._define.define import linear_op
from eagercy._define.elementwise import elementwise, elementwise_op
from eagercy._ext.autodiff import list_derivatives
from eagercy._ext.dispatch.elementwise import Elementwise
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.dispatch.operands import convert_to_tensor, convert_together
from eagercy._ext.dispatch.sparse import SlicesBase
from eagercy._ext.ops import pointwise as kernels
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import merge_shapes
from eagercy._ops.basic import cast, zeros_like
from eagercy.errors import InvalidArgumentError

CONJ: OpDef = elementwise_op(
    "Conj", Elementwise(np.conjugate), "complex", lambda out, x: lambda g: CONJ(g), inputs="input"
)


def nan_for_inf(divisor: Tensor) -> Tensor:
    """Return a divisor with NaN where it has overflowed, since a quotient of zero would pass for the right one."""
    return divisor + 0 * divisor


def divide_by(divisor: Tensor) -> Callable[[Tensor], Tensor]:
    """Return the slope `1 / divisor` as a function that divides, which saves an op and a rounding."""
    return lambda g: ZERO_DIV(g, divisor)


def _quotient_slopes(out: Tensor, x: Tensor, y: Tensor) -> tuple[Any, Any]:
    return divide_by(y), -ZERO_DIV(out, y)


def _squared_difference_slopes(out: Tensor, x: Tensor, y: Tensor) -> tuple[Any, Any]:
    slope = (x - y) * 2
    return slope, -slope


# The product and quotient in which a zero factor wins over inf and NaN. They must be primitives: built from `where`,
# they would lose the slope of a gradient that happens to be zero.
ZERO_MUL = elementwise_op("ZeroMul", "zero_mul", "inexact", lambda out, x, y: (y, x), inputs="x y", kind="chain")
ZERO_DIV: OpDef = elementwise_op("ZeroDiv", "zero_div", "inexact", _quotient_slopes, inputs="x y", kind="chain")
REAL_DIV = elementwise_op("RealDiv", Elementwise(np.divide), "inexact", _quotient_slopes, inputs="x y")
DIV_NO_NAN: OpDef = elementwise_op(
    "DivNoNan", "divide_no_nan", "inexact", lambda out, x, y: (DIV_NO_NAN(1, y), -DIV_NO_NAN(out, y)), inputs="x y"
)
SQUARED_DIFFERENCE = elementwise_op(
    "SquaredDifference", "squared_difference", "real", _squared_difference_slopes, inputs="x y"
)
ADD_N = linear_op(
    "AddN",
    inputs=["inputs: N * T"],
    outputs=["sum: T"],
    attrs=["N: int", "T: {numeric}"],
    kernel=kernels.AddN(),
    infer=lambda xs: merge_shapes(*([x.shape for x in xs if x.shape.rank is not None] or [xs[0].shape])),
    batching=batching.leading_axis("data"),
    grad=lambda g, out, xs: [g] * len(xs),
    list_derivative=list_derivatives.Summed,
)


@elementwise("Add", np.add, "numeric, string", lambda out, x, y: (1, 1))
def add(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x + y`. Strings are joined.

    >>> ec.add([1, 2], 10).tolist()
    [11, 12]
    """


@elementwise("Sub", np.subtract, "numeric", lambda out, x, y: (1, -1))
def subtract(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x - y`."""


@elementwise("Mul", np.multiply, "numeric", lambda out, x, y: (y, x))
def multiply(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x * y`.

    >>> ec.multiply([[1], [2]], [10, 20]).tolist()
    [[10, 20], [20, 40]]
    """


@fast(REAL_DIV)
def divide(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x / y`. Integers of up to 16 bits give float32, and wider ones float64."""
    return REAL_DIV(*_for_division(x, y))


def _for_division(x: Operand, y: Operand) -> tuple[Tensor, Tensor]:
    x, y = convert_together(x, y)
    if not x.dtype.is_integer:
        return x, y
    dtype = "float32" if x.dtype.size <= 2 else "float64"
    return cast(x, dtype), cast(y, dtype)


truediv = divide


@fast(REAL_DIV)
def realdiv(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x / y` for floating-point or complex tensors."""
    return REAL_DIV(x, y)


@elementwise("Neg", np.negative, "numeric", lambda out, x: -1)
def negative(x: Operand, name: str | None = None) -> Tensor:
    """Return `-x`."""


@elementwise("Square", np.square, "numeric", lambda out, x: x + x)
def square(x: Operand, name: str | None = None) -> Tensor:
    """Return `x * x`.

    >>> ec.square([-2, 3]).tolist()
    [4, 9]
    """


@elementwise("Reciprocal", np.reciprocal, "inexact", lambda out, x: -out * out)
def reciprocal(x: Operand, name: str | None = None) -> Tensor:
    """Return `1 / x`."""


@elementwise(
    "Xdivy",
    "zero_div",
    "inexact",
    lambda out, x, y: (ZERO_DIV(cast((x != 0) | (y != 0), x.dtype), y), -ZERO_DIV(out, y)),
)
def xdivy(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return 0 where `x` is 0, and `x / y` elsewhere."""


@elementwise("MulNoNan", "multiply_no_nan", "inexact", lambda out, x, y: (y, x))
def multiply_no_nan(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return 0 where `y` is 0, even if `x` is infinite or NaN, and `x * y` elsewhere."""


@fast(DIV_NO_NAN)
def divide_no_nan(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return 0 where `y` is 0, and `x / y` elsewhere. Integers give floats, as in `divide`."""
    return DIV_NO_NAN(*_for_division(x, y))


def reciprocal_no_nan(x: Operand, name: str | None = None) -> Tensor:
    """Return 0 where `x` is 0, and `1 / x` elsewhere."""
    return divide_no_nan(1, x)


@fast(SQUARED_DIFFERENCE)
def squared_difference(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `conj(x - y) * (x - y)`."""
    x, y = convert_together(x, y)
    if not x.dtype.is_complex:
        return SQUARED_DIFFERENCE(x, y)
    difference = subtract(x, y)
    return multiply(CONJ(difference), difference)


@fast(CONJ)
def conj(x: Operand, name: str | None = None) -> Tensor:
    """Return the complex conjugate. A real tensor is returned as it is."""
    tensor = convert_to_tensor(x)
    return tensor if tensor.dtype.is_floating or tensor.dtype.is_integer else CONJ(tensor)


def add_n(inputs: Iterable[Operand], name: str | None = None) -> Tensor:
    """Return the sum of one or more tensors of one shape.

    >>> ec.add_n([ec.constant([1, 2]), ec.constant([3, 4]), ec.constant([5, 6])]).tolist()
    [9, 12]
    """
    return ADD_N(list(inputs))


def scalar_mul(scalar: Operand, x: Operand, name: str | None = None) -> Any:
    """Return `scalar * x`. `IndexedSlices` stay sparse."""
    values = convert_to_tensor(x.values if isinstance(x, SlicesBase) else x)
    scalar = convert_to_tensor(scalar, dtype_hint=values.dtype)
    if scalar.shape.rank not in (0, None):
        raise InvalidArgumentError(f"The factor must be a scalar, not of shape {scalar.shape} [Op:Mul]")
    return with_values(x, multiply(scalar, values))


def with_values(x: Any, values: Tensor) -> Any:
    """Return `values`, at the indices of `x` if that is `IndexedSlices`."""
    cls: Any = type(x)
    return cls(values, x.indices, x.dense_shape) if isinstance(x, SlicesBase) else values


def polyval(coeffs: Sequence[Operand], x: Operand, name: str | None = None) -> Tensor:
    """Return a polynomial's value by Horner's rule. `coeffs` lists the coefficients from the highest power down."""
    if not isinstance(coeffs, list | tuple):
        raise InvalidArgumentError(f"coeffs must be a list of coefficients, not a {type(coeffs).__name__}")
    x, *terms = convert_together(x, *coeffs)
    total = terms[0] if terms else zeros_like(x)
    for term in terms[1:]:
        total = add(multiply(total, x), term)
    return total
