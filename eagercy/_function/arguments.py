"""Fit the arguments of a call to a trace that is already there."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from eagercy._ext.dispatch.opdef import op_def
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.weak import copy_weakness
from eagercy._ext.program.signature import Parameters, describe_call, fill, fill_specs
from eagercy._ext.value.nest import flatten
from eagercy._ext.value.proxy import Proxy
from eagercy._ext.value.storage import proxy_tensor
from eagercy._ext.value.tensor import Tensor, known_shape
from eagercy.errors import InvalidArgumentError, _BadTypeError

_NO_DATA = Proxy()


def outlined(structure: Any) -> Any:
    """Return the structure with a tensor that has no data for each of its tensors, arrays and specs."""
    tensors = describe_call((structure,), {}, True)[1]
    return fill_specs(structure, [copy_weakness(x, proxy_tensor(_NO_DATA, x.dtype, known_shape(x))) for x in tensors])


class Argument:
    """What a trace knows of one argument. It keeps no tensor's data alive, and no object."""

    def __init__(self, value: Any) -> None:
        value = outlined(value)
        self.key, self.specs, objects = describe_call((value,), {})
        self.outline = None if objects else value

    def conform(self, value: Any, what: str) -> Any:
        """Return the value with tensors wherever the trace has them, or raise if it does not fit."""
        value = _converted(self.outline, value, what)
        tensors = describe_call((value,), {})[1]
        if len(tensors) != len(self.specs) or describe_call((fill(value, self.specs),), {})[0] != self.key:
            raise _BadTypeError(f"The {what} differs from the one that was traced: {value!r:.200}")
        for spec, tensor in zip(self.specs, tensors, strict=True):
            if spec.dtype != tensor.dtype or not spec.shape.is_compatible_with(known_shape(tensor)):
                raise _BadTypeError(
                    f"The {what} must have shape {spec.shape} and dtype {spec.dtype.name}, but has shape "
                    f"{known_shape(tensor)} and dtype {tensor.dtype.name}"
                )
        return value

    def tensors(self, value: Any, what: str, narrow: bool) -> list[Tensor]:
        """Return the tensors of a value that fits. With `narrow`, an op checks the sizes that are not known yet."""
        tensors = describe_call((self.conform(value, what),), {})[1]
        for i, (spec, tensor) in enumerate(zip(self.specs, tensors, strict=True)):
            shape = known_shape(tensor)
            if narrow and not shape.is_fully_defined() and shape != spec.shape and spec.shape.rank is not None:
                tensors[i] = op_def("EnsureShape")(tensor, shape=spec.shape)
        return tensors


def _converted(outline: Any, value: Any, what: str) -> Any:
    if isinstance(outline, Tensor):
        try:
            return value if type(value) is Tensor else convert_to_tensor(value, outline.dtype)
        except InvalidArgumentError as error:
            raise _BadTypeError(f"The {what} does not convert to {outline.dtype.name}: {error}") from None
    if not any(isinstance(leaf, Tensor) for leaf in flatten(outline)):
        return value
    if type(outline) is dict and isinstance(value, Mapping) and outline.keys() == value.keys():
        return {key: _converted(part, value[key], what) for key, part in outline.items()}
    if isinstance(outline, list | tuple) and isinstance(value, list | tuple) and len(outline) == len(value):
        parts = [_converted(part, item, what) for part, item in zip(outline, value, strict=True)]
        return type(outline)(*parts) if hasattr(outline, "_fields") else type(outline)(parts)
    return value


def are_plain(parameters: Parameters, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Return whether a call is the same as one that passes just its tensors, by position."""
    values = outlined(args)
    count = next((i for i, value in enumerate(values) if not isinstance(value, Tensor)), len(values))
    rest = [*zip(parameters.positional[count:], args[count:], strict=False), *kwargs.items()]
    return len(rest) == len(args) - count + len(kwargs) and all(
        isinstance(value, int | float | str | None) and parameters.defaults.get(name, _NO_DATA) is value
        for name, value in rest
    )


def argument_name(parameters: Parameters, label: int | str) -> str:
    """Return how a message names the argument at this position, or with this keyword."""
    if isinstance(label, int) and label >= len(parameters.positional):
        return f"argument at position {label}"
    return f"argument '{parameters.positional[label] if isinstance(label, int) else label}'"
