"""Per-thread stacks of tapes, forward accumulators, handlers and callbacks.

A handler is an object with `execute(op, inputs)`, which computes an op's outputs in place of its kernel. It runs with
itself, recording and callbacks suspended, so it passes an op on by dispatching it again. By returning
NotImplemented it leaves the stack for good, and the op goes to the next.
"""

cimport cython
from cpython.ref cimport PyObject

from eagercy._ext.dispatch.stacks cimport joined, spliced

cdef extern from "support.h":
    PyObject* PyThreadState_GetDict()

cdef extern from *:
    """
    static EC_THREAD_LOCAL PyObject *ec_thread_state;
    static EC_THREAD_LOCAL Py_ssize_t ec_suspensions, ec_seen_epoch;
    """
    PyObject* current "ec_thread_state"  # Borrowed from the thread's Anchor.
    Py_ssize_t suspensions "ec_suspensions"
    Py_ssize_t seen_epoch "ec_seen_epoch"

active_threads = 0
cdef object shared = None  # The handler that every thread is to have at the bottom of its stack.
cdef Py_ssize_t epoch = 0
cdef list in_force = []  # The suspensions, of any thread, that have set a recorder or a callback aside.


@cython.final
@cython.no_gc_clear
cdef class ThreadState:
    def __cinit__(self):
        self.tapes = self.accumulators = self.handlers = self.callbacks = ()

    def __dealloc__(self):
        global active_threads
        active_threads -= self.active

    cdef void refresh(self) noexcept:
        """Call after replacing any of the tuples."""
        global active_threads
        cdef bint active = len(self.tapes) + len(self.accumulators) + len(self.handlers) + len(self.callbacks) > 0
        active = active or self.tracked_reads is not None
        active_threads += active - self.active
        self.active = active


@cython.final
@cython.no_gc
cdef class Anchor:
    """Lives in the interpreter's dict for a thread, and so dies with the thread."""

    cdef ThreadState state

    def __dealloc__(self):
        global current
        if current == <PyObject*>self.state:
            current = NULL


cdef ThreadState thread_state():
    global current
    cdef Anchor anchor
    if current == NULL:
        anchor = Anchor()
        anchor.state = ThreadState()
        if PyThreadState_GetDict() == NULL:
            raise MemoryError()
        (<dict>PyThreadState_GetDict())["eagercy"] = anchor
        current = <PyObject*>anchor.state
    if shared is not None:
        adopt_shared(<ThreadState>current)
    return <ThreadState>current


cdef int adopt_shared(ThreadState state) except -1:
    # Only its own thread changes a stack, and not while part of it is set aside.
    global seen_epoch
    if seen_epoch != epoch and not suspensions:
        seen_epoch = epoch
        if not any([type(handler) is type(shared) for handler in state.handlers]):
            state.handlers = (shared,) + state.handlers
            state.refresh()
    return 0


cdef tuple without(tuple items, object item):
    """Drop the last occurrence of `item`, wherever it stands: scopes may end in any order."""
    cdef Py_ssize_t i
    for i in reversed(range(len(items))):
        if items[i] is item:
            return spliced(items, i, items, i + 1)
    return items


@cython.final
cdef class Suspension:
    """A context in which this thread's recorders, handlers or callbacks see nothing."""

    def __init__(self, *, recording=False, handling=False, observing=False):
        if self.state is not None:
            raise RuntimeError("This suspension is already in force")
        self.recording, self.handling, self.observing = recording, handling, observing

    def __enter__(self):
        self.begin()

    def __exit__(self, *exception):
        self.end()

    cdef int begin(self) except -1:
        global suspensions
        if self.state is not None:
            raise RuntimeError("This suspension is already in force")
        cdef ThreadState state = thread_state()
        # This alone can fail, so it comes first.
        if self.recording and (state.tapes or state.accumulators) or self.observing and state.callbacks:
            in_force.append(self)
        self.state = state
        suspensions += 1
        if self.recording:
            self.tapes, self.accumulators, state.tapes, state.accumulators = state.tapes, state.accumulators, (), ()
        if self.handling:
            self.handlers, state.handlers = state.handlers, ()
        if self.observing:
            self.callbacks, state.callbacks = state.callbacks, ()
        state.refresh()
        return 0

    cdef void end(self) noexcept:
        # What was opened meanwhile and is still open stays so.
        global suspensions
        cdef ThreadState state = self.state
        cdef Py_ssize_t i
        if state is None:
            return
        self.state = None
        for i in reversed(range(len(in_force))):
            if in_force[i] is self:
                del in_force[i]
                break
        suspensions -= <PyObject*>state == current
        if self.recording:
            state.tapes = joined(self.tapes, state.tapes)
            state.accumulators = joined(self.accumulators, state.accumulators)
        if self.handling:
            state.handlers = joined(self.handlers, state.handlers)
        if self.observing:
            state.callbacks = joined(self.callbacks, state.callbacks)
        state.refresh()


