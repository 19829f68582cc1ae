"""Find the tensors and variables that a callable can reach, without calling it."""

from __future__ import annotations

import gc
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from eagercy._ext.function import Function
from eagercy._ext.tensor import Tensor, VariableBase

_MAX_OBJECTS = 50_000
_LIBRARIES = sys.stdlib_module_names | {"eagercy", "numpy", "scipy"}


def reachable(root: object) -> list[Tensor | VariableBase]:
    """Follow closures, defaults, attributes, containers and the globals that code names, nearest first."""
    found: list[Tensor | VariableBase] = []
    seen: dict[int, object] = {id(root): root}
    queue = deque([root])
    while queue and len(seen) < _MAX_OBJECTS:
        item = queue.popleft()
        if isinstance(item, Tensor | VariableBase):
            found.append(item)
            continue
        for child in _children(item):
            if id(child) not in seen and not isinstance(child, int | float | str | bytes):
                seen[id(child)] = child
                queue.append(child)
    return found


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _children(item: Any) -> Iterable[object]:
    if isinstance(item, FunctionType):
        children = [item.__closure__, item.__defaults__, item.__kwdefaults__, item.__dict__]
        if not _is_library(item.__globals__.get("__name__")):
            names = set(_names(item.__code__))
            named = [item.__globals__[name] for name in names if name in item.__globals__]
            modules = [vars(value) for value in named if isinstance(value, ModuleType)]
            children += named + [module[name] for module in modules for name in names if name in module]
        return children
    if isinstance(item, Function):
        return [item.python_function]
    if isinstance(item, type):
        return () if _is_library(item.__module__) else [*vars(item).values(), *item.__bases__]
    return () if isinstance(item, ModuleType | FrameType | CodeType) else gc.get_referents(item)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
