"""What a tape holds, as a graph or as the reason why a gradient is missing."""

from __future__ import annotations

from typing import Any

from eagercy._ext.autodiff.node import Blocked, NodeOwner
from eagercy._ext.autodiff.tape_graph import key_of, nodes_of
from eagercy._ext.autodiff.user_rule import CustomDerivative
from eagercy._ext.dispatch.opdef import is_reserved, op_def
from eagercy._ext.value.nest import flatten
from eagercy._ext.value.tensor import Tensor, VariableBase, is_inexact, known_shape


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def to_dot(tape: Any) -> str:
    """Do the work of `GradientTape.to_dot`."""
    nodes = nodes_of(tape)
    numbers = {key: i for i, key in enumerate(nodes)}
    variables = {key_of(tape, variable)[0]: variable.name for variable in tape.watched_variables()}
    lines = ["digraph tape {"]
    for key, (name, derivative, inputs, tensor) in nodes.items():
        label = variables.get(key, name) + ("" if tensor is None else f"\n{tensor.dtype.name} {known_shape(tensor)}")
        style = f"shape={'box' if inputs else 'ellipse'}{', color=red' if isinstance(derivative, Blocked) else ''}"
        lines.append(f"  n{numbers[key]} [label={_quoted(label)}, {style}];")
        lines += [f"  n{numbers[source]} -> n{numbers[key]};" for source in inputs if source is not None]
    return "\n".join([*lines, "}"])


def _unwatched(source: Any, automatic: bool) -> str:
    if not isinstance(source, VariableBase):
        return (
            "The tape does not watch the source. It is a tensor, not a variable, so call tape.watch(source) before "
            "using it. An op on a variable, as in `w = w - step`, also gives a tensor; use assign instead."
        )
    if not getattr(source, "trainable", True):
        return "The tape does not watch the source, since that variable is not trainable. Call tape.watch(source)."
    if not automatic:
        return "The tape does not watch the source, since watch_accessed_variables is false. Call tape.watch(source)."
    return "The tape does not watch the source, since that variable was never read while the tape was recording."


def _is_shape_op(name: str | None) -> bool:
    """Nobody expects a gradient through one."""
    return name is not None and is_reserved(name) and op_def(name)._kind == "shape"


def _cuts(cuts: list[str | None]) -> str:
    names = [
        "stop_gradient (StopGradient)" if name == "StopGradient" else name or "a read such as .numpy() or float()"
        for name in cuts
        if not _is_shape_op(name)
    ]
    return f" No gradient comes back through these, which took tracked values: {', '.join(names)}." if names else ""


def _between(nodes: dict[int, Any], targets: list[int | None], source: int) -> list[int]:
    """Return the ops on the paths from the source to the targets, with the source first if there is any path."""
    consumers: dict[int, list[int]] = {key: [] for key in targets if key is not None}
    pending = list(consumers)
    while pending:
        key = pending.pop()
        for before in filter(None, nodes[key][2]):
            if before not in consumers:
                pending.append(before)
            consumers.setdefault(before, []).append(key)
    found = [source] if source in consumers else []
    seen = set(found)
    for key in found:
        fresh = dict.fromkeys(after for after in consumers[key] if after not in seen)
        seen.update(fresh)
        found.extend(fresh)
    return found


def _connected(nodes: dict[int, Any], path: list[int]) -> str:
    derivatives = [nodes[key][1] for key in path[1:]]
    for derivative in derivatives:
        if isinstance(derivative, Blocked):
            return f"The gradient raises LookupError. {derivative.message}"
    names = list(dict.fromkeys(each.name for each in derivatives if getattr(each, "name", None)))
    custom = list(dict.fromkeys(each.name for each in derivatives if isinstance(each, CustomDerivative)))
    text = f"The target is connected to the source{' through ' if names else ''}{', '.join(names)}."
    return text + (f" The gradient is None only if the rule of {' or '.join(custom)} returns None." if custom else "")


def explain(
    tape: NodeOwner, target: Any, source: Any, spent: bool, automatic: bool, cuts: list[str | None], last_answer: Any
) -> str:
    """Do the work of `GradientTape.explain`."""
    targets = flatten(target)
    if not isinstance(source, Tensor | VariableBase):
        return f"The source is a {type(source).__name__}, but only one tensor or variable can be explained."
    for value in targets:
        if not isinstance(value, Tensor | VariableBase):
            return f"The target is a {type(value).__name__}, not a tensor, so the tape knows nothing of it."
    if not is_inexact(source):
        return f"The source has dtype {source.dtype.name}; only floating-point and complex values have a gradient."
    if targets and not any(map(is_inexact, targets)):
        return f"The target has dtype {targets[0].dtype.name}; only floating-point and complex values have a gradient."
    (key, source_id), ends = key_of(tape, source), [key_of(tape, value) for value in targets]
    if spent:
        if last_answer is None or source_id not in last_answer[1] or any(end[1] not in last_answer[0] for end in ends):
            return (
                "The tape has given its gradient, which was not None for this target and source, and has let go of its "
                "graph. To learn more, call explain before gradient, or make the tape persistent."
            )
        watched, used = last_answer[1][source_id]
        recorded = any(last_answer[0][end[1]] for end in ends)
    else:
        nodes = nodes_of(tape)
        if key is not None and (path := _between(nodes, [end[0] for end in ends], key)):
            return _connected(nodes, path)
        watched, used = key is not None, any(key in node[2] for node in nodes.values())
        recorded = any(end[0] is not None for end in ends)
    if not watched:
        return _unwatched(source, automatic)
    if not recorded:
        return (
            "The target is not on the tape: it was computed outside the tape's block or under stop_recording, or "
            "from no tracked value." + _cuts(cuts)
        )
    if not used:
        return "The target does not depend on the source: no op on the tape uses it after it was watched." + _cuts(cuts)
    doubt = ", or a custom rule between them returned None" if spent else ""
    return f"The target does not depend on the source: no chain of recorded ops joins them{doubt}." + _cuts(cuts)
