from collections.abc import Callable, Sequence
from typing import Any, final

from eagercy._ext.autodiff.node import Derivative
from eagercy._ext.value.tensor import Tensor

@final
class GraphDerivative(Derivative):
    name: str

def record_graph_op(
    name: str,
    backward: Callable[..., list[Any]],
    needs: Sequence[tuple[int, bool]],
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    tracked: Sequence[bool],
) -> None: ...
