"""Updates of gradients and tangents in place."""

from cpython.ref cimport PyObject

from eagercy._ext.autodiff.node cimport Derivative, TapeNode
from eagercy._ext.dispatch.apply cimport apply, apply2
from eagercy._ext.dispatch.opdef cimport Kernel, Op, find_definition
from eagercy._ext.dispatch.recorder cimport record
from eagercy._ext.dispatch.thread cimport ThreadState, active_state, is_intercepted
from eagercy._ext.value.storage cimport alias
from eagercy._ext.value.tensor cimport Tensor, owns_data


cdef class AddTerm(Kernel):
    """Adds the result of `term` to a sum. Only recorders hear of its op; dispatch gets `term` and `Add` instead."""

    cdef Op term

    def __cinit__(self, Op term not None):
        self.term, self.updates_in_place = term, True

    cdef bint run_in_place(self, Op op, PyObject** args, Py_ssize_t n) except -1:
        return self.term.kernel.add_to(self.term, args[0], args + 1, n - 1)


cdef bint may_overwrite(PyObject** args, Py_ssize_t n) except -1:
    """Whether a kernel may run without dispatch, and nothing can ask for the old value of its first input."""
    cdef TapeNode* node = <TapeNode*>(<Tensor>args[0]).node
    cdef Py_ssize_t i
    if is_intercepted(active_state()) or not owns_data(<Tensor>args[0]) or (<Tensor>args[0]).weak_references != NULL:
        return False
    for i in range(1, n):
        if (<Tensor>args[i]).proxy != NULL:
            return False
    while node != NULL:
        if (<Derivative>node.derivative).pins:
            return False
        node = node.sibling
    return True


cdef inline bint any_nodes(PyObject** args, Py_ssize_t n) noexcept:
    cdef Py_ssize_t i
    for i in range(n):
        if (<Tensor>args[i]).node != NULL:
            return True
    return False


cdef Tensor record_update(Op op, PyObject** args, Py_ssize_t n):
    """Give the new value of `args[0]` a tensor of its own, and record that as the op's output."""
    cdef Tensor result = alias(<Tensor>args[0])
    cdef PyObject* output = <PyObject*>result
    cdef ThreadState state = active_state()
    if state is not None:
        record(state, 0, op, None, args, n, &output, 1)
    return result


cdef Op sum_op(Op term):
    """The op for `total + term(...)`. It is kept with the prepared ops, since it holds the traced derivatives."""
    key = ("sum", term)
    op = term._definition.prepared.get(key)
    if op is None:
        op = term._definition.prepared[key] = term._definition._rule.sum_op(term)
    return <Op?>op


cdef Tensor add_in_place(Op term, PyObject** args, Py_ssize_t n):
    if not may_overwrite(args, n) or not term.kernel.add_to(term, args[0], args + 1, n - 1):
        return None
    return record_update(sum_op(term), args, n) if any_nodes(args, n) else <Tensor>args[0]


cdef bint overwrote(Op op, PyObject** args, Py_ssize_t n) except -1:
    try:
        return op.kernel.run_in_place(op, args, n)
    except Exception:
        return False  # Dispatch raises it again, with the op's name.


cdef object apply_update(Op op, PyObject** args, Py_ssize_t n, bint given_up):
    if given_up and may_overwrite(args, n) and overwrote(op, args, n):
        return record_update(op, args, n) if any_nodes(args, n) else <Tensor>args[0]
    if type(op.kernel) is not AddTerm:
        return apply(op, args, n)
    term = apply((<AddTerm>op.kernel).term, args + 1, n - 1)
    return apply2(find_definition("Add").default(), <Tensor>args[0], <Tensor>term)
