"""A graph as plain data: numbered values, and the ops that compute them in program order."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from eagercy._base.locks import cached_property
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import AbstractTensor

# An op with one of these effects runs on every call and in order, whether or not its outputs are used.
LASTING = frozenset({"write", "draw", "external"})


class GraphNode(NamedTuple):
    """One op of a graph, with the values that it takes and gives, and the line that traced it."""

    op: Op
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    line: str | None

    @property
    def name(self) -> str:
        """The op's name."""
        return self.op._definition.name


@dataclasses.dataclass(eq=False, repr=False)
class Graph:
    """The result of one trace, or of a pass. It is not changed once it is finished."""

    fuse: bool | None
    specs: list[AbstractTensor] = dataclasses.field(default_factory=list)  # Of each value.
    parameters: list[int] = dataclasses.field(default_factory=list)
    # Tensors of enclosing traces, which are passed after the parameters. A graph inside an op has none.
    captures: dict[int, Tensor] = dataclasses.field(default_factory=dict)
    constants: dict[int, Tensor] = dataclasses.field(default_factory=dict)
    shared: frozenset[int] = frozenset()  # The constants that other code holds too, so that a tape may watch them.
    nodes: list[GraphNode] = dataclasses.field(default_factory=list)
    results: list[int] = dataclasses.field(default_factory=list)

    @property
    def arguments(self) -> list[int]:
        """The values that a run is given."""
        return [*self.parameters, *self.captures]

    @cached_property
    def effects(self) -> frozenset[str]:
        """Those of all its ops."""
        return frozenset().union(*{effects_of(node.op) for node in self.nodes})

    def replace(self, **fields: Any) -> Graph:
        """Return a copy with some fields changed, to which a pass can add values."""
        return dataclasses.replace(self, **{"specs": list(self.specs), "constants": dict(self.constants), **fields})

    def add_values(self, specs: Iterable[AbstractTensor]) -> tuple[int, ...]:
        """Number new values."""
        start = len(self.specs)
        self.specs += specs
        return tuple(range(start, len(self.specs)))

    def specs_of(self, values: Iterable[int]) -> list[AbstractTensor]:
        """Return what is known of some values."""
        return [self.specs[i] for i in values]

    def walk(self) -> Iterator[GraphNode]:
        """Yield the nodes of this graph and of every graph inside it."""
        for node in self.nodes:
            yield node
            for graph in graphs_of(node.op).values():
                yield from graph.walk()


def compound(op: Op) -> Any:
    """Return the kernel of an op that only runs other ops, which answers the passes' questions, or else None."""
    return op._kernel if op._definition._kind in ("graph", "macro") else None


def graphs_of(op: Op) -> dict[str, Graph]:
    """Return an op's graph attributes."""
    attrs = op._attrs if op._definition._kind == "graph" else {}
    return {name: value for name, value in attrs.items() if isinstance(value, Graph)}


@functools.cache
def _declared_effects(effect: str | None, foreign: bool) -> frozenset[str]:
    return frozenset(([effect] if effect else []) + (["foreign"] if foreign else []))


def effects_of(op: Op) -> frozenset[str]:
    """Return the effects of an op and of the ops inside it.

    Besides those of `define_op` there are "foreign" for a user's kernel, "python" for a user's code on tensors, and
    "deferred" for a call on a recorder.
    """
    definition = op._definition
    if definition._kind in ("graph", "macro"):
        effects: frozenset[str] = compound(op).effects
        return effects
    return _declared_effects(definition._effect, definition._foreign)


def live_nodes(nodes: list[GraphNode], results: Iterable[int], optional: Any = ()) -> list[GraphNode]:
    """Return the nodes that lead to the results or have lasting effects, unless their positions are `optional`."""
    used, kept = set(results), []
    for position in reversed(range(len(nodes))):
        node = nodes[position]
        if not used.isdisjoint(node.outputs) or (position not in optional and LASTING & effects_of(node.op)):
            used.update(node.inputs)
            kept.append(node)
    return kept[::-1]
