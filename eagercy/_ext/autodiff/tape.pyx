"""The gradient tape: what it records, and its public methods."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject

from eagercy._ext.autodiff cimport provenance
from eagercy._ext.autodiff.cycles cimport watch_for_cycle
from eagercy._ext.autodiff.derivative cimport derivative_for
from eagercy._ext.autodiff.node cimport (
    LEAF_DERIVATIVE, PART_DERIVATIVE, VALUE, Derivative, NodeOwner, TapeNode, add_node, attach, clear_nodes, consume,
    node_inputs, node_of, node_saves, place_for_leaf, release,
)
from eagercy._ext.autodiff.sweep cimport sweep
from eagercy._ext.dispatch.apply cimport filled, shape_tensor
from eagercy._ext.dispatch.exits cimport warn_of_exits
from eagercy._ext.dispatch.handler cimport current_level, deferred, is_staging, note_watch
from eagercy._ext.dispatch.opdef cimport Op, find_definition
from eagercy._ext.dispatch.operands cimport to_tensor
from eagercy._ext.dispatch.recorder cimport UserRule
from eagercy._ext.dispatch.sparse cimport SlicesBase
from eagercy._ext.dispatch.stacks cimport with_last, without
from eagercy._ext.dispatch.thread cimport ThreadState, active_state, thread_state, withdraw_from
from eagercy._ext.value.convert cimport OPERAND, WEAK
from eagercy._ext.value.dtype cimport dtype_name, is_inexact
from eagercy._ext.value.nest cimport flatten, pack_sequence_as
from eagercy._ext.value.storage cimport next_id
from eagercy._ext.value.tensor cimport Tensor, VariableBase, known_shape_of, same_shape, stand_in

import enum

from eagercy._ext.dispatch.handler import note_derivative
from eagercy._ext.value.nest import flatten_up_to
from eagercy.errors import InvalidArgumentError, _BadTypeError

cdef enum:
    ON_STACK = 16


class UnconnectedGradients(enum.Enum):
    """What a source gets when the target does not depend on it."""

    NONE = "none"
    ZERO = "zero"


UnconnectedGradients.__module__ = "eagercy"


@cython.trashcan(True)
cdef class GradientTape(NodeOwner):
    """Records the ops that this thread runs on watched values, so as to give their gradients.

    A tape answers once, unless it is `persistent`. Trainable variables are watched when they are read, unless
    `watch_accessed_variables` is false.

    >>> w = ec.Variable(3.0)
    >>> with ec.GradientTape() as tape:
    ...     y = w * w
    >>> tape.gradient(y, w).item()
    6.0
    """

    def __cinit__(self):
        self.variables = []

    def __init__(self, persistent=False, watch_accessed_variables=True):
        self.persistent, self.automatic = persistent, watch_accessed_variables

    def __enter__(self):
        self.start()
        self.opened = next_id()
        if self.spent:
            self.exits = None
        self.spent, self.entered, self.level = False, True, current_level(self.state)
        return self

    def __exit__(self, kind, error, traceback):
        self.entered = False
        self.stop()

    cdef int start(self) except -1:
        if self.state is not None:
            raise ValueError("The tape is already recording")
        cdef ThreadState state = thread_state()
        state.tapes = with_last(without(state.tapes, self), self)
        state.refresh()
        self.state = state
        return 0

    cdef void stop(self) noexcept:
        cdef ThreadState state = self.state
        if state is None:
            return
        self.state = None
        cdef tuple others = without(state.tapes, self)
        if others is state.tapes:
            withdraw_from(state, self)
        else:
            state.tapes = others
            state.refresh()

    cdef int notice(self, VariableBase variable) except -1:
        if self.automatic and variable.watchable and watch(self, variable.handle):
            self.variables.append(variable)
        return 0

    cdef bint watches_variables(self) noexcept:
        return self.automatic

    cdef int note_cut(self, Op op, PyObject** args, Py_ssize_t n) except -1:
        cdef Py_ssize_t i
        for i in range(n):
            if node_of(args[i], self) != NULL:
                if self.cuts is None:
                    self.cuts = {}
                self.cuts[None if op is None else op._definition.name] = None
                break
        return 0

    cdef int record(self, Op op, UserRule rule, PyObject** args, Py_ssize_t n, PyObject** outs, Py_ssize_t m) except -1:
        cdef char on_stack[ON_STACK]
        cdef char* is_tracked = &on_stack[0] if n <= ON_STACK else <char*>PyMem_Malloc(n)
        cdef bint any_tracked = False
        cdef Py_ssize_t i
        if is_tracked == NULL:
            raise MemoryError()
        try:
            for i in range(n):
                is_tracked[i] = node_of(args[i], self) != NULL
                any_tracked |= is_tracked[i]
            if any_tracked:
                if m:
                    self.widest = max(self.widest, (<Tensor>outs[0]).count)
                add_nodes(self, derivative_for(op, rule, False, is_tracked, args, n, outs, m), args, n, outs, m)
        finally:
            if is_tracked != on_stack:
                PyMem_Free(is_tracked)
        return 0

    def watch(self, tensor):
        """Track a tensor or variable, or each one in a nested structure. Integers have no gradient and are ignored."""
        for value in [tensor] if type(tensor) is Tensor else flatten(tensor):
            if isinstance(value, SlicesBase):
                value = (<SlicesBase>value).values
            if active_state() is not None and is_outside_trace(self, value):
                continue
            if watch(self, stand_in(value, "A watched value")) and isinstance(value, VariableBase):
                self.variables.append(value)

    def watched_variables(self):
        """Return the variables that this tape watches, in the order in which they were made."""
        return tuple(sorted(self.variables, key=creation_order))

    def stop_recording(self):
        """Return a context manager in which this tape records nothing."""
        if self.spent:
            raise RuntimeError("The tape has given its gradient and no longer records")
        return Pause(self)

    def reset(self):
        """Forget everything that was recorded and watched."""
        if self.sweeps:
            raise RuntimeError("A tape cannot be reset while it computes a gradient")
        self.variables = []
        self.cuts = self.exits = self.last_answer = None
        self.spent = False
        clear_nodes(self)
        resume(self)

    def gradient(self, target, sources, output_gradients=None, unconnected_gradients="none"):
        """Return the gradient of the sum of `target` for each of `sources`, nested as they are.

        `output_gradients`, nested like `target`, weights the sum. A source that the target does not depend on gets
        None, or zeros with `unconnected_gradients="zero"`. A call that raises does not use up the tape.
        """
        cdef bint zeros = wants_zeros(unconnected_gradients)
        cdef bint single = type(sources) is Tensor or isinstance(sources, VariableBase)
        # An array of eagercy.numpy says which tensor it is.
        cdef list given = [x if type(x) is Tensor or not hasattr(x, "_as_target") else x._as_target()
                           for x in flatten(target)]
        cdef list targets = [stand_in(value, "A target") for value in given]
        cdef list leaves = [stand_in(value, "A source") for value in ([sources] if single else flatten(sources))]
        cdef list seeds = [None] * len(targets)
        for tensor in targets:
            if (<Tensor>tensor).proxy != NULL:
                (<object>(<Tensor>tensor).proxy).check_target(self.level)
        for tensor in leaves:
            if (<Tensor>tensor).proxy != NULL and (<object>(<Tensor>tensor).proxy).wrapped is not None:
                (<object>(<Tensor>tensor).proxy).check_target(self.level)
        if output_gradients is not None:
            seeds = match_seeds(target, targets, output_gradients)
        if self.spent or self.sweeps and not self.persistent:
            raise RuntimeError("A tape gives one gradient or Jacobian; use GradientTape(persistent=True) for more")
        if self.exits is not None:
            warn_of_exits(self, targets)
        if active_state() is not None and is_staging(thread_state()):
            note_derivative(self, targets, leaves)
        for value in given:
            # Naming a variable as a target reads it.
            if type(value) is not Tensor:
                self.notice(<VariableBase>value)
        cdef list gradients
        if self.persistent:
            gradients = sweep(self, targets, seeds, leaves)
        else:
            gradients = last_sweep(self, targets, seeds, leaves)
        if zeros:
            gradients = [
                filled(shape_tensor(leaf), (<Tensor>leaf).code, 0) if gradient is None else gradient
                for leaf, gradient in zip(leaves, gradients)
            ]
        return gradients[0] if single else pack_sequence_as(sources, gradients)

    def to_dot(self):
        """Return the recorded graph in Graphviz's language. An op that no gradient can cross is red."""
        from eagercy._ext.autodiff.explain import to_dot
        if self.spent:
            raise RuntimeError("The tape let go of its graph when it gave a gradient; call to_dot before, or make it "
                               "persistent")
        return to_dot(self)

    def explain(self, target, source):
        """Say why the gradient of `target` for one `source` is None, or else what connects the two.

        It does not use up the tape, and it also answers after the call of `gradient` that gave the None.
        """
        from eagercy._ext.autodiff.explain import explain
        return explain(self, target, source, self.spent, self.automatic, list(self.cuts or ()), self.last_answer)

    def _widest(self):
        """Return about how many elements the largest gradient of an op's output has."""
        return self.widest

    def _has_recorded(self, Tensor tensor not None):
        """Return whether the tensor is the output of an op on this tape."""
        cdef TapeNode* node = node_of(<PyObject*>tensor, self)
        return node != NULL and node.derivative != <PyObject*>LEAF_DERIVATIVE

    def _has_user_rules(self):
        """Return whether a sweep may call a rule that is not built in."""
        return self.collectable_nodes > 0

    def _repeatable(self, function):
        """Return `function()`, which may ask for many gradients and counts as one."""
        if self.persistent:
            return function()
        if self.spent or self.sweeps:
            return self.gradient([], [])
        cdef bint recording = self.state is not None
        self.stop()
        self.persistent = True
        try:
            result = function()
        except BaseException:
            if recording:
                resume(self)
            raise
        finally:
            self.persistent = False
        self.gradient([], [])
        return result


