"""What makes a list of imports a public module: `__all__`, lazy names, and the names under which objects pickle.

A public module has one line per name, `from ... import name as name`, which type checkers read as an export. A class
that is not public, but that a pickle can hold, is imported `as _Name`. Released pickles use those names: keep them.
"""

import contextlib
import dis
import functools
import importlib
import os
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

from eagercy._ext.value.type_names import is_compiled_type, set_compiled_module


def publish(namespace: dict[str, Any]) -> None:
    """Call at the end of a public module, with its globals."""
    namespace["__all__"] = sorted(filter(_is_exported, namespace))
    _adopt_all(namespace["__name__"], namespace)


def publish_lazily(namespace: dict[str, Any]) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Do as `publish`, and return a `__getattr__` and `__dir__` that load the `TYPE_CHECKING` imports on first use."""
    package, code = namespace["__name__"], sys._getframe(1).f_code
    eager_names = set(filter(_is_exported, namespace))
    _adopt_all(package, namespace)
    imports = functools.cache(lambda: _read_imports(code))

    def public_names() -> list[str]:
        return sorted(eager_names.union(filter(_is_exported, imports())))

    def load(name: str) -> Any:
        if name == "__all__":
            return namespace.setdefault(name, public_names())
        if name.startswith("__") or name not in imports():
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        source, _ = imports()[name]
        if source == package:
            return importlib.import_module(f"{package}.{name}")
        # All of a module's names are loaded together, so that a function's result type comes with it.
        module = importlib.import_module(source)
        loaded = {alias: getattr(module, member) for alias, (origin, member) in imports().items() if origin == source}
        _adopt_all(package, loaded)
        namespace.update(loaded)
        return loaded[name]

    return load, public_names


def _finish_imports() -> None:
    """Wait for the modules that other threads are loading. A forked child would wait for them for ever."""
    done: set[str] = set()
    while names := {name for name in list(sys.modules) if name.startswith("eagercy.")} - done:
        for name in names:
            with contextlib.suppress(Exception):  # The thread that began the import reports its failure.
                importlib.import_module(name)
        done |= names


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_finish_imports)


def _is_exported(name: str) -> bool:
    # The Array API standard has names such as `__array_api_version__`.
    return not name.startswith("_") or name.startswith("__array_")


def _read_imports(code: CodeType) -> dict[str, tuple[str, str]]:
    """Map each name that a module binds with `from ... import` to its module and its name there.

    This reads bytecode, since an installation need not keep the source.
    """
    imports, source, member = {}, "", None
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            source = instruction.argval
        elif instruction.opname == "IMPORT_FROM":
            member = instruction.argval
        elif instruction.opname == "STORE_NAME" and member is not None:
            imports[instruction.argval], member = (source, member), None
    return imports


def _adopt_all(module: str, values: dict[str, Any]) -> None:
    """Make functions and classes pickle as members of a public module, unless another has adopted them."""
    aliases = []
    for name, value in values.items():
        if _is_private(value) and (_is_exported(name) or isinstance(value, type)):
            if value.__qualname__ == name:
                _adopt(value, module, name)
            else:
                aliases.append((name, value))
    # An object that the module also has under its own name keeps that one.
    for name, value in aliases:
        if _is_private(value):
            _adopt(value, module, name)


def _is_private(value: Any) -> bool:
    """Return whether `value` is a function or class that would pickle as a member of a private module."""
    if not callable(value) or not hasattr(value, "__qualname__"):
        return False
    return str(getattr(value, "__module__", "")).startswith("eagercy._")


def _adopt(value: Any, module: str, name: str) -> None:
    if not isinstance(value, type):
        value.__module__, value.__qualname__ = module, name
        return
    if is_compiled_type(value):
        set_compiled_module(value, module)
        owners = value.__mro__[:-1]  # Its bases have no public name, so their methods pickle as its own.
    else:
        value.__module__, value.__qualname__ = module, name
        owners = (value,)
    for owner in owners:
        for member, method in vars(owner).items():
            function = method.__func__ if isinstance(method, staticmethod) else method
            if not member.startswith("_") and _is_private(function):
                _adopt(function, module, f"{name}.{member}")
