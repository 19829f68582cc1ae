"""What the solvers share: their nested unknowns, and the op that turns a failure into an error."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eagercy._define.batching import with_batch
from eagercy._define.rules import General
from eagercy._ext.dispatch.apply import dispatch
from eagercy._ext.dispatch.opdef import Op, OpDef
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.dispatch.weak import is_weak
from eagercy._ext.foreign.py_func import TensorKernel
from eagercy._ext.value.dtype import DType
from eagercy._ext.value.nest import flatten, flatten_up_to, is_nested, present, refill
from eagercy._ext.value.tensor import Tensor, host_array, is_inexact
from eagercy._ops import sequences
from eagercy._ops.basic import cast, constant, reshape, shape_of, unstack, zeros
from eagercy._ops.shaping import ensure_shape, size
from eagercy._ops.trigonometric import sin
from eagercy.errors import InvalidArgumentError, _BadTypeError

Leaves = list[Tensor]

_WIDE = ("float64", "complex64", "complex128")


def _check_status(value: Tensor, status: Tensor, messages: Sequence[str]) -> Tensor:
    if code := host_array(status).max(initial=0):
        raise InvalidArgumentError(messages[code - 1])
    return value


def _batch_status(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
    return dispatch(op, [with_batch(inputs[0], batched[0], size), inputs[1]])


# It gives `value` if `status` is all zeros, and else raises with message number `status`. Derivatives go through it
# too, so they fail even in a trace that drops the value. It needs no effect for that, and so batches and compiles.
CHECK_STATUS = OpDef(
    "CheckStatus",
    ["value: T", "status: int32"],
    ["output: T"],
    ["T: {inexact}", "messages: list(string)"],
    TensorKernel(_check_status, foreign=False),
    infer=lambda value, status, messages: value.shape,
    builtin=True,
)
CHECK_STATUS._set_rule(
    General(lambda g, out, value, status, messages: CHECK_STATUS(g, status, messages=messages), None, True, traced=True)
)
CHECK_STATUS._batching = _batch_status


def checked(leaves: Leaves, status: Tensor, *messages: str) -> Leaves:
    """Return the leaves, which raise with one of the messages, counted from 1, unless the status is zero or false."""
    return [CHECK_STATUS(x, cast(status, "int32"), messages=messages) for x in leaves]


def irregular(like: Tensor, seed: int = 0) -> Tensor:
    """Return fixed numbers between -1 and 1, like a tensor, in which no structure of a problem is likely to cancel."""
    if like.shape.is_fully_defined():
        values = np.sin((np.arange(like.size) + 1.2 + 3.1 * seed) ** 2)
        return constant(values.reshape(like.shape).astype(like.dtype.as_numpy_dtype))
    positions = cast(sequences.range(size(like, out_type="int64")), "float64")
    return cast(reshape(sin((positions + 1.2 + 3.1 * seed) ** 2), shape_of(like)), like.dtype)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float, complex) or (type(value) is Tensor and is_weak(value))


class Unknowns:
    """The nested value that a solver finds, as flat tensors.

    A Python number in it takes the dtype that `function` gives there, and has at least the precision of `hint`.
    """

    def __init__(self, solver: str, value: Any, function: Callable[[Any], Any], hint: DType | None = None) -> None:
        self.solver, self.structure = solver, value
        given = present(value)
        self.leaves: Leaves = [convert_to_tensor(float(x) if type(x) is int else x) for x in given]
        if not self.leaves or not all(map(is_inexact, self.leaves)):
            raise _BadTypeError(f"{solver} needs floating-point or complex values, not {value!r:.80}")
        if any(map(_is_number, given)):
            with Suspension(recording=True):
                dtypes = [convert_to_tensor(y).dtype for y in self._parts(function(self.pack(self.leaves)), "function")]
            for i, (x, dtype) in enumerate(zip(given, dtypes, strict=True)):
                if _is_number(x):
                    wider = [each.name for each in (dtype, hint) if each is not None and each.name in _WIDE]
                    widest = np.result_type(self.leaves[i].dtype.name, *wider).name
                    number = cast(x, widest) if type(x) is Tensor else constant(x, widest)
                    self.leaves[i] = number + zeros([], widest)  # It is no longer weak.

    def pack(self, leaves: Sequence[Any]) -> Any:
        """Return flat tensors nested like the unknowns."""
        return refill(self.structure, leaves)

    def _parts(self, value: Any, what: str) -> list[Any]:
        is_numbers = isinstance(self.structure, list | tuple) and all(x.shape == () for x in self.leaves)
        if is_numbers and not is_nested(value) and getattr(value, "shape", None) == (len(self.leaves),):
            return list(unstack(value))
        try:
            parts = flatten_up_to(self.structure, value)
        except ValueError as error:
            raise InvalidArgumentError(
                f"The {what} of {self.solver} must return what is nested like its argument. {error}"
            ) from None
        return [part for leaf, part in zip(flatten(self.structure), parts, strict=True) if leaf is not None]

    def unpack(self, value: Any, what: str = "function") -> Leaves:
        """Return the tensors of a value that must be nested like the unknowns, with their shapes and dtypes."""
        leaves = []
        for like, part in zip(self.leaves, self._parts(value, what), strict=True):
            x = convert_to_tensor(part, dtype_hint=like.dtype)
            if not like.shape.is_compatible_with(x.shape) or (x.dtype.is_complex and not like.dtype.is_complex):
                raise InvalidArgumentError(
                    f"The {what} of {self.solver} returned {x.dtype.name} of shape {x.shape} for {like.dtype.name} of "
                    f"shape {like.shape}"
                )
            x = cast(x, like.dtype)
            leaves.append(x if x.shape.is_fully_defined() else ensure_shape(x, like.shape))
        return leaves
