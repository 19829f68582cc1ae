"""From Python objects to the tree, objects and arrays of `checkpoint_format`."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.nest import is_nested
from eagercy._ext.value.tensor import host_array
from eagercy._fitting.module import Module, attributes_of
from eagercy._fitting.object_graph import Node, ObjectGraph, is_plain, join
from eagercy._fitting.optimizers import Optimizer, fingerprint
from eagercy._ops.generator import Generator
from eagercy._ops.variables import Variable
from eagercy.errors import _BadTypeError

_MAX_DEPTH = 100  # As for any nested structure.


def encode(tree: Any) -> tuple[dict[str, Any], dict[str, Any], list[dict[str, Any]]]:
    """Return the arrays, the tree and the objects."""
    encoder = _Encoder(ObjectGraph(tree))
    return encoder.arrays, encoder.tree(tree, "", 0), encoder.objects()


def _is_record(value: Any) -> bool:
    """Return whether this is a dataclass or a namespace, whose plain fields are data that is saved too."""
    return not isinstance(value, Module) and (dataclasses.is_dataclass(value) or isinstance(value, SimpleNamespace))


class _Encoder:
    def __init__(self, graph: ObjectGraph) -> None:
        self.graph = graph
        self.arrays: dict[str, Any] = {}
        self.nodes: list[Node] = []
        self.indices: dict[Node | None, int] = {}
        self.records: set[int] = set()  # The ids of those that have been spelled out once.

    def tree(self, value: Any, path: str, depth: int) -> dict[str, Any]:
        """Encode what is outside modules, where nothing may be left out."""

        def child(key: Any, item: Any) -> dict[str, Any]:
            if not isinstance(key, str | int):
                raise _BadTypeError(f"Cannot save the key {key!r} at '{path}': keys must be strings or integers")
            if depth >= _MAX_DEPTH:
                raise ValueError(f"The structure is nested deeper than the limit of {_MAX_DEPTH}, or contains itself")
            return self.tree(item, join(path, key), depth + 1)

        if value is None or type(value) in (bool, int, float, str):
            return {"value": value}
        if isinstance(value, Mapping):
            return {"dict": [[key, child(key, item)] for key, item in value.items()]}
        if is_nested(value):
            names = {"name": type(value).__name__, "fields": value._fields} if hasattr(value, "_fields") else {}
            return {"list" if isinstance(value, list) else "tuple": [child(*item) for item in enumerate(value)]} | names
        if _is_record(value) and self.graph.holder(value) and id(value) not in self.records and depth < _MAX_DEPTH / 2:
            self.records.add(id(value))
            fields = []
            for key, item in attributes_of(value).items():
                try:
                    fields.append([key, child(key, item)])
                except TypeError:  # As for a list with a function in it, of which only the variables are kept.
                    if (node := self.graph.holder(item)) is not None:
                        fields.append([key, {"object": self.index(node)}])
            return {"dict": fields}
        if (node := self.graph.holder(value)) is not None:
            return {"object": self.index(node)}
        return {"dict": []} if isinstance(value, Module) else self.tensor(value, path)

    def index(self, node: Node) -> int:
        if node not in self.indices:
            self.indices[node] = len(self.nodes)
            self.nodes.append(node)
        return self.indices[node]

    def objects(self) -> list[dict[str, Any]]:
        """Encode the objects that the tree refers to, and those that they lead to."""
        entries = [self.entry(node) for node in self.nodes]  # Each may add nodes.
        for node in self.graph.stateful:
            if node not in self.indices:
                raise _BadTypeError(
                    f"Cannot save the {type(node.value).__name__} at '{node.path()}', since a file has no name for "
                    "that place. Keep it in a list, or in a dict whose keys are strings or integers"
                )
        for node, entry in zip(self.nodes, entries, strict=True):
            if isinstance(node.value, Optimizer) and node.value._slot_names:
                entry["owners"] = self.owners(node.value)
        return entries

    def entry(self, node: Node) -> dict[str, Any]:
        if isinstance(node.value, Variable):
            return {"variable": self.tensor(node.value._snapshot(), node.path())}
        if isinstance(node.value, Generator):
            return {"generator": self.tensor(node.value.state, node.path())}
        entry = {"holder": [[key, self.index(child)] for key, child in node.children.items() if child.holds_state]}
        return entry if node.names_state or is_plain(node.value) else entry | {"hidden": True}

    def owners(self, optimizer: Optimizer) -> list[tuple[int | None, int | None]]:
        return [
            (None, optimizer._unclaimed[i])
            if variable is None
            else (self.indices.get(self.graph.holder(variable)), fingerprint(variable))
            for i, variable in enumerate(optimizer._variables)
        ]

    def tensor(self, value: Any, path: str) -> dict[str, Any]:
        try:
            tensor = convert_to_tensor(value)
        except TypeError as error:
            raise _BadTypeError(f"Cannot save '{path}': {error}") from None
        if tensor.dtype == "string":
            raise _BadTypeError(f"Cannot save '{path}': safetensors files have no string dtype")
        name, array = path or "tensor", host_array(tensor)
        while name in self.arrays or name == "__metadata__":
            name += "~"
        if tensor.dtype == "complex128":
            self.arrays[name] = np.stack([array.real, array.imag], axis=-1)
            return {"tensor": name, "complex128": True}
        self.arrays[name] = array
        return {"tensor": name}
