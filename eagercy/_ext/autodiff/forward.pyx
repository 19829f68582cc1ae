"""Forward mode. An accumulator's nodes are leaves, each of which saves its tensor's tangent."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject, _Py_REFCNT
from cpython.sequence cimport PySequence_Fast_ITEMS

from eagercy._ext.autodiff.cycles cimport watch_for_cycle
from eagercy._ext.autodiff.derivative cimport TracedDerivative, derivative_for
from eagercy._ext.autodiff.in_place cimport was_overwritten
from eagercy._ext.autodiff.node cimport (
    LEAF_DERIVATIVE, PASS, VALUE, Blocked, Derivative, NodeOwner, TapeNode, add_node, attach, node_of, node_saves,
    place_for_leaf,
)
from eagercy._ext.autodiff.tape cimport wants_zeros
from eagercy._ext.autodiff.user_rule cimport CustomDerivative, checked_derivative, guard
from eagercy._ext.dispatch.apply cimport apply2, filled, shape_tensor
from eagercy._ext.dispatch.capture cimport DERIVATIVE, TANGENT, Capture, note_inputs, open_capture
from eagercy._ext.dispatch.exits cimport warn_of_exits
from eagercy._ext.dispatch.handler cimport current_level, is_staging, note_watch
from eagercy._ext.dispatch.opdef cimport Op, find_definition
from eagercy._ext.dispatch.operands cimport to_tensor
from eagercy._ext.dispatch.recorder cimport UserRule
from eagercy._ext.dispatch.recursion cimport check_stack
from eagercy._ext.dispatch.sparse cimport SlicesBase, densify
from eagercy._ext.dispatch.stacks cimport joined, spliced, with_last, without
from eagercy._ext.dispatch.thread cimport ThreadState, thread_state, withdraw_from
from eagercy._ext.value.convert cimport OPERAND, WEAK
from eagercy._ext.value.dtype cimport dtype_name, is_inexact
from eagercy._ext.value.nest cimport flatten, pack_sequence_as
from eagercy._ext.value.storage cimport next_id
from eagercy._ext.value.tensor cimport Tensor, as_list, known_shape_of, stand_in

from eagercy._ext.autodiff.transposition import transpose
from eagercy._ext.dispatch.handler import note_derivative
from eagercy._ext.value.nest import flatten_up_to
from eagercy.errors import InvalidArgumentError, _BadTypeError

cdef enum:
    MAX_DEPTH = 200  # Of tangents of tangents. Each takes about 2 KiB of the C stack.


cdef class ForwardAccumulator(NodeOwner):
    """Computes, as this thread's ops run, their derivatives in the direction `tangents` from `primals`.

    The two are nested alike. Accumulators nest, and mix with tapes either way round.

    >>> x = ec.constant(3.0)
    >>> with ec.autodiff.ForwardAccumulator(x, 1.0) as accumulator:
    ...     y = x * x
    >>> accumulator.jvp(y).item()
    6.0
    """

    cdef object __weakref__
    cdef list primals  # Only in a trace, which must hear of them when a tangent is asked for.

    def __init__(self, primals, tangents):
        cdef Tensor primal, tangent
        cdef PyObject* pointer
        if is_staging(thread_state()):
            self.primals = [stand_in(value, "A primal") for value in flatten(primals)]
        for value, direction in zip(flatten(primals), flatten_up_to(primals, tangents)):
            primal = stand_in(value, "A primal")
            if not is_inexact(primal.code):
                raise _BadTypeError(f"A primal must be floating-point or complex, not {dtype_name(primal.code)}")
            tangent = to_tensor(direction, primal.code, WEAK if primal.weak else OPERAND)
            if tangent.code != primal.code:
                raise _BadTypeError(f"A tangent has dtype {dtype_name(tangent.code)}, but its primal has "
                                    f"{dtype_name(primal.code)}")
            if tangent.rank == 0 and primal.rank != 0:
                tangent = apply2(find_definition("Fill").default(), shape_tensor(primal), tangent)
            elif not known_shape_of(tangent).is_compatible_with(known_shape_of(primal)):
                raise InvalidArgumentError(f"A tangent has shape {known_shape_of(tangent)}, but its primal has "
                                           f"{known_shape_of(primal)}")
            if node_of(<PyObject*>primal, self) != NULL:
                raise InvalidArgumentError("A primal is given twice; give it once, with the sum of its tangents")
            give_tangent(self, place_for_leaf(self, primal), tangent)
            note_watch(value)
            # The ops on tangents are hidden from a rule's function, so it must hear here that it uses this one.
            pointer = <PyObject*>tangent
            note_inputs(thread_state(), &pointer, 1)

    def __enter__(self):
        if self.state is not None:
            raise ValueError("The accumulator is already recording")
        cdef ThreadState state = thread_state()
        state.accumulators = with_last(without(state.accumulators, self), self)
        state.refresh()
        self.state, self.level, self.opened = state, current_level(state), next_id()
        return self

    def __exit__(self, kind, error, traceback):
        cdef ThreadState state = self.state
        if state is not None:
            self.state = None
            withdraw_from(state, self)

    def jvp(self, primals, unconnected_gradients="none"):
        """Return the tangent of each of `primals`: None, or zeros on request, for one that has none."""
        cdef bint zeros = wants_zeros(unconnected_gradients)
        cdef list tangents = []
        cdef list values = flatten(primals)
        cdef list tensors = [stand_in(x.values if isinstance(x, SlicesBase) else x, "A value") for x in values]
        cdef Tensor tensor
        if self.exits is not None:
            warn_of_exits(self, tensors)
        if self.primals is not None:
            note_derivative(self, tensors, self.primals)
        for value, tensor in zip(values, tensors):
            if tensor.proxy != NULL:
                (<object>tensor.proxy).check_target(self.level)
            tangent = tangent_of(self, <PyObject*>tensor)
            if type(tangent) is Blocked:
                raise LookupError(tangent.message)
            if tangent is None and zeros:
                tangent = filled(shape_tensor(tensor), tensor.code, 0)
            if tangent is not None and isinstance(value, SlicesBase):
                tangent = type(value)(tangent, value.indices, value.dense_shape)
            tangents.append(tangent)
        return pack_sequence_as(primals, tangents)

    def _tracks(self, inputs):
        """Return whether any of these tensors has a tangent."""
        for tensor in [stand_in(x, "An input") for x in inputs]:
            if node_of(<PyObject*>tensor, self) != NULL:
                return True
        return False

    def _run_with_tangents(self, function, inputs):
        """Return an op's outputs from `function(tangents)`, which gives them and their tangents in one pass.

        Only the tapes and the outer accumulators see it run.
        """
        cdef ThreadState state = self.state
        cdef list tangents = []
        for tensor in [stand_in(x, "An input") for x in inputs]:
            tangents.append(tangent_of(self, <PyObject*>tensor))
        blocked = [tangent for tangent in tangents if type(tangent) is Blocked]
        if state is None:
            raise ValueError("The accumulator is not recording")
        cdef tuple everyone = state.accumulators
        cdef tuple outer = spliced(everyone, everyone.index(self), (), 0)
        cdef Capture capture = open_capture(TANGENT, None)
        state.accumulators = outer
        state.refresh()
        try:
            outputs, results = function([None] * len(tangents) if blocked else tangents)
        finally:
            capture.close()
            state.accumulators = restored(state, everyone, outer)
            state.refresh()
        for output, tangent in zip(outputs, blocked[:1] * len(outputs) if blocked else results):
            if tangent is not None and is_inexact(stand_in(output, "An output").code):
                give_tangent(self, stand_in(output, "An output"), tangent if blocked else <Tensor?>tangent)
                watch_for_cycle(stand_in(output, "An output"))
        return outputs

    def _block(self, tensors, str message not None):
        """Make it an error to ask for a tangent that depends on these tensors."""
        for tensor in [stand_in(x, "A value") for x in tensors]:
            if is_inexact((<Tensor>tensor).code):
                give_tangent(self, tensor, Blocked(message))

    cdef int record(self, Op op, UserRule rule, PyObject** args, Py_ssize_t n, PyObject** outs, Py_ssize_t m) except -1:
        cdef Py_ssize_t i
        if rule is not None and rule.needs is not None:
            return 0  # An op that holds graphs has given its tangents already.
        # The tangent of an input that is about to be freed can be overwritten in its turn.
        cdef bint given_up = (n and m == 1 and was_overwritten(op, <Tensor>args[0], <Tensor>outs[0])
                              and alone_holds_tangent(self, args[0]))
        cdef list tangents = [tangent_of(self, args[i]) for i in range(n)]
        cdef bytes present = PyBytes_FromStringAndSize(NULL, n)
        cdef bint any_present = False
        cdef Derivative derivative = None
        for i in range(n):
            PyBytes_AS_STRING(present)[i] = tangents[i] is not None
            any_present |= tangents[i] is not None
            # A missing rule is an error only for whoever asks for a tangent that lies beyond it.
            if type(tangents[i]) is Blocked:
                derivative = tangents[i]
        if not any_present:
            return 0
        if derivative is None:
            derivative = derivative_for(op, rule, True, present, args, n, outs, m)
        cdef Py_ssize_t held = references_to(outs, m)
        if type(derivative) is Blocked:
            results = [derivative] * m
        elif derivative.kind == PASS:
            results = tangents
        else:
            results = push_forward(self, derivative, tangents, as_list(args, n), as_list(outs, m), given_up)
        for i in range(m):
            if results[i] is not None and is_inexact((<Tensor>outs[i]).code):
                give_tangent(self, <Tensor>outs[i], results[i])
        # A tape that saved an output to differentiate its tangent has tied the two together. An output that is
        # watched already is listed again, since its tangent may be a new consumer.
        cdef bint tied = references_to(outs, m) > held
        for i in range(m):
            if tied or (<Tensor>outs[i]).weak_references != NULL:
                watch_for_cycle(<Tensor>outs[i])
        return 0


cdef inline Py_ssize_t references_to(PyObject** tensors, Py_ssize_t count) noexcept:
    cdef Py_ssize_t i, total = 0
    for i in range(count):
        total += _Py_REFCNT(tensors[i])
    return total


cdef object tangent_of(NodeOwner accumulator, PyObject* tensor):
    """A Tensor, a Blocked in place of one, or None."""
    cdef TapeNode* node = node_of(tensor, accumulator)
    return None if node == NULL else <object>node_saves(node)[0]


cdef bint alone_holds_tangent(NodeOwner accumulator, PyObject* tensor) noexcept:
    cdef TapeNode* node = node_of(tensor, accumulator)
    return node != NULL and _Py_REFCNT(node_saves(node)[0]) == 1


cdef int give_tangent(NodeOwner accumulator, Tensor tensor, object tangent) except -1:
    cdef TapeNode* node = add_node(accumulator, LEAF_DERIVATIVE, NULL, 0, 1)
    Py_INCREF(tangent)
    node_saves(node)[0] = <PyObject*>tangent
    attach(node, <PyObject*>tensor)
    return 0


cdef list push_forward(NodeOwner accumulator, Derivative derivative, list tangents, list inputs, list outputs,
                       bint given_up):
    """The outputs' tangents, computed where only the tapes and the outer accumulators can see."""
    cdef ThreadState state = accumulator.state
    if state is None:
        return [None] * len(outputs)
    cdef tuple everyone = state.accumulators
    cdef tuple outer = spliced(everyone, everyone.index(accumulator), (), 0)
    if len(outer):
        check_depth(<Capture>state.capture)
    cdef Capture capture = open_capture(TANGENT, None)
    state.accumulators = outer
    state.refresh()
    try:
        if type(derivative) is TracedDerivative:
            return run_traced(<TracedDerivative>derivative, tangents, inputs + outputs, len(outputs), given_up)
        return run_custom(<CustomDerivative?>derivative, tangents, inputs, outputs)
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        return [Blocked("\n".join([str(error), *getattr(error, "__notes__", ())]))] * len(outputs)
    finally:
        capture.close()
        state.accumulators = restored(state, everyone, outer)
        state.refresh()


