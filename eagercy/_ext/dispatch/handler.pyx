"""Handlers: the one way to run ops differently, as tracers and devices do.

A thread's handlers form a stack, and each op is offered to them from the innermost out. Levels say where a handler
stands among the recorders. Those opened at its level or inside it record the op that it takes. Those opened outside
record the ops that it runs in its place.
"""

from cpython.ref cimport PyObject

from eagercy._ext.dispatch.opdef cimport Op
from eagercy._ext.dispatch.stacks cimport joined, with_last, without
from eagercy._ext.dispatch.thread cimport (
    Suspension, ThreadState, active_state, shared_handler, thread_state, withdraw_from,
)
from eagercy._ext.value.storage cimport next_id
from eagercy._ext.value.tensor cimport Tensor


cdef class Handler:
    """Intercepts this thread's ops inside a `with` block. Each method passes on, by returning NotImplemented.

    A handler that `opens_level` gives tensors of its own, which recorders from outside its block must not see. Any
    other shares the level around it. One that `stages` keeps ops for later instead of computing them.

    Entering and leaving are C calls, so Ctrl-C cannot come between them and the change to the stack.
    """

    def __cinit__(self):
        self.entries = ()

    def __init__(self, *, opens_level=False, stages=False):
        self.opens_level, self.own_stages = opens_level, stages
        self.level = next_id() if opens_level else 0

    def __enter__(self):
        cdef ThreadState state = thread_state()
        if not self.opens_level:
            self.level = current_level(state)
        self.stages = self.own_stages or is_staging(state)
        state.handlers = with_last(state.handlers, self)
        state.refresh()
        return self

    def __exit__(self, *exception):
        cdef ThreadState state = thread_state()
        cdef tuple others = without(state.handlers, self)
        if others is state.handlers:
            withdraw_from(state, self)
        else:
            state.handlers = others
            state.refresh()

    cdef bint passes_on(self, Op op, list inputs) except -1:
        return False

    cdef Tensor run_directly(self, ThreadState state, Op op, PyObject** args, Py_ssize_t n):
        return None

    cdef object rewrite(self, Op op, PyObject** args, Py_ssize_t n):
        return NotImplemented

    def execute(self, op, inputs):
        """Return the outputs of an op, as new tensors that nothing else holds.

        It runs with this handler, all inside it and the callbacks set aside, so `dispatch` reaches the next handler.
        """
        return NotImplemented

    def attach_rule(self, rule, inputs, outputs):
        """Hear, in the same way, that a `UserRule` is the history of `outputs`."""
        return NotImplemented

    def rewrite_rule(self, rule, inputs):
        """Return the rule and the inputs that every handler and recorder should hear of instead."""
        return rule, inputs

    def rule_output(self, tensor):
        """Return a tensor with this value to which the handler can attach a rule."""
        return tensor

    def call(self, function, inputs):
        """Return the flat outputs of a concrete function. If all pass on, its ops are dispatched one by one."""
        return NotImplemented

    def place(self, tensor, variable):
        """Return a new constant, or a `variable`'s first value, on the device where it belongs."""
        return NotImplemented

    def first_value(self, tensor):
        """Return the value that a tensor has outside this handler, for a new variable, which outlives the handler."""
        return tensor

    def note_watch(self, value):
        """Hear, if this handler stages, that a recorder watches a tensor or variable."""

    def note_derivative(self, recorder, targets, sources):
        """Hear, if this handler stages, that a recorder is asked for a derivative. A variable counts as its handle."""

    def defer(self, level, function, inputs):
        """If this handler stages, have each later run call `function(*inputs)` for a recorder of an outer `level`."""
        return NotImplemented

    def wait_for_stateful_ops(self):
        """Wait for the stateful ops that this handler has queued."""


cdef class Scope:
    """A context manager that gives a handler one more of its `entries`, as safely as a handler is entered.

    A subclass has `_opening()`, which changes nothing and returns the handler, the entry and the value for `as`; and
    `_closed()`. A handler that is not on the thread's stack becomes its outermost, in place of the shared one.
    """

    def __enter__(self):
        cdef ThreadState state = thread_state()
        cdef Handler handler
        handler, entry, result = self._opening()
        if handler is None:
            raise TypeError("A scope needs a handler")
        cdef tuple scopes = with_last(state.scopes, (self, handler, entry))
        cdef tuple entries = with_last(handler.entries, entry)
        if handler not in state.handlers:
            state.handlers = joined((handler,), without(state.handlers, shared_handler()))
            state.refresh()
        state.scopes, handler.entries = scopes, entries
        return result

    def __exit__(self, *exception):
        cdef ThreadState state = thread_state()
        cdef Handler handler
        for record in reversed(state.scopes):
            scope, handler, entry = <tuple>record
            if scope is self:
                state.scopes, handler.entries = without(state.scopes, record), without(handler.entries, entry)
                return self._closed()
        raise RuntimeError(f"This thread is not in the scope of {self!r}")


cpdef Tensor placed(Tensor tensor, bint variable=False):
    """Return a new constant, or a variable's first value, where the handlers want it."""
    cdef ThreadState state = active_state()
    for handler in reversed(() if state is None else state.handlers):
        result = handler.place(tensor, variable)
        if result is not NotImplemented:
            return <Tensor?>result
    return tensor


cdef Tensor first_value(Tensor tensor):
    for handler in reversed(thread_state().handlers):
        tensor = <Tensor?>handler.first_value(tensor)
    return tensor


cdef bint deferred(unsigned long long level, function, list inputs) except -1:
    """Leave a call on a recorder to later runs, if the recorder is outside the trace in progress."""
    cdef ThreadState state = thread_state()
    if is_staging(state) and level < current_level(state):
        for handler in reversed(state.handlers):
            if level < (<Handler>handler).level and handler.defer(level, function, inputs) is not NotImplemented:
                return True
    return False


cdef int note_watch(value) except -1:
    cdef ThreadState state = thread_state()
    if is_staging(state):
        for handler in state.handlers:
            handler.note_watch(value)
    return 0


def note_derivative(recorder, targets, sources):
    """Tell the innermost handler that stages that a recorder is asked for a derivative."""
    for handler in reversed(thread_state().handlers):
        if (<Handler>handler).own_stages:
            return handler.note_derivative(recorder, targets, sources)


def open_recorders():
    """Return this thread's tapes and accumulators that are open and not paused, also those that are set aside."""
    cdef ThreadState state = thread_state()
    cdef Suspension suspension = state.suspension
    cdef tuple found = state.tapes + state.accumulators
    while suspension is not None:
        found += suspension.tapes + suspension.accumulators
        suspension = suspension.earlier
    return found


def wait_for_stateful_ops():
    """Wait for the stateful ops that this thread has queued, before state is touched other than by an op."""
    for handler in thread_state().handlers:
        handler.wait_for_stateful_ops()


def is_staging_ops():
    """Return whether this thread's ops are being kept for later runs, as in a trace."""
    return is_staging(thread_state())


def active_handlers():
    """Return the handlers that would see an op now, innermost first: those inside the innermost one that stages."""
    cdef list found = []
    for handler in reversed(thread_state().handlers):
        if (<Handler>handler).own_stages:
            break
        found.append(handler)
    return found


def innermost(type cls not None):
    """Return this thread's innermost handler of a class, or None."""
    for handler in reversed(thread_state().handlers):
        if isinstance(handler, cls):
            return handler
    return None
