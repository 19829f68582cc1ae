"""One mode from the other. A rule is linear in the derivative that it takes, so its gradient there is its transpose.

That gradient is taken at a *probe*, a tensor that stands for the derivative.
"""

cimport cython
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS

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