cdef int check_depth(Capture capture) except -1:
    """Outer accumulators record a tangent's ops by recursion in C, which Python's own limit does not see."""
    cdef int depth = 0
    while capture is not None:
        depth += capture.kind == TANGENT
        capture = capture.parent
    if depth >= MAX_DEPTH:
        raise RecursionError(f"Forward accumulators are nested more than {MAX_DEPTH} deep")
    return check_stack(b" in forward mode")


cdef inline tuple restored(ThreadState state, tuple everyone, tuple outer):
    """The accumulators that are open, given that a rule which saw only `outer` may have entered or left any."""
    cdef bint same = state.accumulators is outer
    for accumulator in everyone:
        same = same and (<NodeOwner>accumulator).state is state
    if same:
        return everyone
    cdef tuple found = ()
    for accumulator in joined(everyone, state.accumulators):
        if (<NodeOwner>accumulator).state is state and accumulator not in found:
            found = with_last(found, accumulator)
    return found


cdef list run_traced(TracedDerivative derivative, list tangents, list values, Py_ssize_t m, bint given_up):
    cdef Py_ssize_t i
    cdef list arguments = [tangent for tangent in tangents if tangent is not None]
    for i in range(derivative.save_count):
        value = values[derivative.saves[i].source]
        arguments.append(value if derivative.saves[i].what == VALUE else shape_tensor(value))
    cdef bytes wanted = b"\1" * m
    cdef bytearray space = bytearray(m * sizeof(PyObject*))
    cdef PyObject** results = <PyObject**><char*>space
    try:
        derivative.routine.run(PySequence_Fast_ITEMS(arguments), len(arguments), NULL, wanted, results, given_up)
        return [None if results[i] == NULL else <object>results[i] for i in range(m)]
    finally:
        for i in range(m):
            Py_XDECREF(results[i])


