"""Products of vectors and tensors, and convolutions."""

from __future__ import annotations

import functools
import string
from collections.abc import Iterable
from typing import Any

from eagercy._base.typing import DTypeLike, Operand
from eagercy._ext.value.tensor import Tensor
from eagercy._numpy.arguments import (
    array,
    known_shape,
    promote,
)
from eagercy._numpy.joining import atleast_1d
from eagercy._numpy.shaping import expand_dims, moveaxis, ravel, reshape
from eagercy._ops import complex_parts, contraction
from eagercy._ops.arithmetic import conj
from eagercy._ops.basic import broadcast_to, cast
from eagercy._ops.convolution import conv1d
from eagercy._ops.linalg.matrices import CROP_OR_PAD, CROSS
from eagercy._ops.sizes import sizes_of
from eagercy._ops.slicing import pad
from eagercy.errors import InvalidArgumentError

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def _arrays(a: Operand, b: Operand) -> list[Tensor]:
    return promote(array(a), array(b))


def vdot(a: Operand, b: Operand, /) -> Tensor:
    """Return the dot product of the flattened tensors, conjugating the first."""
    x, y = _arrays(a, b)
    return conj(ravel(x)) @ ravel(y)


def inner(a: Operand, b: Operand, /) -> Tensor:
    """Return the sums of products over the last axes."""
    x, y = _arrays(a, b)
    return tensordot(x, y, (-1, -1)) if x.ndim and y.ndim else x * y


def outer(a: Operand, b: Operand) -> Tensor:
    """Return the matrix of products of two tensors' elements."""
    x, y = _arrays(a, b)
    return reshape(x, [-1, 1]) * ravel(y)


def tensordot(a: Operand, b: Operand, axes: Any = 2) -> Tensor:
    """Contract the last `axes` axes of `a` with the first of `b`, or else the axes `axes[0]` with `axes[1]`."""
    x, y = _arrays(a, b)
    return contraction.tensordot(x, y, axes)


def kron(a: Operand, b: Operand) -> Tensor:
    """Return the Kronecker product, in which each element of `a` scales a copy of `b`."""
    x, y = _arrays(a, b)
    rank = max(x.ndim, y.ndim)
    x, y = (expand_dims(each, range(rank - each.ndim)) for each in (x, y))
    products = expand_dims(x, range(1, 2 * rank, 2)) * expand_dims(y, range(0, 2 * rank, 2))
    return reshape(products, [m * n for m, n in zip(sizes_of(x), sizes_of(y), strict=True)])


def cross(a: Operand, b: Operand, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Tensor:
    """Return the cross products of 3-vectors. A 2-vector has a third element of 0, and two of them give a scalar."""
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis, axis, axis)
    x, y = _arrays(a, b)
    x, y = moveaxis(x, axisa, -1), moveaxis(y, axisb, -1)
    if x.shape[-1] == y.shape[-1] == 2:
        return x[..., 0] * y[..., 1] - x[..., 1] * y[..., 0]
    # The op takes no unsigned dtype, but signed arithmetic wraps to the same bits.
    signed = [cast(CROP_OR_PAD(v, [3]) if v.shape[-1] == 2 else v, v.dtype.name.removeprefix("u")) for v in (x, y)]
    return moveaxis(cast(CROSS(*signed), x.dtype), -1, axisc)


def _subscripts(labels: Iterable[Any]) -> str:
    if not all(each is ... or 0 <= each < len(_LETTERS) for each in labels):
        raise InvalidArgumentError(f"Subscripts must lie from 0 to {len(_LETTERS) - 1}, unlike {labels}")
    return "".join("..." if each is ... else _LETTERS[each] for each in labels)


def einsum(*operands: Any, dtype: DTypeLike = None, order: str = "K", optimize: Any = False) -> Tensor:
    """Multiply and sum by Einstein's convention, given an equation or a list of subscripts after each operand."""
    if isinstance(operands[0], str):
        equation, values = "".join(operands[0].split()), operands[1:]
    else:
        equation, values = ",".join(map(_subscripts, operands[1::2])), operands[: len(operands) // 2 * 2 : 2]
        equation += f"->{_subscripts(operands[-1])}" if len(operands) % 2 else ""
    tensors = promote(*[array(each, dtype) for each in values])
    terms = equation.partition("->")[0].split(",")
    if len(terms) == len(tensors) and any(1 in x.shape for x in tensors):
        tensors = _stretched(terms, tensors)
    return contraction.einsum(equation, *tensors)


def _stretched(terms: list[str], tensors: list[Tensor]) -> list[Tensor]:
    """Broadcast each axis of size 1 to the size that its letter has elsewhere, which NumPy does and the op does not."""
    labels = [term.replace("...", "." * (x.ndim - len(term) + 3)) for term, x in zip(terms, tensors, strict=True)]
    shapes = [list(zip(term, sizes_of(x), strict=False)) for term, x in zip(labels, tensors, strict=True)]
    longer = {
        label: n for shape in shapes for label, n in shape if label != "." and not (isinstance(n, int) and n == 1)
    }
    return [
        broadcast_to(x, [longer.get(label, n) for label, n in shape]) if 1 in x.shape and len(shape) == x.ndim else x
        for x, shape in zip(tensors, shapes, strict=True)
    ]


def _slid(signal: Tensor, kernel: Tensor, before: int, after: int) -> Tensor:
    """Return the dot products of `kernel` with each window of the padded signal."""
    if signal.dtype.is_complex:
        (a, b), (c, d) = (signal.real, signal.imag), (kernel.real, kernel.imag)
        slide = functools.partial(_slid, before=before, after=after)
        return complex_parts.complex(slide(a, c) - slide(b, d), slide(a, d) + slide(b, c))
    return ravel(conv1d(pad(signal, [[before, after]])[None, :, None], kernel[:, None, None], 1, "VALID"))


def convolve(a: Operand, v: Operand, mode: str = "full") -> Tensor:
    """Return the convolution of two vectors: all of it, the longer one's length, or where they overlap fully."""
    x, y = map(atleast_1d, _arrays(a, v))
    if x.ndim != 1 or y.ndim != 1 or 0 in (x.size, y.size):
        raise InvalidArgumentError(f"Expected two vectors that are not empty, not shapes {x.shape} and {y.shape}")
    signal, kernel = (x, y) if known_shape(x) >= known_shape(y) else (y, x)
    reach = len(kernel) - 1
    margins = {"full": (reach, reach), "same": (reach - reach // 2, reach // 2), "valid": (0, 0)}
    if mode not in margins:
        raise InvalidArgumentError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    return _slid(signal, kernel[::-1], *margins[mode])


def correlate(a: Operand, v: Operand, mode: str = "valid") -> Tensor:
    """Return the cross-correlation of two vectors, conjugating the second, in a mode of `convolve`."""
    x, y = _arrays(a, v)
    if known_shape(x) >= known_shape(y):
        return convolve(x, conj(y)[::-1], mode)
    # The mode "same" is centred for the longer vector first.
    return convolve(x[::-1], conj(y), mode)[::-1]
