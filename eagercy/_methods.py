"""The NumPy-style members of tensors and variables.

They have NumPy's signatures and result dtypes. `np.sum(x)` and its like call them, and so stay on the tape.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from eagercy._base.typing import DTypeLike, Operand
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.tensor import Tensor, TensorLike, add_member
from eagercy._graph.inference import checked_axis
from eagercy._ops import basic, complex_parts, indexing, reductions, rounding, scans, selection, shaping
from eagercy._ops.arithmetic import conj
from eagercy._ops.exponential import sqrt
from eagercy.errors import InvalidArgumentError, _BadTypeError


def _operand(x: Operand, dtype: DTypeLike = None, out: None = None) -> Tensor:
    if out is not None:
        raise _BadTypeError("Tensors are immutable, so out= cannot be used; keep the result instead")
    if dtype is None:
        return convert_to_tensor(x)
    # Python's own types mean what they do to NumPy: float is float64.
    return basic.cast(x, np.dtype(dtype) if isinstance(dtype, type) else dtype)


def _summand(x: Operand, dtype: DTypeLike, out: None) -> Tensor:
    if dtype is None and (x.dtype.is_integer or x.dtype.is_bool):
        dtype = "uint64" if x.dtype.is_unsigned else "int64"
    return _operand(x, dtype, out)


def _inexact(x: Operand, dtype: DTypeLike, out: None) -> Tensor:
    return _operand(x, "float64" if dtype is None and (x.dtype.is_integer or x.dtype.is_bool) else dtype, out)


def _with_options(
    ufunc: np.ufunc, x: Operand, axis: Any, dtype: DTypeLike, out: None, keepdims: bool, options: dict[str, Any]
) -> Tensor:
    """Reduce with NumPy's `initial` and `where`, which the ufunc's method knows."""
    tensor = _operand(x, dtype, out)
    kept = None if dtype is None else tensor.dtype.as_numpy_dtype
    return convert_to_tensor(ufunc.reduce(tensor, axis, kept, keepdims=keepdims, **options))


def _flat_unless(axis: Operand, x: Tensor) -> tuple[Tensor, Operand]:
    return (basic.reshape(x, [-1]), 0) if axis is None else (x, axis)


def _correction(x: Tensor, result: Tensor, ddof: float) -> Tensor:
    """Return the factor that turns a variance over n elements into one over `n - ddof` degrees of freedom."""
    count = basic.cast(shaping.size(x, "int64"), "float64") / basic.cast(shaping.size(result, "int64"), "float64")
    return basic.cast(count / selection.maximum(count - ddof, 0), result.dtype)


def _position(find: Callable[..., Tensor], x: Tensor, axis: Operand, keepdims: bool) -> Tensor:
    found = find(*_flat_unless(axis, x))
    if not keepdims:
        return found
    return basic.reshape(found, [1] * len(x.shape)) if axis is None else basic.expand_dims(found, axis)


def _is_fortran(order: str | None) -> bool:
    if order not in ("C", "F", "A", "K", None):
        raise InvalidArgumentError(f"order must be 'C', 'F', 'A' or 'K', not {order!r}")
    return order == "F"


class _Members:
    @property
    def T(self: Any) -> Tensor:
        """The tensor with its axes in reverse order."""
        return shaping.transpose(self)

    @property
    def mT(self: Any) -> Tensor:
        """The tensor with its last two axes swapped."""
        return _Members.swapaxes(self, -2, -1)

    @property
    def real(self: Any) -> Tensor:
        """The real part."""
        return complex_parts.real(self)

    @property
    def imag(self: Any) -> Tensor:
        """The imaginary part."""
        return complex_parts.imag(self)

    def set_shape(self: Any, shape: Any) -> None:
        """Raise `ValueError` unless the shape is compatible. To tell a trace of a shape, use `ensure_shape`."""
        self.shape.assert_is_compatible_with(shape)

    def conj(self: Any) -> Tensor:
        """Return the complex conjugate."""
        return conj(self)

    def conjugate(self: Any) -> Tensor:
        """Return the complex conjugate."""
        return conj(self)

    def astype(self: Any, dtype: DTypeLike, *, copy: bool = True) -> Tensor:
        """Convert to a dtype, as `cast` does."""
        return _operand(self, "float64" if dtype is None else dtype)

    def copy(self: Any, order: str = "C") -> Tensor:
        """Return a new tensor with the present value."""
        return basic.identity(self)

    def reshape(self: Any, *shape: Operand, order: str = "C", copy: bool | None = None) -> Tensor:
        """Return the elements in another shape, given as one argument or as several."""
        sizes = shape[0] if len(shape) == 1 else shape
        if not _is_fortran(order):
            return basic.RESHAPE(self, sizes)
        return shaping.transpose(basic.reshape(shaping.transpose(self), basic.reshape(sizes, [-1])[::-1]))

    def ravel(self: Any, order: str = "C") -> Tensor:
        """Return the elements as a vector."""
        return basic.RESHAPE(shaping.transpose(self) if _is_fortran(order) else self, -1)

    def flatten(self: Any, order: str = "C") -> Tensor:
        """Return the elements as a vector."""
        return _Members.ravel(self, order)

    def transpose(self: Any, *axes: Operand) -> Tensor:
        """Reorder the axes as one argument or several say, or else reverse them."""
        return shaping.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def swapaxes(self: Any, axis1: int, axis2: int) -> Tensor:
        """Swap two axes."""
        order = list(range(len(self.shape)))
        first, second = checked_axis(axis1, len(order)), checked_axis(axis2, len(order))
        order[first], order[second] = second, first
        return shaping.TRANSPOSE(self, order)

    def squeeze(self: Any, axis: Any = None) -> Tensor:
        """Remove the axes `axis`, or every axis of size 1."""
        return basic.identity(self) if isinstance(axis, tuple) and not axis else shaping.squeeze(self, axis)

    def repeat(self: Any, repeats: Operand, axis: int | None = None) -> Tensor:
        """Repeat each slice along an axis, or each element."""
        return indexing.repeat(self, repeats, axis)

    def take(self: Any, indices: Operand, axis: int | None = None, out: None = None, mode: str = "raise") -> Tensor:
        """Pick slices along an axis, or elements, by indices that may count from the end."""
        if mode != "raise":
            raise _BadTypeError(f"take supports only mode='raise', not {mode!r}")
        x, place = _flat_unless(axis, _operand(self, None, out))
        indices = convert_to_tensor(indices, dtype_hint="int64")
        return indexing.TAKE(x, [basic.cast(indices, "int64") if indices.dtype.is_bool else indices], axis=place)

    def sum(
        self: Any, axis: Any = None, dtype: DTypeLike = None, out: None = None, keepdims: bool = False, **options: Any
    ) -> Tensor:
        """Return the sum. Integers and booleans add up in 64 bits."""
        if options:
            return _with_options(np.add, self, axis, dtype, out, keepdims, options)
        return reductions.reduce_sum(_summand(self, dtype, out), axis, keepdims)

    def prod(
        self: Any, axis: Any = None, dtype: DTypeLike = None, out: None = None, keepdims: bool = False, **options: Any
    ) -> Tensor:
        """Return the product. Integers and booleans multiply in 64 bits."""
        if options:
            return _with_options(np.multiply, self, axis, dtype, out, keepdims, options)
        return scans.reduce_prod(_summand(self, dtype, out), axis, keepdims)

    def mean(self: Any, axis: Any = None, dtype: DTypeLike = None, out: None = None, keepdims: bool = False) -> Tensor:
        """Return the mean, which is float64 for integers and booleans."""
        return reductions.reduce_mean(_inexact(self, dtype, out), axis, keepdims)

    def var(
        self: Any, axis: Any = None, dtype: DTypeLike = None, out: None = None, ddof: float = 0, keepdims: bool = False
    ) -> Tensor:
        """Return the variance, with `ddof` fewer degrees of freedom than elements."""
        x = _inexact(self, dtype, out)
        result = reductions.reduce_variance(x, axis, keepdims)
        return result * _correction(x, result, ddof) if ddof else result

    def std(
        self: Any, axis: Any = None, dtype: DTypeLike = None, out: None = None, ddof: float = 0, keepdims: bool = False
    ) -> Tensor:
        """Return the square root of `var`."""
        x = _inexact(self, dtype, out)
        result = reductions.reduce_std(x, axis, keepdims)
        return result * sqrt(_correction(x, result, ddof)) if ddof else result

    def max(self: Any, axis: Any = None, out: None = None, keepdims: bool = False, **options: Any) -> Tensor:
        """Return the maximum."""
        if options:
            return _with_options(np.maximum, self, axis, None, out, keepdims, options)
        reduce = reductions.reduce_any if self.dtype.is_bool else reductions.reduce_max
        return reduce(_operand(self, None, out), axis, keepdims)

    def min(self: Any, axis: Any = None, out: None = None, keepdims: bool = False, **options: Any) -> Tensor:
        """Return the minimum."""
        if options:
            return _with_options(np.minimum, self, axis, None, out, keepdims, options)
        reduce = reductions.reduce_all if self.dtype.is_bool else reductions.reduce_min
        return reduce(_operand(self, None, out), axis, keepdims)

    def any(self: Any, axis: Any = None, out: None = None, keepdims: bool = False) -> Tensor:
        """Return whether any element is not zero."""
        return reductions.reduce_any(_operand(self, "bool", out), axis, keepdims)

    def all(self: Any, axis: Any = None, out: None = None, keepdims: bool = False) -> Tensor:
        """Return whether no element is zero."""
        return reductions.reduce_all(_operand(self, "bool", out), axis, keepdims)

    def argmax(self: Any, axis: Any = None, out: None = None, *, keepdims: bool = False) -> Tensor:
        """Return the position of the first maximum along an axis, or among all elements."""
        return _position(reductions.argmax, _operand(self, None, out), axis, keepdims)

    def argmin(self: Any, axis: Any = None, out: None = None, *, keepdims: bool = False) -> Tensor:
        """Return the position of the first minimum along an axis, or among all elements."""
        return _position(reductions.argmin, _operand(self, None, out), axis, keepdims)

    def cumsum(self: Any, axis: Any = None, dtype: DTypeLike = None, out: None = None) -> Tensor:
        """Return the running sum along an axis, or of all elements."""
        return scans.cumsum(*_flat_unless(axis, _summand(self, dtype, out)))

    def cumprod(self: Any, axis: Any = None, dtype: DTypeLike = None, out: None = None) -> Tensor:
        """Return the running product along an axis, or of all elements."""
        return scans.cumprod(*_flat_unless(axis, _summand(self, dtype, out)))

    def clip(self: Any, min: Operand = None, max: Operand = None, out: None = None) -> Tensor:
        """Limit each element to a range, either end of which may be left out."""
        x = _operand(self, None, out)
        x = x if min is None else selection.maximum(x, min)
        return x if max is None else selection.minimum(x, max)

    def round(self: Any, decimals: int = 0, out: None = None) -> Tensor:
        """Round to a number of decimal places, and a half to the even neighbour."""
        x, scale = _operand(self, None, out), 10.0 ** abs(decimals)
        if decimals == 0 or (decimals > 0 and x.dtype.is_integer):
            return rounding.round(x)
        if decimals > 0:
            return rounding.round(x * scale) / scale
        return basic.cast(rounding.round(_inexact(x, None, None) / scale) * scale, x.dtype)

    def dot(self: Any, other: Operand, out: None = None) -> Tensor:
        """Return the sum of products over the last axis and the last but one of `other`, or its only one."""
        x, y = _operand(self, None, out), convert_to_tensor(other, dtype_hint=self.dtype)
        if not len(x.shape) or not len(y.shape):
            return x * y
        if len(y.shape) <= 2:
            return x @ y
        # With an axis of size 1 for each of y's stacks, x is a stack of rows that broadcasts against y's matrices.
        return (x[(..., *[None] * (len(y.shape) - 1), slice(None))] @ y)[..., 0, :]


def add_methods() -> None:
    """Give the members to tensors and variables."""
    for name, member in vars(_Members).items():
        if not name.startswith("_"):
            add_member(TensorLike, name, member)
    add_member(TensorLike, "__round__", lambda self, ndigits=None: _Members.round(self, ndigits or 0))
