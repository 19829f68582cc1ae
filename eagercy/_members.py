"""Installs every operator and method of tensors and variables. The methods have NumPy's signatures and dtypes."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

from eagercy._base.typing import DTypeLike, Operand
from eagercy._devices import members as devices
from eagercy._ext.dispatch.entry import set_operator
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.recorder import should_record
from eagercy._ext.value.dlpack import export
from eagercy._ext.value.tensor import Tensor, TensorLike, add_member
from eagercy._numpy import arithmetic as numpy_arithmetic
from eagercy._numpy import protocols, reductions, shaping
from eagercy._numpy.arguments import operand
from eagercy._ops import arithmetic, bitwise, comparison, complex_parts, indexing, rounding
from eagercy._ops.basic import constant, unstack
from eagercy._ops.dlpack import dlpack_device
from eagercy._ops.variables import slice_assigner
from eagercy.errors import InvalidArgumentError

_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


def _equality(op: Callable[..., Tensor], mismatch: bool) -> Callable[[Operand, Operand], Tensor]:
    """Make `==` or `!=`, which answer `mismatch` for shapes that do not broadcast, as TensorFlow's do."""

    def compare(x: Operand, y: Operand) -> Tensor:
        try:
            return op(x, y)
        except InvalidArgumentError as error:
            if not error.message.startswith("Incompatible shapes"):
                raise
        return constant(mismatch)

    return compare


def _iterate(value: TensorLike) -> Any:
    count = len(value)
    # Under a tape one op for all rows makes the gradient linear in their number; otherwise rows come as needed.
    return iter(unstack(value)) if count <= 64 or should_record(value) else (value[i] for i in range(count))


def set_shape(self: TensorLike, shape: Any) -> None:
    """Raise `ValueError` unless the shape is compatible. To tell a trace of a shape, use `ensure_shape`."""
    self.shape.assert_is_compatible_with(shape)


def astype(self: TensorLike, dtype: DTypeLike, *, copy: bool = True) -> Tensor:
    """Convert to a dtype, as `cast` does."""
    return operand(self, "float64" if dtype is None else dtype)


def reshape(self: TensorLike, *shape: Operand, order: str = "C", copy: bool | None = None) -> Tensor:
    """Return the elements in another shape, given as one argument or as several."""
    return shaping.reshape(self, shape[0] if len(shape) == 1 else shape, order)


def transpose(self: TensorLike, *axes: Operand) -> Tensor:
    """Reorder the axes as one argument or several say, or else reverse them."""
    return shaping.transpose(self, axes[0] if len(axes) == 1 else axes or None)


def dot(self: TensorLike, other: Operand, out: None = None) -> Tensor:
    """Return the sum of products over the last axis and the last but one of `other`, or its only one."""
    return numpy_arithmetic.dot(self, convert_to_tensor(other, dtype_hint=self.dtype), out)


def conj(self: TensorLike) -> Tensor:
    """Return the complex conjugate."""
    return arithmetic.conj(self)


def __array_namespace__(self: TensorLike, /, *, api_version: str | None = None) -> ModuleType:
    """Return `eagercy.array_api`."""
    if api_version is not None and api_version not in _API_VERSIONS:
        raise ValueError(f"api_version must be one of {', '.join(_API_VERSIONS)}, not {api_version!r}")
    return importlib.import_module("eagercy.array_api")


_OPERATORS = {
    "add": numpy_arithmetic.add,
    "sub": numpy_arithmetic.subtract,
    "mul": numpy_arithmetic.multiply,
    "truediv": numpy_arithmetic.divide,
    "neg": arithmetic.negative,
    "floordiv": rounding.floordiv,
    "mod": rounding.floormod,
    "pow": numpy_arithmetic.power,
    "matmul": numpy_arithmetic.matmul,
    "abs": complex_parts.abs,
    "and": numpy_arithmetic.bitwise_and,
    "or": numpy_arithmetic.bitwise_or,
    "xor": numpy_arithmetic.bitwise_xor,
    "invert": numpy_arithmetic.bitwise_invert,
    "lshift": bitwise.left_shift,
    "rshift": bitwise.right_shift,
    "eq": _equality(comparison.equal, False),
    "ne": _equality(comparison.not_equal, True),
    "lt": comparison.less,
    "le": comparison.less_equal,
    "gt": comparison.greater,
    "ge": comparison.greater_equal,
    "getitem": indexing.getitem,
    "iter": _iterate,
}
# Functions that are methods under their own names.
_METHODS: list[Callable[..., Any]] = [
    *(set_shape, astype, reshape, transpose, dot, conj, __array_namespace__, protocols.__array_ufunc__),
    *(shaping.copy, shaping.ravel, shaping.swapaxes, shaping.squeeze, shaping.repeat, shaping.take),
    *(reductions.sum, reductions.prod, reductions.mean, reductions.var, reductions.std, reductions.max, reductions.min),
    *(reductions.any, reductions.all, reductions.argmax, reductions.argmin, reductions.cumsum, reductions.cumprod),
    *(numpy_arithmetic.clip, numpy_arithmetic.round, devices.to_device, devices.is_ready, devices.status),
]
_MEMBERS = {
    **{method.__name__: method for method in _METHODS},
    "conjugate": conj,
    "flatten": shaping.ravel,
    "T": property(shaping.transpose, doc="The tensor with its axes in reverse order."),
    "mT": property(lambda self: shaping.swapaxes(self, -2, -1), doc="The tensor with its last two axes swapped."),
    "real": property(complex_parts.real),
    "imag": property(complex_parts.imag),
    "device": property(devices.device_name),
    "backing_device": property(devices.backing_device),
    "device_type": property(devices.device_type),
    "device_id": property(devices.device_id),
    "__round__": lambda self, ndigits=None: numpy_arithmetic.round(self, ndigits or 0),
    "__array_function__": protocols.__array_function__,
    "__pandas_priority__": property(protocols.pandas_priority),
    "__dlpack__": export,
    "__dlpack_device__": dlpack_device,
}

for _name, _function in _OPERATORS.items():
    set_operator(_name, _function)
for _name, _member in _MEMBERS.items():
    add_member(TensorLike, _name, _member)
add_member(Tensor, "assign", property(slice_assigner))
add_member(Tensor, "__reduce__", lambda self: (constant, (self.numpy(), self.dtype)))
