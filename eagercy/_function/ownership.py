"""Traces that refer to the very object whose death would drop them.

A trace may hold a user's callable, and that its `self` or an argument. A cache that held such a trace would keep the
object for ever, so the object holds it, and the two are collected together.
"""

from __future__ import annotations

import gc
import sys
import weakref
from collections.abc import Sequence
from types import FunctionType, ModuleType
from typing import Any

from eagercy._function.concrete import ConcreteFunction
from eagercy._graph.graph import Graph, compound

_MAX_OBJECTS = 200_000


class Attributes(dict[str, Any]):
    """An object's `__dict__`, which holds traces beside its items, where no listing, copy or pickle finds them."""

    __slots__ = ("__weakref__", "traces")
    traces: set[ConcreteFunction]

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (), None, None, iter(self.items())


class Loan:
    """A cache's weak hold on a trace that an object owns. The object lets go of the trace when this dies."""

    def __init__(self, attributes: Attributes, trace: ConcreteFunction) -> None:
        attributes.traces.add(trace)
        self.attributes, self.trace = weakref.ref(attributes), weakref.ref(trace)

    def __del__(self) -> None:
        attributes, trace = self.attributes(), self.trace()
        if attributes is not None and trace is not None:
            attributes.traces.discard(trace)


def lend(trace: ConcreteFunction, objects: Sequence[Any]) -> Loan | None:
    """Give a trace to the last of the objects that it refers to and that can hold it, if there is one."""
    for owner in reversed(_reached(trace._graph, objects)):
        attributes = _attributes(owner)
        if attributes is not None:
            return Loan(attributes, trace)
    return None


def _reached(graph: Graph, objects: Sequence[Any]) -> list[Any]:
    """Return the objects that a graph's ops keep alive, other than through each other or through a module."""
    ops = [node.op for node in graph.nodes] if objects else []
    pending: list[Any] = [op for op in ops if op._definition._foreign or compound(op) is not None]
    wanted, seen = set(map(id, objects)), set(map(id, pending))
    while pending and len(seen) < _MAX_OBJECTS:
        item = pending.pop()
        if id(item) in wanted or isinstance(item, type | ModuleType):
            continue
        children = gc.get_referents(item)
        if isinstance(item, FunctionType):
            children = [item.__closure__, item.__defaults__, item.__kwdefaults__, vars(item)]
        for child in children:
            if id(child) not in seen and gc.is_tracked(child):
                seen.add(id(child))
                pending.append(child)
    return [each for each in objects if id(each) in seen]


def _attributes(owner: Any) -> Attributes | None:
    """Return an object's `__dict__`, replaced by one that can hold traces, or None if that might change anything."""
    # The object has one reference and the call another. Whether a variable's would count depends on Python's version.
    is_shared = sys.getrefcount(getattr(owner, "__dict__", None)) > 2
    old = getattr(owner, "__dict__", None)
    if type(old) is not Attributes:
        if type(old) is not dict or is_shared:
            return None
        try:
            object.__setattr__(owner, "__dict__", old := Attributes(old))
        except (AttributeError, TypeError):
            return None
    if not hasattr(old, "traces"):
        old.traces = set()
    return old
