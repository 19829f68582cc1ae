"""Reverse mode for ops on lists, whose rules would otherwise be traced anew for every length."""

cimport cython
from cpython.ref cimport Py_INCREF, PyObject

from eagercy._ext.autodiff.node cimport SHAPE, VALUE, Derivative, TapeNode, node_saves
from eagercy._ext.dispatch.apply cimport apply, apply_list
from eagercy._ext.dispatch.opdef cimport Op, find_definition


cdef class ListDerivative(Derivative):
    """An op names a subclass as its `list_derivative`, and then gets an instance for each run on a long list."""

    cdef int prepare(self, PyObject** args, Py_ssize_t n) except -1:
        return 0


cdef inline void give(PyObject** results, Py_ssize_t index, object gradient) noexcept:
    Py_INCREF(gradient)
    results[index] = <PyObject*>gradient


cdef int give_each(PyObject** results, const char* wanted, list gradients) except -1:
    cdef Py_ssize_t i
    for i in range(len(gradients)):
        if wanted[i]:
            give(results, i, gradients[i])
    return 0


@cython.final
cdef class Summed(ListDerivative):
    """Every input gets the output's gradient."""

    cdef int backward(self, TapeNode* node, PyObject** grads, const char* wanted, PyObject** results) except -1:
        return give_each(results, wanted, [<object>grads[0]] * node.inputs)


@cython.final
cdef class Stacked(ListDerivative):
    """The gradient is unstacked along the op's `axis`."""

    cdef int backward(self, TapeNode* node, PyObject** grads, const char* wanted, PyObject** results) except -1:
        cdef Op unpack = find_definition("Unpack")._prepare(num=node.inputs, axis=self.op._attrs["axis"])
        return give_each(results, wanted, apply(unpack, grads, 1))


@cython.final
cdef class Unstacked(ListDerivative):
    """The gradients are stacked along the op's `axis`."""

    cdef int backward(self, TapeNode* node, PyObject** grads, const char* wanted, PyObject** results) except -1:
        cdef Op pack = find_definition("Pack")._prepare(axis=self.op._attrs["axis"])
        give(results, 0, apply(pack, grads, len(self.output_codes)))
        return 0


@cython.final
cdef class Joined(ListDerivative):
    """The gradient is split like the inputs, along the axis that follows them."""

    cdef int prepare(self, PyObject** args, Py_ssize_t n) except -1:
        cdef Py_ssize_t i
        self.add_save(n - 1, VALUE)
        for i in range(n - 1):
            self.add_save(i, SHAPE)
        return 0

    cdef int backward(self, TapeNode* node, PyObject** grads, const char* wanted, PyObject** results) except -1:
        cdef list operands = [<object>grads[0]] + [<object>node_saves(node)[i] for i in range(node.saves)]
        return give_each(results, wanted, apply_list(find_definition("SplitLike").default(), operands))


@cython.final
cdef class Parted(ListDerivative):
    """The gradients are joined along the input `axis`, for the input `value`. No list input comes before those."""

    cdef Py_ssize_t value

    cdef int prepare(self, PyObject** args, Py_ssize_t n) except -1:
        self.value = self.op._definition.positions["value"]
        self.add_save(self.op._definition.positions["axis"], VALUE)
        return 0

    cdef int backward(self, TapeNode* node, PyObject** grads, const char* wanted, PyObject** results) except -1:
        cdef Py_ssize_t i, m = len(self.output_codes)
        cdef list operands = [<object>grads[i] for i in range(m)] + [<object>node_saves(node)[node.saves - 1]]
        give(results, self.value, apply_list(find_definition("ConcatV2").default(), operands))
        return 0
