"""The error for what `differentiable` cannot follow."""

from __future__ import annotations

import linecache
import sys
from contextvars import ContextVar
from types import FrameType
from typing import Any

from eagercy._rewrite.journal import state, uncatchable
from eagercy._rewrite.origins import Origin, origin_in

# The errors of the running call. Code that is not rewritten may catch one, and the call then raises it at its end.
failures: ContextVar[list[LookupError] | None] = ContextVar("failures", default=None)
_REMEDY = (
    "Give that function a derivative with custom_op and register_function, or cut the gradient with stop_gradient."
)


def cannot_follow(problem: str, remedy: str = _REMEDY) -> LookupError:
    """Return the error, which names the user's line and the library's function that it called."""
    frame: FrameType | None = sys._getframe()
    inside = ""
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if origin_in(module, frame.f_code.co_filename) in (Origin.USER, Origin.LIBRARY):
            break
        if not module.startswith("eagercy"):
            inside = f"inside {module}.{frame.f_code.co_name}, "
        frame = frame.f_back
    place = "a call"
    if frame is not None:
        path, line = frame.f_code.co_filename, frame.f_lineno or 0
        text = linecache.getline(path, line, frame.f_globals).strip()
        place = f"`{text}` at {path}:{line}" if text else f"{path}:{line}"
    error: LookupError = uncatchable(LookupError(f"differentiable cannot follow {place}: {inside}{problem}. {remedy}"))
    # A loop that fails to become an op goes on as Python.
    if (found := failures.get()) is not None and not (state.journal is not None and state.journal.optional):
        found.append(error)
    return error


def name_of(function: Any) -> str:
    """Return how a message names a callable."""
    name = getattr(function, "__name__", type(function).__name__)
    module = getattr(function, "__module__", None)
    return f"{module}.{name}" if module else str(name)


def on_exit(array: Any, how: str) -> None:
    """Refuse to let a tracked value leave for code that is not followed."""
    what = "a NumPy array" if how == "__array__" else "a Python number" if how.startswith("__") else f"data by {how}()"
    raise cannot_follow(f"code that is compiled, or has no source, turns a tracked value into {what}")


def outside_write() -> LookupError:
    """Return the error for a tracked value that is stored in one of NumPy's own arrays."""
    return cannot_follow(
        "a tracked value is written into an array that was made outside the function, or by code that is not followed",
        "Make the array inside the function, or write to a .copy(). Code that must use it can be a custom_op.",
    )
