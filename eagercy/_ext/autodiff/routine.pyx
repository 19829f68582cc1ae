"""The interpreter for traced gradient rules. It goes through ordinary dispatch, so outer tapes and tracers see it."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject, _Py_REFCNT

from eagercy._ext.autodiff.in_place cimport apply_update
from eagercy._ext.dispatch.apply cimport apply
from eagercy._ext.dispatch.opdef cimport Op
from eagercy._ext.dispatch.sparse cimport new_slices
from eagercy._ext.value.tensor cimport Tensor

from eagercy.errors import InternalError

cdef enum:
    ON_STACK = 64


cdef inline unsigned long long result_bit(Py_ssize_t index) noexcept:
    # Results past the 63rd share a bit, which costs some pruning and no correctness.
    return 1ULL << min(index, 63)


@cython.final
cdef class Routine:
    """`instructions` holds `(op, input registers, output count)`.

    Each of `results` is None, `(register,)`, or the three registers of an `IndexedSlices`.
    """

    def __cinit__(self, Py_ssize_t argument_count, list constants not None, list instructions not None,
                  list results not None):
        cdef Py_ssize_t i, used = 0
        self.ops = [<Op?>instruction[0] for instruction in instructions]
        self.constants, self.constant_count, self.argument_count = list(constants), len(constants), argument_count
        self.length, self.result_count = len(instructions), len(results)
        self.instructions = <Instruction*>PyMem_Malloc(self.length * sizeof(Instruction))
        self.results = <Result*>PyMem_Malloc(self.result_count * sizeof(Result))
        self.operands = <int*>PyMem_Malloc(sum([len(instruction[1]) for instruction in instructions]) * sizeof(int))
        if self.instructions == NULL or self.results == NULL or self.operands == NULL:
            raise MemoryError()
        cdef list producers = [None] * (argument_count + len(constants))
        for i, (op, inputs, output_count) in enumerate(instructions):
            self.instructions[i] = Instruction(<PyObject*>op, self.operands + used, len(inputs), output_count, 0,
                                               (<Op>op).kernel.updates_in_place, False)
            for register in inputs:
                self.operands[used] = register
                used += 1
            self.widest = max(self.widest, len(inputs))
            producers += [i] * output_count
        self.register_count = len(producers)
        for i, registers in enumerate(results):
            value, indices, dense_shape = (*(registers or ()), -1, -1, -1)[:3]
            self.results[i] = Result(value, indices, dense_shape)
            for register in registers or ():
                if producers[register] is not None:
                    self.instructions[<Py_ssize_t>producers[register]].needed_by |= result_bit(i)
        cdef set read_later = {register for registers in results for register in registers or ()}
        for i in reversed(range(self.length)):
            inputs = instructions[i][1]
            if self.instructions[i].updates:
                self.instructions[i].last_use = inputs[0] not in read_later and inputs[0] not in inputs[1:]
            read_later.update(inputs)
            for register in inputs:
                if producers[register] is not None:
                    self.instructions[<Py_ssize_t>producers[register]].needed_by |= self.instructions[i].needed_by

    def __dealloc__(self):
        PyMem_Free(self.instructions)
        PyMem_Free(self.results)
        PyMem_Free(self.operands)

    cdef int run(self, PyObject** first, Py_ssize_t first_count, PyObject** rest, const char* wanted,
                 PyObject** results, bint given_up) except -1:
        cdef PyObject* on_stack[2 * ON_STACK]
        cdef PyObject** registers = on_stack
        cdef PyObject** inputs = on_stack + <int>ON_STACK
        cdef Py_ssize_t i, j, owned = self.argument_count + self.constant_count, filled = owned
        cdef Py_ssize_t first_references = _Py_REFCNT(first[0]) if given_up else 0, own_references
        cdef unsigned long long mask = 0
        cdef Instruction* step
        cdef Result* where
        if max(self.register_count, self.widest) > ON_STACK:
            registers = <PyObject**>PyMem_Malloc((self.register_count + self.widest) * sizeof(PyObject*))
            if registers == NULL:
                raise MemoryError()
            inputs = registers + self.register_count
        for i in range(self.argument_count):
            registers[i] = first[i] if i < first_count else rest[i - first_count]
        for i in range(self.constant_count):
            registers[self.argument_count + i] = <PyObject*>self.constants[i]
        for i in range(self.result_count if self.length else 0):
            if wanted[i]:
                mask |= result_bit(i)
        try:
            for i in range(self.length):
                step = &self.instructions[i]
                if not step.needed_by & mask:
                    for _ in range(step.output_count):
                        registers[filled] = NULL
                        filled += 1
                    continue
                for j in range(step.input_count):
                    inputs[j] = registers[step.inputs[j]]
                if step.updates:
                    value = None  # It may still hold the input.
                    own_references = first_references if step.inputs[0] == 0 else step.inputs[0] >= owned
                    value = apply_update(<Op>step.op, inputs, step.input_count,
                                         step.last_use and _Py_REFCNT(inputs[0]) == own_references)
                else:
                    value = apply(<Op>step.op, inputs, step.input_count)
                if type(value) is Tensor:
                    Py_INCREF(value)
                    registers[filled] = <PyObject*>value
                    filled += 1
                    continue
                if len(<list>value) != step.output_count:
                    raise InternalError(f"{<Op>step.op} gave {len(value)} outputs, not {step.output_count}")
                for output in <list>value:
                    Py_INCREF(output)
                    registers[filled] = <PyObject*>output
                    filled += 1
            for i in range(self.result_count):
                where = &self.results[i]
                if not wanted[i] or where.value < 0:
                    continue
                value = <object>registers[where.value]
                if where.indices >= 0:
                    value = new_slices(value, <Tensor>registers[where.indices], <Tensor>registers[where.dense_shape])
                Py_INCREF(value)
                results[i] = <PyObject*>value
        finally:
            for i in range(owned, filled):
                Py_XDECREF(registers[i])
            if registers != on_stack:
                PyMem_Free(registers)
        return 0

    cdef bint updates_in_place(self) noexcept:
        cdef Py_ssize_t i
        for i in range(self.length):
            if self.instructions[i].last_use and self.instructions[i].inputs[0] == 0:
                return True
        return False

    cdef Py_ssize_t sparse_result(self) noexcept:
        cdef Py_ssize_t i, found = -1
        if self.length != 1 or self.widest > MAX_TERM_INPUTS or not (<Op>self.instructions.op).kernel.adds_in_place:
            return -1
        for i in range(self.result_count):
            if self.results[i].value < 0:
                continue
            if found >= 0 or self.results[i].value != self.register_count - 1 or self.results[i].indices >= 0:
                return -1
            found = i
        return found

    cdef Py_ssize_t term_inputs(self, PyObject* first, PyObject** rest, PyObject** inputs) noexcept:
        cdef int i, register
        for i in range(self.instructions.input_count):
            register = self.instructions.inputs[i]
            if register >= self.argument_count:
                inputs[i] = <PyObject*>self.constants[register - self.argument_count]
            else:
                inputs[i] = rest[register - 1] if register else first
        return self.instructions.input_count