@cython.final
cdef class Pause:
    cdef GradientTape tape
    cdef bint paused, in_trace

    def __cinit__(self, GradientTape tape not None):
        self.tape = tape

    def __enter__(self):
        if self.tape.state is None:
            raise ValueError("The tape is not recording")
        self._begin()

    def _begin(self):
        self.in_trace = deferred(self.tape.level, self._begin, [])
        if self.in_trace or self.tape.state is None:
            return
        self.tape.stop()
        self.paused = True
        self.tape.pauses += 1

    def __exit__(self, kind, error, traceback):
        self._end()

    def _end(self):
        if self.in_trace:
            deferred(self.tape.level, self._end, [])
        elif self.paused:
            self.paused = False
            self.tape.pauses -= 1
            resume(self.tape)


cdef bint is_outside_trace(GradientTape tape, value) except -1:
    """Whether a traced tensor is watched from outside its trace. Each run then watches the value that it has."""
    if type(value) is Tensor and (<Tensor>value).proxy != NULL and (<object>(<Tensor>value).proxy).level > tape.level:
        if (<object>(<Tensor>value).proxy).wrapped is not None and tape.entered:
            (<object>(<Tensor>value).proxy).check_target(tape.level)
        return tape.entered and deferred(tape.level, tape.watch, [value])
    note_watch(value)
    return False


