"""Functions that are called after every op."""

from collections.abc import Callable
from typing import Any

from eagercy._ext.dispatch.thread import callbacks, set_callbacks, withdraw
from eagercy._ext.value.tensor import Tensor

OpCallback = Callable[[str, tuple[Tensor, ...], dict[str, Any], tuple[Tensor, ...], str | None], object]


def add_op_callback(callback: OpCallback) -> None:
    """Call `callback(op_type, inputs, attrs, outputs, name)` after each op of this thread, backward ops included.

    Its own ops are neither recorded nor reported, and its result is ignored. Adding it again changes nothing.

    Its exception is raised from the op.
    """
    if not callable(callback):
        raise TypeError(f"The callback must be callable, not {callback!r}")
    if callback not in callbacks(suspended=True):
        set_callbacks((*callbacks(), callback))


def remove_op_callback(callback: OpCallback) -> None:
    """Undo `add_op_callback`. It raises `KeyError` for a callback that this thread does not have."""
    present = callbacks(suspended=True)
    if callback not in present:
        raise KeyError(f"{callback!r} is not among this thread's op callbacks")
    withdraw(present[present.index(callback)])
