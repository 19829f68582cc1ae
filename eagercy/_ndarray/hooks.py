"""The two events on arrays that code above this layer can listen to: writes under a handler, and exits."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar

from eagercy._control.array_hooks import on_write as on_write
from eagercy._ext.array.ndarray import Array

# Gets an inexact array that is not constant, and the name of the method that is about to take its value out.
on_exit: ContextVar[Callable[[Array, str], None] | None] = ContextVar("on_exit", default=None)
