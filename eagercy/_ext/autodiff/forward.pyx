"""Forward mode. An accumulator's nodes are leaves, each of which saves its tensor's tangent."""

cimport cython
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
from eagercy._ext.autodiff.tape cimport GradientTape, wants_zeros
from eagercy._ext.autodiff.user_rule cimport CustomDerivative, checked_derivative, guard, one_per_input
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
from eagercy._ext.value.dtype cimport COMPLEX128, FLOAT16, FLOAT64, dtype_name, is_inexact
from eagercy._ext.value.nest cimport flatten, pack_sequence_as
from eagercy._ext.value.storage cimport alias, next_id
from eagercy._ext.value.tensor cimport Tensor, as_list, known_shape_of, stand_in

from eagercy._ext.dispatch.handler import note_derivative
from eagercy._ext.value.nest import flatten_up_to
from eagercy.errors import InvalidArgumentError, _BadTypeError

cdef enum:
    MAX_DEPTH = 200  # Of tangents of tangents. Each takes about 2 KiB of the C stack.

SHARED_STOP = (
    "In a trace, forward mode cannot transpose a rule whose own tape records a stop_gradient of the incoming gradient "
    "inside a branch, a loop or a py_func. Give the op a forward rule, or move stop_gradient out of there."
)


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
            given = transpose(lambda grads: rule.function(grads, outputs, inputs), tangents, outputs, rule, inputs)
        else:
            given = transpose(lambda grads: rule.function(*grads), tangents, outputs, rule, inputs)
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


def transpose(backward, list tangents not None, list outputs not None, CustomDerivative rule=None, list inputs=None):
    """Get forward mode from a reverse rule. `backward(grads)` is linear, so its own gradient is its transpose.

    One that may not be linear runs again, to check. With a user's `rule`, the results are checked against `inputs`.
    """
    cdef bint may_bend = False
    cdef Capture capture = open_capture(DERIVATIVE, None)
    try:
        results = transpose_in(capture, backward, tangents, outputs, rule, inputs, 1, &may_bend)
        if not may_bend:
            return results
        others = transpose_in(capture, backward, tangents, outputs, rule, inputs, 2, &may_bend)
        return [checked_linear(result, other, rule) for result, other in zip(results, others)]
    finally:
        capture.close()


cdef object checked_linear(result, other, CustomDerivative rule):
    """`result`, if it agrees with the `other` that a larger probe gave. Else an error, or NaN in a trace or batch."""
    if result is None or other is None:
        return result
    differs = abs(result - other) > 0.125 * abs(result)
    if (<Tensor?>differs).proxy != NULL:
        return result * find_definition("SelectV2")(differs, float("nan"), 1.0, T=result.dtype)
    if differs.any():
        raise LookupError(
            f"The rule of {'an op' if rule is None else rule.name} is not linear in the derivative that it is given, "
            "so the other mode cannot be derived from it. Make it linear, or give the op a rule for each mode."
        )
    return result


cdef Tensor probe_for(Tensor output, double scale):
    """A gradient at which to differentiate a rule: below any clipping, but not zero, which rules often treat apart.

    Its square is a normal number too, except in half precision.
    """
    cdef int code = output.code
    tiny = scale * 2.0 ** (-14 if code == FLOAT16 else -100 if code == FLOAT64 or code == COMPLEX128 else -40)
    cdef Tensor probe = apply2(find_definition("Fill").default(), shape_tensor(output), to_tensor(tiny, code, OPERAND))
    return alias(probe if output.proxy == NULL else <Tensor?>(<object>output.proxy).like_gradient(probe))


@cython.final
cdef class ProbeTape(GradientTape):
    """Records what a rule that is being transposed does with its probes."""

    cdef int start_on(self, list probes) except -1:
        # Not `with`, whose compiled form crashes if there is no memory for a traceback.
        self.watch(probes)
        self.start()
        self.level = current_level(self.state)
        return 0

    cdef bint may_bend(self) noexcept:
        """Whether a slope depends on the probes. A linear op saves no value that does."""
        cdef TapeNode* node = self.last
        cdef PyObject* saved
        cdef unsigned int i
        while node != NULL:
            if (<Derivative>node.derivative).pins:
                return True
            for i in range(node.saves):
                saved = node_saves(node)[i]
                if saved != NULL and type(<object>saved) is Tensor and node_of(saved, self) != NULL:
                    return True
            node = node.previous
        return False