cdef int resume(GradientTape tape) except -1:
    """Record again, if the tape's `with` block is still going on and nothing else holds it back."""
    return tape.start() if tape.entered and tape.state is None and not tape.spent and not tape.pauses else 0


cdef list last_sweep(GradientTape tape, list targets, list seeds, list sources):
    """Sweep a tape that is not persistent, and use it up if that succeeds."""
    cdef bint recording = tape.state is not None
    tape.stop()
    try:
        gradients = sweep(tape, targets, seeds, sources)
    except BaseException:
        if recording:
            resume(tape)
        raise
    tape.spent = True
    keep_answer(tape, targets, sources, gradients)
    # A rule or another thread may have begun a sweep of its own, by making the tape persistent for a while.
    if not tape.sweeps:
        clear_nodes(tape)
    return gradients


cdef int keep_answer(GradientTape tape, list targets, list sources, list gradients) except -1:
    """The graph is about to go, and a None is what makes people ask for `explain`."""
    cdef dict missing = None
    cdef TapeNode* node
    cdef Py_ssize_t i
    for i in range(len(sources)):
        if gradients[i] is None:
            node = node_of(<PyObject*>sources[i], tape)
            missing = {} if missing is None else missing
            missing[(<Tensor>sources[i]).id] = (node != NULL, node != NULL and node.consumers != 0)
    tape.last_answer = None if missing is None else (
        {(<Tensor>target).id: node_of(<PyObject*>target, tape) != NULL for target in targets}, missing
    )
    return 0


def creation_order(VariableBase variable not None):
    return variable.handle.id


cdef bint wants_zeros(object unconnected_gradients) except -1:
    choice = unconnected_gradients
    if type(choice) is not str and isinstance(choice, UnconnectedGradients):
        choice = choice.value
    if not isinstance(choice, str) or choice != "none" and choice != "zero":
        raise ValueError(f"unconnected_gradients must be 'none' or 'zero', not {choice!r}")
    return choice != "none"


