"""A graph as plain data, as source lines and as text."""

from __future__ import annotations

import linecache
import math
from collections.abc import Iterator
from typing import Any

from eagercy._base.shape import TensorShape
from eagercy._ext.value.dtype import DType
from eagercy._ext.value.tensor import Tensor, VariableBase, host_array, proxy_of
from eagercy._graph.graph import Graph, GraphNode, compound, graphs_of

_MAX_SHOWN = 16  # Elements of a constant.


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else repr(value)
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, TensorShape) and value.rank is None:
        return None
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, DType | VariableBase):
        return value.name  # type: ignore[union-attr]
    return getattr(value, "__qualname__", None) or repr(value)


def _named(graph: Graph, prefix: str) -> Iterator[tuple[str, GraphNode]]:
    return ((f"{prefix}{node.name}_{position}", node) for position, node in enumerate(graph.nodes))


def _value(graph: Graph, index: int) -> dict[str, Any]:
    spec = graph.specs[index]
    return {"name": f"%{index}", "dtype": spec.dtype.name, "shape": _plain(spec.shape)}


def _elements(tensor: Tensor) -> Any:
    return _plain(host_array(tensor).tolist()) if proxy_of(tensor) is None and tensor.size <= _MAX_SHOWN else None


def describe(graph: Graph, name: str, prefix: str = "") -> dict[str, Any]:
    """Return the graph as JSON's data. A body's nodes are named after the node that holds it."""
    nodes = []
    for label, node in _named(graph, prefix):
        kernel, bodies = compound(node.op), graphs_of(node.op)
        attrs = node.op._attrs if kernel is None else kernel.shown()
        nodes.append(
            {
                "name": label,
                "op": node.name,
                "inputs": [f"%{i}" for i in node.inputs],
                "outputs": [_value(graph, i) for i in node.outputs],
                "attrs": {key: _plain(value) for key, value in attrs.items()},
                "bodies": {role: describe(body, role, f"{label}/{role}/") for role, body in bodies.items()},
            }
        )
    return {
        "name": name,
        "inputs": [_value(graph, i) for i in graph.arguments],
        "constants": [{**_value(graph, i), "value": _elements(tensor)} for i, tensor in graph.constants.items()],
        "nodes": nodes,
        "outputs": [_value(graph, i) for i in graph.results],
    }


def sources(graph: Graph, prefix: str = "") -> dict[str, dict[str, Any]]:
    """Return where each node was traced, by the names that `describe` gives."""
    found = {}
    for label, node in _named(graph, prefix):
        file, _, number = (node.line or "").rpartition(":")
        line = int(number) if number.isdigit() else 0
        found[label] = {"op": node.name, "file": file, "line": line, "source": linecache.getline(file, line).strip()}
        for role, body in graphs_of(node.op).items():
            found.update(sources(body, f"{label}/{role}/"))
    return found


def listing(graph: Graph, name: str) -> str:
    """Return the graph as text, one line for each node."""
    return "\n".join(_lines(describe(graph, name)))


def _typed(value: dict[str, Any]) -> str:
    sizes = "..." if value["shape"] is None else ", ".join("?" if n is None else str(n) for n in value["shape"])
    return f"{value['name']}: {value['dtype']}[{sizes}]"


def _lines(graph: dict[str, Any]) -> Iterator[str]:
    yield f"{graph['name']}({', '.join(map(_typed, graph['inputs']))}):"
    for constant in graph["constants"]:
        yield f"  {_typed(constant)} = {'<constant>' if constant['value'] is None else constant['value']}"
    for node in graph["nodes"]:
        attrs = [f"{key}={value}" for key, value in node["attrs"].items() if value is not False and value is not None]
        outputs = ", ".join(map(_typed, node["outputs"]))
        yield f"  {outputs}{' = ' if outputs else ''}{node['op']}({', '.join(node['inputs'] + attrs)})"
        for body in node["bodies"].values():
            yield from (f"    {line}" for line in _lines(body))
    yield f"  return {', '.join(value['name'] for value in graph['outputs'])}".rstrip()
