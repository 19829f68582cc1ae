"""The call of a function under `custom_gradient`."""

from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS

from eagercy._ext.autodiff.cycles cimport suspect
from eagercy._ext.autodiff.derivative cimport custom_derivative
from eagercy._ext.autodiff.node cimport Derivative, Recorder, TapeNode, consume, node_inputs, node_of, release
from eagercy._ext.autodiff.tape cimport GradientTape, record_derivative
from eagercy._ext.dispatch.apply cimport read_variable
from eagercy._ext.dispatch.capture cimport OPAQUE, Capture, note_inputs, open_capture
from eagercy._ext.dispatch.entry cimport FastFunction, fast_function, positional_count
from eagercy._ext.dispatch.operands cimport to_tensor
from eagercy._ext.dispatch.thread cimport ThreadState, thread_state, without
from eagercy._ext.value.convert cimport OPERAND
from eagercy._ext.value.dtype cimport NO_DTYPE, is_inexact
from eagercy._ext.value.tensor cimport Tensor, VariableBase, alias, up

from types import FunctionType

from eagercy._custom.matching import MatchedRule, differentiable_leaves
from eagercy._ext.autodiff.tape import creation_order
from eagercy._ext.dispatch.sparse import SlicesBase
from eagercy._ext.dispatch.thread import current_tracer
from eagercy._ext.value.nest import present, refill

cdef extern from "Python.h":
    object PyObject_Vectorcall(object callable, PyObject** args, size_t nargsf, PyObject* kwnames)
    int Py_EnterRecursiveCall(const char* where) except *
    void Py_LeaveRecursiveCall()
    PyObject* function_closure "PyFunction_GET_CLOSURE" (object function)
    PyObject* function_defaults "PyFunction_GET_DEFAULTS" (object function)
    PyObject* function_keyword_defaults "PyFunction_GET_KW_DEFAULTS" (object function)
    PyObject* cell_contents "PyCell_GET" (PyObject* cell)

# A tape that never records. On an idle thread it makes dispatch report the variables that a body reads.
cdef GradientTape LISTENER = GradientTape(False, False)
cdef tuple ONLY_LISTENER = (LISTENER,)
cdef list NO_OUTPUTS = []


cdef list attach_rule(object name, object rule, list inputs, list outputs):
    """Make `rule(*output_grads)`, which gives one gradient per input, the history of `outputs`, and return them.

    All are flat tensors, and the outputs are distinct and were made by the body.
    """
    cdef list twins = None
    if len(thread_state().handlers) and current_tracer() is not None:
        current_tracer().note_rule(name, rule, inputs, outputs, True)
    for output in outputs:
        if has_consumers(<Tensor>output):
            twins = [take_history(tensor) for tensor in outputs]
            break
    else:
        for output in outputs:
            up.forget(<PyObject*>output)
    record_derivative(custom_derivative(name, rule, None, False, PySequence_Fast_ITEMS(inputs), len(inputs),
                            PySequence_Fast_ITEMS(outputs), len(outputs)), inputs, outputs)
    if twins is not None:
        for twin, output in zip(twins, outputs):
            hand_over_consumers(twin, output)
    if may_hold_outputs(rule, outputs):
        for output in outputs:
            suspect(<Tensor>output)
    return outputs


cdef bint may_hold_outputs(object rule, list outputs) except -1:
    """False for the commonest rule, a function that closes over nothing but tensors older than every output."""
    if type(rule) is not FunctionType or function_defaults(rule) != NULL or function_keyword_defaults(rule) != NULL:
        return True
    cdef PyObject* closure = function_closure(rule)
    cdef PyObject* value
    cdef Py_ssize_t i
    for i in range(0 if closure == NULL else len(<tuple>closure)):
        value = cell_contents(PySequence_Fast_ITEMS(<tuple>closure)[i])
        if value == NULL or type(<object>value) is not Tensor:
            return True
        for output in outputs:
            if (<Tensor>value).id >= (<Tensor>output).id:
                return True
    return False


def attach(name, rule, inputs, outputs):
    """Do again for the replay of a traced body what the call of its function did."""
    attach_rule(name, rule, [<Tensor?>tensor for tensor in inputs], [<Tensor?>tensor for tensor in outputs])


cdef inline bint has_consumers(Tensor tensor) noexcept:
    cdef TapeNode* node = <TapeNode*>tensor.node
    while node != NULL and not node.consumers:
        node = node.sibling
    return node != NULL


cdef Tensor take_history(Tensor tensor):
    """Move a tensor's nodes to a twin."""
    cdef Tensor twin = alias(tensor)
    cdef TapeNode* node = <TapeNode*>tensor.node
    twin.node, tensor.node = node, NULL
    while node != NULL:
        node.tensor = <PyObject*>twin
        if node.consumers and (<Derivative>node.derivative).pins:
            Py_INCREF(twin)
            Py_XDECREF(<PyObject*>tensor)
        node = node.sibling
    return twin


