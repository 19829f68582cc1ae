"""This process's place among the ranks that an MPI launcher started."""

import functools
import os
import sys
from typing import Any

from eagercy._base.extras import require

_LAUNCHER_VARIABLES = ("PMI_RANK", "PMI_FD", "PMI_PORT", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK")


@functools.cache
def mpi() -> Any:
    """Return `mpi4py.MPI`, or None for a lone process, which then needs no MPI and starts none."""
    if "mpi4py.MPI" not in sys.modules and not any(name in os.environ for name in _LAUNCHER_VARIABLES):
        return None
    return require("mpi4py.MPI", "mpi")


def rank() -> int:
    """Return this process's rank, from 0."""
    return int(mpi().COMM_WORLD.Get_rank()) if mpi() else 0


def size() -> int:
    """Return the number of ranks. Without a launcher there is one."""
    return int(mpi().COMM_WORLD.Get_size()) if mpi() else 1
