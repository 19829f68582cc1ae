"""The interpreter of traced graphs. A run keeps all its state on its own stack, so programs are re-entrant."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.ref cimport Py_CLEAR, Py_INCREF, Py_XDECREF, PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS

from eagercy._ext.dispatch.apply cimport apply
from eagercy._ext.dispatch.opdef cimport Op, OpDef
from eagercy._ext.dispatch.thread cimport active_state
from eagercy._ext.value.tensor cimport UNKNOWN, Tensor, known_shape_of

from eagercy.errors import FailedPreconditionError, InternalError, InvalidArgumentError, OpError

cdef enum:
    ON_STACK = 64

cdef bint fuse_by_default = True

# As a step's input, the list of all registers. A program that has it clears none, and numbers them as it was told.
FRAME = -1


cdef class Action:
    """A step that is more than one op. Calling it maps a list of inputs to a list of outputs."""

    cdef list run(self, PyObject** args, Py_ssize_t n):
        raise NotImplementedError

    def __call__(self, inputs):
        cdef list own = list(inputs)
        return self.run(PySequence_Fast_ITEMS(own), len(own))


@cython.final
cdef class Call(Action):
    """Calls `function(inputs)`, which returns the outputs."""

    cdef object function

    def __cinit__(self, function):
        self.function = function

    cdef list run(self, PyObject** args, Py_ssize_t n):
        return list(self.function([<object>args[i] for i in range(n)]))


@cython.final
cdef class WeakOp(Action):
    """An op on a variable that it does not keep alive."""

    cdef OpDef definition
    cdef dict attrs
    cdef object reference

    def __cinit__(self, OpDef definition not None, dict attrs not None, reference):
        self.definition, self.attrs, self.reference = definition, attrs, reference

    cpdef Op prepare(self):
        """Return the op."""
        variable = self.reference()
        if variable is None:
            raise FailedPreconditionError("A variable that was an argument of this trace no longer exists "
                                          f"[Op:{self.definition.name}]")
        return self.definition._prepare(variable=variable, **self.attrs)

    cdef list run(self, PyObject** args, Py_ssize_t n):
        check_tensors(args, n)
        result = apply(self.prepare(), args, n)
        return [result] if type(result) is Tensor else result


cdef inline int check_tensors(PyObject** args, Py_ssize_t n) except -1:
    cdef Py_ssize_t i
    for i in range(n):
        if type(<object>args[i]) is not Tensor:
            raise InternalError(f"A traced op was given a {type(<object>args[i]).__name__}")
    return 0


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


cdef int locate(error, target, line) except -1:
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
        self.sources, self.constants = list(steps), [None]
        self.length, self.argument_count, self.result_count = len(steps), len(arguments), len(results)
        for i, (_, inputs, outputs, _, _) in enumerate(steps):
            last_use.update([(value, i) for value in (*inputs, *outputs)])
        last_use.update([(value, -1) for value in results])
        self.framed = FRAME in last_use
        places[FRAME] = -1
        for value, tensor in constants.items():
            if value in last_use:
                self.constants.append(tensor)
                places[value] = -len(self.constants)
        self.steps = <Step*>PyMem_Malloc(self.length * sizeof(Step))
        if self.steps == NULL:
            raise MemoryError()
        heads = [place(self, value, places, free) for value in arguments]
        for i, (target, inputs, outputs, _, declared) in enumerate(steps):
            if not isinstance(target, (Op, Action)):
                raise TypeError(f"A step must be an op or an action, not {target!r}")
            starts.append(len(operands))
            operands += [places[value] for value in inputs]
            operands += [place(self, value, places, free) for value in outputs]
            clears = [] if self.framed else [
                places[value] for value in {*inputs, *outputs} if last_use[value] == i and places[value] >= 0
            ]
            operands += clears
            free += clears
            self.steps[i] = Step(<PyObject*>target, NULL, len(inputs), len(outputs), len(clears), type(target) is Op,
                                 declared is not None)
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
        try:
            if step.is_op:
                check_tensors(inputs, step.inputs)
                result = apply(<Op>step.target, inputs, step.inputs)
                if step.checked:
                    check_shapes(<Op>step.target, self.sources[index][4], result)
            else:
                result = (<Action>step.target).run(inputs, step.inputs)
        except Exception as error:
            locate(error, <object>step.target, self.sources[index][3])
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
        cdef PyObject* on_stack[ON_STACK]
        cdef PyObject** space = on_stack
        cdef PyObject** constants = PySequence_Fast_ITEMS(self.constants)
        cdef Py_ssize_t i, owned = 0 if self.framed else self.register_count
        cdef list frame = [None] * self.register_count if self.framed else None
        cdef int j, place
        if n != self.argument_count:
            raise InternalError(f"The program takes {self.argument_count} inputs, not {n}")
        if owned + self.widest > ON_STACK:
            space = <PyObject**>PyMem_Malloc((owned + self.widest) * sizeof(PyObject*))
            if space == NULL:
                raise MemoryError()
        cdef PyObject** registers = PySequence_Fast_ITEMS(frame) if self.framed else space
        cdef PyObject** inputs = space + owned
        for i in range(owned):
            registers[i] = NULL
        try:
            for i in range(n):
                store(registers + self.operands[i], <object>args[i])
            for i in range(self.length):
                for j in range(self.steps[i].inputs):
                    place = self.steps[i].operands[j]
                    inputs[j] = (registers[place] if place >= 0 else constants[-1 - place] if place < -1
                                 else <PyObject*>frame)
                self.run_step(i, registers, inputs)
                if i % 256 == 255:
                    PyErr_CheckSignals()
            results = []
            for i in range(n, n + self.result_count):
                place = self.operands[i]
                results.append(<object>(registers[place] if place >= 0 else constants[-1 - place]))
            return results
        finally:
            for i in range(owned):
                Py_XDECREF(registers[i])
            if space != on_stack:
                PyMem_Free(space)


cdef int place(Program program, Py_ssize_t value, dict places, list free) except -1:
    """Give a new value a register."""
    if value < 0:
        raise ValueError("A value's number cannot be negative")
    places[value] = value if program.framed else free.pop() if free else program.register_count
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
        cdef bint watched = active_state() is not None
        cdef Py_ssize_t i
        for i in range(n):
            watched |= type(<object>args[i]) is Tensor and (<Tensor>args[i]).proxy != NULL
        if watched:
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


def get_fusion_default():
    """Return whether functions with `jit_compile=None` fuse elementwise ops."""
    return fuse_by_default


def set_fusion_default(bint enabled):
    """Choose whether functions with `jit_compile=None` fuse elementwise ops, from their next call."""
    global fuse_by_default
    fuse_by_default = enabled
