"""Per-thread stacks of tapes, forward accumulators, handlers and callbacks.

A handler is an object with `execute(op, inputs)`, which computes an op's outputs in place of its kernel. It runs with
itself, recording and callbacks suspended, so it passes an op on by dispatching it again.
"""

cimport cython
from cpython.ref cimport PyObject

cdef extern from "support.h":
    PyObject* PyThreadState_GetDict()

cdef extern from *:
    """
    static EC_THREAD_LOCAL PyObject *ec_thread_state;
    """
    PyObject* current "ec_thread_state"  # Borrowed from the thread's Anchor.

active_threads = 0


@cython.final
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
    return <ThreadState>current


cdef tuple without(tuple items, object item):
    """Drop the last occurrence of `item`, wherever it stands: scopes may end in any order."""
    cdef Py_ssize_t i
    for i in reversed(range(len(items))):
        if items[i] is item:
            return items[:i] + items[i + 1:]
    return items


@cython.final
cdef class Suspension:
    """A context in which this thread's recorders, handlers or callbacks see nothing."""

    def __init__(self, *, recording=False, handling=False, observing=False):
        self.recording, self.handling, self.observing = recording, handling, observing

    def __enter__(self):
        self.begin()

    def __exit__(self, *exception):
        self.end()

    cdef int begin(self) except -1:
        if self.state is not None:
            raise RuntimeError("This suspension is already in force")
        cdef ThreadState state = thread_state()
        self.state = state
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
        cdef ThreadState state = self.state
        if state is None:
            return
        self.state = None
        if self.recording:
            state.tapes = self.tapes + state.tapes
            state.accumulators = self.accumulators + state.accumulators
        if self.handling:
            state.handlers = self.handlers + state.handlers
        if self.observing:
            state.callbacks = self.callbacks + state.callbacks
        state.refresh()


cdef Suspension suspend(bint recording, bint handling, bint observing):
    """Begin a suspension, which the caller must `end`."""
    cdef Suspension suspension = Suspension.__new__(Suspension)
    suspension.recording, suspension.handling, suspension.observing = recording, handling, observing
    suspension.begin()
    return suspension


def handlers():
    """Return this thread's handlers, outermost first."""
    return thread_state().handlers


def push_handler(handler):
    """Send this thread's ops to `handler`."""
    cdef ThreadState state = thread_state()
    state.handlers += (handler,)
    state.refresh()


def pop_handler(handler):
    """Undo `push_handler`."""
    cdef ThreadState state = thread_state()
    state.handlers = without(state.handlers, handler)
    state.refresh()


def callbacks():
    """Return the functions that are called after each of this thread's ops."""
    return thread_state().callbacks


def set_callbacks(tuple functions not None):
    """Replace the functions that are called after each of this thread's ops."""
    cdef ThreadState state = thread_state()
    state.callbacks = functions
    state.refresh()
