"""The types of the functions that transforms return. Only type checkers import this module."""

from typing import Any, ParamSpec, Protocol, TypeAlias, TypeVar, overload

import numpy as np

from eagercy._ext.value.tensor import TensorLike

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)

# What becomes one tensor, and not a structure of them.
Leaf: TypeAlias = TensorLike | complex | np.ndarray[Any, Any] | np.generic


class Transformed(Protocol[P, R_co]):
    """A function that has the parameters of the original. It converts them, so it takes arrays for tensors too."""

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    @overload
    def __call__(self, *args: Any, **kwargs: Any) -> R_co: ...


class Derivative(Protocol[P, R_co]):
    """A derivative in the first argument. The result is nested like that argument, so it is known only for a leaf."""

    @overload
    def __call__(self, x: Leaf, /, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    @overload
    def __call__(self, x: object, /, *args: P.args, **kwargs: P.kwargs) -> Any: ...
