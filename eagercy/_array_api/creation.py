"""The standard's functions that make tensors."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from eagercy._array_api.dtypes import default_dtypes, placed
from eagercy._base.calls import NUMBERS
from eagercy._base.lists import private_copy
from eagercy._base.typing import DTypeLike, Operand
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.dtype import as_dtype
from eagercy._ext.value.nest import flatten
from eagercy._ext.value.tensor import Tensor, TensorLike
from eagercy._numpy.matrices import heights, tril, triu  # noqa: F401 (released pickles look for the last two here)
from eagercy._ops import basic, dlpack, sequences
from eagercy._ops.basic import cast, constant, shape_of
from eagercy._ops.selection import SELECT
from eagercy.errors import InvalidArgumentError

Shape: TypeAlias = int | Sequence[int]


def _default_dtype(kinds: set[type]) -> Any:
    """Return the dtype for Python numbers of these types."""
    if complex in kinds:
        return default_dtypes()["complex floating"]
    return as_dtype(float if float in kinds or not kinds else "int64" if int in kinds else "bool")


def _converted(value: Any, dtype: DTypeLike) -> Tensor:
    value = list(value) if isinstance(value, range) else value
    if not isinstance(value, (*NUMBERS, list, tuple, bytes, np.ndarray, np.generic, TensorLike)):
        with contextlib.suppress(TypeError, ValueError, BufferError):  # Only a buffer has a memory view.
            value = np.asarray(memoryview(value))
    kinds = {type(each) for each in flatten(value)} if isinstance(value, list | tuple) else {type(value)}
    if not kinds.issubset(NUMBERS):
        tensor = convert_to_tensor(value) if dtype is None else convert_to_tensor(value, dtype_hint=dtype)
        return tensor if dtype is None else cast(tensor, dtype)
    dtype = _default_dtype(kinds) if dtype is None else as_dtype(dtype)
    if dtype.is_bool or (dtype.is_integer and float in kinds):
        return cast(constant(value, "complex128" if complex in kinds else "float64"), dtype)
    return constant(value, dtype)


def asarray(obj: Any, /, *, dtype: DTypeLike = None, device: Any = None, copy: bool | None = None) -> Tensor:
    """Convert to a tensor, which stays on the tape. Anything but a tensor is copied, so `copy=False` refuses it."""
    if type(obj) is Tensor:
        tensor = placed(obj if dtype is None else cast(obj, dtype), device)
    else:
        tensor = placed(_converted(obj, dtype), device)
    if copy is False and tensor is not obj:
        raise InvalidArgumentError("copy=False takes only a tensor that already has the dtype and device asked for")
    return basic.identity(tensor) if copy and tensor is obj else tensor


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """Return a tensor with the data of another library's array, which is copied unless `copy` is False."""
    return placed(dlpack.from_dlpack(x, copy), device)


