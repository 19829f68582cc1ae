"""Work across processes: coordination on a Valkey or Redis server."""

from eagercy._distribute.backend import TaskState
from eagercy._distribute.coordinator import Coordinator

__all__ = ["Coordinator", "TaskState"]
