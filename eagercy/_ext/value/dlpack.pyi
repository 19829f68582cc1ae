from typing import Any

from eagercy._ext.value.tensor import Tensor, TensorLike

def export(
    self: TensorLike, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
) -> Any: ...
def consume(capsule: Any, share: bool) -> Tensor: ...
