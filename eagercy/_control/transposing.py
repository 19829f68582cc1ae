"""Graph ops inside a reverse rule that is being transposed to give forward mode.

The transpose is the rule's gradient in a *probe*, which stands for its incoming gradient. `stop_gradient` keeps a
value, so it must not cut that path. A tape cannot see into a graph op, so the op is rewritten instead.
"""

from __future__ import annotations

from collections.abc import Sequence

from eagercy._control.branch import If
from eagercy._control.compound import pick, where
from eagercy._control.graph_op import GraphOp
from eagercy._control.linearization import tracked_outputs_of
from eagercy._control.loop import Loop
from eagercy._control.python_op import TapedOp
from eagercy._define.attributes import with_attrs
from eagercy._ext.autodiff.transposition import SHARED_STOP
from eagercy._ext.dispatch.opdef import Op
from eagercy._graph.graph import Graph, compound, graphs_of
from eagercy._ops.basic import IDENTITY, STOP_GRADIENT


def without_stops(op: Op, probed: Sequence[bool], shared: bool) -> Op:
    """Return the op with no `stop_gradient` on what depends on its `probed` inputs.

    If the op is `shared` with a tape of the rule's own, which needs them, each of those is a `LookupError`.
    """
    kernel = compound(op)
    if isinstance(kernel, TapedOp):
        positions = sorted({*kernel.probed, *where(probed[: kernel.count])})
        return op if positions == list(kernel.probed) else with_attrs(op, probed=positions, shares_stops=shared)
    flags: Sequence[bool]
    if isinstance(kernel, Loop):
        flags, graphs = kernel.tracked_in_body(probed)[0], {"body": kernel.body}
    else:
        flags, graphs = probed[1:] if isinstance(kernel, If) else probed, graphs_of(op)
    changed = {}
    for name, graph in graphs.items():
        if (new := _rewritten(graph, flags, shared)) is not graph:
            changed[name] = new
    if not changed:
        return op
    # Its residuals stay among its outputs, but it must be linearized again.
    op = with_attrs(op, tracked=None, needs=(), **changed)
    # More states may now depend on the probe.
    return without_stops(op, probed, shared) if isinstance(kernel, Loop) else op


def _rewritten(graph: Graph, probed: Sequence[bool], shared: bool) -> Graph:
    found, nodes = set(pick(graph.parameters, where(probed))), []
    for node in graph.nodes:
        if any(flags := tuple(i in found for i in node.inputs)):
            if node.op._definition is STOP_GRADIENT:
                if shared:
                    raise LookupError(SHARED_STOP)
                node = node._replace(op=IDENTITY._prepare())
            elif isinstance(compound(node.op), GraphOp):
                node = node._replace(op=without_stops(node.op, flags, shared))
            found.update(tracked_outputs_of(graph, node, flags))
        nodes.append(node)
    return graph if nodes == graph.nodes else graph.replace(nodes=nodes)
