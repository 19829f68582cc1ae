"""How the values that cross a traced loop or branch become plain tensors, and come back."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from eagercy._control.branch import either
from eagercy._control.dense_array import DenseArray, Layout
from eagercy._control.tensor_array import TensorArray
from eagercy._control.tracing import trace_body
from eagercy._ext.dispatch.weak import is_weak
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.graph import Graph
from eagercy._graph.inference import AbstractTensor, abstract_of
from eagercy._ops.basic import NARROW, WIDEN, cast

Flat = Callable[[list[Any]], list[Any]]  # On tensors and `TensorArray`s.


class LayoutChanged(Exception):
    """An array has turned out to need other tensors than were traced for it, so tracing must start again."""


class Arrays:
    """The layouts of the arrays among some flat values, by position. Each is wide enough for all that it has met."""

    def __init__(self) -> None:
        self.layouts: dict[int, Layout] = {}
        self.models: dict[int, TensorArray] = {}

    def lowered(self, values: Sequence[Any]) -> list[Tensor]:
        """Return the values with the tensors of each array in its place, or raise `LayoutChanged`."""
        arrays = {i: value._dense() for i, value in enumerate(values) if isinstance(value, TensorArray)}
        for i, array in arrays.items():
            self.layouts.setdefault(i, array.layout)
            self.models.setdefault(i, values[i])
        joined = self.layouts | {i: self.layouts[i].join(array.layout) for i, array in arrays.items()}
        if joined != self.layouts:
            self.layouts = joined
            raise LayoutChanged
        parts = [arrays[i].converted(joined[i]).parts() if i in arrays else [x] for i, x in enumerate(values)]
        return list(itertools.chain.from_iterable(parts))

    def lifted(self, tensors: Sequence[Tensor]) -> list[Any]:
        """Undo `lowered`. Further tensors may follow."""
        rest = iter(tensors)
        values = [
            self.models[i]._with(DenseArray.from_parts(self.layouts[i], rest)) if i in self.layouts else next(rest)
            for i in range(max(self.layouts, default=-1) + 1)
        ]
        return [*values, *rest]


class States:
    """The states of a loop that is being traced. `invariants` has the shapes that the user gave, by position.

    A Python float is carried as a double for as long as the body keeps it one. Otherwise it takes the body's dtype.
    """

    def __init__(self, values: list[Any], invariants: Mapping[int, AbstractTensor] = {}) -> None:
        self.values, self.invariants, self.arrays = values, invariants, Arrays()
        self._start()

    def _start(self) -> None:
        self.initial = self.arrays.lowered(self.values)
        self.weak = list(map(is_weak, self.initial))
        self.specs = [AbstractTensor(x.shape, x.dtype) for x in self.initial]
        place = 0
        for i, value in enumerate(self.arrays.lifted(self.initial) if self.invariants else ()):
            if i in self.invariants:
                self.specs[place] = either(self.specs[place], self.invariants[i])
            place += len(value._dense().parts()) if isinstance(value, TensorArray) else 1

    def carried_specs(self) -> list[AbstractTensor]:
        """Return what is known of the states, as the loop takes them."""
        return [
            AbstractTensor((), "float64") if weak else spec for spec, weak in zip(self.specs, self.weak, strict=True)
        ]

    def carried(self) -> list[Tensor]:
        """Return the first states, as the loop takes them."""
        return [cast(x, spec.dtype) for x, spec in zip(self.initial, self.carried_specs(), strict=True)]

    def seen(self, values: list[Tensor]) -> list[Any]:
        """Return the loop's values as the user's code sees them."""
        return self.arrays.lifted([NARROW(x) if weak else x for x, weak in itertools.zip_longest(values, self.weak)])

    def trace(self, name: str, step: Flat, rows: list[AbstractTensor]) -> Graph:
        """Trace a step whose first results are its next first inputs. A size that it changes becomes unknown."""
        results: list[Tensor] = []

        def run(values: list[Tensor]) -> list[Tensor]:
            results[:] = self.arrays.lowered(step(self.seen(values)))
            return [WIDEN(x) if weak and is_weak(x) else x for x, weak in itertools.zip_longest(results, self.weak)]

        while True:
            try:
                body = trace_body(name, run, self.carried_specs() + rows)
            except LayoutChanged:
                self._start()
                continue
            weak = [was and is_weak(x) for was, x in zip(self.weak, results, strict=False)]
            specs = [either(abstract_of(x), spec) for spec, x in zip(self.specs, results, strict=False)]
            if (weak, specs) == (self.weak, self.specs):
                return body
            self.weak, self.specs = weak, specs