cdef void hand_over_consumers(Tensor twin, Tensor output) noexcept:
    """What the body computed from an output is differentiated through the rule, as later uses of it are."""
    cdef TapeNode* old = <TapeNode*>twin.node
    cdef TapeNode* new
    cdef TapeNode* later
    cdef unsigned int i
    while old != NULL:
        new = node_of(<PyObject*>output, <Recorder>old.recorder)
        later = old.next if new != NULL else NULL
        while later != NULL:
            for i in range(later.inputs):
                if node_inputs(later)[i] == old:
                    node_inputs(later)[i] = new
                    consume(new)
                    release(old)
            later = later.next
        old = old.sibling


cdef Tensor own_output(Capture body, object value, list earlier):
    """A result as a tensor whose history may be replaced. A rule that closes over it must see the very same one."""
    cdef Tensor tensor = to_tensor(value, NO_DTYPE if type(value) is Tensor else plain_code(body, value), OPERAND)
    cdef PyObject* pointer = <PyObject*>tensor
    if tensor.id < body.start:
        note_inputs(&pointer, 1)
        return alias(tensor)
    for other in earlier:
        if other is tensor:
            return alias(tensor)
    return tensor


cdef int plain_code(Capture body, object value) noexcept:
    """A Python float has no dtype of its own, and takes the inputs'."""
    if type(value) is float:
        for tensor in body.inputs:
            if is_inexact((<Tensor>tensor).code):
                return (<Tensor>tensor).code
    return NO_DTYPE


cdef Tensor source_of(object leaf):
    if isinstance(leaf, VariableBase):
        return read_variable(<VariableBase>leaf)
    return leaf.values if isinstance(leaf, SlicesBase) else leaf


cdef object enter(object wrapper, PyObject** args, size_t nargsf, PyObject* kwnames):
    function, name = (<FastFunction>wrapper).function, (<FastFunction>wrapper).op_name
    cdef Py_ssize_t i, n = positional_count(nargsf)
    cdef list inputs = [<object>args[0]] if n == 1 else [<object>args[i] for i in range(n)], outputs
    cdef bint plain = kwnames == NULL
    for value in inputs:
        plain = plain and type(value) is Tensor
    if not plain:
        positional = tuple(inputs)
        keywords = {} if kwnames == NULL else {key: <object>args[n + i] for i, key in enumerate(<tuple>kwnames)}
        leaves = differentiable_leaves([*positional, *keywords.values()])
        inputs = [source_of(leaf) for leaf in leaves]

    cdef ThreadState state = thread_state()
    cdef bint idle = not state.active
    Py_EnterRecursiveCall(b" in a custom_gradient function")
    cdef Capture body = open_capture(OPAQUE, inputs)
    if idle:
        state.tapes = ONLY_LISTENER
        state.refresh()
    try:
        pair = PyObject_Vectorcall(function, args, n, kwnames)
        result, rule = pair if isinstance(pair, (tuple, list)) and len(pair) == 2 else (None, None)
        if not callable(rule):
            raise TypeError(f"Under custom_gradient, {name} must return its result and a gradient function, not "
                            f"{pair!r:.80}")
        if type(result) is Tensor:
            outputs = [own_output(body, result, NO_OUTPUTS)]
        else:
            outputs = []
            for value in present(result):
                outputs.append(own_output(body, value, outputs))
    finally:
        Py_LeaveRecursiveCall()
        if idle:
            state.tapes = () if state.tapes is ONLY_LISTENER else without(state.tapes, LISTENER)
            state.refresh()
        body.close()

    if not plain or body.variables is not None or body.captured is not None or body.leak is not None:
        if plain:
            positional, keywords, leaves = tuple(inputs), {}, inputs
        rule, inputs = match(body, function, name, rule, positional, keywords, leaves, outputs)
    if not idle:
        outputs = attach_rule(name, rule, inputs, outputs)
    if type(result) is Tensor:
        return outputs[0]
    return refill(result, outputs)


cdef tuple match(Capture body, function, name, rule, tuple positional, dict keywords, list leaves, list outputs):
    """The flat rule and all of its inputs: the arguments, the variables that were read, and what was captured."""
    cdef dict variables = body.variables or {}, captured = body.captured or {}
    if body.leak is not None and any([body.leak.is_rebuilt(output) for output in outputs]):
        captured.update({id(tensor): tensor for tensor in body.leak.reads.values() if (<Tensor>tensor).id < body.start})
    for value in leaves + body.inputs + list(variables.values()):
        captured.pop(id((<VariableBase>value).handle if isinstance(value, VariableBase) else value), None)
    for value in leaves:
        variables.pop(id(value), None)
    cdef list read = sorted(variables.values(), key=creation_order)
    rule = MatchedRule(function, name, rule, positional, keywords, read, len(captured))
    if body.leak is not None:
        rule = body.leak.carry_into(rule, outputs)
    return rule, body.inputs + [read_variable(variable) for variable in read] + list(captured.values())


def fast_custom_gradient(function, str name not None):
    """Return the callable that stands for `function`."""
    cdef FastFunction wrapper = fast_function(function, enter)
    wrapper.op_name = name
    return wrapper
