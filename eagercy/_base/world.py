"""This process's place among the ranks that an MPI launcher started."""

import atexit
import functools
import os
import sys
from typing import Any

from eagercy._base.extras import require
from eagercy.errors import FailedPreconditionError

_LAUNCHER_VARIABLES = ("PMI_RANK", "PMI_FD", "PMI_PORT", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK")


@functools.cache
def mpi() -> Any:
    """Return `mpi4py.MPI`, or None for a lone process, which then needs no MPI and starts none."""
    if "mpi4py.MPI" not in sys.modules and not any(name in os.environ for name in _LAUNCHER_VARIABLES):
        return None
    return require("mpi4py.MPI", "mpi")


def check_running() -> None:
    """Raise if MPI cannot be called, since it would end the process."""
    if mpi().Is_finalized():
        raise FailedPreconditionError("MPI has been finalized, so the other ranks cannot be reached")
    if not mpi().Is_initialized():
        raise FailedPreconditionError("MPI has not been initialized; call mpi4py.MPI.Init() first")


def ended_by_exception() -> bool:
    """Return whether the interpreter is exiting because nothing caught an exception."""
    traceback = getattr(sys, "last_traceback", None)
    # A prompt or a test runner sets that too, and goes on.
    return traceback is not None and traceback.tb_frame.f_back is None and not hasattr(sys, "ps1")


def _abort_after_exception() -> None:
    """`MPI_Finalize` would wait for the other ranks, which may be waiting for this one."""
    if ended_by_exception():
        require("mpi4py.run", "mpi").set_abort_status(sys.last_value)


@functools.cache
def place() -> tuple[int, int]:
    """Return this process's rank and the number of ranks."""
    if mpi() is None:
        return 0, 1
    check_running()
    world = mpi().COMM_WORLD
    if world.Get_size() > 1:
        atexit.register(_abort_after_exception)
    return world.Get_rank(), world.Get_size()


def rank() -> int:
    """Return this process's rank, from 0."""
    return place()[0]


def size() -> int:
    """Return the number of ranks. Without a launcher there is one."""
    return place()[1]
