"""The standard's functions whose arguments or results differ from NumPy's.

Here an array or a list takes the dtype of the tensor beside it, as in an op.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from eagercy._base.typing import Operand
from eagercy._ext.dispatch.operands import convert_together
from eagercy._ext.value.tensor import Tensor
from eagercy._numpy import arithmetic, calculus, joining, linalg, products, selection, sorting
from eagercy._numpy.arguments import operand
from eagercy._ops.linalg import solvers
from eagercy._ops.linalg.eigen import EIG
from eagercy._ops.linalg.matrices import adjoint


def _of_one_dtype(function: Any) -> Callable[..., Tensor]:
    @functools.wraps(function)
    def view(*args: Any, **options: Any) -> Any:
        return function(*convert_together(*args[:2]), *args[2:], **options)

    return view


searchsorted, isin, tensordot = map(_of_one_dtype, (sorting.searchsorted, sorting.isin, products.tensordot))
vecdot, outer, cross, solve = map(_of_one_dtype, (linalg.vecdot, linalg.outer, linalg.cross, linalg.solve))


def concat(arrays: Sequence[Operand], /, *, axis: int | None = 0) -> Tensor:
    """Join tensors along an existing axis, or for None flattened."""
    return joining.concatenate(convert_together(*list(arrays)), axis)


def stack(arrays: Sequence[Operand], /, *, axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    return joining.stack(convert_together(*list(arrays)), axis)


def where(condition: Operand, x1: Operand, x2: Operand, /) -> Any:
    """Take `x1` where `condition` holds and `x2` elsewhere."""
    return selection.where(condition, *convert_together(x1, x2))


def diff(x: Operand, /, *, axis: int = -1, n: int = 1, prepend: Operand = None, append: Operand = None) -> Tensor:
    """Return the `n`th forward difference along an axis, after joining `prepend` and `append` to its ends."""
    return calculus.diff(concat([each for each in (prepend, x, append) if each is not None], axis=axis), n, axis)


def clip(x: Operand, /, min: Operand = None, max: Operand = None) -> Tensor:
    """Limit each element to a range, keeping the dtype of `x`. The ends broadcast, and either may be None."""
    tensor = operand(x)
    return operand(arithmetic.clip(tensor, min, max), tensor.dtype)


def unique_inverse(x: Operand, /) -> sorting.UniqueInverse:
    """Return the distinct values, and the indices into them that rebuild `x`. Complex ones are not sorted."""
    tensor = operand(x)
    return sorting.distinct(tensor, ordered=not tensor.dtype.is_complex)


def unique_all(x: Operand, /) -> sorting.UniqueAll:
    """Return the distinct values, where each first appears, the indices that rebuild `x`, and their counts."""
    return sorting.described(*unique_inverse(x))


def unique_counts(x: Operand, /) -> sorting.UniqueCounts:
    """Return the distinct values, and how often each appears."""
    found = unique_all(x)
    return sorting.UniqueCounts(found.values, found.counts)


def unique_values(x: Operand, /) -> Tensor:
    """Return the distinct values. Every NaN is distinct."""
    return unique_inverse(x).values


def cholesky(x: Operand, /, *, upper: bool = False) -> Tensor:
    """Return the lower or upper Cholesky factor. The input counts as Hermitian, and so the gradient is Hermitian."""
    return adjoint(solvers.cholesky(adjoint(x))) if upper else solvers.cholesky(x)


def eig(x: Operand, /) -> linalg.Eigen:
    """Return the eigenvalues of square matrices, which are always complex, and unit eigenvectors as columns."""
    return linalg.Eigen(*EIG(x))


def eigvals(x: Operand, /) -> Tensor:
    """Return the eigenvalues of `eig` alone."""
    return eig(x).eigenvalues


def pinv(x: Operand, /, *, rtol: Operand = None) -> Tensor:
    """Return the pseudo-inverse, which treats as zero the singular values that `matrix_rank` does not count."""
    return linalg.pinv(x, rtol=rtol)
