from typing import Any, final

from eagercy._ext.value.dtype import DType

@final
class Arg:
    name: str
    dtype: DType | None
    type_attr: str | None
    number_attr: str | None
    optional: bool
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...
    @property
    def is_list(self) -> bool: ...

@final
class Attr:
    name: str
    type: str
    default: Any
    has_default: bool
    allowed: tuple[Any, ...] | None
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...
