"""Work across processes: coordination on a Valkey or Redis server, and collectives on MPI."""

from eagercy._base.world import rank as rank
from eagercy._base.world import size as size
from eagercy._distribute.backend import TaskState as TaskState
from eagercy._distribute.coordinator import Coordinator as Coordinator
from eagercy._exports import publish as _publish
from eagercy._ops.collectives import all_gather as all_gather
from eagercy._ops.collectives import all_reduce as all_reduce
from eagercy._ops.collectives import broadcast as broadcast

_publish(globals())
