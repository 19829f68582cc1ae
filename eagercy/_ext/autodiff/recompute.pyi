from collections.abc import Callable
from typing import TypeVar

from eagercy._ext.value.tensor import Tensor

_T = TypeVar("_T")

def only_tapes_record() -> bool: ...
def run_finding_sources(function: Callable[[], _T]) -> tuple[_T, list[Tensor]]: ...
