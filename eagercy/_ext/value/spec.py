"""The static description of a tensor."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from eagercy._base.shape import TensorShape
from eagercy._ext.value.dtype import DEFAULT_FLOAT, DType, as_dtype


class TensorSpec:
    """The shape and dtype of a tensor, without its value.

    >>> spec = ec.TensorSpec([None, 2], ec.float32)
    >>> spec.is_compatible_with(ec.ones([5, 2])), spec.is_compatible_with(ec.ones([5, 3]))
    (True, False)
    """

    __slots__ = ("_dtype", "_name", "_shape")

    def __init__(self, shape: Iterable[Any] | None, dtype: Any = DEFAULT_FLOAT, name: str | None = None) -> None:
        self._shape, self._dtype, self._name = TensorShape(shape), as_dtype(dtype), name

    @classmethod
    def from_tensor(cls, tensor: Any, name: str | None = None) -> TensorSpec:
        """Return the spec of a tensor or variable."""
        return TensorSpec(tensor.shape, tensor.dtype, name)

    @classmethod
    def from_spec(cls, spec: TensorSpec, name: str | None = None) -> TensorSpec:
        """Return a copy of a spec, with another name if one is given."""
        return TensorSpec(spec.shape, spec.dtype, name or spec.name)

    @property
    def shape(self) -> TensorShape:
        """The shape, which may have unknown parts."""
        return self._shape

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self._dtype

    @property
    def name(self) -> str | None:
        """The optional name."""
        return self._name

    def is_compatible_with(self, spec_or_tensor: Any) -> bool:
        """Return whether the dtypes are equal and the shapes compatible."""
        return bool(self.dtype == spec_or_tensor.dtype) and self.shape.is_compatible_with(spec_or_tensor.shape)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TensorSpec):
            return NotImplemented
        return (self.shape, self.dtype, self.name) == (other.shape, other.dtype, other.name)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return f"TensorSpec(shape={self.shape}, dtype={self.dtype!r}, name={self.name!r})"
