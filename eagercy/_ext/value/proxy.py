"""The stand-in for the data of a tensor that is not in host memory."""

from __future__ import annotations

from typing import Any

from eagercy._base.shape import TensorShape
from eagercy._ext.value.tensor import Tensor


class Proxy:
    """Stands for a value that is symbolic, pending or on a device.

    Tensors are not garbage collected, so a proxy must not refer back to its tensor.
    """

    __slots__ = ()

    @property
    def level(self) -> int:
        """The level of the handler whose value this is."""
        return 0

    @property
    def wrapped(self) -> Tensor | None:
        """The tensor that recorders from outside the value's level know in its place, if there is one."""
        return None

    def value(self) -> Tensor:
        """Return the value as a host tensor, waiting if need be, or raise if there is none."""
        raise NotImplementedError

    def handler(self) -> Any:
        """Return the `Handler` for ops on this value that the thread's own pass on, or None to run them on the host."""
        return None

    def shape(self, known: TensorShape) -> TensorShape:
        """Return the shape, given the parts that were `known` when the tensor was made."""
        return known

    def describe(self) -> str | None:
        """Return text to print in place of the value, or None to print the value."""
        return None

    def outline(self, op: Any) -> Tensor | None:
        """Return a tensor that has the shape and that this keeps for life, if the rule of `op` should wait for it."""
        return None

    def recorded(self, name: str | None, inputs: list[Tensor]) -> list[Tensor]:
        """Return one tensor, for the tapes to take, for each input of the op or rule called `name` that made this."""
        return inputs

    def like_gradient(self, tensor: Tensor) -> Tensor:
        """Return `tensor` in the form that a gradient of this value has, which may be one value per component."""
        return tensor

    def check_target(self, level: int) -> None:
        """Raise if a recorder that was opened at this level cannot have recorded the value."""
