"""The user's line behind each tape node, so that a callback can say which forward op a backward one serves."""

from cpython.ref cimport PyObject

from eagercy._ext.autodiff.node cimport TapeNode
from eagercy._ext.dispatch.thread cimport thread_state
from eagercy._ext.value.tensor cimport Tensor

from eagercy._base.source import user_line

# By a node's address. Every node with a rule that is made while anyone watches writes its own entry, so none is stale.
cdef dict lines = {}
watchers = 0


def watch_origins(bint on):
    """Start, or undo one start of, noting where nodes come from."""
    global watchers
    watchers = max(watchers + (1 if on else -1), 0)
    if not watchers:
        lines.clear()
        thread_state().backward_step = None


cdef int note_node(TapeNode* node) except -1:
    lines[<size_t>node] = user_line()
    return 0


cdef int enter_step(TapeNode* node, PyObject* gradient) except -1:
    name = getattr(<object>node.derivative, "name", None)
    incoming = (<Tensor>gradient).id if gradient != NULL and type(<object>gradient) is Tensor else None
    thread_state().backward_step = (name, lines.get(<size_t>node), incoming)
    return 0
