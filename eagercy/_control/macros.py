"""Small ops that stand in a graph for something that a trace must not do, or keep, at once."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable
from typing import Any

from eagercy._control.compound import Compound
from eagercy._ext.dispatch.apply import dispatch
from eagercy._ext.dispatch.opdef import Op, OpDef
from eagercy._ext.program.interpreter import Action, PythonAction
from eagercy._ext.value.nest import flatten
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.graph import Graph, GraphNode
from eagercy.errors import FailedPreconditionError


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class RecorderCall(Compound):
    """A call on a tape that was opened outside the trace, such as `watch`. A plan, which no tape sees, drops it."""

    function: Callable[..., Any]

    @property
    def effects(self) -> frozenset[str]:
        return frozenset({"deferred"})

    def make_action(self) -> Action:
        function = self.function
        return PythonAction(lambda inputs: function(*inputs) or [])


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class WeakAccess(Compound):
    """An op on a variable that was an argument. The trace is dropped when that dies, so it must not keep it alive."""

    definition: OpDef
    others: dict[str, Any]
    reference: Callable[[], Any]

    @property
    def effects(self) -> frozenset[str]:
        return frozenset({str(self.definition._effect), "weak"})

    def shown(self) -> dict[str, Any]:
        return {"variable": self.reference()}

    def make_action(self) -> Action:
        definition, others, reference = self.definition, self.others, self.reference

        def run(inputs: list[Tensor]) -> list[Tensor]:
            variable = reference()
            if variable is None:
                raise FailedPreconditionError(
                    f"A variable that was an argument of this trace no longer exists [Op:{definition.name}]"
                )
            return flatten(dispatch(definition._prepare(variable=variable, **others), inputs))

        return PythonAction(run)


def weakened(graph: Graph, ids: set[int]) -> Graph:
    """Return the graph, with only weak references to the variables that have these ids."""

    def weaken(node: GraphNode) -> Op:
        others = dict(node.op._attrs)
        return WeakAccess.op(
            node.name,
            input_specs=graph.specs_of(node.inputs),
            output_specs=graph.specs_of(node.outputs),
            definition=node.op._definition,
            reference=weakref.ref(others.pop("variable")),
            others=others,
        )

    if not ids:
        return graph
    return graph.replace(
        nodes=[node._replace(op=weaken(node)) if id(node.op._variable) in ids else node for node in graph.nodes]
    )
