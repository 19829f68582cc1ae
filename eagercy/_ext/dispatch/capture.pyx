"""The stack of users' callables and rules that a thread is running."""

cimport cython
from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject

from eagercy._ext.dispatch.thread cimport ThreadState, thread_state, without
from eagercy._ext.value.dtype cimport BOOL, is_inexact
from eagercy._ext.value.tensor cimport Tensor, VariableBase, new_tensor

from eagercy._ext.dispatch.thread import current_tracer
from eagercy._ext.value.convert import observe_conversions

cdef extern from "support.h":
    pass

cdef extern from *:
    """
    static EC_THREAD_LOCAL PyObject *ec_innermost_body;
    """
    PyObject* innermost "ec_innermost_body"  # Owned.

cdef enum:
    SCANNED_INPUTS = 8

cdef Py_ssize_t open_leaks = 0
open_captures = 0


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Capture:
    cdef int close(self) except -1:
        global open_captures, open_leaks
        cdef ThreadState state
        make_innermost(self.parent)
        open_captures -= 1
        if self.leak is not None:
            state = thread_state()
            state.callbacks = without(state.callbacks, self.leak)
            state.refresh()
            open_leaks -= 1
            if not open_leaks:
                observe_conversions(None)
        return 0

    cdef object guard(self, object derivative, object name):
        """What a rule returned, with an error in wait for whoever differentiates a part that came out of NumPy."""
        return derivative if self.leak is None or derivative is None else self.leak.guard(derivative, name)


cdef inline Capture current():
    return None if innermost == NULL else <Capture>innermost


cdef inline void make_innermost(Capture body) noexcept:
    global innermost
    cdef PyObject* old = innermost
    innermost = NULL
    if body is not None:
        Py_INCREF(body)
        innermost = <PyObject*>body
    Py_XDECREF(old)


cdef Capture open_capture(CaptureKind kind, list inputs):
    """Begin a body, to `close` later. `inputs` are an opaque one's tensors, or an inline one's callable."""
    global open_captures
    cdef Capture body = Capture.__new__(Capture)
    body.parent, body.kind, body.inputs = current(), kind, inputs
    if kind == OPAQUE:
        body.start = new_tensor(BOOL, 0, NULL).id
    make_innermost(body)
    open_captures += 1
    return body


cdef inline Capture opaque_body():
    """The body whose rule will stand for the op that is running, if there is one."""
    cdef Capture body = current()
    while body is not None and body.kind != OPAQUE:
        body = None if body.kind == TANGENT else body.parent
    return body


cdef inline bint is_input(Capture body, PyObject* tensor) noexcept:
    """A quick test, which may miss."""
    cdef Py_ssize_t i
    for i in range(min(len(body.inputs), <Py_ssize_t>SCANNED_INPUTS)):
        if <PyObject*>body.inputs[i] == tensor:
            return True
    return False


cdef int note_inputs(PyObject** args, Py_ssize_t n) except -1:
    """Hear that an op on these tensors is being recorded."""
    cdef Capture body = opaque_body()
    cdef Py_ssize_t i
    # A traced tensor may be tracked on any later call.
    cdef bint tracing = body is not None and len(thread_state().handlers) and current_tracer() is not None
    for i in range(0 if body is None else n):
        if (<Tensor>args[i]).node == NULL and not (tracing and is_inexact((<Tensor>args[i]).code)):
            continue
        if (<Tensor>args[i]).id < body.start and not is_input(body, args[i]):
            if body.captured is None:
                body.captured = {}
            body.captured[<size_t>args[i]] = <object>args[i]
    return 0


cdef int note_variable(VariableBase variable) except -1:
    """Hear that a variable is being read."""
    cdef Capture body = opaque_body()
    if body is not None and variable.watchable:
        if body.variables is None:
            body.variables = {}
        body.variables[id(variable)] = variable
    return 0


cdef int follow(Capture body, object leak) except -1:
    global open_leaks
    cdef ThreadState state = thread_state()
    body.leak = leak
    state.callbacks = (leak,) + state.callbacks
    state.refresh()
    open_leaks += 1
    observe_conversions(note_conversion)
    return 0


cdef bint note_read(Tensor tensor) except -1:
    """Hear that a tracked value is being read into Python or NumPy. Return whether a rule answers for that."""
    cdef Capture body = current()
    if body is None:
        return False
    cdef bint answered = body.kind != INLINE or opaque_body() is not None
    if body.leak is None:
        from eagercy._custom.leaks import Leak
        follow(body, Leak(new_tensor(BOOL, 0, NULL).id, body.inputs or (), warns=not answered))
    body.leak.read(tensor)
    return answered


def note_conversion(value, tensor):
    cdef Capture body = current()
    if body is not None and body.leak is not None and body.leak in thread_state().callbacks:
        body.leak.convert(value, tensor)


def resume_leak(leak):
    """Carry into the rule that is starting what its op's body had read."""
    cdef Capture body = current()
    if body is not None and body.kind == DERIVATIVE and body.leak is None:
        follow(body, leak.copy())


def has_history(Tensor tensor not None):
    """Return whether any recorder knows a tensor, even a suspended one."""
    return tensor.node != NULL
