"""Users' gradient rules: attaching one to tensors, calling it, and checking what it returns."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.ref cimport Py_INCREF, PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS

from eagercy._ext.autodiff.cycles cimport watch_for_cycle
from eagercy._ext.autodiff.node cimport (
    SHAPE, VALUE, Blocked, Derivative, NodeOwner, TapeNode, consume, node_inputs, node_of, node_saves, release,
    take_history,
)
from eagercy._ext.dispatch.apply cimport apply1, shape_tensor
from eagercy._ext.dispatch.capture cimport DERIVATIVE, Capture, open_capture
from eagercy._ext.dispatch.handler cimport Handler
from eagercy._ext.dispatch.opdef cimport find_definition
from eagercy._ext.dispatch.operands cimport to_tensor
from eagercy._ext.dispatch.recorder cimport UserRule, offer_variable, record, step_outside
from eagercy._ext.dispatch.sparse cimport SlicesBase, new_slices
from eagercy._ext.dispatch.thread cimport Suspension, ThreadState, active_state
from eagercy._ext.dispatch.vectorcall cimport vectorcall
from eagercy._ext.value.convert cimport OPERAND
from eagercy._ext.value.dtype cimport dtype_name, is_inexact
from eagercy._ext.value.nest cimport flatten
from eagercy._ext.value.operators cimport up
from eagercy._ext.value.tensor cimport UNKNOWN, Tensor, VariableBase, as_list, known_shape_of, stand_in

from types import FunctionType

from eagercy._ext.dispatch.capture import resume_leak
from eagercy._ext.dispatch.handler import active_handlers
from eagercy._ext.dispatch.recorder import should_record
from eagercy.errors import InvalidArgumentError, _BadTypeError

cdef extern from "Python.h":
    PyObject* function_closure "PyFunction_GET_CLOSURE" (object function)
    PyObject* function_defaults "PyFunction_GET_DEFAULTS" (object function)
    PyObject* function_keyword_defaults "PyFunction_GET_KW_DEFAULTS" (object function)
    PyObject* cell_contents "PyCell_GET" (PyObject* cell)


@cython.final
cdef class Deferred:
    """In place of a gradient that costs much: the sweep calls `compute()` only if that gradient is wanted."""

    cdef readonly object compute

    def __cinit__(self, compute):
        self.compute = compute


cpdef attach_rule(UserRule rule, list inputs, list outputs):
    """Make `rule` the only history of `outputs`, which are distinct tensors. `inputs` are tensors or variables.

    Like an op, the rule goes down the stack of handlers, and the recorders inside the one that takes it record it.
    """
    cdef ThreadState state = active_state()
    cdef list sources = inputs, twins = None
    cdef bint inexact = False, used = False
    if rule is None or inputs is None or outputs is None:
        raise TypeError("attach_rule takes a rule and two lists")
    if state is None:
        return
    if len(state.handlers):
        for handler in active_handlers():
            rule, inputs = handler.rewrite_rule(rule, inputs)
        sources = inputs
    for value in inputs:
        if type(value) is not Tensor:
            sources = [offered(state, each) for each in inputs]
            break
    for output in outputs:
        if type(output) is not Tensor:
            raise _BadTypeError(f"An output must be a tensor, not a {type(output).__name__} [Op:{rule.name}]")
        inexact |= is_inexact((<Tensor>output).code)
    for output in outputs:
        used |= has_history_in_use(<Tensor>output)
    if used:
        twins = [take_history(output) for output in outputs]
    else:
        for output in outputs:
            up.forget(<PyObject*>output)
    cdef unsigned long long level = offer_rule(state, rule, inputs, outputs) if len(state.handlers) else 0
    if not inexact:
        return
    record(state, level, None, rule, PySequence_Fast_ITEMS(sources), len(sources), PySequence_Fast_ITEMS(outputs),
           len(outputs))
    if used and rule.covers_body:
        for twin, output in zip(twins, outputs):
            hand_over_consumers(twin, output)
    if may_hold_outputs(rule.backward, outputs):
        for output in outputs:
            watch_for_cycle(<Tensor>output)


def rule_outputs(list outputs not None):
    """Return tensors with these values to which every handler can attach a rule: the same list, if it will do."""
    cdef list results = outputs
    for handler in active_handlers():
        results = [handler.rule_output(output) for output in results]
    return outputs if all([new is old for new, old in zip(results, outputs)]) else results


def with_rule(UserRule rule not None, list inputs not None, list outputs not None):
    """Attach a rule, and return the tensors to use as its outputs. The rule may close over the given ones."""
    results = rule_outputs(outputs)
    attach_rule(rule, inputs, outputs)
    if results is not outputs:
        attach_rule(rule, inputs, results)
    return results


cdef Tensor offered(ThreadState state, object value):
    cdef Tensor tensor = stand_in(value, "An input")
    if tensor is not value:
        offer_variable(state, <VariableBase>value)
    return tensor


cdef unsigned long long offer_rule(ThreadState state, UserRule rule, list inputs, list outputs) except? 1:
    """Return the level of the first handler that takes the rule, or 0."""
    cdef Py_ssize_t depth = len(state.handlers)
    cdef Suspension suspension
    cdef Handler handler
    while depth:
        depth -= 1
        handler = <Handler>state.handlers[depth]
        suspension = step_outside(state, depth, True)
        try:
            if handler.attach_rule(rule, list(inputs), list(outputs)) is not NotImplemented:
                return handler.level
        finally:
            suspension.end()
        depth = min(depth, len(state.handlers))
    return 0


cdef inline bint has_history_in_use(Tensor tensor) noexcept:
    """Whether one of its nodes has consumers, or is on a closed tape."""
    cdef TapeNode* node = <TapeNode*>tensor.node
    while node != NULL and not node.consumers and (<NodeOwner>node.recorder).state is not None:
        node = node.sibling
    return node != NULL


cdef void hand_over_consumers(Tensor twin, Tensor output) noexcept:
    """What the body computed from an output is differentiated through the rule, as later uses of it are."""
    cdef TapeNode* old = <TapeNode*>twin.node
    cdef TapeNode* new
    cdef TapeNode* later
    cdef unsigned int i
    while old != NULL:
        new = node_of(<PyObject*>output, <NodeOwner>old.recorder)
        later = old.next if new != NULL else NULL
        while later != NULL:
            for i in range(later.inputs):
                if node_inputs(later)[i] == old:
                    node_inputs(later)[i] = new
                    (<NodeOwner>old.recorder).reordered = True
                    consume(new)
                    release(old)
            later = later.next
        old = old.sibling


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


def record_operation(name, outputs, inputs, backward):
    """Tell the tapes that `outputs` were computed from `inputs`, in place of whatever they knew of `outputs`.

    `backward(*output_grads)` returns one gradient, or None, per input.
    """
    cdef list results = flatten(outputs), sources = flatten(inputs)
    if not callable(backward):
        raise TypeError(f"backward must be callable, not {backward!r}")
    cdef set seen = {id(stand_in(value, "An input")) for value in sources}
    for value in results:
        if type(value) is not Tensor:
            raise _BadTypeError(f"An output must be a tensor, not a {type(value).__name__} [Op:{name}]")
        if id(value) in seen:
            raise InvalidArgumentError(f"An output is also an input or another output; use identity [Op:{name}]")
        seen.add(id(value))
    if should_record(sources):
        attach_rule(UserRule(name, backward), sources, results)


cpdef Tensor block(Tensor value, list sources, str message):
    """Return `value`, as if it also depended on `sources` in a way that raises `LookupError` when differentiated."""
    if value is None or not is_inexact(value.code) or not should_record(sources):
        return value
    cdef Tensor result = rule_outputs([apply1(find_definition("Identity").default(), value)])[0]
    attach_rule(UserRule("Identity", blocking_rule(message, len(sources))), [value] + sources, [result])
    return result


cdef object blocking_rule(str message, Py_ssize_t count):
    blocked = [Blocked(message)] * count
    return lambda g: [g] + blocked


cdef object guard(Capture capture, object derivative, object name):
    """What a rule returned, with an error in wait for whoever differentiates a part that came out of NumPy."""
    if capture.leak is None or derivative is None:
        return derivative
    if isinstance(derivative, SlicesBase):
        return new_slices(guard(capture, derivative.values, name), derivative.indices, derivative.dense_shape)
    if not capture.leak.is_rebuilt(derivative):
        return derivative
    return block(derivative, list(capture.leak.reads.values()),
                 f"The rule of {name} is first order and reverse mode only, since it computes with values that were "
                 "read into Python or NumPy. Write it in eagercy's ops, or in custom ops that have rules of their own.")


cdef object carrying_leak(object leak, object rule, list outputs):
    """`rule`, made to remember what its function had read. The `outputs` have a history of their own by then."""
    leak.rebuilt.difference_update([(<Tensor>output).id for output in outputs])

    def resumed(*grads):
        resume_leak(leak)
        return rule(*grads)

    return resumed


@cython.final
cdef class CustomDerivative(Derivative):
    # It saves the shapes of several outputs, the inputs' shapes, and if it takes values the inputs and several outputs.

    cdef int backward(self, TapeNode* node, PyObject** grads, const char* wanted, PyObject** results) except -1:
        if active_state() is None:
            return call_rule(self, None, node, grads, wanted, results)
        cdef Capture capture = open_capture(DERIVATIVE, None)
        try:
            return call_rule(self, capture, node, grads, wanted, results)
        finally:
            capture.close()


cdef int call_rule(CustomDerivative derivative, Capture capture, TapeNode* node, PyObject** grads, const char* wanted,
                   PyObject** results) except -1:
    cdef Py_ssize_t i, n = node.inputs, m = 1 if derivative.output_codes is None else len(derivative.output_codes)
    cdef PyObject** shapes = node_saves(node) + (0 if derivative.output_codes is None else m)
    cdef const char* codes = PyBytes_AS_STRING(derivative.input_codes)
    try:
        if derivative.takes_values:
            outputs = [<object>node.tensor] if derivative.pins else as_list(shapes + 2 * n, m)
            given = derivative.function(as_list(grads, m), outputs, as_list(shapes + n, n))
        else:
            given = vectorcall(derivative.function, grads, m, NULL)
    except Exception as error:
        error.add_note(f"Raised by the gradient rule of {derivative.name}.")
        raise
    cdef tuple gradients = None if n == 1 and type(given) is Tensor else one_per_input(derivative, given, n)
    for i in range(n):
        gradient = given if gradients is None else gradients[i]
        if type(gradient) is Deferred:
            gradient = (<Deferred>gradient).compute() if wanted[i] else None
        if type(gradient) is Blocked:
            if wanted[i]:
                raise LookupError((<Blocked>gradient).message)
        elif gradient is not None and is_inexact(codes[i]):
            gradient = checked_derivative(derivative, "gradient for input", i, gradient, codes[i], <object>shapes[i])
            if wanted[i]:
                if capture is not None:
                    gradient = guard(capture, gradient, derivative.name)
                Py_INCREF(gradient)
                results[i] = <PyObject*>gradient
    return 0


def checked_gradients(name, given, inputs):
    """Check what a rule returned as the sweep does, given a tensor like each input. A `Blocked` is left as it is."""
    cdef CustomDerivative derivative = CustomDerivative.__new__(CustomDerivative)
    cdef Tensor like
    derivative.name = name
    cdef list gradients = list(one_per_input(derivative, given, len(inputs)))
    for i, gradient in enumerate(gradients):
        like = stand_in(inputs[i], "An input")
        if not is_inexact(like.code):
            gradients[i] = None
        elif gradient is not None and type(gradient) is not Blocked:
            gradients[i] = checked_derivative(derivative, "gradient for input", i, gradient, like.code,
                                              shape_tensor(like))
    return gradients


cdef tuple one_per_input(CustomDerivative derivative, object given, Py_ssize_t n):
    cdef tuple gradients = tuple(given) if isinstance(given, (list, tuple)) else (given,)
    if len(gradients) == 2 and type(gradients[1]) is list and not gradients[1] and not derivative.takes_values:
        # A rule that provides for `variables` may answer for none.
        gradients = tuple(gradients[0]) if isinstance(gradients[0], (list, tuple)) else gradients[:1]
    if len(gradients) != n:
        raise InvalidArgumentError(
            f"The gradient rule returned {len(gradients)} gradients for {n} inputs [Op:{derivative.name}]"
        )
    return gradients


cdef bint fits(Tensor tensor, Tensor shape, int first) noexcept:
    """Whether a tensor can have this shape, from the axis `first` on, as far as both are known."""
    cdef int i
    if shape.proxy != NULL or tensor.rank == UNKNOWN:
        return shape.count == UNKNOWN or tensor.rank == UNKNOWN or tensor.rank == shape.count
    if tensor.rank != shape.count:
        return False
    for i in range(first, tensor.rank):
        if tensor.dims[i] != UNKNOWN and tensor.dims[i] != (<long long*>shape.data)[i]:
            return False
    return True


cdef object checked_derivative(CustomDerivative derivative, str what, Py_ssize_t index, object value, int code,
                               object shape):
    """Convert what a user's rule returned, and make sure that it has the dtype and the shape that it must."""
    cdef bint sparse = isinstance(value, SlicesBase) and (<SlicesBase>value).values is not None
    cdef Tensor tensor
    try:
        tensor = (<SlicesBase>value).values if sparse else to_tensor(value, code, OPERAND)
    except InvalidArgumentError as error:
        raise _BadTypeError(f"The rule's {what} {index} is not usable: {error} [Op:{derivative.name}]") from None
    if tensor.code != code:
        raise _BadTypeError(f"The rule's {what} {index} has dtype {dtype_name(tensor.code)}, but must have "
                            f"{dtype_name(code)} [Op:{derivative.name}]")
    if not fits(tensor, shape, sparse):
        wanted = tuple(shape.tolist()) if (<Tensor>shape).proxy == NULL else f"rank {shape.size}"
        raise InvalidArgumentError(f"The rule's {what} {index} has shape {known_shape_of(tensor)}, but must have "
                                   f"{wanted} [Op:{derivative.name}]")
    return new_slices(tensor, (<SlicesBase>value).indices, shape) if sparse else tensor


cdef bytes codes_of(PyObject** tensors, Py_ssize_t count):
    cdef bytes codes = PyBytes_FromStringAndSize(NULL, count)
    cdef Py_ssize_t i
    for i in range(count):
        PyBytes_AS_STRING(codes)[i] = (<Tensor>tensors[i]).code
    return codes


cdef CustomDerivative custom_derivative(object name, object function, object forward, bint takes_values,
                                        PyObject** args, Py_ssize_t n, PyObject** outs, Py_ssize_t m):
    cdef CustomDerivative derivative = CustomDerivative.__new__(CustomDerivative)
    cdef Py_ssize_t i
    derivative.name, derivative.function, derivative.forward = name, function, forward
    derivative.takes_values, derivative.collectable = takes_values, True
    derivative.pins = takes_values and m == 1
    derivative.input_codes = codes_of(args, n)
    derivative.reserve(2 * (n + m))
    if m != 1:
        derivative.output_codes = codes_of(outs, m)
        for i in range(m):
            derivative.add_save(n + i, SHAPE)
    for i in range(n):
        derivative.add_save(i, SHAPE)
    if takes_values:
        for i in range(n + (0 if derivative.pins else m)):
            derivative.add_save(i, VALUE)
    return derivative
