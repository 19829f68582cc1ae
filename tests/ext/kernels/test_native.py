import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from eagercy._ext.kernels import native
from tests.ext.kernels.table import LEVELS, Task, sample, threads

BEST = LEVELS[native.simd_level()]
posix_only = pytest.mark.skipif(os.name != "posix", reason="the pool needs POSIX threads")


def run(code, **environment):
    inherited = {key: value for key, value in os.environ.items() if key not in ("EAGERCY_SIMD", "OMP_NUM_THREADS")}
    command = [sys.executable, "-W", "ignore", "-c", code]
    root = Path(__file__).parents[3]
    return subprocess.run(command, env=inherited | environment, cwd=root, capture_output=True, text=True, timeout=100)


def count_threads_at_work(count):
    """Run a job whose shares each wait for the others, so that it ends promptly only if `count` threads take part."""
    barrier, seen = threading.Barrier(count), set()

    def share(context, begin, end):
        seen.add(threading.get_ident())
        barrier.wait(30)

    with threads(count):
        BEST.table.parallel_for(count, 1, Task(share), None)
    return len(seen)


def test_the_environment_chooses_the_level_and_the_threads():
    code = "from eagercy._ext.kernels.native import *; print(simd_level(), get_num_threads())"
    assert run(code, EAGERCY_SIMD="baseline", OMP_NUM_THREADS="1,4").stdout.split() == ["baseline", "1"]
    assert "EAGERCY_SIMD is 'mmx', but this machine runs only baseline" in run(code, EAGERCY_SIMD="mmx").stderr


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_defaults_are_the_best_level_and_the_usable_cores():
    code = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);from eagercy._ext.kernels.native import *;"
    )
    result = run(code + "print(simd_level(), get_num_threads())", OMP_NUM_THREADS="many")
    assert result.stdout.split() == [native.simd_levels()[-1], "1"]


@pytest.mark.parametrize(
    ("count", "error"), [(0, ValueError), (257, ValueError), (2**70, ValueError), (2.0, TypeError)]
)
def test_a_bad_thread_count_changes_nothing(count, error):
    before = native.get_num_threads()
    with pytest.raises(error):
        native.set_num_threads(count)
    assert native.get_num_threads() == before


@posix_only
def test_sleeping_workers_wake():
    assert count_threads_at_work(4) == 4
    time.sleep(0.02)
    assert count_threads_at_work(3) == 3


def test_nested_loops_visit_each_item_once():
    visits = np.zeros((7, 100), int)

    def outer(context, first, last):
        def inner(context, begin, end):
            visits[first:last, begin:end] += 1

        BEST.table.parallel_for(100, 9, Task(inner), None)

    with threads(3):
        BEST.table.parallel_for(7, 2, Task(outer), None)
    assert (visits == 1).all()


def test_concurrent_callers_get_their_own_results():
    def total(seed):
        x = sample((1, 600_000, 1), "int64", seed)
        return all(BEST.reduce("sum", x) == x.sum() for _ in range(20))

    with threads(3), ThreadPoolExecutor(4) as pool:
        assert all(pool.map(total, range(4)))


@posix_only
def test_a_forked_child_starts_its_own_workers():
    code = """
import os
from tests.ext.kernels.test_native import count_threads_at_work
count_threads_at_work(3)
if os.fork() == 0:
    os._exit(count_threads_at_work(3))
print(os.waitstatus_to_exitcode(os.wait()[1]), count_threads_at_work(3))
"""
    assert run(code).stdout.split() == ["3", "3"]


def test_long_jobs_give_the_same_bits_on_any_threads():
    """These sizes are shared even when the workers are asleep."""
    x, bias = sample((1101, 1003), "float32"), sample(1003, "float32")

    def results():
        transposed = np.empty(x.shape[::-1], x.dtype)
        BEST.copy(x.T, transposed)
        yield from [transposed, BEST.map("xlogy", x, bias), BEST.map("add", x.reshape(-1, 3), bias[:3])]
        yield from [BEST.cast(x, "complex64"), BEST.rows("softmax", x), BEST.arg_reduce("max", x[None])]
        for shape in [(1, -1, 1), (1, -1, 3), (1, 1101, 1003), (1101, 1003, 1), (3, 59, -1)]:
            yield BEST.reduce("sum", x.reshape(shape))

    with threads(1):
        alone = [result.tobytes() for result in results()]
    for count in (2, 5):
        with threads(count):
            same = [result.tobytes() == expected for result, expected in zip(results(), alone, strict=True)]
        assert all(same)
