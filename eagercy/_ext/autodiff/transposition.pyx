"""One mode from the other. A rule is linear in the derivative that it takes, so its gradient there is its transpose.

That gradient is taken at a *probe*, a tensor that stands for the derivative.
"""

cimport cython
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS

from eagercy._ext.autodiff.derivative cimport TracedDerivative
from eagercy._ext.autodiff.node cimport Blocked, Derivative, NodeOwner, TapeNode, node_of, node_saves
from eagercy._ext.autodiff.tape cimport GradientTape
from eagercy._ext.autodiff.user_rule cimport CustomDerivative, checked_derivative, guard, one_per_input
from eagercy._ext.dispatch.apply cimport apply2, shape_tensor
from eagercy._ext.dispatch.capture cimport DERIVATIVE, Capture, open_capture
from eagercy._ext.dispatch.handler cimport current_level
from eagercy._ext.dispatch.opdef cimport find_definition
from eagercy._ext.dispatch.operands cimport to_tensor
from eagercy._ext.dispatch.sparse cimport SlicesBase, densify
from eagercy._ext.dispatch.stacks cimport with_last, without
from eagercy._ext.dispatch.thread cimport ThreadState, thread_state
from eagercy._ext.value.convert cimport OPERAND
from eagercy._ext.value.dtype cimport COMPLEX128, FLOAT16, FLOAT64, is_inexact
from eagercy._ext.value.storage cimport alias
from eagercy._ext.value.tensor cimport Tensor, stand_in

from eagercy.errors import InvalidArgumentError

SHARED_STOP = (
    "In a trace, forward mode cannot transpose a rule whose own tape records a stop_gradient of the incoming gradient "
    "inside a branch, a loop or a py_func. Give the op a forward rule, or move stop_gradient out of there."
)
# The ops without a derivative that decide nothing by their input's values.
cdef frozenset BLIND = frozenset(["Shape", "Size", "Rank", "ZerosLike", "OnesLike"])


def transpose(backward, list tangents not None, list outputs not None, name=None, CustomDerivative rule=None,
              list inputs=None):
    """Get forward mode from a reverse rule. `backward(grads)` is linear, so its own gradient is its transpose.

    A user's code has a `name`, and runs again if it may not be linear. A `rule`'s results are checked against `inputs`.
    """
    cdef Capture capture = open_capture(DERIVATIVE, None)
    cdef ProbeTape tape = ProbeTape(False, False)

    def at_larger_probe():
        return transpose_in(capture, ProbeTape(False, False), backward, tangents, outputs, rule, inputs, 2)

    def run(grads):
        return gradients_from(capture, backward(grads), tangents, rule, inputs)

    try:
        results = transpose_in(capture, tape, backward, tangents, outputs, rule, inputs, 1)
        if name is None or not (tape.bends or tape.branches or tape.ignores):
            return results
        from eagercy._ext.autodiff.linearity import checked_transpose

        ones = [filled_like(output, 1) if is_inexact((<Tensor>output).code) else None for output in outputs]
        return checked_transpose(name, results, tangents, ones, run, at_larger_probe if tape.bends else None)
    finally:
        capture.close()


cdef Tensor filled_like(Tensor output, double value):
    """A gradient for an output, in a new tensor."""
    cdef Tensor full = apply2(find_definition("Fill").default(), shape_tensor(output),
                              to_tensor(value, output.code, OPERAND))
    return alias(full if output.proxy == NULL else <Tensor?>(<object>output.proxy).like_gradient(full))


cdef Tensor probe_for(Tensor output, double scale):
    """A gradient at which to differentiate a rule: below any clipping, but not zero, which rules often treat apart.

    Its square is a normal number too, except in half precision.
    """
    cdef int code = output.code
    cdef int power = -14 if code == FLOAT16 else -100 if code == FLOAT64 or code == COMPLEX128 else -40
    return filled_like(output, scale * 2.0 ** power)


@cython.final
cdef class ProbeTape(GradientTape):
    """Records what a rule that is being transposed does with its probes."""

    cdef bint bends  # Whether a slope depends on them. A linear op saves no value that does.
    cdef bint branches  # Whether the rule may have compared them, or read their values.
    cdef bint ignores  # Whether it gave gradients, of which none has a slope in them.

    cdef int start_on(self, list probes) except -1:
        # Not `with`, whose compiled form crashes if there is no memory for a traceback.
        self.watch(probes)
        self.start()
        self.level = current_level(self.state)
        return 0

    cdef int inspect(self) except -1:
        """Set `bends` and `branches`, while the tape still has its nodes."""
        cdef TapeNode* node = self.last
        cdef PyObject* saved
        cdef unsigned int i
        self.branches = self.cuts is not None and not BLIND.issuperset(self.cuts)
        while node != NULL:
            self.bends |= (<Derivative>node.derivative).pins
            self.branches |= (<Derivative>node.derivative).holds_graphs
            if type(<object>node.derivative) is TracedDerivative:
                # It jumps, but has a slope of zero where other such ops have none.
                self.branches |= (<TracedDerivative>node.derivative).name == "Sign"
            for i in range(node.saves):
                saved = node_saves(node)[i]
                self.bends |= saved != NULL and type(<object>saved) is Tensor and node_of(saved, self) != NULL
            node = node.previous
        return 0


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


cdef list gradients_from(Capture capture, given, list tangents, CustomDerivative rule, list inputs):
    """What a rule has returned, as a dense tensor for each input that has a tangent and a gradient, or else None."""
    cdef list gradients = []
    if rule is not None:
        given = one_per_input(rule, given, len(tangents))
    given = list(given) if isinstance(given, (list, tuple)) else [given]
    if len(given) != len(tangents):
        raise InvalidArgumentError(f"The rule returned {len(given)} derivatives for {len(tangents)} tensors")
    for i, (gradient, tangent) in enumerate(zip(given, tangents)):
        if gradient is None or tangent is None:
            gradients.append(None)
            continue
        if type(gradient) is Blocked:
            raise LookupError(gradient.message)
        if rule is not None:
            gradient = checked_derivative(rule, "gradient for input", i, gradient, (<Tensor?>inputs[i]).code,
                                          shape_tensor(inputs[i]))
        gradients.append(guarded(capture, gradient, rule))
    return gradients


cdef object guarded(Capture capture, value, CustomDerivative rule):
    name = "the op" if rule is None else rule.name
    return guard(capture, densify(value) if isinstance(value, SlicesBase) else value, name)


cdef list transpose_in(Capture capture, ProbeTape tape, backward, list tangents, list outputs, CustomDerivative rule,
                       list inputs, double scale):
    cdef list grads = [probe_for(output, scale) if is_inexact((<Tensor?>output).code) else None for output in outputs]
    cdef list sources = [grad for grad in grads if grad is not None], gradients
    tape.start_on(sources)
    try:
        given = backward(grads)
        if tape.cuts is not None and "StopGradient" in tape.cuts:
            given = past_stop_gradient((tape,), backward, grads, False)
        gradients = gradients_from(capture, given, tangents, rule, inputs)
    finally:
        tape.stop()
    seeds = [tangent for tangent, gradient in zip(tangents, gradients) if gradient is not None]
    gradients = [gradient for gradient in gradients if gradient is not None]
    tape.inspect()
    slopes = tape.gradient(gradients, sources, seeds)
    tape.ignores = gradients and all([slope is None for slope in slopes])
    found = iter(slopes)
    return [guarded(capture, None if grad is None else next(found), rule) for grad in grads]
