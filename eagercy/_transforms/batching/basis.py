"""A linear function on every unit vector, which gives the rows or the columns of a Jacobian in batches."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

from eagercy._define.batching import move_axis, reshape, sizes, with_batch
from eagercy._ext.batch.level import Batch
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.thread import callbacks, handlers, is_recording
from eagercy._ext.value.tensor import Tensor, host_array, proxy_of, writable_view
from eagercy._ops import sequences
from eagercy._ops.basic import zeros
from eagercy._ops.joining import CONCAT
from eagercy._ops.shaping import TRANSPOSE
from eagercy._transforms.batching.level import run_on_batch
from eagercy.errors import InvalidArgumentError

_CHUNK_ELEMENTS = 1 << 17  # What the largest tensor of a chunk may hold, so that the work stays in the cache.
_TRACED_CHUNKS = 16  # A trace grows with each chunk.


def _unit_vectors(start: int, stop: int, shape: Sequence[int], dtype: Any) -> Tensor:
    """Return the tensors that are 1 at each of these flat positions. One that is out of range gives zeros."""
    positions = sequences.range(start, stop, dtype="int64")
    return reshape(sequences.one_hot(positions, math.prod(shape), dtype=dtype), [stop - start, *shape])


class _Rows:
    """One block's rows. If nothing watches, they go straight into the result, so that memory holds them only once."""

    def __init__(self, count: int, first: Tensor) -> None:
        self.chunks: list[Tensor] = []
        is_plain = not (is_recording() or handlers() or callbacks()) and proxy_of(first) is None
        self.result = zeros([count, *first.shape[1:]], first.dtype) if is_plain and len(first) < count else None

    def add(self, start: int, rows: Tensor) -> None:
        if self.result is None:
            self.chunks.append(rows)
        else:
            writable_view(self.result)[start : start + len(rows)] = host_array(rows)

    def finish(self, shape: Sequence[int], axis: int) -> Tensor:
        chunks = self.chunks if self.result is None else [self.result]
        rows = move_axis(chunks[0] if len(chunks) == 1 else CONCAT(chunks, 0), 0, axis)
        own = sizes(rows)
        return reshape(rows, [*own[:axis], *shape, *own[axis + 1 :]])


def over_basis(
    sweep: Callable[[Tensor], Sequence[Any]], shape: Sequence[int], dtype: Any, axis: int, widest: int | None
) -> list[Any] | None:
    """Return each result of a sweep for every unit seed of a shape, whose axes start at `axis`.

    Return None if the sweeps must run one by one: a rule cannot be batched, or one sweep fills a chunk. Without
    `widest`, the size of a sweep's largest tensor, the first chunk is one row and measures that.
    """
    count, start, step = math.prod(shape), 0, max(_CHUNK_ELEMENTS // widest, 1) if widest else 1
    blocks: list[_Rows | None] = []

    def run(seeds: list[Tensor]) -> list[Any]:
        return [g if g is None else convert_to_tensor(g) for g in sweep(seeds[0])]

    while start < count:
        batch = Batch(min(step, count - start))
        batch.refuses_effects = True
        references = sys.getrefcount(batch)
        seeds = _unit_vectors(start, start + batch.size, shape, dtype)
        try:
            results = run_on_batch(run, [seeds], [True], batch, repeats=False)
        except Exception:
            return None  # If batching is not the cause, a plain sweep raises it again.
        if batch.was_read:
            return None  # A rule caught the error, and went on in a way that it would not have with a value.
        chunks = [None if y is None else with_batch(y, flag, batch.size) for y, flag in results]
        if not handlers() and not is_recording() and sys.getrefcount(batch) > references:
            return None  # A rule has kept a batched tensor in place of an older one. The loop gives it a real one.
        if not start:
            step = _CHUNK_ELEMENTS * batch.size // max(batch.widest, 1)
            if proxy_of(seeds) is not None:
                step = max(step, count // _TRACED_CHUNKS + 1)
            if step < 2 and batch.size < count:
                return None
            blocks = [None if rows is None else _Rows(count, rows) for rows in chunks]
        for block, rows in zip(blocks, chunks, strict=True):
            if block is not None and rows is not None:
                block.add(start, rows)
        start += batch.size
    return [block and block.finish(shape, axis) for block in blocks]


def over_columns(push: Callable[[list[Tensor]], list[Tensor]], inputs: list[Tensor]) -> list[list[Tensor]]:
    """Return the blocks of a Jacobian, by output and then by input. `push` maps tangents to tangents."""
    if any(x.size is None for x in inputs):
        raise InvalidArgumentError("jacfwd needs the shapes of its arguments while tracing; fix them with ensure_shape")
    starts = [0, *itertools.accumulate(x.size for x in inputs)]
    total = starts[-1]
    seeds = [_unit_vectors(-start, total - start, x.shape, x.dtype) for x, start in zip(inputs, starts, strict=False)]
    blocks = []
    for y, flag in run_on_batch(push, seeds, [True] * len(seeds), Batch(total), repeats=False):
        columns = with_batch(y, flag, total)
        columns = TRANSPOSE(columns, [*range(1, columns.ndim), 0])
        shape, spans = sizes(columns)[:-1], zip(inputs, starts, starts[1:], strict=False)
        blocks.append([reshape(columns[..., start:stop], [*shape, *x.shape]) for x, start, stop in spans])
    return blocks