cdef list run_custom(CustomDerivative rule, list tangents, list inputs, list outputs):
    cdef Capture capture = open_capture(DERIVATIVE, None)
    try:
        return [guard(capture, tangent, rule.name) for tangent in call_forward(rule, tangents, inputs, outputs)]
    finally:
        capture.close()


cdef list call_forward(CustomDerivative rule, list tangents, list inputs, list outputs):
    try:
        if rule.forward is not None:
            given = rule.forward(tangents, outputs, inputs)
        elif rule.takes_values:
            given = transpose(lambda grads: rule.function(grads, outputs, inputs), tangents, outputs, rule.name, rule,
                              inputs)
        else:
            given = transpose(lambda grads: rule.function(*grads), tangents, outputs, rule.name, rule, inputs)
    except Exception as error:
        error.add_note(f"Raised by the forward-mode rule of {rule.name}.")
        raise
    cdef list results = list(given) if isinstance(given, (list, tuple)) else [given]
    if len(results) != len(outputs):
        raise InvalidArgumentError(
            f"The forward rule returned {len(results)} tangents for {len(outputs)} outputs [Op:{rule.name}]"
        )
    for i, output in enumerate(outputs):
        if results[i] is not None and is_inexact((<Tensor>output).code):
            result = checked_derivative(rule, "tangent for output", i, results[i], (<Tensor>output).code,
                                        shape_tensor(output))
            results[i] = densify(result) if isinstance(result, SlicesBase) else result
        else:
            results[i] = None
    return results
