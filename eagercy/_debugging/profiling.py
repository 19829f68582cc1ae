"""Count each op's calls, time and bytes."""

import json
import math
import os
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from eagercy._debugging.callbacks import add_op_callback, remove_op_callback
from eagercy._ext.dispatch.thread import op_span
from eagercy._ext.value.tensor import Tensor, known_shape, proxy_of
from eagercy._graph.inference import Symbol

_MAX_EVENTS = 1_000_000


class OpStats(NamedTuple):
    """One op type's totals. `seconds` leaves out the ops that ran inside it, and `bytes` is the outputs' size."""

    calls: int
    seconds: float
    bytes: int


class Profile:
    """What `profile` returns: a context manager that fills as this thread's ops run in it."""

    def __init__(self, trace_file: str | os.PathLike[str] | None = None) -> None:
        self._trace_file = trace_file
        self._totals: dict[str, list[int]] = {}
        self._events: list[tuple[str, str | None, int, int, int]] = []
        # The start and duration of each op that may yet turn out to be nested in one that is still running.
        self._unclaimed: list[tuple[int, int]] = []
        self._thread: int | None = None
        self._open = False

    def __enter__(self) -> Self:
        if self._open:
            raise RuntimeError("This profile is already running")
        self._open, self._thread = True, threading.get_native_id()
        add_op_callback(self._record_op)
        return self

    def __exit__(self, *exception: object) -> None:
        self._open = False
        self._unclaimed.clear()
        remove_op_callback(self._record_op)
        if self._trace_file is not None:
            self.save_chrome_trace(self._trace_file)

    def _record_op(self, op_type: str, inputs: Any, attrs: Any, outputs: Sequence[Tensor], name: str | None) -> None:
        began, ended = op_span()
        if not began or any(isinstance(proxy_of(x), Symbol) for x in (*inputs, *outputs)):
            return
        nested_time = 0
        while self._unclaimed and self._unclaimed[-1][0] >= began:
            nested_time += self._unclaimed.pop()[1]
        if len(self._unclaimed) >= _MAX_EVENTS:
            del self._unclaimed[: _MAX_EVENTS // 2]
        self._unclaimed.append((began, ended - began))
        nbytes = sum((known_shape(y).num_elements() or 0) * y.dtype.size for y in outputs)
        totals = self._totals.setdefault(op_type, [0, 0, 0])
        calls, self_time, total_bytes = totals
        totals[:] = calls + 1, self_time + ended - began - nested_time, total_bytes + nbytes
        if len(self._events) < _MAX_EVENTS:
            self._events.append((op_type, name, began, ended, nbytes))

    @property
    def stats(self) -> dict[str, OpStats]:
        """The totals by op type, the slowest first."""
        rows = sorted(self._totals.items(), key=lambda row: -row[1][1])
        return {op_type: OpStats(calls, time / 1e9, nbytes) for op_type, (calls, time, nbytes) in rows}

    def table(self) -> str:
        """Return `stats` as text."""
        total = math.fsum(row.seconds for row in self.stats.values()) or 1.0
        rows = [("op", "calls", "time (ms)", "share", "per call (us)", "bytes")]
        for op_type, (calls, seconds, nbytes) in self.stats.items():
            times = f"{seconds * 1e3:.3f}", f"{seconds / total:.1%}", f"{seconds / calls * 1e6:.2f}"
            rows.append((op_type, str(calls), *times, str(nbytes)))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows)

    def __str__(self) -> str:
        return self.table()

    def save_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the first million ops as a JSON file for Perfetto or `chrome://tracing`."""
        origin = min((event[2] for event in self._events), default=0)
        events = [
            {
                "name": op_type,
                "cat": "op",
                "ph": "X",
                "ts": (began - origin) / 1e3,
                "dur": (ended - began) / 1e3,
                "pid": os.getpid(),
                "tid": self._thread,
                "args": {"bytes": nbytes} | ({} if name is None else {"name": str(name)}),
            }
            for op_type, name, began, ended, nbytes in self._events
        ]
        with open(path, "w", encoding="utf-8") as file:
            json.dump({"traceEvents": events, "displayTimeUnit": "ns"}, file)


def profile(trace_file: str | os.PathLike[str] | None = None) -> Profile:
    """Return a context manager that totals the calls, time and bytes of this thread's ops, backward ones included.

    Print it for a table. With `trace_file`, it also writes a Chrome trace when the block ends.

    Its `table()` is that text, and `stats` a dict of `(calls, seconds, bytes)` by op type. `save_chrome_trace(path)`
    writes the first million ops, as `trace_file` does, for Perfetto or `chrome://tracing`.
    """
    return Profile(trace_file)
