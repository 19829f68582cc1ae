"""Find the user's line behind a call into the package."""

import opcode
import os
import sys
from types import FrameType
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = ("numpy.", "scipy.")


def is_users(frame: FrameType) -> bool:
    """Return whether a frame runs code from outside eagercy, NumPy and SciPy."""
    return not (
        frame.f_code.co_filename.startswith(_PACKAGE) or frame.f_globals.get("__name__", "").startswith(_LIBRARIES)
    )


def _first_user_frame(frame: FrameType | None) -> tuple[FrameType | None, int]:
    skipped = 0
    while frame is not None and not is_users(frame):
        frame, skipped = frame.f_back, skipped + 1
    return frame, skipped


def user_line() -> str:
    """Return `file:line` for the innermost frame outside eagercy, NumPy and SciPy."""
    frame, _ = _first_user_frame(sys._getframe())
    return "an unknown line" if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"


def user_place() -> tuple[str, int, dict[str, Any]]:
    """Return the file, the line and the globals of that frame, for a warning that is given later."""
    frame, _ = _first_user_frame(sys._getframe())
    return ("<unknown>", 0, {}) if frame is None else (frame.f_code.co_filename, frame.f_lineno or 0, frame.f_globals)


def user_stack_level() -> int:
    """Return the `stacklevel` with which the caller's warning points at that frame."""
    return _first_user_frame(sys._getframe())[1]


def is_storing_item() -> bool:
    """Return whether the compiled caller was reached from `container[key] = value`.

    NumPy stores one element through `__float__`, and nothing else tells that from a call of `float()`.
    """
    frame = sys._getframe().f_back
    return frame is not None and frame.f_code.co_code[frame.f_lasti] == opcode.opmap["STORE_SUBSCR"]
