"""The time of the op that callbacks are hearing of, and the user's line behind each tape node."""

from cpython.ref cimport PyObject

from eagercy._ext.autodiff.node cimport TapeNode
from eagercy._ext.value.tensor cimport Tensor

from _thread import _local
from time import perf_counter_ns

from eagercy._base.source import user_line

cdef extern from "support.h":
    pass

cdef extern from *:
    """
    static EC_THREAD_LOCAL long long ec_began, ec_ended;
    """
    long long last_began "ec_began"
    long long last_ended "ec_ended"

# By a node's address. Every node with a rule that is made while anyone watches writes its own entry, so none is stale.
cdef dict lines = {}
cdef object this_thread = _local()
watchers = 0


cdef long long now() except? -1:
    return perf_counter_ns()


cdef void note_span(long long began, long long ended) noexcept:
    global last_began, last_ended
    last_began, last_ended = began, ended


def op_span():
    """Return when the op that callbacks are hearing of began and ended, by `time.perf_counter_ns`."""
    return last_began, last_ended


def watch_origins(bint on):
    """Start, or undo one start of, noting where nodes come from."""
    global watchers
    watchers = max(watchers + (1 if on else -1), 0)
    if not watchers:
        lines.clear()
        this_thread.step = None


cdef int note_node(TapeNode* node) except -1:
    lines[<size_t>node] = user_line()
    return 0


cdef int enter_step(TapeNode* node, PyObject* gradient) except -1:
    name = getattr(<object>node.derivative, "name", None)
    incoming = (<Tensor>gradient).id if gradient != NULL and type(<object>gradient) is Tensor else None
    this_thread.step = (name, lines.get(<size_t>node), incoming)
    return 0


cdef int leave_steps(object outer) except -1:
    this_thread.step = outer
    return 0


cpdef object current_step():
    """In a backward pass, return the forward op's name and line and its gradient's id, each of which may be None."""
    return getattr(this_thread, "step", None)
