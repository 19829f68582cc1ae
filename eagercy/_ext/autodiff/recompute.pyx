"""What `recompute_grad` needs to know of the recorders."""

from eagercy._ext.dispatch.capture cimport OPAQUE, Capture, note_variable, open_capture
from eagercy._ext.dispatch.thread cimport ThreadState, active_state
from eagercy._ext.value.tensor cimport VariableBase


def only_tapes_record():
    """Return whether this thread has a tape open, and no accumulator."""
    cdef ThreadState state = active_state()
    return state is not None and len(state.tapes) > 0 and len(state.accumulators) == 0


def run_finding_sources(function):
    """Return `function()`, and each tracked tensor from outside that it used. A variable counts as its stand-in."""
    cdef Capture body = open_capture(OPAQUE, [])
    try:
        result = function()
    finally:
        body.close()
    cdef dict sources = {id(tensor): tensor for tensor in (body.captured or {}).values()}
    for variable in (body.variables or {}).values():
        sources[id((<VariableBase>variable).handle)] = (<VariableBase>variable).handle
        note_variable(<VariableBase>variable)
    return result, list(sources.values())
