"""Which writes to a mutable array are allowed while code is traced or batched."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar

from eagercy._ext.array.ndarray import born, ndarray
from eagercy._ext.dispatch.thread import handlers
from eagercy._transforms.batching.regions import newest_region
from eagercy.errors import _BadTypeError


def refuse_outside_write(owner: ndarray) -> None:
    """Raise if an array is older than the trace, the `vmap` or the batched branch whose code is writing to it."""
    region = newest_region()
    start = max([0 if region is None else region.split.born, *(handler.level for handler in handlers())])
    if born(owner) < start:
        raise _BadTypeError(
            "Code that is traced or batched cannot write to an array that was made outside it, since the write would "
            "happen once, and not for each call, turn or example. Write to a copy and return that."
        )


# Gets the owner before each write, while the thread has any handler.
on_write: ContextVar[Callable[[ndarray], None]] = ContextVar("on_write", default=refuse_outside_write)
