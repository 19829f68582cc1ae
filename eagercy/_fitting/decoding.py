"""From the contents of a file to the tree that `load` returns, and to the graph that it restores from."""

from __future__ import annotations

import collections
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from eagercy._ext.value.tensor import Tensor
from eagercy._fitting.checkpoint_format import Contents
from eagercy._ops.basic import constant

# How often a shared object is spelled out in `load`'s result before it is shared there too.
_MAX_COPIES = 8


class Saved:
    """One place in a file."""

    def __init__(self, tensor: Tensor | None = None) -> None:
        self.tensor = tensor
        self.kind = "tensor"  # Or "variable" or "generator", if the file says so.
        self.children: dict[Any, Saved] = {}
        self.hidden = False
        self.owners: list[tuple[Saved | None, int | None]] = []


def decode(contents: Contents) -> tuple[Any, Saved]:
    """Return the tree and the graph's root. A file from another tool is nested at the dots and slashes of its names."""
    if contents.version:
        decoder = _Decoder(contents)
        return decoder.tree(json.loads(contents.tree, object_hook=decoder.note_root))
    tensors, root = {name: constant(array) for name, array in contents.arrays.items()}, Saved()
    for name, tensor in tensors.items():
        saved = root
        for key in split_name(name):
            saved = saved.children.setdefault(key, Saved())
        saved.tensor = tensor
    return tensors, root


def split_name(name: object) -> list[str]:
    """Return the keys in another tool's name for a tensor."""
    return str(name).replace("/", ".").split(".")


class _Decoder:
    def __init__(self, contents: Contents) -> None:
        self.arrays = contents.arrays
        self.copies: dict[Saved, list[dict[Any, Any]]] = collections.defaultdict(list)
        self.parents: dict[Saved, Saved | None] = {}  # On the shortest path to each object.
        entries = json.loads(contents.objects)
        self.objects = [Saved() for _ in entries]
        for saved, entry in zip(self.objects, entries, strict=True):
            if "holder" in entry:
                saved.children = {key: self.objects[index] for key, index in entry["holder"]}
                for child in saved.children.values():
                    self.parents.setdefault(child, saved)
                saved.hidden = entry.get("hidden", False)
                saved.owners = [(None if i is None else self.objects[i], crc) for i, crc in entry.get("owners", ())]
            else:
                saved.kind = "variable" if "variable" in entry else "generator"
                saved.tensor = self.tensor(entry[saved.kind])

    def note_root(self, node: dict[str, Any]) -> dict[str, Any]:
        if "object" in node:
            self.parents[self.objects[node["object"]]] = None
        return node

    def tensor(self, node: dict[str, Any]) -> Tensor:
        array = self.arrays[node["tensor"]]
        return constant(array.view(np.complex128).squeeze(-1) if node.get("complex128") else array)

    def tree(self, node: dict[str, Any]) -> tuple[Any, Saved]:
        if "value" in node:
            return node["value"], Saved()
        if "tensor" in node:
            tensor = self.tensor(node)
            return tensor, Saved(tensor)
        if "object" in node:
            saved = self.objects[node["object"]]
            return self.as_dicts(saved) if saved.tensor is None else saved.tensor, saved
        saved, values = Saved(), {}
        for key, child in node["dict"] if "dict" in node else enumerate(node["list" if "list" in node else "tuple"]):
            values[key], saved.children[key] = self.tree(child)
        if "dict" in node:
            return values, saved
        if "fields" in node:
            return collections.namedtuple(node["name"], node["fields"], rename=True)(*values.values()), saved
        return (list if "list" in node else tuple)(values.values()), saved

    def as_dicts(self, root: Saved) -> dict[Any, Any]:
        """Return an object as nested dicts, without the references that lead back to an object around them."""
        result: dict[Any, Any] = {}
        stack: list[tuple[Saved, Any, dict[Any, Any], Iterator[tuple[Any, Saved]], bool]] = [
            (root, None, result, iter(root.children.items()), True)
        ]
        around, spelled_out = {root}, set()
        while stack:
            saved, name, built, remaining, shortest = stack[-1]
            for key, child in remaining:
                if child.tensor is not None:
                    built[key] = child.tensor
                    continue
                if child in around or child.hidden:
                    continue
                # A copy from elsewhere may lack what was around it there, so the shortest path never takes one.
                first = shortest and self.parents[child] is saved and child not in spelled_out
                if first or len(self.copies[child]) < _MAX_COPIES:
                    around.add(child)
                    spelled_out.update([child] if first else [])
                    stack.append((child, key, {}, iter(child.children.items()), first))
                    break
                if shared := max(self.copies[child], key=len):
                    built[key] = shared
            else:
                stack.pop()
                around.remove(saved)
                if len(self.copies[saved]) < _MAX_COPIES:
                    self.copies[saved].append(built)
                if stack and built:
                    stack[-1][2][name] = built
        return result
