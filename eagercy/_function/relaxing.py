"""`reduce_retracing`: one trace for calls that differ only in their sizes, if Python code cannot tell."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from eagercy._control.branch import either
from eagercy._control.custom_rule import CustomRule
from eagercy._ext.dispatch.weak import copy_weakness
from eagercy._ext.program.signature import describe_call, fill
from eagercy._ext.value.spec import TensorSpec
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.graph import Graph, compound
from eagercy._graph.inference import AbstractTensor, abstract_of
from eagercy._graph.tracer import current_tracer

Call = tuple[tuple[Any, ...], dict[str, Any]]


class NeedsSizes(BaseException):
    """Ends a trace before its code can see an unknown size. Like Ctrl-C, it passes the user's `except Exception`."""


def family_of(call: Call, tensors: Sequence[Tensor]) -> Any:
    """Return the key that a call shares with those that differ from it only in sizes."""
    specs = [AbstractTensor([None] * x.ndim, x.dtype) for x in tensors]
    return describe_call(*with_specs(call, tensors, specs))[0]


def widened(tensors: Sequence[Tensor], earlier: Sequence[Sequence[TensorSpec]]) -> list[AbstractTensor]:
    """Return specs that fit these tensors, and those of the earlier traces of their family."""
    specs = [AbstractTensor(abstract_of(x).shape, x.dtype) for x in tensors]
    for others in earlier:
        specs = list(map(either, specs, others))
    return specs


def with_specs(call: Call, tensors: Sequence[Tensor], specs: Sequence[AbstractTensor]) -> Call:
    """Return the call with placeholders for its tensors."""
    result: Call = fill(call, [copy_weakness(x, spec.like) for x, spec in zip(tensors, specs, strict=True)])
    return result


def guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function, made to raise `NeedsSizes` when it is traced and asks for what only a run can tell."""

    def call(*args: Any, **kwargs: Any) -> Any:
        tracer, asked = current_tracer(), []
        assert tracer is not None

        def on_unknown(is_shape: bool) -> None:
            if not is_shape or not _is_ours(sys._getframe(2)):
                asked.append(True)
                raise NeedsSizes

        tracer.scope.on_unknown = on_unknown
        try:
            result = function(*args, **kwargs)
        finally:
            tracer.scope.on_unknown = None
        if asked or _has_untraced_rule(tracer.graph):
            raise NeedsSizes
        return result

    return call


def _is_ours(frame: Any) -> bool:
    """Return whether a frame that reads a shape is the package's, which allows for unknown sizes and keeps them."""
    module = frame.f_globals.get("__name__", "")
    return bool(module.startswith("eagercy.")) and frame.f_code is not TensorSpec.from_tensor.__code__


def _has_untraced_rule(graph: Graph) -> bool:
    """Such a rule may have failed for want of a size, or ask for one later."""
    kernels = (compound(node.op) for node in graph.walk())
    return any(isinstance(kernel, CustomRule) and kernel.rule.holds_callable for kernel in kernels)
