"""How the functions read NumPy's common arguments: operands, `dtype`, `out` and axes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from eagercy._base.calls import NUMBERS
from eagercy._base.lists import private_copy
from eagercy._base.typing import DTypeLike, Operand
from eagercy._ext.batch.level import Batched, is_batched
from eagercy._ext.dispatch.exits import rule_answers_for
from eagercy._ext.dispatch.operands import convert_to_tensor, convert_together
from eagercy._ext.dispatch.recorder import should_record
from eagercy._ext.value.tensor import Tensor, TensorLike, has_history, host_array, proxy_of
from eagercy._graph.inference import Symbol, checked_axis
from eagercy._ops.basic import PACK, RESHAPE, cast
from eagercy.errors import InvalidArgumentError, _BadTypeError

Axes: TypeAlias = int | Sequence[int] | None
_MAX_RANK = 32


class Unsupported(_BadTypeError):
    """NumPy takes these arguments, but no op does. `__array_function__` then leaves the call to NumPy."""


def operand(x: Operand, dtype: DTypeLike = None, out: None = None) -> Tensor:
    """Convert an operand, to `dtype` if one is given."""
    if out is not None:
        raise _BadTypeError("Tensors are immutable, so out= cannot be used; keep the result instead")
    if dtype is None:
        return x if type(x) is Tensor else convert_to_tensor(x)
    # Python's own types mean what they do to NumPy: float is float64.
    return cast(x, np.dtype(dtype) if isinstance(dtype, type) else dtype)


def array(x: Operand, dtype: DTypeLike = None) -> Tensor:
    """Convert an operand with the dtype that `np.asarray` would give it, so that Python's floats are float64."""
    if type(x) is Tensor and dtype is None:
        return x
    if isinstance(x, list | tuple) and list(tensors_in(x)):
        x = PACK(promote(*map(array, x)))
    elif not isinstance(x, TensorLike):
        x = np.asarray(private_copy(x))
    return operand(x, dtype)


def promote(*values: Operand) -> list[Tensor]:
    """Convert operands to NumPy's common dtype. A Python number changes it only if it is of a higher kind."""
    if all(type(each) is Tensor and each.dtype is values[0].dtype for each in values):
        return list(values)
    items = [each if type(each) in NUMBERS else array(each) for each in values]
    dtypes = {each.dtype for each in items if type(each) is Tensor}
    if dtypes and all(each.is_floating or each.is_complex for each in dtypes):
        return convert_together(*items)
    numbers = [each for each in items if type(each) is not Tensor]
    common = np.result_type(*[each.as_numpy_dtype for each in dtypes], *numbers)
    return [cast(each, common) for each in items]


def inexact(x: Operand, dtype: DTypeLike = None, out: None = None) -> Tensor:
    """Convert an operand, and by default take integers and booleans to float64."""
    tensor = operand(x, dtype, out)
    return cast(tensor, "float64") if dtype is None and (tensor.dtype.is_integer or tensor.dtype.is_bool) else tensor


def matrices(x: Operand) -> Tensor:
    """Convert an operand that must have at least two axes."""
    tensor = operand(x)
    if tensor.ndim < 2:
        raise InvalidArgumentError(f"Expected matrices in the last two axes, but the shape is {tensor.shape}")
    return tensor


def along(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """Return the tensor and the axis, or for None the flattened tensor and its only axis."""
    return (RESHAPE(x, -1), 0) if axis is None else (x, axis)


def listed(value: Any) -> list[Any]:
    """Return the items of a sequence, or else a list of one."""
    return list(value) if isinstance(value, Sequence) else [value]


def positions(axes: Axes, rank: int) -> list[int]:
    """Return the positions of one axis, of several distinct ones, or for None of all."""
    found = list(range(rank)) if axes is None else [checked_axis(each, rank) for each in listed(axes)]
    if len(set(found)) < len(found):
        raise InvalidArgumentError(f"An axis is repeated in {axes}")
    return found


def slice_along(x: Tensor, axis: int, start: Any, stop: Any) -> Tensor:
    """Slice one axis."""
    return x[(*[slice(None)] * checked_axis(axis, x.ndim), slice(start, stop))]


def known_shape(x: Tensor) -> tuple[int, ...]:
    """Return the shape, for a function that cannot be traced without it."""
    if not x.shape.is_fully_defined():
        raise Unsupported(f"the shape must be known while tracing, but is {x.shape}")
    return tuple(x.shape)


def known_value(x: Tensor) -> Any:
    """Return the value as an array without telling the tapes, or None if it is traced or batched."""
    return None if isinstance(proxy_of(x), Symbol | Batched) else host_array(x)


def is_tracked(value: object) -> bool:
    """Return whether a value is a tensor or variable that a tape or an accumulator follows, or is traced or batched."""
    if is_batched(value):
        return True
    if not isinstance(value, TensorLike) or not should_record(value):
        return False
    return not isinstance(value, Tensor) or has_history(value) or isinstance(proxy_of(value), Symbol)


def needs_ops(value: object) -> bool:
    """Return whether a NumPy function that gives arrays for other values must run as ops for this one.

    In code that a rule answers for, such as the body of a `custom_gradient`, only a trace or an inner tape needs them.
    """
    if is_batched(value):
        return True
    if not isinstance(value, TensorLike) or not is_tracked(value):
        return False
    return not rule_answers_for(value) or isinstance(proxy_of(convert_to_tensor(value)), Symbol)


def tensors_in(value: Any, depth: int = _MAX_RANK) -> Iterator[TensorLike]:
    """Yield the tensors and variables in nested lists and tuples."""
    if isinstance(value, TensorLike):
        yield value
    elif isinstance(value, list | tuple) and not set(map(type, value)).issubset(NUMBERS):
        if not depth:
            raise InvalidArgumentError(f"The lists nest deeper than the rank limit of {_MAX_RANK}, or in a loop")
        for item in tuple(value):
            yield from tensors_in(item, depth - 1)
