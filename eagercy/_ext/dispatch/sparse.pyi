from typing_extensions import disjoint_base

from eagercy._ext.value.tensor import Tensor

@disjoint_base
class SlicesBase:
    values: Tensor
    indices: Tensor
    dense_shape: Tensor
    def _set(self, values: Tensor, indices: Tensor, dense_shape: Tensor | None) -> None: ...

def set_public_class(cls: type[SlicesBase]) -> None: ...
