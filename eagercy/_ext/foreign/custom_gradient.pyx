"""The call of a function under `custom_gradient`."""

from cpython.ref cimport PyObject

from eagercy._ext.autodiff.user_rule cimport attach_rule, carrying_leak
from eagercy._ext.dispatch.apply cimport read_variable
from eagercy._ext.dispatch.capture cimport OPAQUE, Capture, note_inputs, open_capture
from eagercy._ext.dispatch.entry cimport FastFunction, shortcut
from eagercy._ext.dispatch.operands cimport to_tensor
from eagercy._ext.dispatch.recorder cimport UserRule
from eagercy._ext.dispatch.recursion cimport enter_recursive_call, leave_recursive_call
from eagercy._ext.dispatch.thread cimport thread_state
from eagercy._ext.dispatch.vectorcall cimport keywords_of, vectorcall
from eagercy._ext.value.convert cimport OPERAND
from eagercy._ext.value.dtype cimport NO_DTYPE, is_inexact
from eagercy._ext.value.storage cimport alias
from eagercy._ext.value.tensor cimport Tensor, VariableBase, as_list

from eagercy._ext.autodiff.tape import creation_order
from eagercy._ext.autodiff.user_rule import with_rule
from eagercy._ext.dispatch.sparse import SlicesBase
from eagercy._ext.foreign.matching import MatchedRule, differentiable_leaves
from eagercy._ext.value.nest import present, refill

cdef list NO_OUTPUTS = []


cdef Tensor own_output(Capture capture, object value, list earlier):
    """A result as a tensor whose history may be replaced. A rule that closes over it must see the very same one."""
    cdef Tensor tensor = to_tensor(value, NO_DTYPE if type(value) is Tensor else plain_code(capture, value), OPERAND)
    cdef PyObject* pointer = <PyObject*>tensor
    if tensor.id < capture.start:
        note_inputs(thread_state(), &pointer, 1)
        return alias(tensor)
    for other in earlier:
        if other is tensor:
            return alias(tensor)
    return tensor


cdef int plain_code(Capture capture, object value) noexcept:
    """A Python float has no dtype of its own, and takes the inputs'."""
    if type(value) is float:
        for tensor in capture.inputs:
            if is_inexact((<Tensor>tensor).code):
                return (<Tensor>tensor).code
    return NO_DTYPE


cdef Tensor source_of(object leaf):
    if isinstance(leaf, VariableBase):
        return read_variable(<VariableBase>leaf)
    return leaf.values if isinstance(leaf, SlicesBase) else leaf


cdef object answer(FastFunction wrapper, PyObject** args, Py_ssize_t n, PyObject* kwnames):
    function, name = wrapper.function, wrapper.name
    cdef list inputs = [<object>args[0]] if n == 1 else as_list(args, n), outputs
    cdef bint plain = kwnames == NULL
    for value in inputs:
        plain = plain and type(value) is Tensor
    if not plain:
        positional = tuple(inputs)
        keywords = keywords_of(args, n, kwnames)
        leaves = differentiable_leaves([*positional, *keywords.values()])
        inputs = [source_of(leaf) for leaf in leaves]

    enter_recursive_call(b" in a custom_gradient function")
    cdef Capture capture = open_capture(OPAQUE, inputs)
    try:
        pair = vectorcall(function, args, n, kwnames)
        result, rule = pair if isinstance(pair, (tuple, list)) and len(pair) == 2 else (None, None)
        if not callable(rule):
            raise TypeError(f"Under custom_gradient, {name} must return its result and a gradient function, not "
                            f"{pair!r:.80}")
        if type(result) is Tensor:
            outputs = [own_output(capture, result, NO_OUTPUTS)]
        else:
            outputs = []
            for value in present(result):
                outputs.append(own_output(capture, value, outputs))
    finally:
        leave_recursive_call()
        capture.close()

    if not plain or capture.variables is not None or capture.captured is not None or capture.leak is not None:
        if plain:
            positional, keywords, leaves = tuple(inputs), {}, inputs
        rule, inputs = match(capture, function, name, rule, positional, keywords, leaves, outputs)
    cdef UserRule user_rule = UserRule.__new__(UserRule)
    user_rule.name, user_rule.backward, user_rule.covers_body = name, rule, True
    if len(thread_state().handlers):
        outputs = with_rule(user_rule, inputs, outputs)
    else:
        attach_rule(user_rule, inputs, outputs)
    if type(result) is Tensor:
        return outputs[0]
    return refill(result, outputs)


cdef tuple match(Capture capture, function, name, rule, tuple positional, dict keywords, list leaves, list outputs):
    """The flat rule and all of its inputs: the arguments, the variables that were read, and what was captured."""
    cdef dict variables = capture.variables or {}, captured = capture.captured or {}
    if capture.leak is not None and any([capture.leak.is_rebuilt(output) for output in outputs]):
        captured.update({id(x): x for x in capture.leak.reads.values() if (<Tensor>x).id < capture.start})
    for value in leaves + capture.inputs + list(variables.values()):
        captured.pop(id((<VariableBase>value).handle if isinstance(value, VariableBase) else value), None)
    for value in leaves:
        variables.pop(id(value), None)
    cdef list read = sorted(variables.values(), key=creation_order)
    rule = MatchedRule(function, name, rule, positional, keywords, read, len(captured))
    if capture.leak is not None:
        rule = carrying_leak(capture.leak, rule, outputs)
    return rule, capture.inputs + [read_variable(variable) for variable in read] + list(captured.values())


CUSTOM_GRADIENT = shortcut(answer, 0)
