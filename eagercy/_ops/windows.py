"""What convolutions and pools share: their attributes, and the short forms that the public functions take for them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from eagercy._define import batching
from eagercy._define.define import define_op
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.ops.window import Sliding
from eagercy._graph.inference import AbstractTensor, Sizes
from eagercy._ops.basic import given_shape
from eagercy.errors import InvalidArgumentError

# One number for all spatial axes, one for each of them, or one for each axis of the input.
PerAxis: TypeAlias = int | Sequence[int] | None
# "SAME", "VALID", or a [before, after] pair for each spatial axis or for each axis of the input.
Padding: TypeAlias = str | Sequence[Sequence[int]]

# By the number of spatial axes: channels last, then channels first.
FORMATS = {1: ("NWC", "NCW"), 2: ("NHWC", "NCHW"), 3: ("NDHWC", "NCDHW")}


def _batching(spatial: int, computes: str) -> batching.BatchingRule:
    if computes.endswith("filter"):
        return batching.per_example
    return batching.merged_rows(spatial + 2, shared=["filter"], shapes=["input_sizes", "orig_input_shape"])


def define_window_op(
    name: str,
    kernel: type[Sliding],
    spatial: int,
    computes: str,
    *,
    inputs: Sequence[str],
    attrs: Sequence[str],
    infer: Callable[..., Any] | None = None,
    **rule: Any,
) -> OpDef:
    """Define one op of a family. Without `infer`, the result is the output for the first input and filter."""
    bound: Any = type(
        name, (kernel,), {"spatial": spatial, "computes": computes, "depthwise": name.startswith("Depthwise")}
    )
    last, first = FORMATS[spatial]

    def output_shape(x: AbstractTensor, *others: AbstractTensor, **given: Any) -> Any:
        return bound(**given).output_shape(x.shape, () if "ksize" in given else others[0].shape)

    return define_op(
        name,
        inputs=inputs,
        attrs=[
            "strides: list(int)",
            "padding: {'SAME', 'VALID', 'EXPLICIT'}",
            "explicit_paddings: list(int) = []",
            f"data_format: {{'{last}', '{first}'}} = '{last}'",
            *attrs,
        ],
        kernel=bound,
        infer=infer or output_shape,
        batching=_batching(spatial, computes),
        **rule,
    )


def dilations_attr(spatial: int) -> str:
    """Declare the `dilations` attribute."""
    return f"dilations: list(int) = {[1] * (spatial + 2)}"


def sized_input(sizes: AbstractTensor, *others: AbstractTensor, **_: Any) -> Sizes:
    """Infer an input's gradient from its sizes, where a first size of -1 is the batch of the output's gradient."""
    given = sizes.sizes()
    if given[:1] == (-1,):
        batch = others[-1].shape[0] if others[-1].shape.rank else None
        return given_shape(AbstractTensor(sizes.shape, sizes.dtype, (batch, *given[1:])))
    return given_shape(sizes)


def window_attrs(op: OpDef, spatial: int, padding: Padding, data_format: str | None, **per_axis: PerAxis) -> Any:
    """Return an op's attributes, each with an entry for every axis of the input."""
    if data_format is None:
        data_format = FORMATS[spatial][0]
    elif spatial == 1 and data_format in FORMATS[2]:
        data_format = data_format.replace("H", "")
    channels_first = data_format == FORMATS[spatial][1]

    def for_every_axis(name: str, given: Any, rest: Any) -> tuple[Any, ...]:
        values = tuple(given) if hasattr(given, "__len__") and getattr(given, "ndim", 1) != 0 else (given,)
        if len(values) == spatial + 2:
            return values
        if len(values) not in (1, spatial):
            counts = ", ".join(map(str, sorted({1, spatial})))
            raise InvalidArgumentError(
                f"{name} needs {counts} or {spatial + 2} entries, but is {given!r:.80} [Op:{op.name}]"
            )
        values *= spatial // len(values)
        return (rest, rest, *values) if channels_first else (rest, *values, rest)

    attrs: dict[str, Any] = {"padding": padding, "data_format": data_format}
    for name, given in per_axis.items():
        attrs[name] = (1,) * (spatial + 2) if given is None else for_every_axis(name, given, 1)
    if not isinstance(padding, str | bytes):
        try:
            flat = [size for before, after in for_every_axis("padding", padding, (0, 0)) for size in (before, after)]
        except InvalidArgumentError:
            raise
        except (TypeError, ValueError):
            raise InvalidArgumentError(
                f"padding must be 'SAME', 'VALID' or [before, after] pairs, not {padding!r:.80} [Op:{op.name}]"
            ) from None
        attrs.update(padding="EXPLICIT", explicit_paddings=flat)
    return attrs
