"""What runs in a library's own process: set up a row's case, then time it when its turn comes."""

import math
import os
import threading
import time
import timeit
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bench import catalog, libraries
from bench.results import Digest, digests
from bench.row import Timed

SAMPLE_SECONDS = 0.005
UNROLL = 10
# A pool of spinning threads that is one core short can run a hundred times slower, which would flatter its rivals.
MOST_QUEUED = 0.4


class Stopwatch:
    """Times an expression in a loop where its names are locals, unrolled if the loop itself would show."""

    def __init__(self, timed: Timed) -> None:
        setup = "\n".join(f"{name} = _names[{name!r}]" for name in timed.names) or "pass"

        def timer(copies: int) -> timeit.Timer:
            return timeit.Timer("\n".join([timed.expression] * copies), setup, globals={"_names": timed.names})

        self._timer, self._copies, self._loops = timer(1), 1, 1
        self._unrolled = timer(UNROLL)

    def best(self, seconds: float) -> float:
        """Take samples for about this long, and return the least time per evaluation."""
        best, end = math.inf, time.perf_counter() + seconds
        while True:
            elapsed = self._timer.timeit(self._loops)
            calls = self._loops * self._copies
            if elapsed < SAMPLE_SECONDS / 2:
                calls = math.ceil(calls * SAMPLE_SECONDS / max(elapsed, SAMPLE_SECONDS / 100))
                if calls > 10 * UNROLL:
                    self._timer, self._copies = self._unrolled, UNROLL
                self._loops = math.ceil(calls / self._copies)
                continue
            best = min(best, elapsed / calls)
            if time.perf_counter() >= end:
                return best


_stopwatches: dict[str, Stopwatch] = {}


def settle() -> None:
    """Wait for thread pools to stop spinning, since they would take cores from the next library."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.005)
        if time.process_time() - before < 0.001:
            return


def prepare(row_name: str, contender: str) -> tuple[list[Digest], float]:
    """Set up a case and run it. Return its result, and the seconds that this first call took."""
    row = catalog.ROWS[row_name]
    library = libraries.load(row.cases[contender].library)
    if row.compiles:
        library.warm_compiler()
    timed = row.prepare(contender, library)
    start = time.perf_counter()
    result = eval(timed.expression, dict(timed.names))
    seconds = time.perf_counter() - start
    _stopwatches[contender] = Stopwatch(timed)
    return digests(timed.view(result)), seconds


def queued_seconds() -> float:
    """Return how long this process's threads have waited for a core, or 0 where the system does not say."""
    nanoseconds = 0
    for stats in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):
            nanoseconds += int(stats.read_text().split()[1])
    return nanoseconds / 1e9


@contextmanager
def threads_apart() -> Iterator[None]:
    """Hold this thread on one core and the process's other threads on the rest, then free them all."""
    cores, me = os.sched_getaffinity(0), threading.get_native_id()

    def confine(mine: set[int], others: set[int]) -> None:
        for task in Path("/proc/self/task").iterdir():
            with suppress(OSError):
                os.sched_setaffinity(int(task.name), mine if int(task.name) == me else others)

    confine({min(cores)}, cores - {min(cores)} or cores)
    try:
        yield
    finally:
        confine(cores, cores)


def watched_best(stopwatch: Stopwatch, seconds: float) -> tuple[float, bool]:
    queued, start = queued_seconds(), time.perf_counter()
    best = stopwatch.best(seconds)
    elapsed = time.perf_counter() - start
    return best, queued_seconds() - queued < MOST_QUEUED * elapsed


def take_turn(contender: str, seconds: float) -> tuple[float, bool]:
    """Return the best seconds per call, and whether the process had the cores that it wanted."""
    stopwatch = _stopwatches[contender]
    best, quiet = watched_best(stopwatch, seconds)
    if not quiet:
        # Even on an idle machine, Linux can leave a pool's threads on one core for seconds. Part them and try again.
        with threads_apart():
            stopwatch.best(0)
        again, quiet = watched_best(stopwatch, seconds)
        best = min(best, again)
    settle()
    return best, quiet


def release() -> None:
    """Free the row's tensors."""
    _stopwatches.clear()