def probed_inputs(inputs):
    """Return None, or which of an op's inputs depend on a probe and whether the rule's own tapes track any input."""
    cdef list tensors = [stand_in(x, "An input") for x in inputs], probed = [False] * len(tensors)
    cdef bint shared = False
    for tape in thread_state().tapes:
        if type(tape) is ProbeTape or any(probed):
            for i, tensor in enumerate(tensors):
                if node_of(<PyObject*>tensor, <NodeOwner>tape) == NULL:
                    continue
                if type(tape) is ProbeTape:
                    probed[i] = True
                else:
                    shared = True
    return (probed, shared) if any(probed) else None


def run_probed(function, argument, GradientTape tape not None, list probes not None, bint shared):
    """Return `function(argument)`, while `tape` passes through each `stop_gradient` of what depends on the probes.

    If the tape is `shared` with a gradient that needs such a stop, raise instead.
    """
    cdef ProbeTape follower = ProbeTape(False, False)
    follower.start_on(probes)
    try:
        return past_stop_gradient((follower, tape), function, argument, shared)
    finally:
        follower.stop()


cdef object past_stop_gradient(tuple tapes, function, argument, bint refuse):
    """Return `function(argument)`, while these tapes take a `stop_gradient` that the first tracks for the identity."""
    def link(name, inputs, attrs, outputs, label):
        if name != "StopGradient":
            return
        cdef PyObject* source = PySequence_Fast_ITEMS(inputs)[0]
        cdef PyObject* target = PySequence_Fast_ITEMS(outputs)[0]
        if node_of(source, <NodeOwner>tapes[0]) == NULL:
            return
        if refuse:
            raise LookupError(SHARED_STOP)
        for tape in tapes:
            if (<GradientTape>tape).state is not None:
                (<GradientTape>tape).record(None, None, &source, 1, &target, 1)

    cdef ThreadState state = thread_state()
    state.callbacks = with_last(state.callbacks, link)
    state.refresh()
    try:
        return function(argument)
    finally:
        state.callbacks = without(state.callbacks, link)
        state.refresh()


cdef list transpose_in(Capture capture, backward, list tangents, list outputs, CustomDerivative rule, list inputs,
                       double scale, bint* may_bend):
    name = "the op" if rule is None else rule.name
    cdef list grads = [probe_for(output, scale) if is_inexact((<Tensor?>output).code) else None for output in outputs]
    cdef list sources = [grad for grad in grads if grad is not None], targets = [], seeds = []
    cdef ProbeTape tape = ProbeTape(False, False)
    tape.start_on(sources)
    try:
        given = backward(grads)
        if tape.cuts is not None and "StopGradient" in tape.cuts:
            given = past_stop_gradient((tape,), backward, grads, False)
        if rule is not None:
            given = one_per_input(rule, given, len(tangents))
        given = list(given) if isinstance(given, (list, tuple)) else [given]
        if len(given) != len(tangents):
            raise InvalidArgumentError(f"The rule returned {len(given)} derivatives for {len(tangents)} tensors")
        for i, (gradient, tangent) in enumerate(zip(given, tangents)):
            if gradient is None or tangent is None:
                continue
            if type(gradient) is Blocked:
                raise LookupError(gradient.message)
            if rule is not None:
                gradient = checked_derivative(rule, "gradient for input", i, gradient, (<Tensor?>inputs[i]).code,
                                              shape_tensor(inputs[i]))
            targets.append(guard(capture, densify(gradient) if isinstance(gradient, SlicesBase) else gradient, name))
            seeds.append(tangent)
    finally:
        tape.stop()
    may_bend[0] = tape.may_bend()
    found = iter(tape.gradient(targets, sources, seeds))
    results = [None if grad is None else next(found) for grad in grads]
    return [guard(capture, densify(result) if isinstance(result, SlicesBase) else result, name) for result in results]
