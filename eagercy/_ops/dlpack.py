"""The Python side of DLPack."""

from typing import Any

from eagercy._ext.value.dlpack import consume
from eagercy._ext.value.tensor import Tensor, TensorLike
from eagercy._ops.basic import identity

_HOST = (1, 0)


def dlpack_device(self: TensorLike) -> tuple[int, int]:
    """Return DLPack's name for host memory, where every export lives."""
    return _HOST


def from_dlpack(x: Any, copy: bool | None = None) -> Tensor:
    """Return a tensor with the data of an array from any library that supports DLPack, or of a DLPack capsule.

    The data is copied unless `copy` is False. Shared memory must be contiguous, and must not be changed afterwards: a
    tape may have recorded its value.

    With `copy=False`, strided data or a producer that cannot share raises `BufferError`. Shared data is aligned to its
    element size, and a copy to 64 bytes.

    >>> print(ec.from_dlpack(np.arange(3.0)))
    ec.Tensor([0. 1. 2.], shape=(3,), dtype=float64)
    """
    if isinstance(x, TensorLike):
        return identity(x)
    share = copy is not None and not copy
    if hasattr(x, "__dlpack__"):
        on_host = not hasattr(x, "__dlpack_device__") or x.__dlpack_device__()[0] == _HOST[0]
        # We make our own copy, so a producer on the host need hear only that it must not.
        options = ({"copy": False} if share else {}) if on_host else {"dl_device": _HOST, "copy": copy}
        try:
            x = x.__dlpack__(max_version=(1, 0), **options)
        except TypeError:
            # A producer older than DLPack 1.0 takes no such arguments.
            x = x.__dlpack__()
    return consume(x, share)
