"""Matching a program's objects with a file's. Nothing changes until all of them are known to fit."""

from __future__ import annotations

import functools
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from eagercy._base.source import user_stack_level
from eagercy._ext.ops.streams import generator_at
from eagercy._ext.value.tensor import Tensor, host_array
from eagercy._fitting.decoding import Saved, split_name
from eagercy._fitting.module import Module
from eagercy._fitting.object_graph import PLAIN, UNNAMED, ObjectGraph, edges_of, is_plain, is_stateful, join
from eagercy._fitting.optimizers import Optimizer, fingerprint, group_by_fingerprint, match_slots
from eagercy._ops.basic import zeros
from eagercy._ops.generator import Generator
from eagercy._ops.variables import Variable
from eagercy.errors import InvalidArgumentError

_FOREIGN = 0  # The version of a file from another tool.


class Restore:
    """One call of `load` with `into`."""

    def __init__(self, path: str, version: int) -> None:
        self.path, self.version = path, version
        self.values: dict[int, tuple[Variable | Generator, Tensor, str]] = {}  # By id: what to assign, and from where.
        self.restored: dict[Saved, list[Any]] = {}  # The objects that each place in the file is matched with.
        self.unmatched: deque[tuple[Saved, str, bool]] = deque()  # Places with no match, and whether in a module.
        self.optimizers: dict[int, tuple[Optimizer, Saved, str]] = {}
        self.discarded: set[int] = set()  # The ids of slots that are replaced instead of assigned.
        self.changes: list[Callable[[], object]] = []
        self.warnings: list[str] = []

    def run(self, into: Any, root: Saved, has_tensors: bool) -> None:
        """Check everything, and then assign."""
        graph = ObjectGraph(into)
        self.match(into, root, graph)
        for optimizer, saved, where in self.optimizers.values():
            self.match_optimizer(optimizer, saved, where)
        self.check_missing(graph)
        if self.version != _FOREIGN:
            self.check_unmatched()
        if has_tensors and not graph.stateful:
            raise InvalidArgumentError(
                f"`into` has no variable or generator, so nothing in {self.path} can be restored to it. Make a model's "
                "variables before loading, and take tensors, which never change, from the result"
            )
        for text in self.warnings:
            warnings.warn(text, RuntimeWarning, stacklevel=user_stack_level())
        for target, value, _ in self.values.values():
            if isinstance(target, Variable):
                target.assign(value)
                target._restored_as = fingerprint(value)
            else:
                target.reset(value)
        for change in self.changes:
            change()

    def fail(self, where: str, problem: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"{self.path} does not match at '{where}': {problem}. No variable was changed.")

    def child(self, saved: Saved | None, key: Any) -> Saved | None:
        for part in split_name(key) if self.version == _FOREIGN else [key]:
            saved = None if saved is None else saved.children.get(part)
        return saved

    def match(self, into: Any, root: Saved, graph: ObjectGraph) -> None:
        """Follow the paths that both sides have. One such path to a variable is enough."""
        pending, seen = deque([(into, root, "", False)]), set()
        while pending:
            value, saved, where, in_module = pending.popleft()
            if (id(value), saved) in seen:
                continue
            seen.add((id(value), saved))
            if is_stateful(value):
                self.match_value(value, saved, where)
                continue
            if saved.tensor is not None and self.version != _FOREIGN:
                # Outside modules a placeholder stands for what the caller takes from the result.
                if in_module or (saved.kind != "tensor" and not _is_placeholder(value)):
                    self.unmatched.append((saved, where, in_module))
                continue
            if _is_placeholder(value):
                if in_module:
                    self.unmatched.append((saved, where, in_module))
                continue
            self.restored.setdefault(saved, []).append(value)
            in_module = in_module or isinstance(value, Module)
            parts = {edge.key: edge.target for edge in edges_of(value, graph.classes) if edge.kind != UNNAMED}
            extra = [key for key in saved.children if key not in parts]
            if isinstance(value, Optimizer):
                self.optimizers.setdefault(id(value), (value, saved, where))
                del parts["slots"]
            for key, part in parts.items():
                if (found := self.child(saved, key)) is not None:
                    pending.append((part, found, join(where, key), in_module))
            if in_module or saved is not root or not is_plain(value):
                self.unmatched += [(saved.children[key], join(where, key), in_module) for key in extra]

    def match_value(self, target: Variable | Generator, saved: Saved, where: str) -> None:
        value, kind = saved.tensor, "variable" if isinstance(target, Variable) else "generator"
        if value is None:
            self.unmatched.append((saved, where, False))
            return
        if saved.kind not in ("tensor", kind):
            raise self.fail(where, f"the file has a {saved.kind}, not a {kind}")
        if isinstance(target, Generator):
            try:
                generator_at(host_array(value) if value.dtype == "int64" else np.zeros(0, np.int64))
            except (InvalidArgumentError, ValueError):
                raise self.fail(where, "the file's tensor is not a generator's state") from None
        elif (value.shape, value.dtype) != (target.shape, target.dtype):
            raise self.fail(
                where, f"the file has {value.dtype.name} {value.shape}, the variable {target.dtype.name} {target.shape}"
            )
        _, first, first_place = self.values.setdefault(id(target), (target, value, where))
        if first is not value and host_array(first).tobytes() != host_array(value).tobytes():
            raise self.fail(where, f"this is the same {kind} as '{first_place}', but the file has two values for it")
        self.restored.setdefault(saved, []).append(target)

    def match_optimizer(self, optimizer: Optimizer, saved: Saved, where: str) -> None:
        """Give each saved entry of slots to its variable. Existing slots stay, since a trace may hold them."""
        where = join(where, "slots")
        entries: list[Saved] = []
        while (entry := self.child(self.child(saved, "slots"), len(entries))) is not None:
            complete = all(each.tensor is not None for each in entry.children.values())
            if set(entry.children) != set(optimizer._slot_names) or not complete:
                raise self.fail(where, f"the file's state is not that of {type(optimizer).__name__}")
            entries.append(entry)
        if not optimizer._slot_names:
            return
        owners = dict(enumerate(saved.owners[: len(entries)]))
        fingerprints = {index: crc for index, (_, crc) in owners.items()}
        variables: list[Variable | None] = [None] * len(entries)
        places: dict[int, int] = {}
        for index, (owner, _) in owners.items():
            # A variable that was tied may be several now.
            targets = [] if owner is None else self.restored.get(owner, [])
            for target in sorted(targets, key=lambda each: id(each) not in optimizer._places)[:1]:
                if isinstance(target, Variable) and places.setdefault(id(target), index) == index:
                    variables[index] = target
        others = [each for each in optimizer._variables if each is not None and id(each) not in places]
        unclaimed = {index: fingerprints.get(index) for index, each in enumerate(variables) if each is None}
        if _look_alike(unclaimed, entries):
            self.warnings.append(
                f"Some variables of the optimizer at '{where}' in {self.path} had equal values, so their state goes to "
                "them in the order in which it first met them. To be sure, load it together with its model"
            )
        indices, unclaimed = match_slots(others, unclaimed, self.next_fingerprint, bool(places))
        for variable, place in zip(others, indices, strict=True):
            if place is None and (self.version < 2 or id(variable) not in self.values):
                missing = f"{where}/{optimizer._places[id(variable)]}/{optimizer._slot_names[0]}"
                raise self.fail(missing, "the file has no tensor there")
            if place is None:
                variables.append(variable)
            else:
                variables[place] = variable
        for index in optimizer._unclaimed:
            self.discarded.update(map(id, optimizer._slots[index].values()))
        slots = [
            self.slots_for(optimizer, variable, entries[i] if i < len(entries) else None, join(where, i))
            for i, variable in enumerate(variables)
        ]
        self.changes.append(functools.partial(optimizer._set_slots, slots, variables, unclaimed))

    def next_fingerprint(self, variable: Variable) -> int | None:
        return fingerprint(self.values[id(variable)][1] if id(variable) in self.values else variable)

    def slots_for(
        self, optimizer: Optimizer, variable: Variable | None, entry: Saved | None, where: str
    ) -> dict[str, Variable]:
        if id(variable) in optimizer._places:
            slots = optimizer._slots[optimizer._places[id(variable)]]
        else:
            assert entry is not None
            slots = {name: Variable(entry.children[name].tensor, False, name) for name in optimizer._slot_names}
        for name, slot in slots.items():
            # A variable that had taken no step when the file was written starts afresh.
            saved = Saved(zeros(slot.shape, slot.dtype)) if entry is None else entry.children[name]
            self.match_value(slot, saved, join(where, name))
        return slots

    def check_missing(self, graph: ObjectGraph) -> None:
        unchanged = []
        for node in graph.stateful:
            if id(node.value) in self.values or id(node.value) in self.discarded:
                continue
            is_generator = isinstance(node.value, Generator)
            if (is_generator and self.version < 2) or (node.kind != PLAIN and self.version == 1):
                unchanged.append(node)
            elif node.kind == UNNAMED:
                raise self.fail(node.path(), "a file has no name for that place")
            else:
                raise self.fail(node.path(), "the file has no tensor there")
        if unchanged:
            writer = "format version 1" if self.version else "the tool that wrote it"
            self.warnings.append(
                f"{self.path} has no value for {_listed([node.path() for node in unchanged[:6]])}, which {writer} did "
                "not store. That is left unchanged"
            )

    def check_unmatched(self) -> None:
        unsure, seen = [], set()
        while self.unmatched:
            saved, where, in_module = self.unmatched.popleft()
            if saved in seen or saved in self.restored:
                continue
            seen.add(saved)
            self.unmatched += [(child, join(where, key), in_module) for key, child in saved.children.items()]
            if saved.tensor is not None and (in_module or saved.kind != "tensor"):
                wanted = "generator" if saved.kind == "generator" else "variable"
                raise self.fail(where, f"the file has a tensor where there is no {wanted}")
            if saved.tensor is not None and self.version == 1:
                unsure.append(where)
        if unsure:
            self.warnings.append(
                f"`into` has no place for {_listed(unsure)} in {self.path}. Format version 1 does not say whether a "
                "tensor was a variable; put None in its place to skip it"
            )


def _look_alike(fingerprints: dict[int, int | None], entries: list[Saved]) -> bool:
    """Return whether entries that differ were saved for variables that a fingerprint cannot tell apart."""

    def contents(index: int) -> tuple[int | None, ...]:
        return tuple(fingerprint(slot.tensor) for slot in entries[index].children.values() if slot.tensor is not None)

    groups = group_by_fingerprint(fingerprints).values()
    return any(len(group) > 1 and len(set(map(contents, group))) > 1 for group in groups)


def _is_placeholder(value: Any) -> bool:
    return value is None or type(value) in (bool, int, float, str)


def _listed(paths: list[str]) -> str:
    return ", ".join(f"'{path}'" for path in paths[:5]) + (" and more" if len(paths) > 5 else "")
