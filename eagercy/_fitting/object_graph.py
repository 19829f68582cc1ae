"""The search for the variables and generators that a checkpoint saves or restores."""

from __future__ import annotations

import contextlib
import functools
import gc
import weakref
from collections import deque
from collections.abc import Iterable, Mapping
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from eagercy._ext.value.nest import is_nested
from eagercy._ext.value.tensor import Reference, Tensor
from eagercy._fitting.module import Module, attributes_of, children
from eagercy._fitting.optimizers import Optimizer
from eagercy._ops.generator import Generator
from eagercy._ops.variables import Variable

# The kinds of edge. The search exhausts each before the next, so an object is named by the plainest path to it.
PLAIN = 0  # Through a structure or a module's `__dict__`. Format version 1 followed only these.
INDIRECT = 1  # Through any other object.
UNNAMED = 2  # By no key that a file can hold, as into a set.

_ATOMS = frozenset([type(None), bool, int, float, complex, str, bytes, Tensor, type, ModuleType])
_ATOMS |= {np.dtype(code).type for code in np.typecodes["All"] if code != "O"}
# Their objects lead to the state of the whole process, which is no part of a model.
_OPAQUE_PACKAGES = frozenset(
    ["asyncio", "concurrent", "eagercy", "logging", "multiprocessing", "numba", "threading", "unittest"]
)
_SHORT = 16
_OPTIMIZER_INTERNALS = ("_iterations", "_rate", "_slots", "_variables")


class Edge(NamedTuple):
    kind: int
    key: Any
    target: Any


def is_stateful(value: object) -> bool:
    """Return whether a checkpoint holds a value for this object."""
    return isinstance(value, Variable | Generator)


def is_plain(value: object) -> bool:
    """Return whether this is a module or a structure."""
    return isinstance(value, Module) or is_nested(value)


def join(path: str, key: object) -> str:
    """Return the path of a child."""
    return f"{path}/{key}" if path else str(key)


def edges_of(value: Any, classes: dict[type, dict[str, Any]]) -> list[Edge]:
    """Return what an object holds. `classes` keeps what was found in each class, so that it is searched once."""
    if isinstance(value, type | ModuleType | FrameType):
        return []
    if is_stateful(value):
        # A file has no place under a variable. A constraint is behaviour, and may lead anywhere.
        return _unnamed(member for name, member in attributes_of(value).items() if name != "_constraint")
    plain, indirect = dict(_plain_children(value)), _indirect_children(value, classes)
    edges = [
        Edge(kind if isinstance(key, str | int) else UNNAMED, key, child)
        for kind, found in [(PLAIN, plain), (INDIRECT, {key: indirect[key] for key in indirect if key not in plain})]
        for key, child in found.items()
        if not _is_dead_proxy(child)
    ]
    shadowed = [child for key, child in indirect.items() if plain.get(key, child) is not child]
    return edges + _unnamed([*plain, *shadowed, *_other_referents(value)])


def _unnamed(members: Iterable[Any]) -> list[Edge]:
    return [Edge(UNNAMED, "?", each) for each in members if type(each) not in _ATOMS and not _is_dead_proxy(each)]


def _is_opaque(value: Any) -> bool:
    origin = value.__globals__.get("__name__") if isinstance(value, FunctionType) else type(value).__module__
    return str(origin).partition(".")[0] in _OPAQUE_PACKAGES


def _other_referents(value: Any) -> list[Any]:
    """Return what an object holds in ways that have no name, as a set or an iterator does. Globals are left out."""
    if type(value) in (dict, list, tuple) or isinstance(value, Module | FunctionType) or _is_opaque(value):
        return []
    return [each for each in gc.get_referents(value) if not (type(each) is dict and "__spec__" in each)]


def _is_dead_proxy(value: Any) -> bool:
    """Even `isinstance` raises for one."""
    if type(value) not in weakref.ProxyTypes:
        return False
    try:
        return value.__class__ is None
    except ReferenceError:
        return True


def _is_data(value: Any) -> bool:
    """Return whether this plainly leads nowhere. The rows of a data set then cost no nodes."""
    if type(value) is dict:
        return _ATOMS.issuperset(map(type, (*value, *value.values())))
    if type(value) in (list, tuple):
        return _ATOMS.issuperset(map(type, value))
    return type(value) in _ATOMS or (type(value) is np.ndarray and value.dtype != object)


