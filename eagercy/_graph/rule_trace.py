"""Trace a built-in rule once on placeholders, and keep its ops as a routine for the compiled sweep.

What a tape must save is read off those ops: an operand's value if one of them uses it, only its shape if `Shape` alone
does, and otherwise nothing.
"""

from __future__ import annotations

from typing import Any

from eagercy._ext.autodiff.derivative import TracedDerivative
from eagercy._ext.autodiff.routine import Routine
from eagercy._ext.dispatch.opdef import Op, op_def
from eagercy._ext.dispatch.sparse import SlicesBase
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.value.tensor import Tensor, is_inexact, known_shape, proxy_of
from eagercy._graph.graph import Graph, live_nodes
from eagercy._graph.inference import AbstractTensor
from eagercy._graph.tracer import Tracer
from eagercy.errors import InternalError

_Save = tuple[int, bool]  # An operand's index among the inputs and outputs, and whether only its shape is needed.


class _RuleTracer(Tracer):
    stages = False  # Its ops run through dispatch each time, on weak scalars too.

    def execute(self, op: Op, inputs: list[Tensor]) -> Any:
        # A rule's constants are private, so ops on them alone can run now.
        return super().execute(op, inputs) if any(map(proxy_of, inputs)) else NotImplemented


def _rank_only(tensor: Tensor) -> AbstractTensor:
    rank = known_shape(tensor).rank
    return AbstractTensor(None if rank is None else (None,) * rank, tensor.dtype)


def parts_of(gradient: Any) -> list[Tensor]:
    """Return the tensors of a gradient, which may be sparse or None."""
    if isinstance(gradient, SlicesBase):
        return [gradient.values, gradient.indices, gradient.dense_shape]
    return [] if gradient is None else [gradient]


def trace_rule(
    rule: Any,
    op: Op,
    forward: bool,
    inputs: list[Tensor],
    outputs: list[Tensor],
    tracked: list[bool],
    full_shape: list[bool],
) -> TracedDerivative:
    """Return the derivative for all runs of `op` whose operands have these dtypes and ranks, and are tracked alike."""
    n, m = len(inputs), len(outputs)
    seeded = [x for x, moves in zip(inputs, tracked, strict=True) if moves] if forward else outputs
    counts: list[int] = []  # Of the tensors in each result.

    def run(placeholders: list[Tensor]) -> list[Tensor]:
        xs, ys, seeds = placeholders[:n], placeholders[n : n + m], iter(placeholders[n + m :])
        if forward:
            results = rule.forward(op, [next(seeds) if moves else None for moves in tracked], ys, xs, full_shape)
        else:
            results = rule.reverse(op, [g if is_inexact(g) else None for g in seeds], ys, xs, full_shape)
            results = [result if moves else None for result, moves in zip(results, tracked, strict=True)]
        for result, receiver in zip(results, outputs if forward else inputs, strict=True):
            if result is not None and parts_of(result)[0].dtype != receiver.dtype:
                raise InternalError(f"The rule gives {result.dtype} for {receiver.dtype} [Op:{op._definition.name}]")
        counts.extend(len(parts_of(result)) for result in results)
        return [part for result in results for part in parts_of(result)]

    with Suspension(handling=True):
        graph = _RuleTracer(f"the rule of {op._definition.name}").run(run, map(_rank_only, inputs + outputs + seeded))
    saves = _take_shapes(graph, n + m)
    # The sweep makes the gradient of an unused output from its shape, which it expects among the first saves.
    leading = [(n + i, True) for i in range(m)] if m > 1 and not forward else []
    pinned = [(n, False)] if m == 1 and not forward and (n, False) in saves else []
    saved = [save for save in dict.fromkeys([*leading, *saves]) if save not in pinned]
    arguments = graph.parameters[n + m :] + [saves.get(save) for save in pinned + saved]
    return TracedDerivative(_routine(graph, arguments, counts), saved, bool(pinned))


def _take_shapes(graph: Graph, operands: int) -> dict[_Save, int]:
    """Make the operands' shapes values of their own, drop dead ops, and return the value of each save that is used."""
    shapes: dict[int, int] = {}
    renamed: dict[int, int] = {}
    nodes = []
    for node in graph.nodes:
        node = node._replace(inputs=tuple(renamed.get(i, i) for i in node.inputs))
        if node.op._definition is op_def("Shape") and node.inputs[0] < operands:
            spec = graph.specs[node.outputs[0]]
            if node.inputs[0] not in shapes:
                (shapes[node.inputs[0]],) = graph.add_values([AbstractTensor(spec.shape, "int64")])
            if spec.dtype.name == "int64":
                renamed[node.outputs[0]] = shapes[node.inputs[0]]
                continue
            node = node._replace(op=op_def("Cast")._prepare(DstT=spec.dtype), inputs=(shapes[node.inputs[0]],))
        nodes.append(node)
    graph.results = [renamed.get(i, i) for i in graph.results]
    graph.nodes = live_nodes(nodes, graph.results)
    used = {*graph.results, *(i for node in graph.nodes for i in node.inputs)}
    graph.constants = {i: tensor for i, tensor in graph.constants.items() if i in used}
    saves = {(i, False): i for i in range(operands)} | {(i, True): shape for i, shape in shapes.items()}
    return {save: value for save, value in saves.items() if value in used}


def _routine(graph: Graph, arguments: list[Any], counts: list[int]) -> Routine:
    order = [*arguments, *graph.constants, *(i for node in graph.nodes for i in node.outputs)]
    registers = {value: register for register, value in enumerate(order)}
    results = (registers[i] for i in graph.results)
    return Routine(
        len(arguments),
        list(graph.constants.values()),
        [(node.op, [registers[i] for i in node.inputs], len(node.outputs)) for node in graph.nodes],
        [tuple(next(results) for _ in range(count)) or None for count in counts],
    )
