"""Diagonals and triangles."""

from __future__ import annotations

from typing import Any

import numpy as np

from eagercy._base.typing import DTypeLike, Operand
from eagercy._ext.value.tensor import Tensor
from eagercy._numpy import reductions
from eagercy._numpy.arguments import (
    array,
    matrices,
    operand,
    promote,
)
from eagercy._numpy.rearranging import flip, tile
from eagercy._numpy.shaping import moveaxis, ravel, swapaxes
from eagercy._ops import sequences
from eagercy._ops.basic import zeros
from eagercy._ops.linalg.matrices import DIAG, diag_part
from eagercy._ops.scans import cumprod
from eagercy._ops.selection import SELECT
from eagercy._ops.sizes import sizes_of
from eagercy.errors import InvalidArgumentError

_FAR = 2**62  # A diagonal that lies outside every matrix, and fits in int64.


def heights(sizes: list[Any], k: int) -> Tensor:
    """Return how far above diagonal `k` each element lies, in a matrix of the last two sizes."""
    *_, rows, columns = sizes
    k = max(min(k, _FAR), -_FAR)
    return sequences.range(columns, dtype="int64") - k - sequences.range(rows, dtype="int64")[:, None]


def _rows(m: Operand) -> Tensor:
    """Convert matrices, or repeat a vector as the rows of a square one."""
    x = operand(m)
    return tile(x, [sizes_of(x)[0], 1]) if x.ndim == 1 else matrices(x)


def tril(m: Operand, k: int = 0) -> Tensor:
    """Zero each matrix above diagonal `k`."""
    x = _rows(m)
    return SELECT(heights(sizes_of(x), k) <= 0, x, zeros((), x.dtype))


def triu(m: Operand, k: int = 0) -> Tensor:
    """Zero each matrix below diagonal `k`."""
    x = _rows(m)
    return SELECT(heights(sizes_of(x), k) >= 0, x, zeros((), x.dtype))


def matrix_transpose(x: Operand, /) -> Tensor:
    """Swap the last two axes."""
    return swapaxes(matrices(x), -2, -1)


def diagonal(a: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Return diagonal `offset`, counted upward, of the matrices in two axes. One that lies outside is empty."""
    x = moveaxis(matrices(a), (axis1, axis2), (-2, -1))
    return diag_part(x if offset == 0 else x[..., offset:] if offset > 0 else x[..., -offset:, :])


def trace(a: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike = None) -> Tensor:
    """Return the sum of a `diagonal`."""
    return reductions.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


def diag(v: Operand, k: int = 0) -> Tensor:
    """Return the matrix that has a vector on diagonal `k`, or a matrix's diagonal `k`."""
    x = operand(v)
    if x.ndim not in (1, 2):
        raise InvalidArgumentError(f"diag takes a vector or a matrix, not shape {x.shape}")
    return DIAG(x, k) if x.ndim == 1 else diagonal(x, k)


def diagflat(v: Operand, k: int = 0) -> Tensor:
    """Return the matrix that has all the elements on diagonal `k`."""
    return diag(ravel(v), k)


def vander(x: Operand, N: int | None = None, increasing: bool = False) -> Tensor:
    """Return the matrix whose `N` columns are powers of a vector."""
    values, _ = promote(array(x), np.int64(0))
    if values.ndim != 1:
        raise InvalidArgumentError(f"vander takes a vector, not shape {values.shape}")
    powers = cumprod(tile(values[:, None], [1, sizes_of(values)[0] if N is None else N]), 1, exclusive=True)
    return powers if increasing else flip(powers, 1)
