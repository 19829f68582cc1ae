"""Ops whose derivatives are graphs, and how they meet tapes and forward accumulators.

A tape needs more of such an op than its outputs. So before the op runs it is *linearized*: replaced by one that also
gives the *residuals*, the values that its backward pass reads. Those are ordinary outputs, so every order follows.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from eagercy._base.locks import cached_property
from eagercy._control.compound import Compound, Pruned, pick
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.tensor import Tensor, is_inexact
from eagercy._graph.graph import Graph, compound
from eagercy._ops.basic import zeros

Need = tuple[int, bool]  # A position among an op's inputs and outputs, and whether only the shape is needed.
Derivatives = list[Any]  # Tensors or IndexedSlices, with None for each that is zero.


class Untraceable(Exception):
    """A derivative needs values or ranks that only a run will have."""


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class GraphOp(Compound):
    """Once it is linearized, `tracked` has the inputs that it is ready for, and `needs` what a tape must save."""

    kind: ClassVar[str] = "graph"
    under_vmap: ClassVar[Callable[..., Any]]  # See batching.py.

    tracked: tuple[bool, ...] | None = None
    needs: Sequence[Need] = ()
    has_linked_results: bool = False  # See results.py.

    def __post_init__(self) -> None:
        self.effects  # noqa: B018  Cached from the inside out, they take no recursion however deep the graphs nest.

    @cached_property
    def effects(self) -> frozenset[str]:
        return frozenset().union(*(each.effects for each in list(vars(self).values()) if isinstance(each, Graph)))

    @cached_property
    def cache(self) -> dict[Any, Any]:
        """What has been derived from the op."""
        return {}

    def prune(self, op: Op, used: list[bool]) -> Pruned:
        """Remember each answer, since every graph around the op asks again as it is planned."""
        key = ("pruned", tuple(used))
        if key not in self.cache:
            self.cache[key] = smaller, _, outputs = self.smallest(op, used)
            compound(smaller).cache["pruned", tuple(pick(used, outputs))] = None  # It has nothing more to drop.
        return self.cache[key] or super().prune(op, used)

    def smallest(self, op: Op, used: list[bool]) -> Pruned:
        """Do the work of `prune`, and give a new op."""
        raise NotImplementedError

    @property
    def has_ragged_residuals(self) -> bool:
        """Whether runs on inputs of the same shapes may keep residuals of different shapes."""
        return self.tracked is not None and not all(spec.shape.is_fully_defined() for spec in self.output_specs)

    def linearized(self, op: Op, tracked: tuple[bool, ...]) -> Op:
        """Return an op with the same inputs and first outputs, whose `pullback` serves these inputs."""
        if self.tracked is not None and all(had or not needs for had, needs in zip(self.tracked, tracked, strict=True)):
            return op
        if "python" in self.effects:  # What a Python op checks depends on the trace in progress.
            return self.linearize(op, tracked)
        if ("linearized", tracked) not in self.cache:
            self.cache["linearized", tracked] = self.linearize(op, tracked)
        found: Op = self.cache["linearized", tracked]
        return found

    def linearize(self, op: Op, tracked: tuple[bool, ...]) -> Op:
        """Do the work of `linearized`, or raise `Untraceable`."""
        raise NotImplementedError

    def pullback(self, saved: Saved, grads: Derivatives, wanted: list[bool], sums: Derivatives) -> Derivatives:
        """Trace the gradients of the `wanted` inputs, each with its entry of `sums` added."""
        raise NotImplementedError

    def push_forward(self, op: Op, inputs: list[Tensor], tangents: Derivatives) -> tuple[list[Tensor], Derivatives]:
        """Trace the outputs and their tangents together, or raise `Untraceable` before anything is traced."""
        raise NotImplementedError

    def shape_needs(self, outputs: Sequence[Any]) -> list[Need]:
        """Return the shapes that are not known yet, among the inputs and these first outputs, for making zeros."""
        specs = [*self.input_specs, *outputs]
        return [(i, True) for i, spec in enumerate(specs) if is_inexact(spec) and not spec.shape.is_fully_defined()]


class Saved:
    """What a tape kept of one run of an op, by position among its inputs and outputs.

    For a loop that has run, `turns` is how many it made, counting no further than one more than it has states.
    """

    def __init__(self, kernel: GraphOp, tensors: Sequence[Tensor], turns: int | None = None) -> None:
        self.specs = [*kernel.input_specs, *kernel.output_specs]
        self.tensors = dict(zip(kernel.needs, tensors, strict=True))
        self.turns = turns

    def value(self, position: int) -> Any:
        """Return an operand, or None if it was not saved."""
        return self.tensors.get((position, False))

    def shape(self, position: int) -> Any:
        """Return an operand's shape."""
        return self.tensors.get((position, True), self.specs[position].shape)

    def zeros(self, position: int) -> Tensor:
        """Return zeros like an operand."""
        return zeros(self.shape(position), self.specs[position].dtype)


def plus(gradient: Any, total: Tensor | None) -> Any:
    """Add two gradients, either of which may be None."""
    return gradient if total is None else total if gradient is None else total + convert_to_tensor(gradient)
