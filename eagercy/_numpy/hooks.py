"""The protocol methods that NumPy and Array API libraries look for. What they need is imported on first use."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from eagercy._ext.foreign.array_ufunc import fast_ufuncs
from eagercy._ext.value.tensor import TensorLike, add_member

_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


@fast_ufuncs
def __array_ufunc__(self: TensorLike, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
    """Run a NumPy ufunc as differentiable ops, or else on arrays."""
    from eagercy._numpy.dispatch import run_ufunc

    return run_ufunc(ufunc, method, inputs, options)


def __array_namespace__(self: TensorLike, /, *, api_version: str | None = None) -> ModuleType:
    """Return `eagercy.array_api`."""
    if api_version is not None and api_version not in _API_VERSIONS:
        raise ValueError(f"api_version must be one of {', '.join(_API_VERSIONS)}, not {api_version!r}")
    return importlib.import_module("eagercy.array_api")


def register_ufunc(ufunc: np.ufunc, op: Callable[..., Any] | None) -> None:
    """Make `ufunc` run `op`, such as a `custom_op`, whenever one of its inputs is a tensor. None undoes that.

    This holds for the whole process. A ufunc that already runs a built-in op is refused.
    """
    from eagercy._numpy.dispatch import register

    register(ufunc, op)


add_member(TensorLike, "__array_ufunc__", __array_ufunc__)
add_member(TensorLike, "__array_namespace__", __array_namespace__)
