from collections.abc import Callable, Sequence
from typing import Any, Self, final

from typing_extensions import disjoint_base

from eagercy._ext.dispatch.schema import Arg, Attr
from eagercy._ext.value.dtype import DType
from eagercy._ext.value.tensor import Tensor

@disjoint_base
class Kernel:
    adds_in_place: bool
    updates_in_place: bool

@final
class OpDef:
    name: str
    inputs: tuple[Arg, ...]
    outputs: tuple[Arg, ...]
    attrs: tuple[Attr, ...]
    stateful: bool
    differentiable: bool
    _rule: Any
    _infer: Callable[..., Any] | None
    _batching: Callable[..., Any] | None
    _builtin: bool
    _effect: str | None
    _kind: str | None
    _runs_ops: bool
    _foreign: bool
    _pure: bool
    def __new__(
        cls,
        name: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        attrs: Sequence[str],
        kernel: Kernel | type[Kernel],
        *,
        infer: Callable[..., Any] | None,
        builtin: bool,
        effect: str | None = None,
        kind: str | None = None,
        runs_ops: bool = False,
    ) -> Self: ...
    def __call__(self, *inputs: Any, **attrs: Any) -> Tensor: ...
    def __deepcopy__(self, memo: dict[int, Any]) -> OpDef: ...
    def _set_rule(self, rule: Any, differentiable: bool = True) -> None: ...
    def _prepare(self, /, **attrs: Any) -> Op: ...

@final
class Op:
    _definition: OpDef
    _attrs: dict[str, Any]
    _kernel: Kernel
    _variable: Any
    _callable: Any
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...
    def __call__(self, *inputs: Any) -> Tensor: ...
    def _group(self, inputs: list[Any]) -> list[Any]: ...
    def _all_attrs(self, inputs: list[Any]) -> dict[str, Any]: ...
    def _output_dtypes(self, inputs: list[Any]) -> list[DType]: ...

def add_definition(definition: OpDef, reserved: bool = False) -> None: ...
def is_reserved(name: str) -> bool: ...
def op_def(name: str) -> OpDef: ...
def list_ops() -> list[str]: ...
def prepare(op_name: str, /, **attrs: Any) -> Op: ...
