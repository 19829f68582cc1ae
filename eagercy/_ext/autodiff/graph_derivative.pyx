"""The tape's side of the ops that hold graphs: branches, loops and calls."""

cimport cython
from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS

from eagercy._ext.autodiff.node cimport SHAPE, VALUE, Derivative, TapeNode, node_saves
from eagercy._ext.autodiff.user_rule cimport codes_of
from eagercy._ext.dispatch.recorder cimport UserRule, record
from eagercy._ext.dispatch.sparse cimport SlicesBase
from eagercy._ext.dispatch.thread cimport thread_state
from eagercy._ext.value.dtype cimport BOOL
from eagercy._ext.value.tensor cimport Tensor, as_list, stand_in


@cython.final
cdef class GraphDerivative(Derivative):
    cdef readonly object name
    cdef object function

    cdef int backward(self, TapeNode* node, PyObject** grads, const char* wanted, PyObject** results) except -1:
        cdef Py_ssize_t i, n = node.inputs
        cdef list sums = [None] * n
        for i in range(n):
            if results[i] != NULL:
                sums[i] = <object>results[i]
                Py_XDECREF(results[i])
                results[i] = NULL
        cdef list gradients = self.function(
            as_list(node_saves(node), node.saves), as_list(grads, len(self.output_codes)),
            [wanted[i] != 0 for i in range(n)], sums
        )
        for i, gradient in enumerate(gradients[:n]):
            if wanted[i] and gradient is not None:
                if not isinstance(gradient, (Tensor, SlicesBase)):
                    raise TypeError(f"{self.name} gave a {type(gradient).__name__} as a gradient")
                Py_INCREF(gradient)
                results[i] = <PyObject*>gradient
        return 0


cdef Derivative graph_derivative(UserRule rule, PyObject** outs, Py_ssize_t m):
    cdef GraphDerivative derivative = GraphDerivative.__new__(GraphDerivative)
    derivative.name, derivative.function = rule.name, rule.backward
    # An output that gets no history is treated as one that can have none.
    derivative.output_codes = bytes([code if flag else BOOL for code, flag in zip(codes_of(outs, m), rule.tracked)])
    derivative.holds_graphs = derivative.collectable = True
    derivative.reserve(len(rule.needs))
    for source, only_shape in rule.needs:
        derivative.add_save(source, SHAPE if only_shape else VALUE)
    return derivative


def record_graph_op(name, backward, needs, inputs, outputs, tracked):
    """Tell the tapes of an op whose derivative is `backward(saved, grads, wanted, sums)`.

    `needs` lists what to save, as `(position among the inputs and outputs, is only the shape)`. Only the outputs that
    are flagged in `tracked` get a history. `grads` has None for each output without a gradient. `sums` has, for some
    inputs, the gradient so far, which the result must include.
    """
    cdef list sources = [stand_in(x, "An input") for x in inputs], given = [stand_in(y, "An output") for y in outputs]
    cdef UserRule rule = UserRule(name, backward)
    rule.needs, rule.tracked = [(int(source), only_shape) for source, only_shape in needs], bytes(tracked)
    if len(rule.tracked) != len(given) or not all([0 <= i < len(sources) + len(given) for i, _ in rule.needs]):
        raise ValueError("The flags and the saves do not fit the operands")
    record(thread_state(), 0, None, rule, PySequence_Fast_ITEMS(sources), len(sources), PySequence_Fast_ITEMS(given),
           len(given))
