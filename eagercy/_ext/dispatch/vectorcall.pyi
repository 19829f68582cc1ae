from typing import Any

from typing_extensions import disjoint_base

@disjoint_base
class FastCallable:
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
