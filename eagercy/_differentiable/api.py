"""`differentiable` and `register_function`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, overload

from eagercy._differentiable.runtime import EAGER, entry
from eagercy._ndarray.replacements import register

if TYPE_CHECKING:
    from eagercy._ext.value.tensor import Tensor
    from eagercy._transforms.types import Leaf, P, Transformed


@overload
def differentiable(fun: Callable[P, Leaf]) -> Transformed[P, Tensor]: ...
@overload
def differentiable(fun: Callable[P, object]) -> Transformed[P, Any]: ...
def differentiable(fun: Callable[..., Any]) -> Callable[..., Any]:
    """Return `fun`, which is written for NumPy, as a function of tensors that every transform applies to.

    NumPy, SciPy, `math` and the builtins are followed through the source of `fun` and of the Python functions that it
    calls. Tensors among the arguments become arrays, and the arrays and numbers among the results become tensors. In a
    trace and under `vmap`, Python's control flow becomes ops. A call that cannot be followed raises `LookupError`.

    >>> def model(rate):
    ...     size = np.ones(3)
    ...     for t in range(1, 3):
    ...         size[t] = rate * size[t - 1]
    ...     return size.sum()
    >>> ec.grad(ec.differentiable(model))(np.float64(2)).item()
    5.0
    """
    if not callable(fun):
        raise TypeError(f"differentiable takes a callable, not {fun!r:.80}")
    return entry(fun)


def register_function(original: Callable[..., Any], replacement: Callable[..., Any] | None) -> None:
    """Make `differentiable` and `__array_function__` call `replacement` for `original` when an argument is tracked.

    `replacement` is a function of tensors, such as a `custom_op`. This holds for the whole process, and None undoes it.
    """
    if not callable(original):
        raise TypeError(f"original must be a callable, not {original!r:.80}")
    if replacement is not None and (not callable(replacement) or replacement is original):
        raise TypeError(f"replacement must be a function of tensors, such as a custom_op, not {replacement!r:.80}")
    register(original, replacement)
    EAGER.front.forget()
