"""A traced graph: numbered values, and the nodes that compute them in program order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.program.interpreter import Action, Replay
from eagercy._ext.value.tensor import Tensor, VariableBase, proxy_of, tensor_id
from eagercy._graph.inference import AbstractTensor, Symbol
from eagercy.errors import InvalidArgumentError, _BadTypeError


class TraceScope:
    """Which tensors stand for which values of one graph.

    Tensors are not garbage collected and refer to their scope, so a scope holds no tensor and no node.
    """

    def __init__(self, name: str, outer: TraceScope | None, level: int) -> None:
        self.name, self.outer, self.level, self.is_open = name, outer, level, True
        self.by_id: dict[int, int] = {}  # Constants, captures, and tensors that were given a rule.
        self.ruled: set[int] = set()  # The ids of the last kind.

    def find(self, tensor: Tensor) -> int | None:
        """Return the value that a tensor stands for here, if it has one."""
        index, symbol = self.by_id.get(tensor_id(tensor)), proxy_of(tensor)
        return symbol.index if index is None and isinstance(symbol, Value) and symbol.scope is self else index

    def encloses(self, tensor: Tensor) -> bool:
        """Return whether this scope, or one around it, computes the tensor."""
        symbol = proxy_of(tensor)
        if (isinstance(symbol, Value) and symbol.scope is self) or tensor_id(tensor) in self.ruled:
            return True
        return self.outer is not None and self.outer.encloses(tensor)


class Value(Symbol):
    """Stands behind a tensor of a graph."""

    __slots__ = ("index", "line", "scope")

    def __init__(self, known: AbstractTensor, scope: TraceScope, index: int, line: str) -> None:
        super().__init__(known)
        self.scope, self.index, self.line = scope, index, line

    def escape(self) -> Exception:
        """Return the error for a use of the tensor outside its trace."""
        return _BadTypeError(
            f"The traced tensor from {self.line} belongs to {self.scope.name} and has no value outside it. Return it "
            "or assign it to a variable to get it out, and pass it in `inp` if a py_func needs it."
        )

    def value(self) -> Tensor:
        if not self.scope.is_open:
            raise self.escape()
        raise _BadTypeError(
            f"The tensor from {self.line} has no value while {self.scope.name} is traced, so Python's `if`, `while` "
            "and NumPy cannot use it. Use cond or while_loop for control flow, and py_func for Python code."
        )

    def handler(self) -> Any:
        raise self.escape()

    def check_target(self, level: int) -> None:
        if level < self.scope.level:
            raise InvalidArgumentError(
                f"The tape was opened outside {self.scope.name}, so while that is traced it knows nothing of the "
                f"tensor from {self.line}. Open the tape inside it, or ask for the gradient outside it."
            )


class Construct:
    """What a node runs when that is not a single op."""

    name: str
    stateful = False
    copies = False  # Its outputs have the values of its first inputs.
    bodies: Mapping[str, Replay] = {}  # The graphs inside it, by role.
    ambient: Sequence[Tensor | VariableBase] = ()  # What it may read besides its inputs and its bodies' own.
    calls_python = False  # It runs tensor code that was not traced, and so may read more than `ambient`.

    def step(self) -> Op | Action:
        """Return what a program runs."""
        raise NotImplementedError

    def emit(self, tracer: Any, inputs: list[Tensor]) -> list[Tensor]:
        """Add this to the graph that is being traced, and tell the open recorders."""
        raise NotImplementedError

    def attrs(self) -> dict[str, Any]:
        """Return what a listing shows of it."""
        return {}


class GraphNode(NamedTuple):
    """One step of a graph."""

    op: Op | Construct
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    line: str | None

    @property
    def name(self) -> str:
        """The name of the op or construct."""
        return self.op._definition.name if isinstance(self.op, Op) else self.op.name

    @property
    def stateful(self) -> bool:
        """Whether it must run on every call, in program order."""
        return self.op._definition.stateful if isinstance(self.op, Op) else self.op.stateful


class Graph:
    """The result of one trace."""

    def __init__(self, scope: TraceScope, fuse: bool | None) -> None:
        self.scope, self.fuse = scope, fuse
        self.specs: list[AbstractTensor] = []  # Of each value.
        self.parameters: list[int] = []
        self.captures: dict[int, Tensor] = {}  # Tensors of enclosing graphs, which are passed after the parameters.
        self.constants: dict[int, Tensor] = {}  # The very tensors, since a tape may come to watch one.
        self.nodes: list[GraphNode] = []
        self.results: list[int] = []

    @property
    def arguments(self) -> list[int]:
        """The values that a run is given."""
        return [*self.parameters, *self.captures]

    def walk(self) -> Iterator[Graph]:
        """Yield this graph and every graph inside it."""
        yield self
        for node in self.nodes:
            for body in () if isinstance(node.op, Op) else node.op.bodies.values():
                yield from body.graph.walk()

    def ambient(self) -> Iterator[Tensor | VariableBase]:
        """Yield the constants and variables that a run may read, some more than once."""
        for graph in self.walk():
            yield from graph.constants.values()
            for node in graph.nodes:
                if not isinstance(node.op, Op):
                    yield from node.op.ambient
                elif node.op._definition._effect == "read":
                    yield node.op._variable
