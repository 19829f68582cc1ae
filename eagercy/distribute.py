"""Work across processes: coordination on a Valkey or Redis server, and collectives on MPI."""

from eagercy._base.world import rank, size
from eagercy._distribute.backend import TaskState
from eagercy._distribute.coordinator import Coordinator
from eagercy._ops.collectives import all_gather, all_reduce, broadcast

__all__ = ["Coordinator", "TaskState", "all_gather", "all_reduce", "broadcast", "rank", "size"]
