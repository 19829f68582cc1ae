"""Code that runs for only some of a `vmap`'s examples: a branch, the later turns of a loop, or a Python op.

A `Split` divides the examples among regions. What a region's code takes from outside goes through the op `Partition`,
and its results through `Merge`. Each is the other's transpose, so recorders inside the level need nothing more, and no
example's gradient passes through code that it did not run.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from eagercy._define.batching import leading_axis
from eagercy._define.rules import General
from eagercy._ext.batch.level import Batch, BatchHandler, wrap
from eagercy._ext.dispatch.apply import dispatch
from eagercy._ext.dispatch.handler import active_handlers
from eagercy._ext.dispatch.opdef import Kernel, Op, OpDef
from eagercy._ext.dispatch.weak import is_weak
from eagercy._ext.value.storage import next_id
from eagercy._ext.value.tensor import Tensor, handle_of, tensor_id
from eagercy._ops.basic import IDENTITY, NARROW, UNPACK, WIDEN
from eagercy._ops.gather import GATHER_V2
from eagercy._ops.joining import CONCAT
from eagercy._transforms.batching.values import (
    batch_in,
    check_shapes,
    known_size,
    positions_of,
    proxy_in,
    rows_of,
    stacked,
)


def _split_op(name: str, inputs: str, outputs: str, count: str, grad: Any) -> OpDef:
    """These have no kernel and are not registered, since only a level can run them."""
    attrs = ["split: any", f"{count}: int", "T: type"]
    definition = OpDef(name, [inputs], [outputs], attrs, Kernel(), infer=None, builtin=True, kind="split")
    definition._set_rule(General(grad, None, linear=True, traced=False))
    definition._batching = leading_axis("data")
    return definition


PARTITION: Any = _split_op("Partition", "x: T", "parts: num * T", "num", lambda g, out, x, split, num: split.join(g))
MERGE = _split_op("Merge", "parts: N * T", "y: T", "N", lambda g, out, parts, split: split.divide(g))


class Split:
    """Divides the examples that a level is running: by a mask into two regions, or else into one for each example."""

    def __init__(self, level: BatchHandler, what: str, mask: Any = None) -> None:
        self.what = what
        self.outer, self.born = newest_region(), next_id()  # That may be of another level.
        self.batch: Any = level.batch if level.region is None else level.region.batch
        self.batches: list[Any] = [None] * known_size(self.batch, what) if mask is None else []
        for chosen in () if mask is None else (mask, ~mask):
            positions = positions_of(self.batch)[chosen]
            self.batches.append(Batch(len(positions), level.batch, positions))
        self.parts: dict[Any, list[Tensor]] = {}  # Of each tensor from outside, for one set of recorders.

    def divide(self, tensor: Tensor) -> list[Tensor]:
        """Return each region's part of a tensor."""
        parts: list[Tensor] = PARTITION(tensor, split=self, num=len(self.batches))
        return parts

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        """Return the tensor that has each region's part."""
        return MERGE(list(parts), split=self)

    def merge(self, results: Sequence[Sequence[Tensor]]) -> list[Tensor]:
        """Join the regions' lists of results."""
        with _outside_regions():
            return [
                NARROW(self.join(list(map(WIDEN, parts)))) if all(map(is_weak, parts)) else self.join(parts)
                for parts in zip(*results, strict=True)
            ]

    def execute(self, op: Op, inputs: list[Tensor]) -> Any:
        """Run either op, while the level is set aside."""
        if op._definition is PARTITION:
            return self._partition(inputs[0])
        if self.batches[0] is None:
            return wrap(self.batch, stacked([self._example(x, i) for i, x in enumerate(inputs)], self.what))
        check_shapes([x.shape for x in inputs], self.what)
        order = np.argsort(np.concatenate([batch.positions for batch in self.batches]))
        return wrap(self.batch, GATHER_V2(CONCAT(list(map(rows_of, inputs, self.batches)), 0), order, 0))

    def _partition(self, x: Tensor) -> list[Tensor]:
        if self.batches[0] is not None:
            return [wrap(batch, IDENTITY(rows_of(x, batch))) for batch in self.batches]
        if proxy_in(self.batch.whole, x) is None:
            return [IDENTITY(x) for _ in self.batches]
        return list(UNPACK(rows_of(x, self.batch), num=len(self.batches)))

    def _example(self, x: Tensor, index: int) -> Tensor:
        # A rule that ran for one example may have computed a value for others too.
        if proxy_in(self.batch.whole, x) is None:
            return x
        return rows_of(x, Batch(1, self.batch.whole, positions_of(self.batch)[index : index + 1]))[0]


