"""What a tracer needs from the recorders."""

from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS

from eagercy._ext.autodiff.derivative cimport custom_derivative
from eagercy._ext.autodiff.node cimport Recorder
from eagercy._ext.autodiff.tape cimport stand_in
from eagercy._ext.dispatch cimport capture
from eagercy._ext.dispatch.apply cimport record, tracked
from eagercy._ext.dispatch.thread cimport ThreadState, active_state, thread_state
from eagercy._ext.value.tensor cimport Tensor, VariableBase, alias


def is_tracked(value):
    """Return whether an open recorder tracks a tensor or variable. The tapes take this as a read of a variable."""
    cdef ThreadState state = active_state()
    cdef Tensor tensor = stand_in(value, "A value")
    if state is not None and isinstance(value, VariableBase):
        for tape in state.tapes:
            if (<Recorder>tape).state is state:
                (<Recorder>tape).notice(value)
    return tracked(state, <PyObject*>tensor)


def handle_of(value):
    """Return the tensor that recorders know a tensor or variable by."""
    return stand_in(value, "A value")


def fresh(Tensor tensor not None):
    """Return the same value as a new tensor with no history."""
    return alias(tensor)


def link(name, backward, inputs, outputs):
    """Give the recorders `backward(*grads)` for outputs that have no history yet. A tracer does not hear of it."""
    cdef list sources = tensors(inputs), results = tensors(outputs)
    cdef PyObject** args = PySequence_Fast_ITEMS(sources)
    cdef PyObject** outs = PySequence_Fast_ITEMS(results)
    record(thread_state(), None, custom_derivative(name, backward, None, False, args, len(sources), outs, len(results)),
           args, len(sources), outs, len(results))


def note_use(values):
    """Tell the `custom_gradient` body that is running, if any, that these tensors and variables are used."""
    cdef list sources = tensors([value for value in values if not isinstance(value, VariableBase)])
    capture.note_inputs(PySequence_Fast_ITEMS(sources), len(sources))
    for value in values:
        if isinstance(value, VariableBase):
            capture.note_variable(value)


def count_inline_run():
    """Tell dispatch that the handler has seen to the recording of the `py_func` that it is running."""
    cdef ThreadState state = thread_state()
    state.inline_runs += 1


cdef list tensors(values):
    return [stand_in(value, "A value") for value in values]