cdef bint watch(NodeOwner tape, Tensor tensor) except -1:
    """Return whether the tensor is new to the tape."""
    if not is_inexact(tensor.code) or node_of(<PyObject*>tensor, tape) != NULL:
        return False
    tensor = place_for_leaf(tape, tensor)
    attach(add_node(tape, LEAF_DERIVATIVE, NULL, 0, 0), <PyObject*>tensor)
    return True


cdef list match_seeds(target, list targets, output_gradients):
    cdef Tensor tensor, seed
    cdef list seeds = []
    try:
        given = flatten_up_to(target, output_gradients)
    except ValueError:
        given = flatten(output_gradients)
    if len(targets) == 1 and type(given[0] if given else None) in (list, tuple) and len(given[0]) == 1:
        # TensorFlow also takes a list of one gradient for a single target.
        if isinstance(given[0][0], (Tensor, VariableBase, SlicesBase, type(None))) or hasattr(given[0][0], "shape"):
            given = given[0]
    if len(given) != len(targets):
        raise InvalidArgumentError(f"There are {len(targets)} targets, but {len(given)} output_gradients")
    for tensor, value in zip(targets, given):
        if value is None or not is_inexact(tensor.code):
            seeds.append(None)
            continue
        seed = to_tensor(value, tensor.code, WEAK if tensor.weak else OPERAND)
        if seed.code != tensor.code:
            raise _BadTypeError(f"An output gradient has dtype {dtype_name(seed.code)}, but its target has "
                                f"{dtype_name(tensor.code)}")
        if seed.count == 1 and seed.rank != tensor.rank:
            seed = find_definition("Fill")(shape_tensor(tensor), find_definition("Reshape")(seed, ()))
        elif not same_shape(seed, tensor) and not known_shape_of(seed).is_compatible_with(known_shape_of(tensor)):
            raise InvalidArgumentError(f"An output gradient has shape {known_shape_of(seed)}, but its target has "
                                       f"{known_shape_of(tensor)}")
        seeds.append(seed)
    return seeds


cdef int add_nodes(NodeOwner tape, Derivative derivative, PyObject** args, Py_ssize_t n, PyObject** outs,
                   Py_ssize_t m) except -1:
    cdef Py_ssize_t i, source, count = 0
    cdef PyObject* on_stack[ON_STACK]
    cdef PyObject** saves = on_stack
    cdef PyObject* tensor
    cdef PyObject* shaped = NULL
    cdef TapeNode* node
    cdef TapeNode* part
    cdef object index
    if derivative.save_count > ON_STACK:
        saves = <PyObject**>PyMem_Malloc(derivative.save_count * sizeof(PyObject*))
        if saves == NULL:
            raise MemoryError()
    # Asking for a shape can run Python code, so that is done before the node exists.
    try:
        for i in range(derivative.save_count):
            source = derivative.saves[i].source
            tensor = args[source] if source < n else outs[source - n]
            if derivative.saves[i].what == VALUE:
                value = <object>tensor
            else:
                if shaped == NULL or not same_shape(<Tensor>shaped, <Tensor>tensor):
                    shaped, shape = tensor, shape_tensor(<Tensor>tensor)
                value = shape
            Py_INCREF(value)
            saves[i] = <PyObject*>value
            count += 1
        node = add_node(tape, derivative, args, n, count)
        for i in range(count):
            node_saves(node)[i] = saves[i]
        count = 0
    finally:
        for i in range(count):
            Py_XDECREF(saves[i])
        if saves != on_stack:
            PyMem_Free(saves)
    if m == 1 and not derivative.holds_graphs:
        attach(node, outs[0])
        return provenance.note_node(node) if provenance.watchers else 0
    consume(node)
    try:
        for i in range(m):
            if is_inexact(derivative.output_codes[i] if derivative.holds_graphs else (<Tensor>outs[i]).code):
                index = i
                part = add_node(tape, PART_DERIVATIVE, NULL, 1, 1)
                Py_INCREF(index)
                node_inputs(part)[0], node_saves(part)[0] = node, <PyObject*>index
                consume(node)
                attach(part, outs[i])
    finally:
        release(node)
    # Both of these can run Python code, which may reset the tape.
    if provenance.watchers:
        provenance.note_node(node)
    for i in range(derivative.save_count):
        if derivative.saves[i].what == VALUE and derivative.saves[i].source >= n:
            watch_for_cycle(<Tensor>outs[derivative.saves[i].source - n])
    return 0
