from collections.abc import Callable
from typing import Any, final

from eagercy._ext.autodiff.tape import GradientTape
from eagercy._ext.autodiff.user_rule import CustomDerivative
from eagercy._ext.value.tensor import Tensor

SHARED_STOP: str

@final
class ProbeTape(GradientTape): ...

def probed_inputs(inputs: list[Tensor]) -> tuple[list[bool], bool] | None: ...
def run_probed(
    function: Callable[[Any], list[Tensor]], argument: Any, tape: GradientTape, probes: list[Tensor], shared: bool
) -> list[Tensor]: ...
def transpose(
    backward: Callable[[list[Any]], Any],
    tangents: list[Any],
    outputs: list[Tensor],
    name: str | None = None,
    rule: CustomDerivative | None = None,
    inputs: list[Tensor] | None = None,
) -> list[Any]: ...
