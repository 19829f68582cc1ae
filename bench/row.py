"""A row is one piece of work, with a case for each contender that can do it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bench.libraries import Library

EAGER = ("torch", "tensorflow", "jax", "autograd")
TF_API = ("eagercy", "tensorflow")
JAX_API = ("jax", "autograd")
TRACERS = {"tf.function": "tensorflow", "jax.jit": "jax", "jax.jit+scan": "jax"}


@dataclass(frozen=True)
class Timed:
    """An expression to time as it stands, with no Python call around it, and the values of its names.

    `view` puts the result in the layout that the other contenders use. It is not timed.
    """

    expression: str
    names: dict[str, Any]
    view: Callable[[Any], Any] = lambda result: result


@dataclass(frozen=True)
class Case:
    library: str
    build: Callable[[Library, dict[str, Any]], Timed]


@dataclass
class Row:
    """Some work, and the bar for the fastest rival's time divided by the subject's.

    Array inputs reach a case as tensors of its library. `tolerance` is relative to a result's largest element.
    If the row `compiles`, the first calls have a bar too.
    """

    name: str
    table: str
    inputs: Callable[[np.random.Generator], dict[str, Any]]
    rivals: tuple[str, ...] = ()
    bar: float | None = None
    subject: str = "eagercy"
    tolerance: float = 1e-4
    compiles: bool = False
    cases: dict[str, Case] = field(default_factory=dict)

    def expression(self, expression: str, *contenders: str, library: str | None = None) -> None:
        """Give contenders an expression in the inputs and in `xp`, their module of array functions."""
        self._add(contenders, library, lambda lib, inputs: Timed(expression, {"xp": lib.xp, **inputs}))

    def case(self, *contenders: str, library: str | None = None) -> Callable[[Callable], Callable]:
        """Decorate `set_up(module, **inputs)`, which returns a `Timed` or a function of no arguments to time."""

        def register(set_up: Callable) -> Callable:
            def build(lib: Library, inputs: dict[str, Any]) -> Timed:
                work = set_up(lib.module, **inputs)
                return work if isinstance(work, Timed) else Timed("run()", {"run": work})

            self._add(contenders, library, build)
            return set_up

        return register

    def prepare(self, contender: str, lib: Library) -> Timed:
        """Make the inputs, the same for every contender, and set up one contender's case."""
        inputs = self.inputs(np.random.default_rng(0))
        lib.allow_float64(any(isinstance(x, np.ndarray) and x.dtype == np.float64 for x in inputs.values()))
        tensors = {name: lib.tensor(x) if isinstance(x, np.ndarray) else x for name, x in inputs.items()}
        return self.cases[contender].build(lib, tensors)

    def _add(self, contenders: tuple[str, ...], library: str | None, build: Callable) -> None:
        for contender in contenders:
            self.cases[contender] = Case(library or TRACERS.get(contender, contender), build)


def normal(rng: np.random.Generator, *shape: int, scale: float = 1.0) -> np.ndarray:
    return rng.standard_normal(shape, np.float32) * np.float32(scale)


def uniform(rng: np.random.Generator, *shape: int, low: float = 0.0, high: float = 1.0) -> np.ndarray:
    return rng.random(shape, np.float32) * np.float32(high - low) + np.float32(low)
