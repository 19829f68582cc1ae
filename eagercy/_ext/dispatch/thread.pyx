"""All the state of one thread: its stacks of recorders, handlers and callbacks, and ways to set them aside."""

cimport cython
from cpython.ref cimport PyObject

from eagercy._ext.dispatch.stacks cimport joined, without

cdef extern from "support.h":
    PyObject* PyThreadState_GetDict()

cdef extern from *:
    """
    static EC_THREAD_LOCAL PyObject *ec_thread_state;
    """
    PyObject* current "ec_thread_state"  # Borrowed from the thread's Anchor.

active_threads = 0
cdef object shared = None  # The handler that every thread is to have at the bottom of its stack.
cdef Py_ssize_t epoch = 0


@cython.final
@cython.no_gc_clear
cdef class ThreadState:
    def __cinit__(self):
        self.tapes = self.accumulators = self.handlers = self.callbacks = self.scopes = ()

    def __dealloc__(self):
        global active_threads
        active_threads -= self.active

    cdef void refresh(self) noexcept:
        """Call after replacing any of the tuples."""
        global active_threads
        cdef bint active = len(self.tapes) + len(self.accumulators) + len(self.handlers) + len(self.callbacks) > 0
        active = active or self.capturing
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


cdef object shared_handler():
    return shared


cdef int adopt_shared(ThreadState state) except -1:
    # Only its own thread changes a stack, and not while part of it is set aside.
    if state.seen_epoch != epoch and state.suspension is None:
        state.seen_epoch = epoch
        if not any([type(handler) is type(shared) for handler in state.handlers]):
            state.handlers = (shared,) + state.handlers
            state.refresh()
    return 0


@cython.final
@cython.freelist(8)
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
        if self.state is not None:
            raise RuntimeError("This suspension is already in force")
        cdef ThreadState state = thread_state()
        self.state, self.earlier, state.suspension = state, state.suspension, self
        self.tapes = self.accumulators = self.handlers = self.callbacks = ()
        if self.recording:
            self.tapes, self.accumulators, state.tapes, state.accumulators = state.tapes, state.accumulators, (), ()
            self.capture, self.capturing, state.capture, state.capturing = state.capture, state.capturing, None, False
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
        cdef Suspension later = state.suspension
        if later is self:
            state.suspension = self.earlier
        else:
            while later.earlier is not self:
                later = later.earlier
            later.earlier = self.earlier
        self.state = self.earlier = None
        if self.inner:
            state.tapes = joined(state.tapes, self.tapes)
            state.accumulators = joined(state.accumulators, self.accumulators)
            state.handlers = joined(state.handlers, self.handlers)
        else:
            state.tapes = joined(self.tapes, state.tapes)
            state.accumulators = joined(self.accumulators, state.accumulators)
            state.handlers = joined(self.handlers, state.handlers)
        state.callbacks = joined(self.callbacks, state.callbacks)
        if self.recording:
            state.capture, state.capturing = self.capture, self.capturing
        state.refresh()


cdef Suspension suspend(bint recording, bint handling, bint observing):
    """Begin a suspension, which the caller must `end`."""
    cdef Suspension suspension = Suspension.__new__(Suspension)
    suspension.recording, suspension.handling, suspension.observing = recording, handling, observing
    suspension.begin()
    return suspension


cdef int withdraw_from(ThreadState state, object item) except -1:
    """Take a recorder, handler or callback off a thread for good, even while a suspension has set it aside."""
    state.tapes, state.accumulators = without(state.tapes, item), without(state.accumulators, item)
    state.handlers, state.callbacks = without(state.handlers, item), without(state.callbacks, item)
    state.refresh()
    cdef Suspension other = state.suspension
    while other is not None:
        other.tapes, other.accumulators = without(other.tapes, item), without(other.accumulators, item)
        other.handlers, other.callbacks = without(other.handlers, item), without(other.callbacks, item)
        other = other.earlier
    return 0


def withdraw(item):
    """Take a handler or a callback off this thread for good."""
    withdraw_from(thread_state(), item)


def handlers():
    """Return this thread's handlers, outermost first."""
    return thread_state().handlers


def share_handler(handler):
    """Make `handler` the outermost of every thread that has none of its class, from that thread's next op.

    None ends this, after which the handler must leave each stack by itself.
    """
    global active_threads, epoch, shared
    active_threads += (handler is not None) - (shared is not None)
    epoch += 1
    shared = handler


def only_tapes_record():
    """Return whether this thread has a tape open, and no accumulator."""
    cdef ThreadState state = thread_state()
    return len(state.tapes) > 0 and len(state.accumulators) == 0


def accumulators():
    """Return this thread's forward accumulators, outermost first."""
    return thread_state().accumulators


def is_recording():
    """Return whether a tape or an accumulator is open on this thread."""
    cdef ThreadState state = thread_state()
    return len(state.tapes) + len(state.accumulators) > 0


cdef int poll_cancellation() except -1:
    """A kernel that loops for as long as its data says calls this on each turn, so that it can be cancelled."""
    check = thread_state().check_cancelled
    if check is not None:
        check()
    return 0


def run_polling(check, function, *arguments):
    """Return `function(*arguments)`. Loops within it call `check`, which raises to end them."""
    cdef ThreadState state = thread_state()
    outer, state.check_cancelled = state.check_cancelled, check
    try:
        return function(*arguments)
    finally:
        state.check_cancelled = outer


def op_span():
    """Return when the op that callbacks are hearing of began and ended, by `time.perf_counter_ns`."""
    cdef ThreadState state = thread_state()
    return state.op_began, state.op_ended


def current_step():
    """In a backward pass, return the forward op's name and line and its gradient's id, each of which may be None."""
    return thread_state().backward_step


def callbacks(bint suspended=False):
    """Return the functions that are called after each of this thread's ops, on request with the `suspended` ones."""
    cdef ThreadState state = thread_state()
    cdef tuple found = state.callbacks
    cdef Suspension other = state.suspension if suspended else None
    while other is not None:
        found += other.callbacks
        other = other.earlier
    return found


def set_callbacks(tuple functions not None):
    """Replace the functions that are called after each of this thread's ops."""
    cdef ThreadState state = thread_state()
    state.callbacks = functions
    state.refresh()
