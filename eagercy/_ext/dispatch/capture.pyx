"""The stack of users' callables and rules that a thread is running, and the values from outside that each uses."""

cimport cython
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS

from eagercy._ext.dispatch.handler cimport is_staging
from eagercy._ext.dispatch.stacks cimport without
from eagercy._ext.dispatch.thread cimport ThreadState, thread_state
from eagercy._ext.value.dtype cimport is_inexact
from eagercy._ext.value.storage cimport next_id
from eagercy._ext.value.tensor cimport Tensor, VariableBase, stand_in

cdef enum:
    SCANNED_INPUTS = 8

# The inputs of code that `run_finding_sources` runs. No rule of the user's answers for that code.
cdef list SOUGHT = []


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Capture:
    cdef int close(self) except -1:
        cdef ThreadState state = thread_state()
        state.capture, state.capturing = self.parent, self.parent_capturing
        if self.leak is not None:
            state.callbacks = without(state.callbacks, self.leak)
        state.refresh()
        return 0


cdef Capture open_capture(CaptureKind kind, list inputs):
    """Begin a capture, to `close` later. `inputs` are the code's own tensors, or for inline code the callable."""
    cdef ThreadState state = thread_state()
    cdef Capture capture = Capture.__new__(Capture)
    capture.parent, capture.parent_capturing = <Capture>state.capture, state.capturing
    capture.kind, capture.inputs, capture.start = kind, inputs, next_id()
    state.capture = capture
    state.capturing = kind == OPAQUE or kind == KERNEL or state.capturing and kind != TANGENT
    state.refresh()
    return capture


cdef inline Capture opaque_capture(ThreadState state):
    """The capture whose rule will stand for the op that is running. The thread must be `capturing`."""
    cdef Capture capture = <Capture>state.capture
    while capture.kind != OPAQUE and capture.kind != KERNEL:
        capture = capture.parent
    return capture


cdef inline bint is_input(Capture capture, PyObject* tensor) noexcept:
    """A quick test, which may miss."""
    cdef Py_ssize_t i
    for i in range(min(len(capture.inputs), <Py_ssize_t>SCANNED_INPUTS)):
        if <PyObject*>capture.inputs[i] == tensor:
            return True
    return False


cdef bint has_history(Tensor tensor) except -1:
    while tensor is not None and tensor.node == NULL:
        tensor = None if tensor.proxy == NULL else (<object>tensor.proxy).wrapped
    return tensor is not None


cdef int note_inputs(ThreadState state, PyObject** args, Py_ssize_t n) except -1:
    """Hear that an op on these tensors is being recorded."""
    if not state.capturing:
        return 0
    cdef Capture capture = opaque_capture(state)
    cdef Py_ssize_t i
    for i in range(n):
        # A traced tensor may be tracked on any later call.
        if not has_history(<Tensor>args[i]) and not (is_staging(state) and is_inexact((<Tensor>args[i]).code)):
            continue
        if (<Tensor>args[i]).id < capture.start and not is_input(capture, args[i]):
            if capture.captured is None:
                capture.captured = {}
            capture.captured[<size_t>args[i]] = <object>args[i]
    return 0


cdef int note_variable(ThreadState state, VariableBase variable) except -1:
    """Hear that a variable is being read."""
    cdef Capture capture
    if state.capturing and variable.watchable:
        capture = opaque_capture(state)
        if capture.variables is None:
            capture.variables = {}
        capture.variables[id(variable)] = variable
    return 0


cdef int follow(ThreadState state, Capture capture, object leak) except -1:
    state.callbacks = (leak,) + state.callbacks
    capture.leak = leak
    state.refresh()
    return 0


cdef int note_read(ThreadState state, Tensor tensor) except -1:
    """Hear that a tracked value is being read into Python or NumPy."""
    cdef Capture capture = <Capture>state.capture
    if capture is None or capture.kind == KERNEL:
        return 0
    if capture.leak is None:
        from eagercy._ext.dispatch.leaks import Leak
        follow(state, capture, Leak(next_id(), capture.inputs or (), warns=not has_rule(state)))
    capture.leak.read(tensor)
    return 0


cdef int note_conversion(object value, Tensor tensor) except -1:
    cdef ThreadState state = thread_state()
    cdef Capture capture = <Capture>state.capture
    if capture is not None and capture.leak is not None and capture.leak in state.callbacks:
        capture.leak.convert(value, tensor)
    return 0


def answered_since(bint number):
    """Return a tensor id. For recorders opened before it, the running code answers for an array or a number it reads.

    A rule answers for both. A py_func follows what becomes of a number, and objects only if that matters.
    """
    cdef Capture capture = <Capture>thread_state().capture
    while capture is not None and (capture.inputs is SOUGHT or capture.kind == INLINE and not number):
        capture = capture.parent
    return 0 if capture is None or capture.kind == KERNEL and not number else capture.start


def resume_leak(leak):
    """Carry into the rule that is starting what its op's function had read."""
    cdef ThreadState state = thread_state()
    cdef Capture capture = <Capture>state.capture
    if capture is not None and capture.kind == DERIVATIVE and capture.leak is None:
        follow(state, capture, leak.copy())


def note_use(values):
    """Tell the `custom_gradient` function that is running, if any, that these tensors and variables are used."""
    cdef ThreadState state = thread_state()
    cdef list tensors = []
    for value in values:
        if isinstance(value, VariableBase):
            note_variable(state, value)
        else:
            tensors.append(stand_in(value, "A value"))
    note_inputs(state, PySequence_Fast_ITEMS(tensors), len(tensors))


def run_finding_sources(function):
    """Return `function()`, and each tracked tensor from outside that it used. A variable counts as its handle."""
    cdef Capture capture = open_capture(OPAQUE, SOUGHT)
    try:
        result = function()
    finally:
        capture.close()
    cdef dict sources = dict(capture.captured or {})
    for variable in (capture.variables or {}).values():
        sources[id((<VariableBase>variable).handle)] = (<VariableBase>variable).handle
        note_variable(thread_state(), <VariableBase>variable)
    return result, list(sources.values())