def _plain_children(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, Module):
        return children(value if isinstance(value, Optimizer) else vars(value))
    if isinstance(value, Mapping) and not isinstance(value, dict):
        # Such as a closed archive. Any variables that it has are among its attributes.
        with contextlib.suppress(Exception):
            return children(value)
        return []
    return children(value)


def _state_in_class(cls: type) -> dict[str, Any]:
    def is_state(member: Any) -> bool:
        # Modules in a class's list are more likely a registry of its instances than parts of each.
        items = member.values() if type(member) is dict else member if type(member) in (list, tuple) else ()
        return issubclass(type(member), Module | Variable | Generator) or any(
            issubclass(type(item), Variable | Generator) for item in items
        )

    members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
    return {name: member for name, member in members.items() if is_state(member)}


def _indirect_children(value: Any, classes: dict[type, dict[str, Any]]) -> dict[Any, Any]:
    found: dict[Any, Any] = attributes_of(value)
    if isinstance(value, np.ndarray):
        found |= enumerate(value.flat) if value.dtype == object else ()
    elif isinstance(value, deque):
        found |= enumerate(value)
    elif isinstance(value, Reference):
        return {"deref": value.deref()}
    elif isinstance(value, MethodType):
        return {"self": value.__self__, "func": value.__func__}
    elif isinstance(value, functools.partial):
        found |= {"func": value.func, "args": value.args, "keywords": value.keywords}
    elif isinstance(value, Optimizer):
        found = {name: member for name, member in found.items() if name not in _OPTIMIZER_INTERNALS}
    elif not isinstance(value, Module) and _is_opaque(value):
        return {"__wrapped__": found.get("__wrapped__")}
    elif isinstance(value, FunctionType):
        found |= {"__defaults__": value.__defaults__, "__kwdefaults__": value.__kwdefaults__}
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The cell is empty.
                found[name] = cell.cell_contents
    if type(value) not in classes:
        classes[type(value)] = _state_in_class(type(value))
    return classes[type(value)] | found


class Node:
    """An object, and the last step of the path by which the search first met it."""

    def __init__(self, value: Any, parent: Node | None, key: Any, kind: int) -> None:
        self.value, self.parent, self.key = value, parent, key
        self.kind = kind  # The least plain kind of edge on that path.
        self.children: dict[Any, Node] = {}
        self.referrers: list[Node] = []
        self.holds_state = False  # Whether a path with a name leads from here to a variable or generator.
        self.names_state = False  # Whether such a path is the first to it.

    def path(self) -> str:
        """Return the keys that lead here, joined by slashes."""
        keys, node = [], self
        while node.parent is not None:
            keys.append(str(node.key))
            node = node.parent
        return "/".join(reversed(keys))


class ObjectGraph:
    """All that can be reached from one object. Each is visited once, and nothing recurses."""

    def __init__(self, root: Any) -> None:
        # The nodes hold their objects, so no id can be reused.
        self.nodes: dict[int, Node] = {}
        self.classes: dict[type, dict[str, Any]] = {}
        self._search(root)
        self.stateful = [node for node in self.nodes.values() if is_stateful(node.value)]
        pending = list(self.stateful)
        while pending:
            if not (node := pending.pop()).holds_state:
                node.holds_state = True
                pending += node.referrers
        for leaf in self.stateful:
            step: Node | None = leaf
            while step is not None and not step.names_state:
                step.names_state, step = True, step.parent

    def _search(self, root: Any) -> None:
        queues: list[deque[tuple[Node | None, Edge]]] = [deque([(None, Edge(PLAIN, None, root))]), deque(), deque()]
        data: dict[int, Any] = {}  # Long containers that lead nowhere, so that a shared one is scanned once.
        for kind, queue in enumerate(queues):
            while queue:
                parent, edge = queue.popleft()
                node = self.nodes.get(id(edge.target))
                if node is None:
                    node = self.nodes[id(edge.target)] = Node(edge.target, parent, edge.key, kind)
                    for each in edges_of(edge.target, self.classes):
                        if id(each.target) in data:
                            continue
                        if id(each.target) in self.nodes or not _is_data(each.target):
                            queues[max(kind, each.kind)].append((node, each))
                        elif type(each.target) in (dict, list, tuple) and len(each.target) > _SHORT:
                            data[id(each.target)] = each.target
                if parent is not None and edge.kind != UNNAMED:
                    parent.children[edge.key] = node
                    node.referrers.append(parent)

    def holder(self, value: Any) -> Node | None:
        """Return the node of a variable or generator, or of an object that leads to one."""
        node = self.nodes.get(id(value))
        return node if node is not None and node.holds_state else None
