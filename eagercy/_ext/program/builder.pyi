from collections.abc import Iterable
from typing import Any

from typing_extensions import disjoint_base

from eagercy._ext.dispatch.handler import Handler
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.value.tensor import Tensor

@disjoint_base
class GraphBuilder(Handler):
    line: str | None
    op_outputs: set[int]
    def _start(
        self, graph: Any, scope: Any, memo: dict[Any, Any], ruled: set[int], value_class: type, node_class: type
    ) -> None: ...
    def index(self, tensor: Tensor) -> int: ...
    def user_line(self) -> str: ...
    def new_value(self, spec: Any, line: str) -> Tensor: ...
    def append(self, op: Op, indices: tuple[int, ...], specs: Iterable[Any]) -> list[Tensor]: ...