def arange(
    start: float, /, stop: float | None = None, step: float = 1, *, dtype: DTypeLike = None, device: Any = None
) -> Tensor:
    """Return the numbers from `start` up to but not including `stop`, `step` apart. One argument is the end."""
    bounds = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = (each if type(each) in NUMBERS else np.asarray(private_copy(each)).item() for each in bounds)
    if step == 0:
        raise InvalidArgumentError("The step of arange cannot be 0")
    whole = all(isinstance(each, int) for each in (start, stop, step))
    dtype = as_dtype(_default_dtype({int if whole else float}) if dtype is None else dtype)
    count = max(-((start - stop) // step) if whole else math.ceil((stop - start) / step), 0)
    steps = sequences.range(count, dtype="int64")
    if not (whole and dtype.is_integer):
        return placed(cast(cast(steps, "float64") * step + start, dtype), device)
    if count:
        constant([start, start + (count - 1) * step], dtype)  # Raises if an end does not fit.
    # Arithmetic modulo 2**64 is exact for every integer dtype.
    return placed(cast(cast(steps, "uint64") * (int(step) % 2**64) + int(start) % 2**64, dtype), device)


def linspace(
    start: complex, stop: complex, /, num: int, *, dtype: DTypeLike = None, device: Any = None, endpoint: bool = True
) -> Tensor:
    """Return `num` evenly spaced values from `start` to `stop`, which is left out unless `endpoint`."""
    ends = [asarray(each) for each in (start, stop)]
    is_complex = any(each.dtype.is_complex for each in ends)
    dtype = _default_dtype({complex if is_complex else float}) if dtype is None else dtype
    first, last = (_converted(each, "complex128" if is_complex else "float64") for each in (start, stop))
    points = sequences.linspace(first, last, num if endpoint else num + 1)
    return placed(cast(points if endpoint else points[:num], dtype), device)


def full(shape: Shape, fill_value: Operand, *, dtype: DTypeLike = None, device: Any = None) -> Tensor:
    """Return a tensor whose every element is `fill_value`."""
    sizes = [shape] if isinstance(shape, int | np.integer) else shape
    return placed(basic.fill(sizes, asarray(fill_value, dtype=dtype)), device)


def zeros(shape: Shape, *, dtype: DTypeLike = None, device: Any = None) -> Tensor:
    """Return a tensor of zeros."""
    return full(shape, 0, dtype=float if dtype is None else dtype, device=device)


def ones(shape: Shape, *, dtype: DTypeLike = None, device: Any = None) -> Tensor:
    """Return a tensor of ones."""
    return full(shape, 1, dtype=float if dtype is None else dtype, device=device)


def full_like(x: Operand, /, fill_value: Operand, *, dtype: DTypeLike = None, device: Any = None) -> Tensor:
    """Return `fill_value` in the shape of `x`, and by default with its dtype and device."""
    tensor = convert_to_tensor(x)
    value = asarray(fill_value, dtype=tensor.dtype if dtype is None else dtype)
    return placed(basic.fill(shape_of(tensor), value), tensor.device if device is None else device)


def zeros_like(x: Operand, /, *, dtype: DTypeLike = None, device: Any = None) -> Tensor:
    """Return zeros in the shape of `x`."""
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: Operand, /, *, dtype: DTypeLike = None, device: Any = None) -> Tensor:
    """Return ones in the shape of `x`."""
    return full_like(x, 1, dtype=dtype, device=device)


# A tensor cannot be filled in later, so it is never left uninitialised.
empty, empty_like = zeros, zeros_like


def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: DTypeLike = None, device: Any = None
) -> Tensor:
    """Return a matrix with ones on diagonal `k`, counted upward, and zeros elsewhere."""
    on_diagonal = heights([n_rows, n_rows if n_cols is None else n_cols], k) == 0
    return placed(cast(on_diagonal, float if dtype is None else dtype), device)


def meshgrid(*arrays: Operand, indexing: str = "xy") -> tuple[Tensor, ...]:
    """Broadcast vectors over the grid that they span. With "xy" indexing its first two axes swap; with "ij" not."""
    return tuple(sequences.meshgrid(*arrays, indexing=indexing))


def _frequencies(bins: Tensor, n: int, d: float, dtype: DTypeLike, device: Any) -> Tensor:
    exact = cast(bins, "float64") / (n * cast(d, "float64"))
    return placed(cast(exact, float if dtype is None else dtype), device)


def fftfreq(n: int, /, *, d: float = 1.0, dtype: DTypeLike = None, device: Any = None) -> Tensor:
    """Return the frequency of each bin of `fft`, for `n` samples that are `d` apart."""
    bins = sequences.range(n)
    return _frequencies(SELECT(bins < (n + 1) // 2, bins, bins - n), n, d, dtype, device)


def rfftfreq(n: int, /, *, d: float = 1.0, dtype: DTypeLike = None, device: Any = None) -> Tensor:
    """Return the frequency of each bin of `rfft`, for `n` samples that are `d` apart."""
    return _frequencies(sequences.range(n // 2 + 1), n, d, dtype, device)
