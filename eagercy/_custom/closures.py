"""Find the tensors and variables that a callable can reach without calling it, and swap the traced ones."""

from __future__ import annotations

import copy
import gc
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import CellType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from eagercy._custom.python_ops import FlatCall
from eagercy._ext.batch.level import Batched
from eagercy._ext.program.call import Function
from eagercy._ext.value.nest import flatten, pack_sequence_as
from eagercy._ext.value.tensor import Tensor, VariableBase, proxy_of
from eagercy._graph.tracer import TraceScope, Value

_MAX_OBJECTS = 50_000
_MAX_NESTING = 4  # Of functions in the closures of functions.
_ATOMS = frozenset({bool, int, float, str, bytes, type(None), *weakref.ProxyTypes})
_SOURCES = (Tensor, VariableBase)
_LIBRARIES = sys.stdlib_module_names | {"eagercy", "numpy", "scipy"}


def reachable(root: object, limit: int = _MAX_OBJECTS) -> list[Tensor | VariableBase]:
    """Follow closures, defaults, attributes, containers and the globals that code names, nearest first."""
    found: list[Tensor | VariableBase] = []
    seen: dict[int, object] = {}
    queue: deque[Iterable[Any]] = deque([[root]])
    while queue and len(seen) < limit:
        for item in queue.popleft():
            if type(item) in _ATOMS or id(item) in seen:
                continue
            seen[id(item)] = item
            if isinstance(item, _SOURCES):
                found.append(item)
            elif len(seen) < limit:
                queue.append(_children(item))
            else:
                break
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
    if str(type(item).__module__).startswith("numba."):
        return ()  # Compiled code reads no tensor, and holds a whole compiler.
    return () if isinstance(item, ModuleType | FrameType | CodeType) else gc.get_referents(item)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


class ClosedCall:
    """A `py_func` callable that closes over traced tensors. It takes their values after its own inputs."""

    def __init__(self, call: FlatCall, scope: TraceScope) -> None:
        self.tensors: dict[int, Tensor] = {}
        self.__qualname__ = call.__qualname__

        def collect(tensor: Tensor) -> Tensor | None:
            is_traced = isinstance(proxy_of(tensor), Value | Batched) and scope.encloses(tensor)
            return self.tensors.setdefault(id(tensor), tensor) if is_traced else None

        # The copy keeps the tensors that the names have now, whatever the function binds them to later.
        self.call = copy.copy(call)
        self.call.func = _swapped(call.func, collect, 0)

    def __call__(self, *inputs: Tensor) -> list[Any]:
        count = len(inputs) - len(self.tensors)
        values, call = dict(zip(self.tensors, inputs[count:], strict=True)), copy.copy(self.call)
        call.func = _swapped(call.func, lambda tensor: values.get(id(tensor)), 0)
        return call(*inputs[:count])


def _swapped(value: Any, swap: Callable[[Tensor], Tensor | None], depth: int) -> Any:
    """Copy a function with other tensors in its closure and defaults, or return it if `swap` has none to offer."""
    if not isinstance(value, FunctionType) or depth > _MAX_NESTING:
        return value

    def replacement(item: Any) -> Any:
        if isinstance(item, FunctionType):
            inner = _swapped(item, swap, depth + 1)
            return None if inner is item else inner
        leaves = _tensors_in(item)
        swaps = list(map(swap, leaves))
        if all(new is None for new in swaps):
            return None
        return pack_sequence_as(item, [old if new is None else new for old, new in zip(leaves, swaps, strict=True)])

    cells, defaults = value.__closure__ or (), value.__defaults__ or ()
    new = [replacement(item) for item in (*map(contents_of, cells), *defaults)]
    if all(item is None for item in new):
        return value
    result = with_cells(value, {i: CellType(item) for i, item in enumerate(new[: len(cells)]) if item is not None})
    result.__defaults__ = tuple(
        old if item is None else item for old, item in zip(defaults, new[len(cells) :], strict=True)
    )
    return result


def with_cells(function: FunctionType, cells: dict[int, CellType]) -> FunctionType:
    """Copy a function, with other cells at some positions of its closure."""
    closure = tuple(cells.get(i, cell) for i, cell in enumerate(function.__closure__ or ()))
    result = FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    return result


def closure_of(f: Callable[..., Any]) -> list[Any]:
    """Return what the names in a function's closure are bound to now."""
    return list(map(contents_of, f.__closure__ or ())) if isinstance(f, FunctionType) else []


def as_it_was(f: Any, before: list[Any], after: list[Any]) -> Callable[..., Any]:
    """Return `f` with the closure of its first run, but for the names that it binds itself."""
    cells = {
        i: CellType(old)
        for i, (old, left, now) in enumerate(zip(before, after, closure_of(f), strict=True))
        if old is left and old is not now
    }
    return with_cells(f, cells) if cells else f


def contents_of(cell: CellType) -> Any:
    """Return what a cell holds, or None."""
    try:
        return cell.cell_contents
    except ValueError:
        return None  # The name is not bound yet.


def _tensors_in(item: Any) -> list[Tensor]:
    """Return the leaves of a structure of nothing but tensors. Any other may be one that the callable changes."""
    try:
        leaves = flatten(item) if isinstance(item, Tensor | list | tuple | dict) else []
    except ValueError:
        return []  # It contains itself.
    return leaves if all(isinstance(leaf, Tensor) for leaf in leaves) else []
