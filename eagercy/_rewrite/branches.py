"""Turn a Python branch on a traced or batched value into an `If` op."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from eagercy._base.source import user_line
from eagercy._control import batching, call  # noqa: F401  They say how graph ops are batched and differentiated.
from eagercy._control.branch import BRANCHES, emit_if
from eagercy._control.divergence import as_predicate
from eagercy._control.states import Arrays, LayoutChanged
from eagercy._control.tracing import body_tracer
from eagercy._ext.array.ndarray import Array, is_constant, unwrap
from eagercy._ext.batch.level import is_batched
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.program.builder import Tracing
from eagercy._ext.value.storage import next_id
from eagercy._ext.value.tensor import Tensor, VariableBase, proxy_of
from eagercy._graph.graph import Graph
from eagercy._graph.inference import Symbol
from eagercy._graph.tracer import Tracer, current_tracer
from eagercy._rewrite import integers, merging
from eagercy._rewrite.aliases import assign, link_arrays
from eagercy._rewrite.journal import (
    UNSET,
    Journal,
    Place,
    is_uncatchable,
    raise_on_each_run,
    refusal,
    refuse,
    state,
    uncatchable,
)


def predicate(value: Any) -> Any:
    """Return a value's truth: a bool, or a scalar tensor if only a run can tell."""
    if type(value) is bool:
        return value
    if id(value) in state.hidden:
        refuse("it reads a list that the loop appends to")
    if isinstance(value, Array) and not is_constant(value):
        tensor = unwrap(value)
    elif isinstance(value, VariableBase) and current_tracer() is not None:
        tensor = convert_to_tensor(value)
    else:
        tensor = value
    if type(tensor) is not Tensor or not (isinstance(proxy_of(tensor), Symbol) or is_batched(tensor)):
        return bool(value)
    if tensor.size not in (1, None):
        raise ValueError(f"The truth value of an array of shape {tensor.shape} is ambiguous; use any() or all()")
    if tensor.dtype.is_bool and tensor.shape.rank == 0:
        return tensor
    return integers.known_on_each_turn(as_predicate(tensor, "If"), integers.truths_of(value))


def raised_on_purpose(error: Any) -> Any:
    """Mark the exception of a `raise` statement, which in a traced branch becomes a check for each run."""
    error = error() if isinstance(error, type) and issubclass(error, BaseException) else error
    if isinstance(error, Exception):
        vars(error)["_is_deliberate"] = True
    return error


class Staging:
    """A block that names the line in any error, and keeps the program from catching that as if every run had met it."""

    def __init__(self, what: str) -> None:
        self.note = f"This came from tracing the {what} at {user_line()}, which depends on a traced value."

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error is None:
            state.staged += 1
        elif isinstance(error, RecursionError) and state.journal is None:
            raise refusal(
                "it is in a function that calls itself, and a trace takes both branches. Use a loop"
            ) from None
        elif isinstance(error, Exception) and not is_uncatchable(error):
            vars(error).pop("_is_deliberate", None)
            uncatchable(error).add_note(self.note)


def closed_over_batches(graph: Graph) -> Graph:
    """Make the values of a `vmap` around the trace inputs of the op, so that it is batched over them."""
    graph.shared |= {i for i, tensor in graph.constants.items() if is_batched(tensor)}
    return graph


class _Branch:
    """One side, traced. Its changes have been undone, and `again` makes them again."""

    def __init__(
        self, name: str, function: Callable[[], Any], variables: Sequence[Place], start: int, turns: Any
    ) -> None:
        self.tracer: Tracer = body_tracer(name)
        self.journal, self.result = Journal(start, self.tracer, variables), UNSET
        self.error: Exception | None = None
        if turns is not None and (outer := state.journal) is not None:
            self.journal.on_append, self.journal.turns = outer.on_append, outer.turns & turns
        with Tracing(self.tracer), self.journal:
            try:
                self.result = function()
            except Exception as error:
                if not hasattr(error, "_is_deliberate") or is_uncatchable(error):
                    raise
                self.error = error
                raise_on_each_run(error)

    @contextlib.contextmanager
    def again(self) -> Iterator[None]:
        self.tracer.scope.is_open = True
        with Tracing(self.tracer), self.journal:
            yield

    def value(self, place: Place | str) -> Any:
        return self.result if isinstance(place, str) else self.journal.value(place)


