"""Read the address and the C types of a function from ctypes, cffi, Numba, SciPy or Cython."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import sys
from typing import Any, NamedTuple

import numpy as np

from eagercy._ext.foreign.c_loops import read_capsule

POINTER = "void *"
# Cython gives a `cpdef` function this last parameter, for which zero is right.
SKIP_DISPATCH = "int __pyx_skip_dispatch"

_NUMBERS = {
    **dict(zip(["double", "float", "_Bool", "bool", "char", "signed char", "unsigned char"], "df??bbB", strict=True)),
    **dict(zip(["short", "int", "long", "long long", "ssize_t", "Py_ssize_t", "ptrdiff_t"], "hilqnnn", strict=True)),
    **dict(zip([f"unsigned {name}" for name in ("short", "int", "long", "long long")], "HILQ", strict=True)),
    "unsigned": "I",
    "size_t": "N",
    "intp": "n",
    "uintp": "N",
    "float32": "f",
    "float64": "d",
    **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
# `cimport numpy` names these after Python's types, not C's.
_CYTHON_NUMPY = {
    f"__pyx_t_5numpy_{name}_t": c_type
    for name, c_type in {"float": "double", "int": "long", "uint": "unsigned long"}.items()
}
_CTYPES_NAMES: dict[Any, str] = {np.dtype(code).char: name for name, code in reversed(_NUMBERS.items())}


class CFunction(NamedTuple):
    """A pointer to compiled code. Its types are spelled as in C, and are None where nothing declares them."""

    address: int
    parameters: list[str] | None
    result: str | None
    needs_gil: bool = False
    user_data: int = 0


class _SymbolInfo(ctypes.Structure):
    _fields_ = (
        ("library", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("start", ctypes.c_void_p),
    )


def dtype_of(c_type: str) -> np.dtype[Any] | None:
    """Return the dtype of a C type, or None if that is not a real number."""
    name = c_type.removeprefix("const ").replace("PY_LONG_LONG", "long long")
    name = _CYTHON_NUMPY.get(name) or re.sub(r"^npy_|^__pyx_t_5numpy_", "", name)
    code = _NUMBERS.get(name) or _NUMBERS.get(name.removesuffix("_t"))
    return None if code is None else np.dtype(code)


def find_c_function(function: Any) -> CFunction | None:
    """Return what is known of a C function, or None for any other object."""
    kind = type(function)
    package = kind.__module__.partition(".")[0]
    if isinstance(function, ctypes._CFuncPtr | ctypes.c_void_p):  # type: ignore[attr-defined]
        return _from_ctypes(function)
    if package == "numba" and kind.__name__ == "CFunc":
        return _from_ctypes(function.ctypes)
    if kind.__name__ == "PyCapsule":
        return _from_capsule(function)
    if package == "scipy" and kind.__name__ == "LowLevelCallable":
        source = find_c_function(function.function)
        return _from_capsule(tuple.__getitem__(function, 0))._replace(needs_gil=source is None or source.needs_gil)
    # A function of a compiled cffi module is a built-in method of its library.
    if "_cffi_backend" in (package, type(getattr(function, "__self__", None)).__module__):
        return _from_cffi(function)
    return None


def _from_ctypes(function: Any) -> CFunction:
    address = ctypes.cast(function, ctypes.c_void_p).value or 0
    if getattr(function, "argtypes", None) is None:
        return CFunction(address, None, None)
    needs_gil = bool(function._flags_ & ctypes._FUNCFLAG_PYTHONAPI)  # type: ignore[attr-defined]
    return CFunction(address, list(map(_ctypes_name, function.argtypes)), _ctypes_name(function.restype), needs_gil)


def _ctypes_name(kind: Any) -> str:
    if kind is None:
        return "void"
    code = getattr(kind, "_type_", None)
    if code in ("P", "z") or (isinstance(kind, type) and issubclass(kind, ctypes._Pointer)):
        return POINTER if code == "P" else f"{'char' if code == 'z' else _ctypes_name(code)} *"
    return _CTYPES_NAMES.get(code) or str(getattr(kind, "__name__", kind))


def _from_cffi(function: Any) -> CFunction:
    ffi = sys.modules["_cffi_backend"].FFI()
    kind = ffi.typeof(function)
    if kind.kind != "function" and kind.cname != POINTER:
        raise TypeError(f"A kernel from cffi must be a function, not a {kind.cname}")
    address = int(ffi.cast("uintptr_t", function))
    if kind.kind != "function":
        return CFunction(address, None, None)
    return CFunction(address, [each.cname for each in kind.args] + ["..."] * kind.ellipsis, kind.result.cname)


def _from_capsule(capsule: Any) -> CFunction:
    """Cython and SciPy name a capsule after its function's prototype, which does not tell whether that is `nogil`."""
    name, address, context = read_capsule(capsule)
    match = re.fullmatch(r"([^()]+)\((.*)\)", name)
    if match is None:
        raise TypeError(f"A capsule must be named after a C prototype, such as 'double (double)', not {name!r}")
    parameters = [re.sub(r"\s*\*", " *", text.strip(), count=1) for text in match[2].split(",")]
    return CFunction(address, [] if parameters in ([""], ["void"]) else parameters, match[1].strip(), True, context)


def locate(address: int) -> tuple[str | None, str | None]:
    """Return the path of the shared library that holds some code, and the name that it exports for it."""
    info = _SymbolInfo()
    if sys.platform == "win32" or not ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), ctypes.byref(info)):
        return None, None
    return os.fsdecode(info.library), info.name.decode() if info.start == address else None


def keep_loaded(address: int) -> None:
    """Keep the library that holds some code loaded for good. cffi unloads one even while its functions are held."""
    if sys.platform == "win32":
        pin_from_address = 0x5
        module = ctypes.byref(ctypes.c_void_p())
        ctypes.windll.kernel32.GetModuleHandleExW(pin_from_address, ctypes.c_void_p(address), module)
    elif (path := locate(address)[0]) is not None:
        with contextlib.suppress(OSError):  # It is the program itself.
            ctypes.CDLL(path, os.RTLD_NOLOAD)
