from typing import Any

from eagercy._ext.autodiff.node import Derivative
from eagercy._ext.autodiff.tape import GradientTape
from eagercy._ext.value.tensor import Tensor

def nodes_of(tape: GradientTape) -> dict[int, tuple[str, Derivative, list[int | None], Tensor | None]]: ...
def key_of(tape: GradientTape, value: Any) -> tuple[int | None, int]: ...
def history_of(
    tape: GradientTape,
) -> tuple[bool, bool, list[str | None], tuple[dict[int, bool], dict[int, tuple[bool, bool]]] | None]: ...
