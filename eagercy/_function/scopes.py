"""Questions and scopes that code written for both eager and graph execution uses."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from eagercy._graph.tracer import current_tracer


def inside_function() -> bool:
    """Return whether this thread is tracing a `function`."""
    return current_tracer() is not None


def executing_eagerly() -> bool:
    """Return whether ops give values, which they do except while a `function` is traced."""
    return current_tracer() is None


@contextlib.contextmanager
def name_scope(name: str) -> Iterator[str]:
    """Return a context manager that yields `name + "/"`. It renames nothing."""
    if not isinstance(name, str):
        raise ValueError(f"A scope's name must be a string, not {name!r:.80}")
    yield f"{name.removesuffix('/')}/" if name else ""


@contextlib.contextmanager
def control_dependencies(control_inputs: Iterable[Any] | None) -> Iterator[None]:
    """Return a context manager that calls each callable in `control_inputs`. Stateful ops always run in order."""
    for each in control_inputs or ():
        if callable(each):
            each()
    yield
