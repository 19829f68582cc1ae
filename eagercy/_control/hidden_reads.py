"""NumPy kernels in a trace that read a variable or tensor which is not among their inputs.

No rule speaks for such a read, so a derivative in that value must be an error. Only a run can tell what a kernel reads.
So when a derivative is traced, a check is added after each kernel that the target depends on and that can reach a
source. The kernel keeps its node and its rule, and the recorders track nothing more than they did.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from eagercy._control.custom_rule import CustomRule, HiddenReader
from eagercy._control.paths import upstream
from eagercy._custom.closures import reachable
from eagercy._custom.python_ops import PY_FUNC
from eagercy._ext.autodiff.tape import GradientTape
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.foreign.custom_op import callable_of, with_callable
from eagercy._ext.foreign.py_func import hidden_read_message, run_finding_reads
from eagercy._ext.value.tensor import Tensor, VariableBase, handle_of, is_inexact, tensor_id
from eagercy._graph.graph import Graph, GraphNode, compound, effects_of, graphs_of


def _id_of(value: Any) -> int:
    return tensor_id(handle_of(value) if isinstance(value, VariableBase) else value)


class Observed:
    """A kernel's callable, which notes the sources that it reads once a derivative has been asked for in them."""

    def __init__(self, function: Callable[..., Any], reached: Iterable[Any]) -> None:
        self.__wrapped__ = function
        self.__qualname__ = getattr(function, "__qualname__", type(function).__name__)
        self.reached = {_id_of(x): x for x in reached}
        self.asked: dict[int, Any] = {}
        self.read: set[int] = set()  # Until a check has seen them.
        self.ever_read: set[int] = set()

    def __call__(self, /, *args: Any, **attrs: Any) -> Any:
        """Run the callable."""
        if not self.asked:
            return self.__wrapped__(*args, **attrs)
        tape = GradientTape()
        tape.watch(list(self.asked.values()))  # Only the reads of tensors that have a history are reported.
        result, reads = run_finding_reads(lambda: self.__wrapped__(*args, **attrs))
        found = self.asked.keys() & map(_id_of, reads)
        self.read.update(found)
        self.ever_read.update(found)
        return result


def observed(op: Op) -> Op:
    """Return a user's op on arrays with its callable observed, or the op itself if that can reach no source."""
    function = callable_of(op)
    if function is None or isinstance(function, Observed) or not op._definition.differentiable:
        return op
    reached = list(filter(is_inexact, reachable(function)))
    return with_callable(op, Observed(function, reached)) if reached else op


def has_observed(op: Op) -> bool:
    """Return whether the op, or one inside it, is observed."""
    if "foreign" not in effects_of(op):
        return False
    inner = (node.op for graph in graphs_of(op).values() for node in graph.walk())
    return any(isinstance(callable_of(each), Observed) for each in (op, *inner))


def add_checks(
    graph: Graph,
    recorded: dict[int, weakref.WeakSet[Any]],
    recorder: Any,
    targets: Iterable[int],
    sources: list[Tensor],
) -> set[int]:
    """Add the checks for one derivative, and return the values that its targets depend on.

    `recorded` has the recorders that were open at each node with an observed kernel, by the node's first output.
    """
    by_id, needed = {tensor_id(x): x for x in sources}, set(targets)
    for node in list(upstream(graph, needed)):
        if recorder in recorded.get(node.outputs[0], ()):
            for name, kernel, keys in _kernels(node):
                if asked := {key: by_id[key] for key in keys & by_id.keys()}:
                    kernel.asked = kernel.asked | asked
                    check = PY_FUNC._prepare(func=_check(name, kernel, frozenset(asked)), Tout=[])
                    outputs = tuple(i for i in node.outputs if i in needed and is_inexact(graph.specs[i]))
                    graph.nodes.append(GraphNode(check, outputs, (), node.line))
    return needed


def readers_behind_rule(graph: Graph, outputs: Iterable[int], sources: Sequence[int]) -> list[HiddenReader]:
    """Return the kernels in a `custom_gradient` function that can reach values for which its rule does not answer."""
    readers = [each for node in _producers(graph, set(outputs) - set(sources), sources) for each in _kernels(node)]
    if not readers:
        return []
    known = [graph.constants[i] for i in sources if i in graph.constants]
    known += [node.op._variable for node in _producers(graph, sources, sources) if node.op._variable is not None]
    answered = set(map(_id_of, known))
    readers = [each._replace(sources=each.sources - answered) for each in readers if each.sources - answered]
    for _, kernel, keys in readers:
        kernel.asked = kernel.asked | {key: kernel.reached[key] for key in keys}
    return readers


def _producers(graph: Graph, values: Iterable[int], last: Sequence[int]) -> Iterator[GraphNode]:
    """Yield the nodes that a gradient of the values can cross before it comes to any of the `last`."""

    def is_computed(i: int) -> bool:
        given = i < len(graph.parameters) or i in graph.constants or i in graph.captures
        return not given and is_inexact(graph.specs[i])

    needed, ends = set(filter(is_computed, values)), set(last)
    for node in reversed(graph.nodes):
        if not needed:
            return
        if found := needed.intersection(node.outputs):
            needed -= found
            if node.op._definition.differentiable:
                needed.update(() if found <= ends else filter(is_computed, set(node.inputs) - ends))
                yield node


def _kernels(node: GraphNode) -> Iterator[HiddenReader]:
    if isinstance(function := callable_of(node.op), Observed):
        yield HiddenReader(f"{node.name} at {node.line}", function, frozenset(function.reached))
    elif isinstance(kernel := compound(node.op), CustomRule):
        yield from kernel.rule.readers
    for graph in graphs_of(node.op).values():
        for inner in upstream(graph, set(graph.results)):
            yield from _kernels(inner)


def _check(name: str, kernel: Observed, asked: frozenset[int]) -> Callable[..., Any]:
    def check_reads(*_: Any) -> list[Any]:
        if not asked.isdisjoint(kernel.read):
            kernel.read -= asked  # The next run may read less.
            raise LookupError(hidden_read_message(name))
        return []

    return check_reads
