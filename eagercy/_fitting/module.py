"""`Module`: an object that can find its variables."""

from __future__ import annotations

import contextlib
import copy
import functools
import operator
import re
from collections import deque
from collections.abc import Iterator, Mapping
from types import FunctionType, MemberDescriptorType
from typing import Any

from eagercy._ext.value.nest import is_nested
from eagercy._ops.variables import Variable


class Module:
    """A base class whose instances find the variables among their attributes.

    The search goes through lists, tuples, mappings and other modules, in sorted order, and finds each variable once.

    >>> class Line(ec.Module):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.slope, self.intercept = ec.Variable(2.0), ec.Variable(1.0)
    >>> len(Line().trainable_variables)
    2
    """

    def __init__(self, name: str | None = None) -> None:
        self._module_name = name

    @property
    def name(self) -> str:
        """The given name, or the class's in snake case."""
        snake_case = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", type(self).__name__).lower()
        return vars(self).get("_module_name") or snake_case

    @property
    def variables(self) -> tuple[Variable, ...]:
        """Every variable: this module's own, and then those of its submodules."""
        return tuple(each for each in _search(self, {}) if isinstance(each, Variable))

    @property
    def trainable_variables(self) -> tuple[Variable, ...]:
        """The variables that tapes watch without being asked to."""
        return tuple(each for each in self.variables if each.trainable)

    @property
    def non_trainable_variables(self) -> tuple[Variable, ...]:
        """The other variables."""
        return tuple(each for each in self.variables if not each.trainable)

    @property
    def submodules(self) -> tuple[Module, ...]:
        """Every module that this one holds, at any depth."""
        return tuple(each for each in _search(self, {}) if isinstance(each, Module))

    def __deepcopy__(self, memo: dict[int, Any]) -> Module:
        """Copy as Python does, and make the functions among the attributes use the copy's variables too."""
        from eagercy._custom.copying import will_copy

        for variable in self.variables:  # First, so that a closure over one is seen to be the module's.
            copy.deepcopy(variable, memo)
        will_copy(memo).update(map(id, self.submodules))
        twin: Module = copy._reconstruct(self, memo, *self.__reduce_ex__(4))  # type: ignore[attr-defined]
        _rebind_attributes(self, twin, memo, set())
        return twin

    def _searched_attributes(self) -> dict[str, Any]:
        """Return what the search and checkpoints look into."""
        return attributes_of(self)


def _rebind_attributes(original: Any, twin: Any, memo: dict[int, Any], seen: set[int]) -> None:
    theirs = attributes_of(original)
    for name, value in attributes_of(twin).items():
        if (new := _with_own_functions(theirs.get(name), value, memo, seen)) is not value:
            object.__setattr__(twin, name, new)


def _with_own_functions(original: Any, twin: Any, memo: dict[int, Any], seen: set[int]) -> Any:
    """Return a part of a deep copy with its functions rebound. What the copy shares with the original is left alone."""
    if type(twin) in (FunctionType, functools.partial):
        from eagercy._custom.copying import rebound

        return rebound(twin, memo)
    is_copy = type(twin) is type(original) and (twin is not original or isinstance(twin, tuple))
    if not is_copy or id(twin) in seen or hasattr(type(twin), "__deepcopy__"):
        return twin
    if isinstance(twin, tuple):
        items = [_with_own_functions(*pair, memo, seen) for pair in zip(original, twin, strict=False)]
        return twin if all(map(operator.is_, items, twin)) else tuple.__new__(type(twin), items)
    seen.add(id(twin))
    if isinstance(twin, dict | list | deque):
        keys, originals = (list(twin), original.values()) if isinstance(twin, dict) else (range(len(twin)), original)
        values = list(twin.values() if isinstance(twin, dict) else twin)
        for key, old, value in zip(keys, originals, values, strict=False):
            if (new := _with_own_functions(old, value, memo, seen)) is not value:
                twin[key] = new
    _rebind_attributes(original, twin, memo, seen)
    return twin


def attributes_of(value: object) -> dict[str, Any]:
    """Return what an object stores in its `__dict__` and slots, without calling its `__getattr__` or properties."""
    found = {}
    with contextlib.suppress(AttributeError):
        found.update(object.__getattribute__(value, "__dict__"))
    for cls in type(value).__mro__:
        for name, member in vars(cls).items() if "__slots__" in vars(cls) else ():
            if isinstance(member, MemberDescriptorType):
                with contextlib.suppress(AttributeError):
                    found.setdefault(name, member.__get__(value))
    return found


def children(node: Any) -> list[tuple[Any, Any]]:
    """Return the `(key, child)` pairs of a module or structure, and none for a leaf."""
    if isinstance(node, Module):
        node = node._searched_attributes()
    if not isinstance(node, Mapping):
        return list(enumerate(node)) if is_nested(node) else []
    try:
        return [(key, node[key]) for key in sorted(node)]
    except TypeError:
        return [(key, node[key]) for key in sorted(node, key=repr)]


def _search(module: Module, seen: dict[int, Any]) -> Iterator[Variable | Module]:
    # `seen` holds the objects too, so that no id can be reused during the search.
    seen[id(module)] = module
    pending, found = [child for _, child in reversed(children(module))], []
    while pending:
        node = pending.pop()
        if id(node) in seen:
            continue
        seen[id(node)] = node
        if isinstance(node, Variable | Module):
            yield node
        if isinstance(node, Module):
            found.append(node)
        else:
            pending += [child for _, child in reversed(children(node))]
    for submodule in found:
        yield from _search(submodule, seen)
