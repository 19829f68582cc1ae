"""Eager branches and loops whose conditions differ between the examples of a `vmap`. Each example runs only its own."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from eagercy._ext.batch.level import is_batched
from eagercy._ext.program.control_flow import is_true
from eagercy._ext.value.tensor import Tensor, host_array, proxy_of
from eagercy._ops.basic import RESHAPE, cast
from eagercy._transforms.batching.level import level_of
from eagercy._transforms.batching.regions import Region, Split, localize, run_regions
from eagercy.errors import InvalidArgumentError

Branch = Callable[[], list[Tensor]]


def as_predicate(value: Tensor, name: str) -> Tensor:
    """Return a predicate as a bool scalar of the running examples."""
    if value.size not in (1, None):
        raise InvalidArgumentError(f"The predicate must have one element, but has shape {value.shape} [Op:{name}]")
    return RESHAPE(cast(value, "bool"), ())


def _mask(predicate: Tensor) -> Any:
    """Return a batched predicate's values, or None if they differ between the examples of an outer `vmap` too."""
    values = proxy_of(predicate).wrapped
    return None if is_batched(values) else host_array(values)


def choose(predicate: Tensor, true_fn: Branch, false_fn: Branch) -> list[Tensor]:
    """Return the flat results of the branch that each example takes."""
    predicate = as_predicate(predicate, "If")
    if not is_batched(predicate):
        return true_fn() if is_true(predicate, "If") else false_fn()
    level, mask = level_of(predicate), _mask(predicate)
    if mask is None:
        return level.each_example("a branch", lambda: choose(predicate, true_fn, false_fn))
    if mask.all() or not mask.any():
        return true_fn() if mask.all() else false_fn()
    return run_regions(level, Split(level, "a branch", mask), [true_fn, false_fn])


def repeat(
    going: Tensor,
    test: Callable[[list[Tensor]], Tensor],
    step: Callable[[list[Tensor]], list[Tensor]],
    state: list[Tensor],
) -> list[Tensor]:
    """Return each example's state once its `test` fails. `going` is the first test's result."""
    exits: list[tuple[Split, list[Tensor], contextlib.ExitStack]] = []
    try:
        while True:
            going = as_predicate(going, "While")
            if not is_batched(going):
                if not is_true(going, "While"):
                    break
            elif (mask := _mask(going)) is None:
                state = level_of(going).each_example("a loop", lambda g=going, s=state: repeat(g, test, step, s))  # type: ignore[misc]
                break
            elif not mask.any():
                break
            elif not mask.all():
                level, scope = level_of(going), contextlib.ExitStack()
                split = Split(level, "a loop", mask)
                exits.append((split, Region(split, 1).run(level, state.copy), scope))
                scope.enter_context(Region(split, 0).entered(level))
            state = step(state)
            going = test(state)
        # Those that stopped last are joined first.
        for split, finished, scope in reversed(exits):
            state = list(map(localize, state))
            scope.close()
            state = split.merge([state, finished])
    finally:
        for split, _, scope in reversed(exits):
            scope.close()
            split.parts.clear()
    return state
