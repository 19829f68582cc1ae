"""The interpreter of graphs. A run keeps all its state on its own stack, so programs are re-entrant."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.ref cimport _Py_REFCNT, Py_CLEAR, Py_INCREF, Py_XDECREF, Py_XINCREF, PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS

from eagercy._ext.autodiff.in_place cimport apply_update
from eagercy._ext.dispatch.apply cimport apply
from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.dispatch.thread cimport ThreadState, active_state, is_intercepted
from eagercy._ext.value.storage cimport alias
from eagercy._ext.value.tensor cimport UNKNOWN, Tensor, as_list, known_shape_of, owns_data

from eagercy.errors import InternalError, InvalidArgumentError, OpError

cdef extern from "Python.h":
    ctypedef struct PyVarObject
    void Py_SET_SIZE(PyVarObject* items, Py_ssize_t size)

cdef enum:
    ON_STACK = 64

cdef bint fuse_by_default = True


cdef class Action:
    """A step that is more than one op. Calling it maps a list of tensors to a list of tensors."""

    cdef list run(self, PyObject** args, Py_ssize_t n):
        raise NotImplementedError

    cdef list run_moving(self, PyObject** args, Py_ssize_t n):
        try:
            return self.run(args, n)
        finally:
            release_all(args, n)

    def __call__(self, inputs):
        return consume(self, checked_tensors(list(inputs)))

    def take(self, list inputs not None):
        """Run, and empty `inputs`, so that a tensor that nothing else holds can be updated in place."""
        cdef list own = checked_tensors(inputs[:])
        inputs.clear()
        return consume(self, own)


cdef list checked_tensors(list values):
    for value in values:
        if type(value) is not Tensor:
            raise TypeError(f"A graph takes and gives tensors, not a {type(value).__name__}")
    return values


cdef list consume(Action action, list inputs):
    """Run an action on the items of a list that nothing else sees, and leave the list empty."""
    cdef Py_ssize_t n = len(inputs)
    Py_SET_SIZE(<PyVarObject*>inputs, 0)
    return action.run_moving(PySequence_Fast_ITEMS(inputs), n)


cdef void release_all(PyObject** args, Py_ssize_t n) noexcept:
    cdef Py_ssize_t i
    for i in range(n):
        Py_XDECREF(args[i])


cdef bint is_watched(PyObject** args, Py_ssize_t n) except -1:
    """Whether something must see each op that runs on these tensors."""
    cdef Py_ssize_t i
    for i in range(n):
        if (<Tensor>args[i]).proxy != NULL:
            return True
    return active_state() is not None


cdef bint is_writable(PyObject** args, Py_ssize_t n) except -1:
    """Whether a kernel may write to the first of these tensors, to which the caller has one reference."""
    return (_Py_REFCNT(args[0]) == 1 and (<Tensor>args[0]).node == NULL
            and (<Tensor>args[0]).weak_references == NULL and owns_data(<Tensor>args[0]) and not is_watched(args, n))


@cython.final
cdef class PythonAction(Action):
    """Calls `function(inputs)`, which returns the outputs."""

    cdef object function

    def __cinit__(self, function):
        self.function = function

    cdef list run(self, PyObject** args, Py_ssize_t n):
        return checked_tensors(list(self.function(as_list(args, n))))


@cython.final
cdef class AddInPlace(Action):
    """Gives `add(total, op(*rest))`, for an op whose result is mostly zeros, without making those zeros if it can."""

    cdef readonly Op add, op

    def __cinit__(self, Op add not None, Op op not None):
        self.add, self.op = add, op

    cdef list run(self, PyObject** args, Py_ssize_t n):
        cdef PyObject* terms[2]
        if n <= self.op._definition.required:
            raise InternalError(f"{self.op} cannot take {n - 1} inputs")
        term = <Tensor?>apply(self.op, args + 1, n - 1)
        terms[0], terms[1] = args[0], <PyObject*>term
        return [apply(self.add, terms, 2)]

    cdef list run_moving(self, PyObject** args, Py_ssize_t n):
        try:
            try:
                if (n > self.op._definition.required and is_writable(args, n)
                        and self.op.kernel.add_to(self.op, args[0], args + 1, n - 1)):
                    return [<object>args[0]]
            except Exception:
                pass  # Dispatch raises it again, with the op's name.
            return self.run(args, n)
        finally:
            release_all(args, n)


cdef inline bint only_accumulators_watch() except -1:
    """If so, dispatch would run an op that holds graphs by its action, but keep the inputs from being overwritten."""
    cdef ThreadState state = active_state()
    return state is not None and not (len(state.tapes) or is_intercepted(state) or state.capturing)


cdef class ActionKernel(Kernel):
    """The kernel of an op that only runs other ops, by the action that `make_action()` returns on first use."""

    cdef Action made

    def __cinit__(self, *args, **kwargs):
        self.foreign = True

    @property
    def action(self):
        """What a planned program runs in the op's place."""
        if self.made is None:
            self.made = <Action?>self.make_action()
        return self.made

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Action action = self.action
        cdef bint idle = active_state() is None
        cdef Py_ssize_t i
        if action is None:
            raise TypeError("make_action must return an action")
        cdef list outputs = action.run(args, n)
        # A plan merges and drops ops, but each output must be a tensor of its own for the tapes to come.
        for i in range(len(outputs) if idle else 0):
            if _Py_REFCNT(PySequence_Fast_ITEMS(outputs)[i]) > 1:
                outputs[i] = alias(<Tensor>outputs[i])
        return outputs


