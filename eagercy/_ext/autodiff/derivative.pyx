"""The derivatives of ops: each rule is traced once for each kind of operands, and the result is cached on the op."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.string cimport memset

from eagercy._ext.autodiff.graph_derivative cimport graph_derivative
from eagercy._ext.autodiff.list_derivatives cimport ListDerivative
from eagercy._ext.autodiff.node cimport PASS_DERIVATIVE, SHAPE, VALUE, Blocked, Derivative, TapeNode, node_saves
from eagercy._ext.autodiff.routine cimport Routine
from eagercy._ext.autodiff.user_rule cimport codes_of, custom_derivative
from eagercy._ext.dispatch.opdef cimport RECENT_DERIVATIVES, Op
from eagercy._ext.dispatch.recorder cimport UserRule
from eagercy._ext.value.tensor cimport Tensor, as_list, same_shape, stand_in

from eagercy._base.source import user_line

cdef enum:
    MAX_DERIVATIVES = 256
    PACKED_INPUTS = 4
    TRACED_OPERANDS = 5  # An op with a list derivative is traced only up to this many inputs and outputs.


@cython.final
cdef class TracedDerivative(Derivative):
    """`routine` takes the incoming derivatives and then `saves`, which are `(source, is only the shape)` pairs.

    With `pins`, it takes the op's only output between the two.
    """

    def __cinit__(self, Routine routine not None, list saves not None, bint pins):
        self.routine, self.pins = routine, pins
        self.adds_in_place = not pins and routine.sparse_result() >= 0
        self.updates_in_place = not pins and routine.updates_in_place()
        self.reserve(len(saves))
        for source, only_shape in saves:
            self.add_save(source, SHAPE if only_shape else VALUE)

    cdef int backward(self, TapeNode* node, PyObject** grads, const char* wanted, PyObject** results) except -1:
        cdef PyObject* first[2]
        if self.output_codes is not None:
            return self.routine.run(grads, len(self.output_codes), node_saves(node), wanted, results, False)
        first[0], first[1] = grads[0], node.tensor
        return self.routine.run(first, 1 + self.pins, node_saves(node), wanted, results, False)


cdef inline unsigned int describe(PyObject* tensor, bint is_tracked, bint is_full) noexcept:
    """Twelve bits for all that a traced rule may depend on in one operand."""
    return (<Tensor>tensor).code | ((<Tensor>tensor).rank + 1) << 4 | is_tracked << 10 | is_full << 11


cdef inline bint has_full_shape(PyObject** args, Py_ssize_t n, Py_ssize_t index, PyObject* out) noexcept:
    """Whether an operand of an elementwise op is known not to have been broadcast."""
    cdef Py_ssize_t i
    if same_shape(<Tensor>args[index], <Tensor>out):
        return True
    for i in range(n):
        if i != index and (<Tensor>args[i]).rank != 0:
            return False
    return True


cdef int forget_derivatives(Op op) except -1:
    # Making and dropping objects can run code that uses this op, so neither happens while the fields disagree.
    cdef dict fresh = {}
    rule = op._definition._rule
    cdef bint elementwise = rule is not None and rule.elementwise
    old_rule, old_derivatives = op.traced_rule, op.derivatives
    memset(op.recent_keys, 0, sizeof(op.recent_keys))
    op.traced_rule, op.elementwise, op.derivatives = rule, elementwise, fresh
    del old_rule, old_derivatives
    return 0


cdef Derivative long_list_derivative(Op op, bint forward, PyObject** args, Py_ssize_t n, PyObject** outs, Py_ssize_t m):
    """A derivative for one run of an op on a long list. Forward mode saves nothing, and can simply call the rule."""
    cdef Py_ssize_t i
    rule = op.traced_rule
    if forward:
        backward, tangent = rule.bind(op)
        return custom_derivative(op._definition.name, backward, tangent, True, args, n, outs, m)
    cdef ListDerivative derivative = <ListDerivative?>rule.list_derivative()
    derivative.op, derivative.name = op, op._definition.name
    derivative.reserve(n + m)
    if m != 1:
        derivative.output_codes = codes_of(outs, m)
        for i in range(m):
            derivative.add_save(n + i, SHAPE)
    derivative.prepare(args, n)
    return derivative


cdef Derivative derivative_for(Op op, UserRule user_rule, bint forward, const char* tracked, PyObject** args,
                               Py_ssize_t n, PyObject** outs, Py_ssize_t m):
    """The derivative for what `Recorder.record` hears of. For `forward` mode, the routine maps tangents instead."""
    cdef unsigned long long packed = 0
    cdef unsigned short* words
    cdef Py_ssize_t i, slot = 0
    if op is None:
        if user_rule is not None and user_rule.needs is not None:
            return graph_derivative(user_rule, outs, m)
        return PASS_DERIVATIVE if user_rule is None else custom_derivative(
            user_rule.name, user_rule.backward, user_rule.forward, False, args, n, outs, m
        )
    if op.traced_rule is not op._definition._rule or op.derivatives is None or len(op.derivatives) >= MAX_DERIVATIVES:
        forget_derivatives(op)
    if m == 1 and n <= PACKED_INPUTS:
        packed = 1 | forward << 1 | n << 2 | describe(outs[0], False, False) << 5
        for i in range(n):
            packed |= <unsigned long long>describe(
                args[i], tracked[i], op.elementwise and tracked[i] and has_full_shape(args, n, i, outs[0])
            ) << (15 + 12 * i)
        slot = (packed * 0x9E3779B97F4A7C15ULL >> 40) % RECENT_DERIVATIVES
        if op.recent_keys[slot] == packed:
            return <Derivative>op.recent_derivatives[slot]
        key = packed
    elif n + m > TRACED_OPERANDS and getattr(op.traced_rule, "list_derivative", None) is not None:
        return long_list_derivative(op, forward, args, n, outs, m)
    else:
        text = PyBytes_FromStringAndSize(NULL, 2 * (n + m))
        words = <unsigned short*>PyBytes_AS_STRING(text)
        for i in range(n):
            words[i] = describe(args[i], tracked[i], op.elementwise and has_full_shape(args, n, i, outs[0]))
        for i in range(m):
            words[n + i] = describe(outs[i], False, False)
        key = (forward, n, text)

    rule, derivatives = op.traced_rule, op.derivatives
    if rule is None:
        return Blocked(
            f"No gradient can cross {op._definition.name} at {user_line()}, since it has no gradient rule. Give it "
            "one with custom_gradient or with custom_op and defgrad, write it in eagercy's ops, or cut the path "
            "with stop_gradient.",
            op._definition.name,
        )
    cdef Derivative derivative = derivatives.get(key)
    if derivative is None:
        if not rule.traced:
            backward, tangent = rule.bind(op)
            return custom_derivative(op._definition.name, backward, tangent, True, args, n, outs, m)
        derivative = <TracedDerivative?>rule.trace(
            op, forward, as_list(args, n), as_list(outs, m), [tracked[i] != 0 for i in range(n)],
            [op.elementwise and has_full_shape(args, n, i, outs[0]) for i in range(n)],
        )
        derivative.output_codes = codes_of(outs, m) if m != 1 else None
        (<TracedDerivative>derivative).name = op._definition.name
        derivative = derivatives.setdefault(key, derivative)
    if packed and derivatives is op.derivatives:
        op.recent_keys[slot], op.recent_derivatives[slot] = packed, <PyObject*>derivative
    return derivative


def saved_operands(Op op not None, inputs, outputs, tracked):
    """Return what a tape saves for an op, as `(position among the inputs and outputs, is only the shape)`."""
    cdef list args = [stand_in(x, "An input") for x in inputs], outs = [stand_in(y, "An output") for y in outputs]
    cdef bytes flags = bytes(tracked)
    cdef Py_ssize_t i
    if len(flags) != len(args) or not args or not outs:
        raise ValueError("An op needs inputs and outputs, and a flag for each input")
    cdef Derivative derivative = derivative_for(op, None, False, flags, PySequence_Fast_ITEMS(args), len(args),
                                                PySequence_Fast_ITEMS(outs), len(outs))
    saves = [(derivative.saves[i].source, derivative.saves[i].what == SHAPE) for i in range(derivative.save_count)]
    return saves + [(len(args), False)] if derivative.pins else saves
