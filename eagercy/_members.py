"""Installs every operator and method of tensors and variables. The methods have NumPy's signatures and dtypes."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

from eagercy._base.typing import Operand
from eagercy._devices import members as devices
from eagercy._ext.dispatch.entry import set_operator
from eagercy._ext.dispatch.recorder import should_record
from eagercy._ext.value.dlpack import export
from eagercy._ext.value.tensor import Tensor, TensorLike, add_member
from eagercy._numpy import operators
from eagercy._ops import arithmetic, bitwise, comparison, complex_parts, indexing, rounding, shaping
from eagercy._ops.basic import constant, unstack
from eagercy._ops.dlpack import dlpack_device
from eagercy._ops.variables import slice_assigner
from eagercy.errors import InvalidArgumentError

_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


class _LazyMember:
    """Stands for a member until its first use, which imports it. That keeps `import eagercy` quick."""

    def __init__(self, module: str, name: str) -> None:
        self.module, self.name = module, name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        member = getattr(importlib.import_module(f"eagercy._numpy.{self.module}"), self.name)
        if callable(member) and member.__module__.startswith("eagercy._"):
            member.__module__, member.__qualname__ = "eagercy", f"Tensor.{self.name}"  # It pickles by a public name.
        add_member(TensorLike, self.name, member)
        return member.__get__(instance, owner)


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


def conj(self: TensorLike) -> Tensor:
    """Return the complex conjugate."""
    return arithmetic.conj(self)


def __array_namespace__(self: TensorLike, /, *, api_version: str | None = None) -> ModuleType:
    """Return `eagercy.array_api`."""
    if api_version is not None and api_version not in _API_VERSIONS:
        raise ValueError(f"api_version must be one of {', '.join(_API_VERSIONS)}, not {api_version!r}")
    return importlib.import_module("eagercy.array_api")


_OPERATORS = {
    "add": operators.add,
    "sub": operators.subtract,
    "mul": operators.multiply,
    "truediv": operators.divide,
    "neg": arithmetic.negative,
    "floordiv": rounding.floordiv,
    "mod": rounding.floormod,
    "pow": operators.power,
    "matmul": operators.matmul,
    "abs": complex_parts.abs,
    "and": operators.bitwise_and,
    "or": operators.bitwise_or,
    "xor": operators.bitwise_xor,
    "invert": operators.bitwise_invert,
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
_MEMBERS = {
    "set_shape": set_shape,
    "conj": conj,
    "conjugate": conj,
    "T": property(shaping.transpose, doc="The tensor with its axes in reverse order."),
    "real": property(complex_parts.real),
    "imag": property(complex_parts.imag),
    "device": property(devices.device_name),
    "backing_device": property(devices.backing_device),
    "device_type": property(devices.device_type),
    "device_id": property(devices.device_id),
    "to_device": devices.to_device,
    "is_ready": devices.is_ready,
    "status": devices.status,
    "__array_namespace__": __array_namespace__,
    "__dlpack__": export,
    "__dlpack_device__": dlpack_device,
}
# The modules of `_numpy`, and the members that each defines.
_LAZY_MEMBERS = {
    "arithmetic": "clip round",
    "methods": "astype copy dot flatten mT reshape transpose __round__",
    "protocols": "__array_function__ __array_ufunc__ __pandas_priority__",
    "reductions": "all any argmax argmin cumprod cumsum max mean min prod std sum var",
    "shaping": "ravel repeat squeeze swapaxes take",
}

for _name, _function in _OPERATORS.items():
    set_operator(_name, _function)
for _name, _member in _MEMBERS.items():
    add_member(TensorLike, _name, _member)
for _module, _names in _LAZY_MEMBERS.items():
    for _name in _names.split():
        add_member(TensorLike, _name, _LazyMember(_module, _name))
add_member(Tensor, "assign", property(slice_assigner))
add_member(Tensor, "__reduce__", lambda self: (constant, (self.numpy(), self.dtype)))