def stage_branch(
    condition: Tensor,
    functions: Sequence[Callable[[], Any]],
    numpy: bool,
    variables: Sequence[Place] = (),
    live: frozenset[str] = frozenset(),
) -> Any:
    """Trace both functions, and return the result of the one that a run takes. Its changes take effect likewise.

    They may assign the `variables`, of which only the `live` ones are read again.
    """
    start, truths = next_id(), integers.truths_of(condition)
    with Staging("branch"):
        turns = (None, None) if truths is None else (truths, ~truths)
        sides = [_Branch(BRANCHES[i], functions[i], variables, start, turns[i]) for i in range(2)]
        ending = [side for side in sides if side.error is None]
        changed = dict.fromkeys(place for side in ending for place in side.journal.before)
        places: list[Place | str] = [*(p for p in changed if p not in variables or p.key in live), "the result"]
        # If one side raises, the other's values may belong to its graph, and so must pass through the op.
        cases = [[(side.value(place), side.journal.value) for side in ending] for place in places]
        layouts = [_layout(place, own, len(ending), numpy) for place, own in zip(places, cases, strict=True)]
        found = [
            [
                leaf
                for place, layout in zip(places, layouts, strict=True)
                for leaf in merging.leaves(layout, UNSET if side.error else side.value(place), side.journal.value)
            ]
            for side in sides
        ]
        outputs = _emit(condition, sides, found)
    if not ending:
        raise sides[0].error  # type: ignore[misc]
    results = [
        merging.from_tensor(slot, tensor, numpy, _mark(first, second))
        for (slot, first), (_, second), tensor in zip(*found, outputs, strict=True)
    ]
    link_arrays(results, [[value for _, value in each] for each in found], start)
    remaining, made = iter(results), {key for side in sides for key in side.journal.made}
    values = [
        merging.build(layout, remaining, [case for case in own if id(case[0]) not in made])
        for layout, own in zip(layouts, cases, strict=True)
    ]
    for place, value in zip(places, values, strict=True):
        if place in variables:
            place.set(value)  # type: ignore[union-attr]
        elif not isinstance(place, str):
            assign(place, value)
    known = [truths, *(integers.truths_of(side.result) for side in sides)]
    if isinstance(layouts[-1], merging.Slot) and all(each is not None for each in known):
        integers.known_on_each_turn(values[-1], np.where(*known))
    return values[-1]


def _layout(place: Place | str, cases: Sequence[merging.Case], count: int, numpy: bool) -> merging.Layout:
    if count == 1 and (isinstance(place, str) or cases[0][0] is not place.get()):
        return merging.layout_of(str(place), [*cases, (UNSET, cases[0][1])], numpy)
    return merging.layout_of(place, cases, numpy)


def _mark(*values: Any) -> str:
    marks = [integers.values_of(value) for value in values if integers.is_traced_int(value)]
    return integers.CARRIED if any(mark is integers.CARRIED for mark in marks) else integers.FREE


def _emit(condition: Tensor, sides: list[_Branch], found: list[list[tuple[merging.Slot, Any]]]) -> list[Any]:
    arrays = Arrays()
    while True:
        try:
            for side, own in zip(sides, found, strict=True):
                with side.again():
                    side.tracer.set_results(arrays.lowered([merging.to_tensor(*leaf) for leaf in own]))
        except LayoutChanged:
            continue
        return arrays.lifted(emit_if(condition, [closed_over_batches(side.tracer.finish()) for side in sides]))
