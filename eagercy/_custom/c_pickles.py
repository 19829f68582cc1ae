"""Pickle a C function as the calls that find it again, since its address means nothing in another process."""

from __future__ import annotations

import ctypes
import importlib
import operator
import pickle
import sys
from typing import Any

import numpy as np

from eagercy._custom.c_functions import dtype_of, find_c_function, locate
from eagercy._custom.copying import Call, with_defaults


def portable(function: Any) -> Any:
    """Return what to pickle in place of a custom op's kernel."""
    found = find_c_function(function)
    if found is None:
        return with_defaults(function)
    if hasattr(function, "_pyfunc"):  # Numba compiles it again.
        return Call(Call(sys.modules["numba"].cfunc, function._sig), function._pyfunc)
    capsule = getattr(function, "function", function)
    for name, module in list(sys.modules.items()) if not found.user_data else ():
        for symbol, each in getattr(module, "__dict__", {}).get("__pyx_capi__", {}).items():
            if each is capsule:
                exported = Call(getattr, Call(importlib.import_module, name), "__pyx_capi__")
                return Call(operator.getitem, exported, symbol)
    path, symbol = locate(found.address)
    symbol = symbol or getattr(capsule, "__name__", None)
    if path is None or symbol is None or found.user_data or not hasattr(ctypes.CDLL(path), symbol):
        raise pickle.PicklingError(
            f"No library exports the C function {function!r}, or it has user_data, so another process cannot find it. "
            "Define its op at the top of a module that the workers can import, under the function's own name."
        )
    types = [_ctypes_type(c_type) for c_type in (found.result, *(found.parameters or ["*"] * 4))]
    prototype = Call(ctypes.PYFUNCTYPE if found.needs_gil else ctypes.CFUNCTYPE, *types)
    return Call(prototype, (symbol, Call(ctypes.CDLL, path)))


def _ctypes_type(c_type: str | None) -> Any:
    if c_type in (None, "void"):
        return None
    dtype = dtype_of(str(c_type))
    return ctypes.c_void_p if dtype is None else np.ctypeslib.as_ctypes_type(dtype)
