"""The standard's questions about dtypes and devices."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from eagercy._base.extras import require
from eagercy._base.typing import DTypeLike, Operand
from eagercy._ext.dispatch.operands import convert_together
from eagercy._ext.value.dtype import DType, all_dtypes, as_dtype, promote_dtypes
from eagercy._ext.value.precision import complex_of
from eagercy._ext.value.tensor import Tensor, TensorLike
from eagercy._ops.basic import cast, constant, identity, zeros
from eagercy.errors import InvalidArgumentError, _BadTypeError

Kind: TypeAlias = DType | str | tuple[DType | str, ...]

_KINDS: dict[str, Callable[[DType], bool]] = {
    "bool": lambda dtype: dtype.is_bool,
    "signed integer": lambda dtype: dtype.is_integer and not dtype.is_unsigned,
    "unsigned integer": lambda dtype: dtype.is_unsigned,
    "integral": lambda dtype: dtype.is_integer,
    "real floating": lambda dtype: dtype.is_floating,
    "complex floating": lambda dtype: dtype.is_complex,
    "numeric": lambda dtype: dtype.is_numeric,
}
_NOT_STANDARD = ("float16", "bfloat16", "string")


@dataclasses.dataclass(frozen=True)
class FloatInfo:
    """The result of `finfo`."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


@dataclasses.dataclass(frozen=True)
class IntegerInfo:
    """The result of `iinfo`."""

    bits: int
    max: int
    min: int
    dtype: DType


def default_dtypes() -> dict[str, DType]:
    """Return the dtypes that Python numbers and indices take."""
    real = as_dtype(float)
    return {
        "real floating": real,
        "complex floating": as_dtype(complex_of(real)),
        "integral": as_dtype("int64"),
        "indexing": as_dtype("int64"),
    }


def placed(tensor: Tensor, device: Any) -> Tensor:
    """Return the tensor on `device`, if one is given."""
    return tensor if device is None or device == tensor.device else tensor.to_device(device)


def _dtype_of(value: Any) -> DType:
    return as_dtype(value.dtype if isinstance(value, TensorLike | np.ndarray | np.generic) else value)


def astype(x: Operand, dtype: DTypeLike, /, *, copy: bool = True, device: Any = None) -> Tensor:
    """Convert to a dtype, as `cast` does."""
    result = placed(cast(x, dtype), device)
    return identity(result) if copy and result is x else result


def can_cast(from_: Any, to: DTypeLike, /) -> bool:
    """Return whether promotion takes a dtype, or a tensor's, to `to`."""
    return promote_dtypes(_dtype_of(from_), as_dtype(to)) is as_dtype(to)


def finfo(type: Any, /) -> FloatInfo:
    """Return the limits of a floating-point dtype, or of a complex one's parts."""
    dtype = _dtype_of(type).real_dtype
    if not dtype.is_floating:
        raise _BadTypeError(f"finfo takes a floating-point or complex dtype, not {dtype.name}")
    info = (require("ml_dtypes", "bfloat16") if dtype.name == "bfloat16" else np).finfo(dtype.as_numpy_dtype)
    return FloatInfo(info.bits, float(info.eps), float(info.max), float(info.min), float(info.smallest_normal), dtype)


def iinfo(type: Any, /) -> IntegerInfo:
    """Return the limits of an integer dtype."""
    dtype = _dtype_of(type)
    if not dtype.is_integer:
        raise _BadTypeError(f"iinfo takes an integer dtype, not {dtype.name}")
    return IntegerInfo(8 * dtype.size, dtype.max, dtype.min, dtype)


def isdtype(dtype: DTypeLike, kind: Kind) -> bool:
    """Return whether a dtype is `kind`: a dtype, a name such as "real floating", or any in a tuple of those."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return as_dtype(dtype) is as_dtype(kind)
    if kind not in _KINDS:
        raise InvalidArgumentError(f"{kind!r} is not a kind of dtype; the kinds are {', '.join(_KINDS)}")
    return _KINDS[kind](as_dtype(dtype))


def result_type(*arrays_and_dtypes: Any) -> DType:
    """Return the dtype of an op on these tensors, dtypes and Python numbers."""
    numbers = [each for each in arrays_and_dtypes if type(each) in (bool, int, float, complex)]
    dtypes = {_dtype_of(each) for each in arrays_and_dtypes if type(each) not in (bool, int, float, complex)}
    if not dtypes:
        raise InvalidArgumentError("result_type needs at least one tensor or dtype")
    return convert_together(*[zeros((), each) for each in dtypes], *numbers)[0].dtype


class Info:
    """What this namespace can do, and its dtypes and devices."""

    def capabilities(self) -> dict[str, Any]:
        """Return the optional features."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 32}

    def default_device(self) -> str:
        """Return the device on which this thread makes tensors."""
        return constant(0).device

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        """Return the dtypes that Python numbers and indices take."""
        return default_dtypes()

    def dtypes(self, *, device: Any = None, kind: Kind | None = None) -> dict[str, DType]:
        """Return the standard's dtypes by name, or only those of a kind."""
        standard = [each for each in all_dtypes() if each.name not in _NOT_STANDARD]
        return {each.name: each for each in standard if kind is None or isdtype(each, kind)}

    def devices(self) -> tuple[str, ...]:
        """Return the names of the devices."""
        from eagercy._devices.devices import list_logical_devices

        return tuple(each.name for each in list_logical_devices())


def __array_namespace_info__() -> Info:
    """Return an object that describes this namespace."""
    return Info()
