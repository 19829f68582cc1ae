"""What happens when a tracked value leaves for Python or NumPy, whose arithmetic no recorder can follow.

An implicit conversion to an array warns at once. One to a Python number is often mere logging, so it warns only when a
gradient is taken, and only if it came before the target was computed and was not of the target itself.
"""

cimport cython
from cpython.ref cimport PyObject

from eagercy._ext.dispatch.capture cimport KERNEL, Capture, note_inputs, note_read
from eagercy._ext.dispatch.handler cimport is_staging
from eagercy._ext.dispatch.recorder cimport Recorder, note_cut, tracked
from eagercy._ext.dispatch.thread cimport Suspension, ThreadState, active_state, thread_state
from eagercy._ext.value.operators cimport AS_ARRAY, AS_SCALAR, EXPLICIT, Exit, up
from eagercy._ext.value.storage cimport next_id
from eagercy._ext.value.tensor cimport Tensor, VariableBase, stand_in

import warnings

from eagercy._base.source import is_storing_item, user_place, user_stack_level
from eagercy._ext.dispatch.capture import answered_since
from eagercy.errors import GradientWarning, ScalarWarning

cdef enum:
    MAX_READS = 64  # For one line. The rest count as one, so that a long loop does not fill memory.

cdef str ARRAY_MESSAGE = (
    "A value that a tape is tracking was converted to a NumPy array, and no gradient flows through what is computed "
    "from it. Wrap NumPy code in ec.differentiable, use ops, eagercy's or a custom_op, or call .numpy() if that is "
    "intended."
)
cdef str SCALAR_MESSAGE = (
    "A value that a tape is tracking was converted to a Python number, as float() and the math module do, and the "
    "gradient misses whatever was computed from it. Wrap NumPy code in ec.differentiable, use ops, eagercy's or a "
    "custom_op, or call .item() if that is intended."
)


@cython.final
@cython.internal
cdef class Line:
    """One line of the user's at which tracked values left."""

    cdef str filename
    cdef int number
    cdef dict namespace  # The module's globals, which `warnings` filters by and keeps its registry in.
    cdef dict reads  # When each tensor first left, by its id. Times are tensor ids too.
    cdef bint warned


cdef int leave_tape(object value, Exit how) except -1:
    """Hear that a tensor or variable is being read into Python or NumPy."""
    cdef ThreadState state = active_state()
    if state is None:
        return 0
    cdef Tensor tensor = stand_in(value, "A value")
    cdef PyObject* pointer = <PyObject*>tensor
    if state.capture is not None and (<Capture>state.capture).kind == KERNEL:
        note_inputs(state, &pointer, 1)
    if tracked(state, pointer):
        note_cut(state, None, &pointer, 1)
        note_read(state, tensor)
    if how == EXPLICIT or tensor.node == NULL:
        return 0
    if how == AS_SCALAR and is_storing_item():
        how = AS_ARRAY
    cdef list losing = [recorder for recorder in exposed(state, how) if (<Recorder>recorder).tracks(pointer)]
    if not losing:
        return 0
    place = user_place()
    for recorder in losing:
        note_exit(recorder, tensor, how, place)
    if how == AS_ARRAY:
        warnings.warn(ARRAY_MESSAGE, GradientWarning, user_stack_level())
    return 0


cdef list exposed(ThreadState state, Exit how):
    """The recorders that would lose a gradient to an exit, since nothing else answers for the running code."""
    cdef Capture capture = <Capture>state.capture
    cdef Suspension suspension = state.suspension
    cdef tuple recorders = state.tapes + state.accumulators
    # A trace sets the recorders aside, but they will record its replay, with the number as a constant in it.
    if capture is None and is_staging(state):
        while suspension is not None and suspension.capture is None:
            recorders += suspension.tapes + suspension.accumulators
            suspension = suspension.earlier
    cdef unsigned long long since = 0 if capture is None else answered_since(how == AS_SCALAR)
    return [each for each in recorders if (<Recorder>each).state is state and (<Recorder>each).opened >= since]


def rule_answers_for(value):
    """Return whether a rule answers for this tensor or variable, to every recorder that tracks it."""
    cdef ThreadState state = active_state()
    cdef unsigned long long since = 0 if state is None or state.capture is None else answered_since(False)
    cdef Recorder recorder
    if not since:
        return False
    cdef Tensor tensor = stand_in(value, "A value")
    cdef bint watchable = isinstance(value, VariableBase) and (<VariableBase>value).watchable
    for recorder in state.tapes + state.accumulators:
        # The tape that gets forward mode from a rule is never `opened`, and must see all that the rule does.
        if recorder.state is state and not 0 < recorder.opened < since:
            if recorder.tracks(<PyObject*>tensor) or watchable and recorder.watches_variables():
                return False
    return True


cdef int note_exit(Recorder recorder, Tensor tensor, Exit how, tuple place) except -1:
    filename, number, namespace = place
    if recorder.exits is None:
        recorder.exits = {}
    key = filename, number, <int>how
    cdef Line line = recorder.exits.get(key)
    if line is None:
        line = Line()
        line.filename, line.number, line.namespace, line.reads = filename, number, namespace, {}
        line.warned = how == AS_ARRAY
        recorder.exits[key] = line
    line.reads.setdefault(tensor.id if len(line.reads) < MAX_READS else None, next_id())
    return 0


cdef list lines_before(Recorder recorder, list targets):
    """The lines whose exits may have gone into the targets. Those of the targets themselves are logging."""
    cdef Line line
    cdef list found = []
    cdef set own = {(<Tensor>target).id for target in targets}
    cdef unsigned long long newest = max(own, default=0)
    for line in list((recorder.exits or {}).values()):
        if any([time < newest and key not in own for key, time in line.reads.items()]):
            found.append(line)
    return found


cdef int warn_of_exits(Recorder recorder, list targets) except -1:
    """Warn, once for each line, of the numbers that a gradient of the targets may miss."""
    cdef Line line
    cdef ThreadState state = thread_state()
    for line in lines_before(recorder, targets):
        if not line.warned:
            warnings.warn_explicit(SCALAR_MESSAGE, ScalarWarning, line.filename, line.number,
                                   line.namespace.get("__name__", "<string>"),
                                   line.namespace.setdefault("__warningregistry__", {}))
            line.warned = True
    # Logging a target is no less harmless for the recorders that differentiate its gradient.
    cdef set own = {(<Tensor>target).id for target in targets}
    for outer in state.tapes + state.accumulators:
        if outer is not recorder:
            for line in list(((<Recorder>outer).exits or {}).values()):
                line.reads = {key: time for key, time in line.reads.items() if key not in own}
    return 0


def lost_at(Recorder recorder not None, targets):
    """Return `file:line` for the first implicit exit that may have gone into the targets, or None."""
    if recorder.exits is None:
        return None
    cdef list lines = lines_before(recorder, [stand_in(target, "A target") for target in targets])
    return f"{(<Line>lines[0]).filename}:{(<Line>lines[0]).number}" if lines else None


def all_lost_at(Recorder recorder not None, targets):
    """Return the same, but only if the recorder tracks none of the targets. It then also warns, as a gradient would."""
    if recorder.exits is None:
        return None
    cdef list tensors = [stand_in(target, "A target") for target in targets]
    if any([recorder.tracks(<PyObject*>tensor) for tensor in tensors]):
        return None
    warn_of_exits(recorder, tensors)
    return lost_at(recorder, tensors)


up.leave_tape = leave_tape
