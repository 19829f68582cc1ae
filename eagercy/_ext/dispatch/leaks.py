"""Follow values that leave the recorders for Python or NumPy inside a user's callable, and come back as tensors.

What Python does with a number cannot be seen. So after a tracked value was read, every floating-point array or number
that becomes a tensor counts as *rebuilt* from it, except numbers that are literals or that existed before the read.
"""

from __future__ import annotations

import copy
import gc
import inspect
import sys
import warnings
from collections.abc import Iterable, Sequence
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from eagercy._base.source import user_stack_level
from eagercy._ext.dispatch.opdef import op_def
from eagercy._ext.value.tensor import Tensor, TensorLike, VariableBase, handle_of, has_history, is_inexact, tensor_id
from eagercy.errors import GradientWarning, NotFoundError

_FRAMES = 6  # How far up the stack, and
_ITEMS = 64  # how far into a container, older numbers are looked for.
_NUMBERS = (float, complex, np.inexact)


def _collect(values: Iterable[Any], numbers: dict[int, Any], depth: int) -> None:
    for value in values:
        if isinstance(value, _NUMBERS):
            numbers[id(value)] = value
        elif isinstance(value, CodeType):
            _collect(value.co_consts, numbers, 2)
        elif isinstance(value, FunctionType):
            named = map(value.__globals__.get, value.__code__.co_names)
            held = [*named, *gc.get_referents(*value.__closure__ or ()), value.__defaults__] if depth else []
            _collect([value.__code__, *held], numbers, max(depth - 1, 0))
        elif depth and type(value) in (list, tuple):
            _collect(value[:_ITEMS], numbers, depth - 1)
        elif depth and type(value) is dict and len(value) <= _ITEMS:
            _collect(list(value.values()), numbers, depth - 1)
        elif depth and type(value).__dictoffset__ and not isinstance(value, type | ModuleType):
            _collect([getattr(value, "__dict__", None)], numbers, depth)


def _collect_frames(numbers: dict[int, Any], *, variables: bool) -> None:
    """Note the literals of the innermost frames and, on request, the numbers that their variables hold."""
    frame: FrameType | None = sys._getframe(2)
    # Only this frame is sure to end with the body, and asking for a frame's locals can keep them alive until it does.
    if variables and frame is not None and frame.f_locals is not frame.f_globals:
        _collect(list(frame.f_locals.values()), numbers, 2)
    for _ in range(_FRAMES):
        if frame is None:
            break
        _collect(frame.f_code.co_consts, numbers, 2)
        if variables or frame.f_globals.get("__name__", "").startswith("eagercy."):
            _collect(map(frame.f_globals.get, frame.f_code.co_names), numbers, 1)
        frame = frame.f_back


def _given_to_library(value: Any) -> Any:
    """Data that one of eagercy's own functions works out, such as dropout's scale, comes from its arguments alone."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_globals.get("__name__", "").startswith("eagercy._ops."):
        code, values = frame.f_code, frame.f_locals
        count = code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & inspect.CO_VARARGS)
        value, frame = [values.get(name) for name in code.co_varnames[:count]], frame.f_back
    return value


class Leak:
    """What one body has read, and what may have been made of it. It hears of ops as a callback."""

    def __init__(self, start: int, roots: Iterable[Any], *, warns: bool) -> None:
        self.start, self.warns = start, warns
        self.reads: dict[int, Tensor] = {}
        self.rebuilt: set[int] = set()
        self.clean: set[int] = set()
        self.older = {id(value): value for value in (np.pi, np.e, np.inf, np.nan)}
        _collect(roots, self.older, 4)
        _collect_frames(self.older, variables=True)

    def copy(self) -> Leak:
        """Return a leak that goes on from here by itself."""
        other = copy.copy(self)
        other.reads, other.rebuilt, other.clean = dict(self.reads), set(self.rebuilt), set(self.clean)
        return other

    def read(self, tensor: Tensor) -> None:
        """Hear that a tracked tensor was read."""
        self.reads[tensor_id(tensor)] = tensor

    def convert(self, value: Any, tensor: Tensor) -> None:
        """Hear that plain data became a tensor."""
        if not self._is_constant(value):
            _collect_frames(self.older, variables=False)
            value = _given_to_library(value)
        (self.clean if self._is_constant(value) else self.rebuilt).add(tensor_id(tensor))

    def _is_constant(self, value: Any) -> bool:
        if isinstance(value, list | tuple):
            return all(map(self._is_constant, value))
        if isinstance(value, _NUMBERS):
            return id(value) in self.older
        if isinstance(value, np.ndarray):
            return value.dtype.kind in "biuSU"
        return not hasattr(value, "__array__") or isinstance(value, TensorLike | np.generic)

    def is_clean(self, tensor: Tensor) -> bool:
        """Return whether a tensor is known not to depend on what was read."""
        return not is_inexact(tensor) or tensor_id(tensor) < self.start or tensor_id(tensor) in self.clean

    def is_rebuilt(self, tensor: Tensor) -> bool:
        """Return whether a tensor was seen to come from data that may depend on what was read."""
        return is_inexact(tensor) and tensor_id(tensor) in self.rebuilt

    def __call__(self, op_type: str, inputs: Sequence[Tensor], attrs: Any, outputs: Sequence[Tensor], _: Any) -> None:
        if isinstance(attrs.get("variable"), VariableBase):
            # A variable carries what is assigned to it, and a new one may have started from anything.
            handle = handle_of(attrs["variable"])
            if any(map(self.is_rebuilt, inputs)) or (self.rebuilt and tensor_id(handle) > self.start):
                self.rebuilt.add(tensor_id(handle))
            (self.rebuilt if self.is_rebuilt(handle) else self.clean).update(map(tensor_id, outputs))
        elif not _is_differentiable(op_type) or all(map(self.is_clean, inputs)):
            self.clean.update(map(tensor_id, outputs))
        elif any(map(self.is_rebuilt, inputs)):
            self.rebuilt.update(map(tensor_id, outputs))
            if self.warns and any(map(has_history, outputs)):
                self.warns = False
                warnings.warn(
                    f"This {op_type} takes a Python or NumPy value that was made after a tracked value was read. If "
                    "one depends on the other, the gradient misses that part. Use eagercy's ops or custom_op, or wrap "
                    "the value in stop_gradient if it is a constant.",
                    GradientWarning,
                    user_stack_level(),
                )


def _is_differentiable(op_type: str) -> bool:
    try:
        return op_def(op_type).differentiable
    except NotFoundError:
        return True