cdef inline void store(PyObject** register, object value) noexcept:
    cdef PyObject* old = register[0]
    Py_INCREF(value)
    register[0] = <PyObject*>value
    Py_XDECREF(old)


cdef int check_shapes(Op op, tuple declared, result) except -1:
    """The trace relied on the shapes that a user's `infer` declared."""
    cdef Tensor tensor
    for i, tensor in enumerate([result] if type(result) is Tensor else result):
        if tensor.rank != UNKNOWN and not declared[i].is_compatible_with(known_shape_of(tensor)):
            raise InvalidArgumentError(f"Output {i} has shape {known_shape_of(tensor)}, but {declared[i]} was declared "
                                       f"[Op:{op._definition.name}]")
    return 0


cdef int locate(error, line) except -1:
    """Name the line that traced a failing step, unless a step inside it has done so."""
    if line is None or getattr(error, "_traced_line", None) is not None:
        return 0
    text, found, name = error.message.rpartition(" [Op:") if isinstance(error, OpError) else ("", "", "")
    if found and len(error.args) == 1:
        error.args = (f"{text} (traced at {line}){found}{name}",)
    else:
        error.add_note(f"Raised in a traced function, by the op traced at {line}.")
    error.__dict__["_traced_line"] = line
    return 0


@cython.final
cdef class Program(Action):
    """Values are named by integers. `constants` maps some to tensors, and `arguments` and `results` list others.

    Each of `steps` is `(op or action, inputs, outputs, source line or None, output shapes to check or None)`.
    """

    def __cinit__(self, list arguments not None, dict constants not None, list steps not None, list results not None):
        cdef Py_ssize_t i
        cdef dict places = {}, last_use = {}
        cdef list free = [], operands = [], starts = []
        cdef bint donates
        self.sources, self.constants = [tuple(step) for step in steps], []
        self.length, self.argument_count, self.result_count = len(self.sources), len(arguments), len(results)
        for i, (_, inputs, outputs, _, _) in enumerate(self.sources):
            for value in inputs:
                last_use[value] = i
            for value in outputs:
                last_use[value] = i
        for value in results:
            last_use[value] = -1
        for value, tensor in constants.items():
            if value in last_use:
                self.constants.append(tensor)
                places[value] = -len(self.constants)
        checked_tensors(self.constants)
        self.steps = <Step*>PyMem_Malloc(self.length * sizeof(Step))
        if self.steps == NULL:
            raise MemoryError()
        heads = [place(self, value, places, free) for value in arguments]
        for i, (target, inputs, outputs, _, declared) in enumerate(self.sources):
            if not isinstance(target, (Op, Action)):
                raise TypeError(f"A step must be an op or an action, not {target!r}")
            starts.append(len(operands))
            operands += [places[value] for value in inputs]
            operands += [place(self, value, places, free) for value in outputs]
            clears = [places[value] for value in {*inputs, *outputs} if last_use[value] == i and places[value] >= 0]
            operands += clears
            free += clears
            donates = (type(target) is Op and (<Op>target).kernel.updates_in_place and len(outputs) == 1
                       and places[inputs[0]] in clears and inputs[0] not in inputs[1:])
            self.steps[i] = Step(<PyObject*>target, NULL, len(inputs), len(outputs), len(clears), type(target) is Op,
                                 declared is not None, donates)
            self.widest = max(self.widest, len(inputs))
        heads += [places[value] for value in results]
        self.operands = <int*>PyMem_Malloc((len(heads) + len(operands)) * sizeof(int))
        if self.operands == NULL:
            raise MemoryError()
        for i, value in enumerate(heads + operands):
            self.operands[i] = value
        for i in range(self.length):
            self.steps[i].operands = self.operands + len(heads) + <Py_ssize_t>starts[i]

    def __dealloc__(self):
        PyMem_Free(self.steps)
        PyMem_Free(self.operands)

    cdef int run_step(self, Py_ssize_t index, PyObject** registers, PyObject** inputs) except -1:
        cdef Step* step = &self.steps[index]
        cdef int* outputs = step.operands + step.inputs
        cdef int i
        cdef Action action
        try:
            if step.donates:
                result = apply_update(<Op>step.target, inputs, step.inputs, _Py_REFCNT(inputs[0]) == 1)
            elif step.is_op and not ((<Op>step.target)._definition.compound and only_accumulators_watch()):
                result = apply(<Op>step.target, inputs, step.inputs)
                if step.checked:
                    check_shapes(<Op>step.target, self.sources[index][4], result)
            else:
                action = <Action?>(<Op>step.target).kernel.action if step.is_op else <Action>step.target
                for i in range(step.inputs):
                    Py_XINCREF(inputs[i])
                for i in range(step.outputs, step.outputs + step.clears):
                    Py_CLEAR(registers[outputs[i]])
                result = action.run_moving(inputs, step.inputs)
        except Exception as error:
            locate(error, self.sources[index][3])
            raise
        if type(result) is Tensor and step.outputs == 1:
            store(registers + outputs[0], result)
        elif type(result) is list and len(<list>result) == step.outputs:
            for i in range(step.outputs):
                store(registers + outputs[i], (<list>result)[i])
        else:
            raise InternalError(f"{<object>step.target} did not give {step.outputs} outputs")
        for i in range(step.outputs, step.outputs + step.clears):
            Py_CLEAR(registers[outputs[i]])
        return 0

    cdef list run(self, PyObject** args, Py_ssize_t n):
        cdef Py_ssize_t i
        for i in range(n):
            Py_XINCREF(args[i])
        return self.run_moving(args, n)

    cdef list run_moving(self, PyObject** args, Py_ssize_t n):
        cdef PyObject* on_stack[ON_STACK]
        cdef PyObject** registers = on_stack
        cdef PyObject** constants = PySequence_Fast_ITEMS(self.constants)
        cdef Py_ssize_t i
        cdef int j, place
        if n != self.argument_count:
            release_all(args, n)
            raise InternalError(f"The program takes {self.argument_count} inputs, not {n}")
        if self.register_count + self.widest > ON_STACK:
            registers = <PyObject**>PyMem_Malloc((self.register_count + self.widest) * sizeof(PyObject*))
            if registers == NULL:
                release_all(args, n)
                raise MemoryError()
        cdef PyObject** inputs = registers + self.register_count
        # The arguments have the first registers.
        for i in range(self.register_count):
            registers[i] = args[i] if i < n else NULL
        try:
            for i in range(self.length):
                for j in range(self.steps[i].inputs):
                    place = self.steps[i].operands[j]
                    inputs[j] = registers[place] if place >= 0 else constants[-1 - place]
                if i:
                    PyErr_CheckSignals()
                self.run_step(i, registers, inputs)
            results = [None] * self.result_count
            for i in range(self.result_count):
                place = self.operands[n + i]
                results[i] = <object>(registers[place] if place >= 0 else constants[-1 - place])
            return results
        finally:
            release_all(registers, self.register_count)
            if registers != on_stack:
                PyMem_Free(registers)


