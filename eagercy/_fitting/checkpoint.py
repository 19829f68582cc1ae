"""`save` and `load`: from modules and optimizers to a plain tree, and back into their variables."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.value.nest import is_nested, map_structure
from eagercy._ext.value.tensor import Tensor
from eagercy._fitting import checkpoint_format
from eagercy._fitting.module import Module, children
from eagercy._fitting.optimizers import Optimizer
from eagercy._ops.variables import Variable
from eagercy.errors import InvalidArgumentError


def _variables_in(node: Any, ancestors: tuple[int, ...] = ()) -> Any:
    """Return the variables in a module as nested dicts, or None if there are none."""
    if isinstance(node, Variable):
        return node
    if id(node) in ancestors:
        return None
    found = {key: _variables_in(child, (*ancestors, id(node))) for key, child in children(node)}
    return {key: value for key, value in found.items() if value is not None} or None


def _without_modules(tree: Any) -> Any:
    return map_structure(lambda leaf: (_variables_in(leaf) or {}) if isinstance(leaf, Module) else leaf, tree)


def save(path: str | os.PathLike[str], tree: Any) -> None:
    """Write nested tensors, arrays, variables, modules, optimizers and plain values to a safetensors file, atomically.

    Of a module or optimizer, the variables are saved.
    """
    with Suspension(recording=True):
        checkpoint_format.write(os.fspath(path), _without_modules(tree))


def load(path: str | os.PathLike[str], into: Any = None) -> Any:
    """Return the tree in a safetensors file, with tensors for its arrays and variables and dicts for its modules.

    `into` is a tree like the saved one, whose variables get the saved values. If any is missing from the file or
    differs in shape or dtype, or the file holds more for a module than it has, nothing is assigned.
    """
    path = os.fspath(path)
    tree, nested = checkpoint_format.read(path)
    if into is not None:
        restore = _Restore(path)
        restore.match(into, tree if nested else _by_path(tree, into), "", ())
        for change in restore.changes:
            change()
    return tree


def _by_path(flat: dict[str, Tensor], into: Any) -> Any:
    """Nest another tool's tensors like `into`, by names such as `layers.0.weight` or `layers/0/weight`."""
    by_name = {name.replace("/", "."): tensor for name, tensor in flat.items()}

    def pick(node: Any, name: str) -> Any:
        if not is_nested(node):
            return by_name.get(name.replace("/", "."))
        return {key: pick(child, f"{name}.{key}" if name else str(key)) for key, child in children(node)}

    return pick(_without_modules(into), "")


class _Restore:
    """Checks a whole tree against a file, and collects the changes to make if all of it fits."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.changes: list[Callable[[], object]] = []

    def fail(self, where: str, problem: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"{self.path} does not match at '{where}': {problem}. No variable was changed.")

    def match(self, node: Any, saved: Any, where: str, ancestors: tuple[int, ...], in_module: bool = False) -> None:
        if isinstance(node, Variable):
            if not isinstance(saved, Tensor):
                raise self.fail(where, "the file has no tensor there")
            if (saved.shape, saved.dtype) != (node.shape, node.dtype):
                raise self.fail(
                    where, f"the file has {saved.dtype.name} {saved.shape}, the variable {node.dtype.name} {node.shape}"
                )
            self.changes.append(functools.partial(node.assign, saved))
            return
        if id(node) in ancestors:
            return
        in_module = in_module or isinstance(node, Module)
        if in_module and isinstance(saved, Tensor):
            raise self.fail(where, "the file has a tensor where there is no variable")
        parts, saved_parts = dict(children(node)), dict(children(saved))
        if isinstance(node, Optimizer):
            parts["slots"] = self.slots_for(node, saved_parts.get("slots") or {}, where)
        for key in [*parts, *(key for key in saved_parts if in_module and key not in parts)]:
            inner = f"{where}/{key}" if where else str(key)
            self.match(
                parts.get(key), saved_parts.get(key), inner, (*ancestors, id(node)) if parts else ancestors, in_module
            )

    def slots_for(self, optimizer: Optimizer, saved: Any, where: str) -> list[dict[str, Variable]]:
        """Return an optimizer's slots, with new ones for the variables that it has not updated yet."""
        slots = list(optimizer._slots)
        while isinstance(saved, Mapping) and len(slots) in saved:
            state = saved[len(slots)]
            if not isinstance(state, Mapping) or set(state) != set(optimizer._slot_names):
                raise self.fail(where, f"the file's state is not that of {type(optimizer).__name__}")
            slots.append({name: Variable(state[name], trainable=False, name=name) for name in optimizer._slot_names})
        self.changes.append(functools.partial(setattr, optimizer, "_slots", slots))
        return slots
