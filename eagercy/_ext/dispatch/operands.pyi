from collections.abc import Callable
from typing import Any

from eagercy._ext.value.tensor import Tensor

def convert_to_tensor(value: Any, dtype: Any = None, dtype_hint: Any = None, name: str | None = None) -> Tensor: ...
def convert_together(*values: Any) -> list[Tensor]: ...
def register_tensor_conversion_function(
    base_type: type | tuple[type, ...], conversion_func: Callable[..., Any], priority: int = 100
) -> None: ...
