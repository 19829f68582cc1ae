"""The two events on arrays that code above this layer can listen to: writes under a handler, and exits."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar

from eagercy._ext.array.ndarray import Array, born, ndarray
from eagercy._ext.dispatch.handler import active_handlers
from eagercy._transforms.batching.regions import newest_region
from eagercy.errors import _BadTypeError


def refuse_outside_write(owner: ndarray) -> None:
    """Raise if an array is older than the trace, the `vmap` or the batched branch whose code is writing to it."""
    region = newest_region()
    start = max([0 if region is None else region.split.born, *(handler.level for handler in active_handlers())])
    if born(owner) < start:
        raise _BadTypeError(
            "Code that is traced or batched cannot write to an array that was made outside it, since the write would "
            "happen once, and not for each call, turn or example. Write to a copy and return that."
        )


# Gets the owner before each write, while the thread has any handler.
on_write: ContextVar[Callable[[ndarray], None]] = ContextVar("on_write", default=refuse_outside_write)
# Gets an inexact array that is not constant, and the name of the method that is about to take its value out.
on_exit: ContextVar[Callable[[Array, str], None] | None] = ContextVar("on_exit", default=None)