class Region:
    """Some of the examples. Its tensors are batched over those, or if `batch` is None are one example's plain ones."""

    def __init__(self, split: Split, index: int) -> None:
        self.split, self.index, self.batch = split, index, split.batches[index]
        self.spans: list[range] = []  # The ids of the tensors that were made in it.

    def chain(self) -> list[Region]:
        """Return the regions from the outermost to this one."""
        regions = [self]
        while (outer := regions[-1].split.outer) is not None:
            regions.append(outer)
        return regions[::-1]

    def adopt(self, tensor: Tensor) -> None:
        """Count a plain tensor as made in this region."""
        if self.batch is None and not self._owns(tensor):
            self.spans.append(range(tensor_id(tensor), tensor_id(tensor) + 1))

    def _owns(self, tensor: Tensor) -> bool:
        return any(tensor_id(tensor) in span for span in self.spans)

    def is_local(self, level: BatchHandler, tensor: Tensor, is_foreign: bool = False) -> bool:
        """Return whether this region's ops can take a tensor as it is. One that `is_foreign` was not made here."""
        batch = batch_in(level.batch, tensor)
        if batch is not None:
            return self.batch is not None and batch.size <= self.batch.size
        # A shared value needs a part only if a recorder may ask for each example's derivative in it.
        return (self.batch is None and not is_foreign and self._owns(tensor)) or not level.trackers(tensor)[0]

    @contextlib.contextmanager
    def entered(self, level: BatchHandler) -> Iterator[None]:
        """Run a block for this region's examples."""
        start, place = next_id(), len(self.spans)
        self.spans.append(range(start, 2**63 - 1))
        outer, level.region = level.region, self
        try:
            yield
        finally:
            level.region = outer
            self.spans[place] = range(start, next_id())

    def run(self, level: BatchHandler, function: Any) -> list[Tensor]:
        """Return the flat results of a function, as this region's."""
        with self.entered(level):
            return list(map(localize, function()))


def _levels() -> list[BatchHandler]:
    return [handler for handler in active_handlers() if isinstance(handler, BatchHandler)]


def newest_region() -> Region | None:
    """Return the innermost region that the running code is in. Regions of all levels nest by age."""
    regions: list[Region] = [level.region for level in _levels() if level.region is not None]
    return max(regions, key=lambda region: region.split.born, default=None)


@contextlib.contextmanager
def _outside_regions() -> Iterator[None]:
    regions = [(level, level.region) for level in _levels()]
    try:
        for level, _ in regions:
            level.region = None
        yield
    finally:
        for level, region in regions:
            level.region = region


def localize(tensor: Tensor) -> Tensor:
    """Return the tensor that the running code should take in place of one that may come from outside its regions."""
    if all(level.region is None or level.region.is_local(level, tensor) for level in _levels()):
        return tensor
    return _part(tensor, tensor)


def read_in_region(op: Op) -> Tensor:
    """Read a variable, whose value comes from outside however new its tensor is."""
    with _outside_regions():
        value: Tensor = dispatch(op, [])
    return _part(value, handle_of(op._variable))


def _part(tensor: Tensor, name: Tensor) -> Tensor:
    """Take a tensor through each region that it is outside of. All the regions of a split share one `Partition`."""
    levels, newest, is_foreign = {level.batch: level for level in _levels()}, newest_region(), name is not tensor
    assert newest is not None
    key = (tensor_id(name), *next(iter(levels.values())).trackers(tensor)[1])
    with _outside_regions():
        for region in [newest] if key in newest.split.parts else newest.chain():
            split, level = region.split, levels.get(region.split.batch.whole)
            if key not in split.parts:
                if level is None or region.is_local(level, tensor, is_foreign):
                    continue
                is_wide = is_weak(tensor)
                parts = split.divide(WIDEN(tensor) if is_wide else tensor)
                split.parts[key] = list(map(NARROW, parts)) if is_wide else parts
            tensor, is_foreign = split.parts[key][region.index], True
    for level in levels.values():
        if level.region is not None:
            level.region.adopt(tensor)
    return tensor


def run_regions(level: BatchHandler, split: Split, functions: Sequence[Any]) -> list[Tensor]:
    """Run one function in each region, and join their flat results."""
    try:
        results = [Region(split, i).run(level, function) for i, function in enumerate(functions)]
    finally:
        split.parts.clear()  # Their tape nodes hold the split.
    return split.merge(results)
