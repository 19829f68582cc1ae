"""Turn the remaining turns of a Python loop into one `Scan` or `While` op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eagercy._control.loop import emit_loop
from eagercy._control.states import States
from eagercy._control.tracing import trace_body
from eagercy._ext.array.ndarray import ndarray, unwrap
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.value.storage import next_id
from eagercy._ext.value.tensor import Tensor, has_history, proxy_of
from eagercy._graph.graph import Graph, live_nodes
from eagercy._graph.simplify import prune
from eagercy._graph.tracer import current_tracer
from eagercy._ops.basic import cast, constant
from eagercy._rewrite import integers, merging
from eagercy._rewrite.aliases import assign, is_stale, link_arrays
from eagercy._rewrite.appending import Appends
from eagercy._rewrite.branches import Staging, closed_over_batches
from eagercy._rewrite.journal import Contents, Journal, Place, refuse, state

_MAX_TRACES = 10
_NO_LIMIT = 2**63 - 1
_MAX_TABLE = 1 << 22


class _Again(Exception):
    """The body has turned out to need other states."""


def _now(place: Place) -> Any:
    return place.get()


class StagedLoop:
    """Turns `first` and later of a loop, which end before turn `end` if that is not None.

    `turn(index)` runs the body. If `going` is given, the loop runs while that, and then the result of `turn`, is true.
    The body may assign the `variables`, of which only the `live` ones are read again.
    """

    def __init__(
        self,
        turn: Callable[[Any], Any],
        first: int,
        end: int | Tensor | None,
        going: Any,
        variables: Sequence[Place],
        live: frozenset[str],
        numpy: bool,
        optional: bool,
    ) -> None:
        self.turn, self.first, self.end, self.going = turn, first, end, going
        self.variables, self.numpy, self.optional = variables, numpy, optional
        self.start = next_id()
        # What each place that outlasts a turn holds at first, and has held at the end of each trace.
        self.cases: dict[Place, list[merging.Case]] = {p: [(p.get(), _now)] for p in variables if p.key in live}
        self.layouts = self._layouts()
        self.ends: list[list[Any]] = []  # The values of the slots after each trace with these layouts.
        self.is_counted = going is None and type(end) is int
        self.appends = Appends(self.start, end - first if type(end) is int else 0)
        self.depth = 0 if state.journal is None else state.journal.loop_depth()

    def run(self) -> None:
        """Add the op, and assign its results."""
        with Staging("loop"):
            try:
                states, body = self._trace()
            finally:
                self.appends.show()
            turns: Any = _NO_LIMIT if self.end is None else self.end - self.first
            limit = constant(turns, "int64") if isinstance(turns, int) else cast(turns, "int64")
            known = self._known_results(states, body, limit)
            outputs = states.seen(self._emit(body, states.carried(), limit))
        entry = self.entry
        count = 2 + len(entry)
        results = [
            merging.from_constant(slot, known[i]) if i in known else merging.from_tensor(slot, outputs[i], self.numpy)
            for i, (slot, _) in enumerate(entry, 2)
        ]
        # A loop that is sure to make a turn does not give back what it started with, unless its body does.
        link_arrays(results, self.ends[-1:] + ([] if self.is_counted else [[value for _, value in entry]]), self.start)
        remaining = iter(results)
        for place, layout in self.layouts.items():
            value = merging.build(layout, remaining, [] if self.is_counted else self.cases[place][:1])
            if place in self.variables:
                place.set(value)
            elif place in self.appends.items:
                self.appends.extend(place, value, outputs[count + 1 :])
            else:
                assign(place, value)

    def _emit(self, body: Graph, initial: list[Tensor], limit: Tensor) -> list[Tensor]:
        if self.going is None:
            return emit_loop("Scan", None, body, limit, initial, [])
        test = trace_body("the loop's condition", lambda values: [values[1]], body.specs_of(body.parameters))
        return emit_loop("While", test, body, limit, initial, [])

    def _layouts(self) -> dict[Place, merging.Layout]:
        return {place: merging.layout_of(place, cases, self.numpy) for place, cases in self.cases.items()}

    def _leaves(self, read: Callable[[Place], Any]) -> list[tuple[merging.Slot, Any]]:
        return [leaf for place, layout in self.layouts.items() for leaf in merging.leaves(layout, read(place), read)]

    def _entry(self) -> list[tuple[merging.Slot, Any]]:
        return self._leaves(_now)

    def _trace(self) -> tuple[States, Graph]:
        for _ in range(_MAX_TRACES):
            self.entry = self._entry()
            if self.optional:
                integers.check_start((value for _, value in self.entry), self.numpy)
            going = constant(True) if self.going is None or self.going is True else self.going
            states = States([constant(self.first, "int64"), going, *(merging.to_tensor(*leaf) for leaf in self.entry)])
            try:
                return states, closed_over_batches(states.trace("the loop's body", self._step, []))
            except _Again:
                self.appends.hide()
        refuse("what its body changes differs from turn to turn")

    def _step(self, values: list[Any]) -> list[Any]:
        index, _, *tensors = values
        journal = Journal(self.start, current_tracer(), [*self.variables, *self.layouts], self.optional)
        journal.depth = self.depth + 1
        journal.repeats *= self.end - self.first if type(self.end) is int else 1
        if self.is_counted and self.numpy:
            journal.on_append = self.appends.start_turn()
        with journal:
            given = [merging.from_tensor(slot, x, self.numpy) for (slot, _), x in zip(self.entry, tensors, strict=True)]
            link_arrays(given, [[value for _, value in self.entry], *self.ends[-1:]], self.start)
            remaining, written = iter(given), {i: unwrap(x) for i, x in enumerate(given) if type(x) is ndarray}
            for place, layout in self.layouts.items():
                place.set(merging.build(layout, remaining, self.cases[place][:1]))
            going = self.turn(integers.traced_int(index, self.numpy, self._indices()))
        is_written = any(
            unwrap(given[i]) is not tensor and not is_stale(unwrap(given[i])) for i, tensor in written.items()
        )
        self._learn(journal)
        with journal:
            going = constant(going is not False) if going is None or type(going) is bool else going
            results = [merging.to_tensor(*leaf) for leaf in self._leaves(_now)]
            return [index + 1, going, *results, *self.appends.rows(self.layouts, is_written)]

    def _learn(self, journal: Journal) -> None:
        """Take in what a trace has changed, and raise `_Again` unless the states that it was given cover that."""
        for place in journal.before:
            if place in self.cases or not (place in self.variables or self.appends.is_row(place)):
                self.cases.setdefault(place, [(place.get(), _now)]).append((journal.value(place), journal.value))
        for place, value in self.appends.appended(journal):
            self.cases.setdefault(place, [(place.get(), _now)]).append((value, journal.value))
        layouts = self._layouts()
        is_settled = layouts == self.layouts and not self.appends.has_news()
        self.layouts = layouts
        # The arrays that a turn starts with are linked as those that the one before ended with.
        self.ends = [[value for _, value in self._leaves(journal.value)]]
        if not is_settled:
            raise _Again

    def _indices(self) -> Any:
        if type(self.end) is not int or self.end - self.first > _MAX_TABLE:
            return integers.FREE
        return np.arange(self.first, self.end, dtype=float).reshape([-1] + [1] * self.depth)

    def _known_results(self, states: States, body: Graph, limit: Tensor) -> dict[int, Tensor]:
        """Compute now the states that depend on constants alone, such as counters, so that they keep their values."""
        initial = states.carried()
        if not self.optional or len(initial) != 2 + len(self.entry) or proxy_of(limit) is not None:
            return {}
        arrays = {id(case[0][0]) for place, case in self.cases.items() if type(place) is Contents}
        known = {0, 1} | {
            i
            for i, (slot, value) in enumerate(self.entry, 2)
            if (id(value) in arrays if slot.kind == "tensor" else merging.is_plain_constant(value))
        }
        known = {i for i in known if _is_constant(initial[i])}
        needs = {i: _needs(body, i) for i in known}
        while unknown := {i for i in known if needs[i] is None or not needs[i] <= known}:  # type: ignore[operator]
            known -= unknown
        if not {0, 1} < known:
            return {}
        order = sorted(known)
        part = _part_of(body, [body.results[i] for i in order])[0]
        part = part.replace(parameters=[body.parameters[i] for i in order], captures={}, shared=frozenset())
        with Suspension(recording=True, handling=True, observing=True):
            outputs = self._emit(part, [initial[i] for i in order], limit)
        return dict(zip(order[2:], outputs[2:], strict=False))


def _is_constant(tensor: Tensor) -> bool:
    return proxy_of(tensor) is None and not has_history(tensor)


def _part_of(body: Graph, results: list[int]) -> tuple[Graph, set[int]]:
    return prune(body.replace(nodes=live_nodes(body.nodes, results, range(len(body.nodes)))), results)


def _needs(body: Graph, position: int) -> set[int] | None:
    """Return the states that one is computed from, or None if it needs anything else that is not a constant."""
    part, used = _part_of(body, [body.results[position]])
    if part.effects or not used.isdisjoint(body.captures) or not all(map(_is_constant, part.constants.values())):
        return None
    # An array copies a tensor from outside, which a tape may watch during a later call.
    if any(node.name == "Identity" and node.inputs[0] in body.shared for node in part.nodes):
        return None
    return {i for i, value in enumerate(body.parameters) if value in used}
