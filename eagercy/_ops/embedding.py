"""Looking up rows of a table."""

from __future__ import annotations

from eagercy._base.typing import Operand
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.tensor import Tensor, TensorLike
from eagercy._ops.gather import gather
from eagercy._ops.joining import concat
from eagercy._ops.norms import clip_by_norm


def embedding_lookup(params: Operand, ids: Operand, max_norm: Operand = None, name: str | None = None) -> Tensor:
    """Return the rows `ids` of a table, each scaled down to `max_norm` if it is longer. The gradient is sparse.

    A list of several tables is joined first, which copies them and makes their gradients dense.
    """
    if isinstance(params, list | tuple) and params and isinstance(params[0], TensorLike):
        params = params[0] if len(params) == 1 else concat(params, 0)
    rows = gather(params, ids)
    if max_norm is None:
        return rows
    clipped: Tensor = clip_by_norm(rows, max_norm, axes=list(range(1 - len(convert_to_tensor(params).shape), 0)))
    return clipped
