"""Host memory that is filled in place and then becomes a tensor."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from eagercy._base.typing import DTypeLike, Operand
from eagercy._devices.base import on_host
from eagercy._ext.dispatch.operands import register_tensor_conversion_function
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.value.dtype import as_dtype
from eagercy._ext.value.tensor import Tensor, writable_view
from eagercy._ops.basic import zeros
from eagercy.errors import _BadTypeError


class HostBuffer:
    """The memory of a tensor to be. Write to it by index or through `array`, and then call `to_tensor`."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self._array = tensor, writable_view(tensor)

    @property
    def array(self) -> NDArray[Any]:
        """A NumPy array over the memory, which is writable until the buffer becomes a tensor."""
        return self._array

    def to_tensor(self) -> Tensor:
        """Return the tensor that has this memory. Do not write to it afterwards through a slice taken earlier."""
        self._array.flags.writeable = False
        return self._tensor

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._array, dtype=dtype, copy=copy)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._array[key] = value


register_tensor_conversion_function(HostBuffer, lambda buffer, **_: buffer.to_tensor())


def allocate_host_tensor(shape: Operand, dtype: DTypeLike) -> HostBuffer:
    """Return zeroed host memory to fill. `to_tensor()`, or its first use in an op, makes it a tensor with no copy."""
    if as_dtype(dtype).name == "string":
        raise _BadTypeError("A string tensor has no flat buffer to fill; use constant")
    with Suspension(recording=True, handling=True, observing=True):
        return HostBuffer(on_host(zeros(shape, dtype)))
