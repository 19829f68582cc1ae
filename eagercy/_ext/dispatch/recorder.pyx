"""Telling a thread's tapes and forward accumulators of ops, and asking what they track."""

cimport cython
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS

from eagercy._ext.dispatch.capture cimport note_inputs
from eagercy._ext.dispatch.handler cimport Handler, is_staging
from eagercy._ext.dispatch.opdef cimport Op
from eagercy._ext.dispatch.stacks cimport spliced, with_last
from eagercy._ext.dispatch.thread cimport Suspension, ThreadState, active_state, suspend
from eagercy._ext.value.nest cimport flatten
from eagercy._ext.value.tensor cimport Tensor, VariableBase, as_list, stand_in


@cython.freelist(8)
cdef class UserRule:
    """`backward(*output_grads)` gives one gradient per input, and `forward(tangents, outputs, inputs)` the tangents.

    Without `forward`, that is derived from `backward`. A rule that `covers_body` also stands for the uses that its
    function had already made of its outputs.
    """

    def __init__(self, name, backward, forward=None, bint covers_body=False):
        self.name, self.backward, self.forward, self.covers_body = name, backward, forward, covers_body


cdef class Recorder:
    """The base of tapes and forward accumulators."""

    cdef int record(self, Op op, UserRule rule, PyObject** args, Py_ssize_t n, PyObject** outs, Py_ssize_t m) except -1:
        return 0

    cdef int note_cut(self, Op op, PyObject** args, Py_ssize_t n) except -1:
        return 0

    cdef int notice(self, VariableBase variable) except -1:
        return 0

    cdef bint tracks(self, PyObject* tensor) noexcept:
        return False

    cdef bint watches_variables(self) noexcept:
        return False


cdef int record(ThreadState state, unsigned long long level, Op op, UserRule rule, PyObject** args, Py_ssize_t n,
                PyObject** outs, Py_ssize_t m) except -1:
    """Tell the recorders that were opened at `level` or inside it."""
    cdef list inputs
    if m and (<Tensor>outs[0]).proxy != NULL and any_tracked(state, args, n):
        name = op._definition.name if op is not None else rule.name if rule is not None else None
        inputs = [stand_in(x, "An input") for x in (<object>(<Tensor>outs[0]).proxy).recorded(name, as_list(args, n))]
        args = PySequence_Fast_ITEMS(inputs)
    if state.capturing:
        note_inputs(state, args, n)
    # Tapes go first, and then accumulators from the outside in, since each tangent is made by ops that those record.
    cdef tuple recorders = state.tapes
    for recorder in recorders:
        if (<Recorder>recorder).state is state and (<Recorder>recorder).level >= level:
            (<Recorder>recorder).record(op, rule, args, n, outs, m)
    recorders = state.accumulators
    for recorder in recorders:
        if (<Recorder>recorder).state is state and (<Recorder>recorder).level >= level:
            (<Recorder>recorder).record(op, rule, args, n, outs, m)
    return 0


cdef int note_cut(ThreadState state, Op op, PyObject** args, Py_ssize_t n) except -1:
    cdef tuple tapes = state.tapes
    for tape in tapes:
        if (<Recorder>tape).state is state:
            (<Recorder>tape).note_cut(op, args, n)
    return 0


cdef int offer_variable(ThreadState state, VariableBase variable) except -1:
    cdef tuple tapes = state.tapes
    for tape in tapes:
        if (<Recorder>tape).state is state:
            (<Recorder>tape).notice(variable)
    return 0


cdef inline bint any_tracks(ThreadState state, tuple recorders, PyObject* tensor) noexcept:
    for recorder in recorders:
        if (<Recorder>recorder).state is state and (<Recorder>recorder).tracks(tensor):
            return True
    return False


cdef bint tracked(ThreadState state, PyObject* tensor) noexcept:
    """Whether a recorder that is recording this thread tracks the tensor."""
    if state is None or (<Tensor>tensor).node == NULL:
        return False
    return any_tracks(state, state.tapes, tensor) or any_tracks(state, state.accumulators, tensor)


cdef bint any_tracked(ThreadState state, PyObject** tensors, Py_ssize_t count) noexcept:
    cdef Py_ssize_t i
    for i in range(count):
        if tracked(state, tensors[i]):
            return True
    return False


cdef tuple split_at(tuple recorders, unsigned long long level):
    """The recorders that were opened outside a level, and the others."""
    cdef tuple outer = (), inner = ()
    for recorder in recorders:
        if (<Recorder>recorder).level < level:
            outer = with_last(outer, recorder)
        else:
            inner = with_last(inner, recorder)
    return outer, inner


cdef Suspension step_outside(ThreadState state, Py_ssize_t depth, bint recording):
    """Set aside the handlers from `depth` in, and if `recording` the callbacks and the recorders of their levels."""
    cdef unsigned long long level = (<Handler>state.handlers[depth]).level
    cdef Suspension suspension = suspend(recording, True, recording)
    cdef tuple handlers = suspension.handlers
    suspension.inner = True
    try:
        state.handlers, suspension.handlers = spliced(handlers, depth, (), 0), spliced((), 0, handlers, depth)
        if level and recording:
            state.tapes, suspension.tapes = split_at(suspension.tapes, level)
            state.accumulators, suspension.accumulators = split_at(suspension.accumulators, level)
    except BaseException:
        suspension.end()
        raise
    state.refresh()
    return suspension


def tracked_by_tapes(tensors):
    """Return, for each tensor, whether an open tape tracks it. With no tape open, return None."""
    cdef ThreadState state = active_state()
    cdef list given = [stand_in(x, "A value") for x in tensors]
    if state is None or not len(state.tapes):
        return None
    return tuple([any_tracks(state, state.tapes, <PyObject*>tensor) for tensor in given])


def should_record(tensors):
    """Return whether a tape or accumulator that is recording would record an op on any of these values.

    In a traced function it is always true, since a later call may be recorded.
    """
    cdef ThreadState state = active_state()
    cdef Tensor tensor
    if state is None:
        return False
    if is_staging(state):
        return True
    for value in flatten(tensors):
        if isinstance(value, VariableBase) and (<VariableBase>value).watchable:
            for tape in state.tapes:
                if (<Recorder>tape).state is state and (<Recorder>tape).watches_variables():
                    return True
        if isinstance(value, (Tensor, VariableBase)):
            tensor = stand_in(value, "A value")
            while tensor is not None:
                if tracked(state, <PyObject*>tensor):
                    return True
                tensor = None if tensor.proxy == NULL else (<object>tensor.proxy).wrapped
    return False
