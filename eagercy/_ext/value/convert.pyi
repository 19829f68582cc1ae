from collections.abc import Callable
from typing import Any

from eagercy._ext.value.tensor import Tensor

def observe_conversions(function: Callable[[Any, Tensor], object] | None) -> None: ...
