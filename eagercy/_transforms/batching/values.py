"""Taking batched tensors apart and putting them together, as a level does while it is set aside."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from eagercy._define.batching import with_batch
from eagercy._ext.batch.level import Batch, Batched, layers_of
from eagercy._ext.value.tensor import Tensor, proxy_of
from eagercy._ops.basic import PACK
from eagercy._ops.gather import GATHER_V2
from eagercy.errors import InvalidArgumentError


def proxy_in(whole: Batch, value: Any) -> Batched | None:
    """Return a value's proxy if it is batched over some of these examples."""
    proxy = proxy_of(value) if type(value) is Tensor else None
    return proxy if isinstance(proxy, Batched) and proxy.batch.whole is whole else None


def batch_in(whole: Batch, tensor: Tensor) -> Batch | None:
    """Return those of these examples that a tensor has values for, even if an inner `vmap` batches it too."""
    proxies = (proxy_in(whole, layer) for layer in layers_of(tensor))
    return next((proxy.batch for proxy in proxies if proxy is not None), None)


def positions_of(batch: Batch) -> Any:
    """Return the numbers of a batch's examples, in rising order."""
    return np.arange(known_size(batch, "a branch")) if batch.positions is None else batch.positions


def known_size(batch: Batch, what: str) -> int:
    """Return the number of examples, for work that is done once for each."""
    if type(batch.size) is not int:
        raise InvalidArgumentError(
            f"Under vmap {what} runs once for each example, so their number must be known while tracing; fix it with "
            "ensure_shape"
        )
    return batch.size


def rows_of(tensor: Tensor, batch: Batch) -> Tensor:
    """Return the values that a tensor has for the examples of a batch, along the first axis."""
    proxy = proxy_in(batch.whole, tensor)
    if proxy is None:
        return with_batch(tensor, False, batch.size)
    if proxy.batch is batch:
        return proxy.wrapped
    held, wanted = positions_of(proxy.batch), positions_of(batch)
    if not np.isin(wanted, held).all():
        raise proxy.escape()
    return GATHER_V2(proxy.wrapped, np.searchsorted(held, wanted), 0)


def check_shapes(shapes: Sequence[Any], what: str) -> None:
    """Raise unless the examples' results have one shape."""
    for shape in shapes:
        if not shape.is_compatible_with(shapes[0]):
            raise InvalidArgumentError(
                f"Under vmap a shape cannot depend on an example's values, but {what} gave shape {shapes[0]} for one "
                f"example and {shape} for another. Keep the shape fixed, with where or a mask, or use a loop."
            )


def stacked(rows: Sequence[Tensor], what: str) -> Tensor:
    """Join the examples' results along a first axis."""
    check_shapes([row.shape for row in rows], what)
    return PACK(list(rows))
