"""Work out an op's output shapes without running it. Gradient rules and traced functions both need that.

An op's `infer(*inputs, **attrs)` gets an `AbstractTensor` for each input. It returns one result per output, in a list
if there are several: a tuple of sizes with None for an unknown one, None for an unknown rank, or a spec.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from eagercy._base.shape import TensorShape, UnknownRankError
from eagercy._base.typing import DTypeLike
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.value.proxy import Proxy
from eagercy._ext.value.spec import TensorSpec
from eagercy._ext.value.storage import proxy_tensor
from eagercy._ext.value.tensor import Tensor, host_array, known_shape, proxy_of
from eagercy.errors import InvalidArgumentError, OpError, ResourceExhaustedError, _BadIndexError

Sizes = tuple[Any, ...]
_MAX_INTS = 128
_NO_DATA = Proxy()


class AbstractTensor(TensorSpec):
    """What is known of a tensor before its op runs.

    For a small integer tensor, `ints` holds the flat elements, with None for each that is not known. It is None for
    any other tensor, and where even the number of elements is not known.
    """

    __slots__ = ("_like", "ints")

    def __init__(self, shape: Iterable[Any] | None, dtype: DTypeLike, ints: Iterable[Any] | None = None) -> None:
        super().__init__(shape, dtype)
        count = self.shape.num_elements() if self.dtype.is_integer else None
        self._like: Tensor | None = None
        self.ints: Sizes | None = None
        if count is not None and count <= _MAX_INTS:
            self.ints = (None,) * count if ints is None else tuple(ints)

    @property
    def like(self) -> Tensor:
        """A tensor with this dtype and shape, and no value. Asking raises for a shape that no tensor can have."""
        if self._like is None:
            self._like = proxy_tensor(_NO_DATA, self.dtype, self.shape)
        return self._like

    @property
    def rank(self) -> int:
        """The number of dimensions. If that is unknown, asking ends the inference with unknown ranks."""
        return len(self.shape)

    @property
    def only_int(self) -> int | None:
        """The value of an integer tensor with one element, if it is known."""
        return self.ints[0] if self.ints is not None and len(self.ints) == 1 else None

    def sizes(self) -> Sizes:
        """Return `ints`. If there are none, this ends the inference with unknown ranks."""
        if self.ints is None:
            raise UnknownRankError
        return self.ints


class Symbol(Proxy):
    """Stands behind a tensor that has no value yet, because its op is being traced."""

    __slots__ = ("spec",)

    def __init__(self, spec: AbstractTensor) -> None:
        self.spec = spec

    def describe(self) -> str:
        return "<symbolic>"


def abstract_of(tensor: Tensor) -> AbstractTensor:
    """Return what is known of a tensor. This never waits for a pending one."""
    proxy = proxy_of(tensor)
    if isinstance(proxy, Symbol):
        return proxy.spec
    small = proxy is None and tensor.dtype.is_integer and tensor.size <= _MAX_INTS
    return AbstractTensor(known_shape(tensor), tensor.dtype, host_array(tensor).ravel().tolist() if small else None)


def infer_outputs(op: Op, inputs: list[Tensor]) -> list[AbstractTensor]:
    """Return what is known of each flat output of an op."""
    definition, dtypes = op._definition, op._output_dtypes(inputs)
    specs = [abstract_of(tensor) for tensor in inputs]
    results: Any = None
    try:
        if definition._infer is not None:
            results = definition._infer(*op._group(specs), **op._attrs)
    except UnknownRankError:
        pass
    except OpError as error:
        raise type(error)(f"{error} [Op:{definition.name}]") from None
    several = isinstance(results, list) and (len(dtypes) != 1 or any(map(_is_result, results)))
    if not several:
        results = list(results) if type(results) is tuple and any(map(_is_result, results)) else [results] * len(dtypes)
    if len(results) != len(dtypes):
        raise InvalidArgumentError(
            f"infer gave {len(results)} results for {len(dtypes)} outputs [Op:{definition.name}]"
        )
    try:
        outputs = [
            AbstractTensor(result.shape, dtype, getattr(result, "ints", None))
            if isinstance(result, TensorSpec)
            else AbstractTensor(result, dtype)
            for result, dtype in zip(results, dtypes, strict=True)
        ]
        for spec in outputs:
            _ = spec.like
    except OpError as error:
        raise type(error)(f"{error} [Op:{definition.name}]") from None
    except ValueError as error:
        raise InvalidArgumentError(f"{error} [Op:{definition.name}]") from None
    except OverflowError:
        raise ResourceExhaustedError(
            f"Shape {spec.shape} is too large: a tensor must fit in memory [Op:{definition.name}]"
        ) from None
    return outputs


def _is_result(item: object) -> bool:
    return isinstance(item, TensorSpec | tuple | list)


def same_shape(x: AbstractTensor, *_: Any, **__: Any) -> TensorShape:
    """Infer outputs that have the first input's shape."""
    return x.shape


def broadcast(*inputs: AbstractTensor, **_: Any) -> Sizes:
    """Infer an output that has the shape to which the inputs broadcast."""
    return broadcast_shapes(*(x.shape for x in inputs))


def broadcast_shapes(*shapes: Sequence[Any]) -> Sizes:
    """Return the shape to which partly known shapes broadcast."""
    rank = max(map(len, shapes))
    sizes = []
    for column in zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes), strict=True):
        fixed = set(column) - {1, None}
        if len(fixed) > 1:
            raise InvalidArgumentError(f"Incompatible shapes: {' and '.join(map(str, shapes))} do not broadcast")
        sizes.append(fixed.pop() if fixed else None if None in column else 1)
    return tuple(sizes)


def merge_shapes(*shapes: Sequence[Any]) -> Sizes:
    """Return all that is known of one shape that several partly known shapes describe."""
    columns = [set(column) - {None} for column in zip(*shapes, strict=False)]
    if len(set(map(len, shapes))) > 1 or any(len(column) > 1 for column in columns):
        raise InvalidArgumentError(f"The shapes {' and '.join(dict.fromkeys(map(str, shapes)))} must be equal")
    return tuple(column.pop() if column else None for column in columns)


def checked_axis(axis: int, rank: int) -> int:
    """Return the position of an axis that may count from the end."""
    if not -rank <= axis < rank:
        raise _BadIndexError(f"Axis {axis} is out of range for rank {rank}")
    return axis % rank