cdef int place(Program program, value, dict places, list free) except -1:
    """Give a new value a register."""
    if value in places:
        raise ValueError(f"Value {value} is defined twice")
    places[value] = free.pop() if free else program.register_count
    program.register_count = max(program.register_count, places[value] + 1)
    return places[value]


@cython.final
cdef class Replay(Action):
    """Runs a graph by its optimised plan, or op for op as it was traced if anything could tell the difference.

    `build(graph, optimise, fuse)` makes each program when it is first needed. `fuse=None` follows the default.
    """

    def __cinit__(self, graph, build, fuse):
        self.graph, self.build, self.fuse = graph, build, -1 if fuse is None else bool(fuse)

    cdef Program choose(self, PyObject** args, Py_ssize_t n):
        if is_watched(args, n):
            if self.faithful is None:
                program = <Program?>self.build(self.graph, False, False)
                # Callers know it by identity, so one that another thread has built meanwhile must stay.
                self.faithful = self.faithful or program
            return self.faithful
        if fuse_by_default if self.fuse < 0 else self.fuse:
            if self.fused is None:
                self.fused = <Program?>self.build(self.graph, True, True)
            return self.fused
        if self.planned is None:
            self.planned = <Program?>self.build(self.graph, True, False)
        return self.planned

    cdef list run(self, PyObject** args, Py_ssize_t n):
        return self.choose(args, n).run(args, n)

    cdef list run_moving(self, PyObject** args, Py_ssize_t n):
        try:
            program = self.choose(args, n)
        except BaseException:
            release_all(args, n)
            raise
        return (<Program>program).run_moving(args, n)


def get_fusion_default():
    """Return whether functions with `jit_compile=None` fuse elementwise ops."""
    return fuse_by_default


def set_fusion_default(bint enabled):
    """Choose whether functions with `jit_compile=None` fuse elementwise ops, from their next call."""
    global fuse_by_default
    fuse_by_default = enabled
