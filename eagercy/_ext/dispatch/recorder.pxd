from cpython.ref cimport PyObject

from eagercy._ext.dispatch.opdef cimport Op
from eagercy._ext.dispatch.thread cimport Suspension, ThreadState
from eagercy._ext.value.tensor cimport VariableBase


cdef class UserRule:
    cdef readonly object name
    cdef public object backward
    cdef readonly object forward
    cdef readonly bint covers_body
    # Only for an op that holds graphs: see `record_graph_op`.
    cdef list needs
    cdef bytes tracked


# A tape or a forward accumulator, as dispatch sees it.
cdef class Recorder:
    cdef ThreadState state  # The thread that it is recording, or None.
    cdef unsigned long long level  # That of the innermost handler when it was opened.
    cdef unsigned long long opened  # When the user opened it, as a tensor id. 0 for forward mode's own tapes.
    cdef dict exits  # Where tracked values left for Python or NumPy, or None; see exits.pyx.

    # Hear of an op, or of a rule with `op` None. With neither, the output is a read of the variable whose handle is the
    # input.
    cdef int record(self, Op op, UserRule rule, PyObject** args, Py_ssize_t n, PyObject** outs, Py_ssize_t m) except -1
    # Hear of an op, or with None of a read into Python, that no gradient comes back through.
    cdef int note_cut(self, Op op, PyObject** args, Py_ssize_t n) except -1
    # Hear that a variable is being read.
    cdef int notice(self, VariableBase variable) except -1
    cdef bint tracks(self, PyObject* tensor) noexcept
    cdef bint watches_variables(self) noexcept


cdef int record(ThreadState state, unsigned long long level, Op op, UserRule rule, PyObject** args, Py_ssize_t n,
                PyObject** outs, Py_ssize_t m) except -1
cdef int note_cut(ThreadState state, Op op, PyObject** args, Py_ssize_t n) except -1
cdef int offer_variable(ThreadState state, VariableBase variable) except -1
cdef bint tracked(ThreadState state, PyObject* tensor) noexcept
cdef bint any_tracked(ThreadState state, PyObject** tensors, Py_ssize_t count) noexcept
cdef Suspension step_outside(ThreadState state, Py_ssize_t depth, bint recording)
