"""The parts of a number: real and imaginary, and magnitude, sign and angle."""

from __future__ import annotations

import math

import numpy as np

from eagercy._base.typing import Operand
from eagercy._define.define import define_op, linear_op
from eagercy._define.elementwise import elementwise_op
from eagercy._ext.batch.level import broadcasting
from eagercy._ext.dispatch.elementwise import Elementwise
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.ops import pointwise as kernels
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import broadcast, same_shape
from eagercy._ops.arithmetic import DIV_NO_NAN, ZERO_MUL, nan_for_inf
from eagercy._ops.basic import SUM_TO, cast, constant, shape_of, zeros_like
from eagercy._ops.selection import SELECT
from eagercy._ops.trigonometric import atan2

REAL = linear_op(
    "Real",
    outputs=["output: real(T)"],
    attrs=["T: {complex}"],
    kernel=kernels.ComplexPart(imaginary=False),
    infer=same_shape,
    batching=broadcasting,
    grad=lambda g, out, z: cast(g, z.dtype),
)
IMAG: OpDef = linear_op(
    "Imag",
    outputs=["output: real(T)"],
    attrs=["T: {complex}"],
    kernel=kernels.ComplexPart(imaginary=True),
    infer=same_shape,
    batching=broadcasting,
    grad=lambda g, out, z: COMPLEX(0, g),
)
COMPLEX: OpDef = linear_op(
    "Complex",
    inputs=["real: T", "imag: T"],
    outputs=["out: complex(T)"],
    attrs=["T: {float32, float64}"],
    kernel=kernels.Complex(),
    infer=broadcast,
    batching=broadcasting,
    grad=lambda g, out, x, y: (SUM_TO(REAL(g), shape_of(x)), SUM_TO(IMAG(g), shape_of(y))),
)
COMPLEX_ABS = define_op(
    "ComplexAbs",
    inputs=["x: T"],
    outputs=["y: real(T)"],
    attrs=["T: {complex}"],
    kernel=Elementwise(np.absolute),
    infer=same_shape,
    batching=broadcasting,
    grad=lambda g, out, z: ZERO_MUL(cast(g, z.dtype), DIV_NO_NAN(z, cast(nan_for_inf(out), z.dtype))),
)
SIGN = elementwise_op("Sign", Elementwise(np.sign), "real", lambda out, x: 0)
ABS = elementwise_op("Abs", Elementwise(np.absolute), "real", lambda out, x: SIGN(x))


def _is_real(tensor: Tensor) -> bool:
    return tensor.dtype.is_floating or tensor.dtype.is_integer


@fast(REAL)
def real(input: Operand, name: str | None = None) -> Tensor:
    """Return the real part. A real tensor is returned as it is."""
    tensor = convert_to_tensor(input)
    return tensor if _is_real(tensor) else REAL(tensor)


@fast(IMAG)
def imag(input: Operand, name: str | None = None) -> Tensor:
    """Return the imaginary part, which is zero for a real tensor."""
    tensor = convert_to_tensor(input)
    return zeros_like(tensor) if _is_real(tensor) else IMAG(tensor)


@fast(COMPLEX)
def complex(real: Operand, imag: Operand, name: str | None = None) -> Tensor:
    """Return `real + imag * 1j`, from float32 or float64 parts.

    >>> ec.complex([1.0, 2.0], [3.0, 4.0]).tolist()
    [(1+3j), (2+4j)]
    """
    return COMPLEX(real, imag)


@fast(ABS)
def abs(x: Operand, name: str | None = None) -> Tensor:
    """Return the magnitude, which is real. Its gradient at 0 is 0.

    >>> ec.abs([-2.0, 3.0]).tolist(), ec.abs(3 + 4j).item()
    ([2.0, 3.0], 5.0)
    """
    tensor = convert_to_tensor(x)
    return COMPLEX_ABS(tensor) if tensor.dtype.is_complex else ABS(tensor)


@fast(SIGN)
def sign(x: Operand, name: str | None = None) -> Tensor:
    """Return `x / abs(x)`, and 0 at 0."""
    tensor = convert_to_tensor(x)
    return DIV_NO_NAN(tensor, cast(COMPLEX_ABS(tensor), tensor.dtype)) if tensor.dtype.is_complex else SIGN(tensor)


def angle(input: Operand, name: str | None = None) -> Tensor:
    """Return the angle to the positive real axis, from -pi to pi."""
    tensor = convert_to_tensor(input)
    if tensor.dtype.is_floating:
        return SELECT(tensor < 0, constant(math.pi, tensor.dtype), 0)
    return atan2(IMAG(tensor), REAL(tensor))
