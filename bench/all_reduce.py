"""The µs of `all_reduce` beside bare mpi4py. Run it as `mpiexec -n 2 python -m bench.all_reduce`."""

import time
from collections.abc import Callable

import numpy as np
from mpi4py import MPI

import eagercy as ec

ROUNDS = 15


def seconds_per_call(call: Callable[[], object], calls: int) -> float:
    MPI.COMM_WORLD.Barrier()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    return (time.perf_counter() - start) / calls


def compare(count: int) -> str:
    values = np.full(count, MPI.COMM_WORLD.rank + 1, np.float32)
    tensor, total = ec.constant(values), np.empty_like(values)
    rivals = [lambda: ec.distribute.all_reduce(tensor), lambda: MPI.COMM_WORLD.Allreduce(values, total)]
    calls = max(20, 2000 // (1 + count // 1000))
    ours, bare = np.min([[seconds_per_call(call, calls) for call in rivals] for _ in range(ROUNDS)], axis=0)
    np.testing.assert_array_equal(rivals[0]().numpy(), total)
    return f"| {values.nbytes:,} | {ours * 1e6:.1f} | {bare * 1e6:.1f} | {ours / bare:.2f} |"


if __name__ == "__main__":
    rows = [compare(count) for count in (1, 1 << 10, 1 << 16, 1 << 20)]
    if MPI.COMM_WORLD.rank == 0:
        # The unit is left out, since mpiexec.gforker cuts its output at the first byte that is not ASCII.
        print("| Bytes | eagercy | mpi4py | Ratio |", "| ---: | ---: | ---: | ---: |", *rows, sep="\n")
