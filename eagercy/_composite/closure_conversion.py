"""Turn what a function closes over into arguments, so that a rule can call it later and differentiate it in those."""

from __future__ import annotations

from collections.abc import Callable

from eagercy._compile.planner import replay_of
from eagercy._composite.solving import Leaves, checked
from eagercy._control.closing import close, inputs_for
from eagercy._control.tracing import trace_body
from eagercy._ext.dispatch.capture import note_use, run_finding_sources
from eagercy._ext.value.tensor import tensor_id
from eagercy._graph.inference import AbstractTensor
from eagercy._graph.tracer import current_tracer, inline
from eagercy._ops.basic import IDENTITY, stop_gradient
from eagercy._ops.reductions import reduce_any
from eagercy.errors import FailedPreconditionError

Converted = Callable[[Leaves, Leaves], Leaves]  # Takes the function's own arguments, and then its parameters.


def convert_closure(name: str, function: Callable[[Leaves], Leaves], at: Leaves) -> tuple[Converted, Leaves]:
    """Return a function of tensors like `at` as one that has parameters too, and their values.

    It is traced, so later changes to variables and to Python's state do not reach it.
    """
    try:
        (graph,), captured = close([trace_body(name, function, [AbstractTensor(x.shape, x.dtype) for x in at])])
    except (TypeError, ValueError):
        if current_tracer() is not None:
            raise
        return _untraced(name, function, at)  # It needs values. An error of its own comes again.
    replay, parameters = replay_of(graph), inputs_for(captured)
    count = len(parameters)

    def converted(arguments: Leaves, values: Leaves) -> Leaves:
        inputs = [*arguments, *values[:count]]
        return list(map(IDENTITY, replay(inputs) if current_tracer() is None else inline(graph, inputs)))

    if "foreign" in graph.effects and current_tracer() is None:
        # A user's kernel may reach tracked values by itself.
        known, (_, sources) = set(map(tensor_id, parameters)), _run(lambda xs: converted(xs, parameters), at)
        return converted, parameters + [x for x in sources if tensor_id(x) not in known]
    return converted, parameters


def _run(function: Callable[[Leaves], Leaves], at: Leaves) -> tuple[Leaves, Leaves]:
    results, sources = run_finding_sources(lambda: list(map(IDENTITY, function(list(map(stop_gradient, at))))))
    note_use(sources)
    return list(map(stop_gradient, results)), sources


def _untraced(name: str, function: Callable[[Leaves], Leaves], at: Leaves) -> tuple[Converted, Leaves]:
    """The parameters are the very tensors that it uses, so each later call makes sure that it still does."""
    first, sources = _run(function, at)
    message = (
        f"{name.capitalize()} has changed since it was solved. One that reads values, and so cannot be traced, must "
        "not depend on a variable or a Python name that changes before its gradient is taken"
    )

    def converted(arguments: Leaves, _: Leaves) -> Leaves:
        again, used = _run(function, at)
        if not set(map(tensor_id, sources)) <= set(map(tensor_id, used)):
            raise FailedPreconditionError(message)
        results = list(map(IDENTITY, function(arguments)))
        for a, b in zip(first, again, strict=True):
            results = checked(results, reduce_any(a != b), message)
        return results

    return converted, sources
