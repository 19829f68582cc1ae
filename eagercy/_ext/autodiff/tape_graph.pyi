from typing import Any

from eagercy._ext.autodiff.node import Derivative, NodeOwner
from eagercy._ext.value.tensor import Tensor

def nodes_of(tape: NodeOwner) -> dict[int, tuple[str, Derivative, list[int | None], Tensor | None]]: ...
def key_of(tape: NodeOwner, value: Any) -> tuple[int | None, int]: ...
