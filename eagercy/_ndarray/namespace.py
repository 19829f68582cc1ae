"""The names of `eagercy.numpy` and its modules, which are those of the installed NumPy."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from eagercy._ndarray.calls import on_arrays
from eagercy._ndarray.replacements import replacement

# These are about NumPy's own installation.
_LEFT_OUT = {"test", "core", "f2py", "get_include", "show_config", "show_runtime", "info"}


def _counterpart(value: Any, module: str, name: str) -> Any:
    if isinstance(value, np.ufunc) or value is np.r_ or value is np.c_:
        return replacement(value)
    if not (inspect.isroutine(value) or type(value) is type(np.sum)):
        return value
    function = on_arrays(value)
    function.__module__, function.__qualname__ = module, name
    return function


def mirror(namespace: dict[str, Any], original: ModuleType) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Give a module the names of one of NumPy's that it lacks. Returns its `__getattr__` and `__dir__`."""
    own = {name for name in namespace if not name.startswith("_")}
    names = own | {name for name in original.__all__ if not name.startswith("_")} - _LEFT_OUT
    namespace["__all__"] = sorted(names)

    def load(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        return namespace.setdefault(name, _counterpart(getattr(original, name), namespace["__name__"], name))

    return load, lambda: sorted(names)