cdef Suspension suspend(bint recording, bint handling, bint observing):
    """Begin a suspension, which the caller must `end`."""
    cdef Suspension suspension = Suspension.__new__(Suspension)
    suspension.recording, suspension.handling, suspension.observing = recording, handling, observing
    suspension.begin()
    return suspension


def withdraw(item, ThreadState state=None):
    """Take a recorder or a callback off a thread for good, even while a suspension has set it aside."""
    cdef Suspension other
    if state is None:
        state = thread_state()
    state.tapes, state.accumulators = without(state.tapes, item), without(state.accumulators, item)
    state.callbacks = without(state.callbacks, item)
    state.refresh()
    for other in list(in_force):
        if other.state is state and other.recording:
            other.tapes, other.accumulators = without(other.tapes, item), without(other.accumulators, item)
        if other.state is state and other.observing:
            other.callbacks = without(other.callbacks, item)


def handlers():
    """Return this thread's handlers, outermost first."""
    return thread_state().handlers


def current_tracer():
    """Return the handler of this thread's innermost `function` trace, which is one with `note_rule`, or None."""
    for handler in reversed(thread_state().handlers):
        if hasattr(handler, "note_rule"):
            return handler
    return None


def push_handler(handler, bint outermost=False):
    """Send this thread's ops to `handler`, or if it is `outermost` those that the others pass on."""
    cdef ThreadState state = thread_state()
    state.handlers = (handler,) + state.handlers if outermost else state.handlers + (handler,)
    state.refresh()


def pop_handler(handler):
    """Undo `push_handler`."""
    cdef ThreadState state = thread_state()
    state.handlers = without(state.handlers, handler)
    state.refresh()


def share_handler(handler):
    """Make `handler` the outermost of every thread that has none of its class, from that thread's next op.

    None ends this, after which the handler must leave each stack by itself.
    """
    global active_threads, epoch, shared
    active_threads += (handler is not None) - (shared is not None)
    epoch += 1
    shared = handler


def is_recording():
    """Return whether a tape or an accumulator is open on this thread."""
    cdef ThreadState state = thread_state()
    return len(state.tapes) + len(state.accumulators) > 0


def placed(tensor, bint variable=False):
    """Return a new constant, or a variable's first value, on the device that the innermost handler wants."""
    cdef ThreadState state = active_state()
    if state is None or not len(state.handlers):
        return tensor
    place = getattr(state.handlers[len(state.handlers) - 1], "place", None)
    return tensor if place is None else place(tensor, variable)


def wait_for_stateful_ops():
    """Wait for the stateful ops that this thread has queued, before state is touched other than by an op."""
    for handler in thread_state().handlers:
        if hasattr(handler, "wait_for_stateful_ops"):
            handler.wait_for_stateful_ops()


def callbacks(bint suspended=False):
    """Return the functions that are called after each of this thread's ops, on request with the `suspended` ones."""
    cdef ThreadState state = thread_state()
    cdef tuple found = state.callbacks
    cdef Suspension other
    if suspended:
        for other in list(in_force):
            if other.state is state and other.observing:
                found += other.callbacks
    return found


def set_callbacks(tuple functions not None):
    """Replace the functions that are called after each of this thread's ops."""
    cdef ThreadState state = thread_state()
    state.callbacks = functions
    state.refresh()
