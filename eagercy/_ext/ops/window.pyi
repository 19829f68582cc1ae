from collections.abc import Iterable

from typing_extensions import disjoint_base

from eagercy._ext.dispatch.opdef import Kernel

@disjoint_base
class Sliding(Kernel):
    def output_shape(
        self, input_shape: Iterable[int | None], filter_shape: Iterable[int | None] = ()
    ) -> tuple[int | None, ...]: ...

@disjoint_base
class Convolution(Sliding): ...

@disjoint_base
class AveragePool(Sliding): ...

@disjoint_base
class MaxPool(Sliding): ...
