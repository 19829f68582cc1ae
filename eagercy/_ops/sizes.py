"""Sizes for code that also runs on symbolic tensors."""

from __future__ import annotations

from typing import Any

from eagercy._ext.value.tensor import Tensor
from eagercy._ops.basic import UNPACK, shape_of


def sizes_of(x: Tensor) -> list[Any]:
    """Return each size of `x`: an int where it is known, and otherwise an int64 scalar."""
    static = list(x.shape)
    if None not in static:
        return static
    dynamic = UNPACK(shape_of(x), num=len(static))
    return [tensor if size is None else size for size, tensor in zip(static, dynamic, strict=True)]
