"""What the ops that only run other ops have in common.

Each is a dataclass whose fields are the op's attributes, and whose instance is the op's kernel. All that a pass or a
transform asks of such an op is a method of that class.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, cast

from eagercy._ext.dispatch.opdef import Op, OpDef
from eagercy._ext.foreign.custom_op import declare_outputs
from eagercy._ext.program.interpreter import Action, ActionKernel
from eagercy._graph.graph import Graph
from eagercy._graph.inference import AbstractTensor

Pruned = tuple[Op, Sequence[int], Sequence[int]]  # An op, and the positions of the inputs and outputs that it keeps.


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Compound(ActionKernel):
    """As it stands, a macro: handlers see only what it runs."""

    kind: ClassVar[str] = "macro"
    differentiate: ClassVar[Callable[..., Any] | None] = None  # Runs the op in dispatch's place while anything records.

    input_specs: Sequence[AbstractTensor]
    output_specs: Sequence[AbstractTensor]

    @classmethod
    def op(cls, name: str, /, **attrs: Any) -> Op:
        """Return an op of this class."""
        defaults = {field.name: field.default for field in dataclasses.fields(cls)}
        return _definition(cast(Any, cls), name)._prepare(**defaults | attrs)

    @property
    def effects(self) -> frozenset[str]:
        """See `effects_of`."""
        return frozenset()

    def make_action(self) -> Action:
        """Return what computes the outputs."""
        raise NotImplementedError

    def shown(self) -> dict[str, Any]:
        """Return the attributes that a listing shows, besides graphs."""
        return {}

    def prune(self, op: Op, used: list[bool]) -> Pruned:
        """Return an op that gives at least the `used` outputs and has the same effects. It need have no derivative."""
        return op, range(len(self.input_specs)), range(len(self.output_specs))

    def expand(self, op: Op) -> Graph | None:
        """Return a graph that the planner should put in the op's place, or None."""
        return None

    def tracked_outputs(self, tracked: tuple[bool, ...]) -> list[bool]:
        """Return which outputs may have a derivative in the `tracked` inputs."""
        return [False] * len(self.output_specs)

    def leads_to(self, output: int, others: Sequence[int]) -> bool:
        """Return whether any of the other outputs may be computed from this one."""
        return False


def pick(items: Sequence[Any], positions: Sequence[int]) -> list[Any]:
    """Return the items at some positions."""
    return [items[i] for i in positions]


def where(flags: Sequence[Any]) -> list[int]:
    """Return the positions of the flags that are set."""
    return [i for i, flag in enumerate(flags) if flag]


@functools.cache
def _definition(cls: Any, name: str) -> OpDef:
    """These are not registered, since no call by name could supply their attributes."""
    attrs = ["Tin: list(type)", *(f"{field.name}: any" for field in dataclasses.fields(cls))]
    definition = OpDef(name, ["operands: Tin"], [], attrs, cls, infer=None, builtin=True, kind=cls.kind, runs_ops=True)
    declare_outputs(definition, ["outputs"], True)
    definition._set_rule(cls.differentiate)
    return definition
