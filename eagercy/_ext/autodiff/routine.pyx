"""The interpreter for traced gradient rules. It goes through ordinary dispatch, so outer tapes and tracers see it."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject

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
        self.constants, self.argument_count = constants, argument_count
        self.length, self.result_count = len(instructions), len(results)
        self.instructions = <Instruction*>PyMem_Malloc(self.length * sizeof(Instruction))
        self.results = <Result*>PyMem_Malloc(self.result_count * sizeof(Result))
        self.operands = <int*>PyMem_Malloc(sum([len(instruction[1]) for instruction in instructions]) * sizeof(int))
        if self.instructions == NULL or self.results == NULL or self.operands == NULL:
            raise MemoryError()
        cdef list producers = [None] * (argument_count + len(constants))
        for i, (op, inputs, output_count) in enumerate(instructions):
            self.instructions[i] = Instruction(<PyObject*>op, self.operands + used, len(inputs), output_count, 0)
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
        for i in reversed(range(self.length)):
            for register in instructions[i][1]:
                if producers[register] is not None:
                    self.instructions[<Py_ssize_t>producers[register]].needed_by |= self.instructions[i].needed_by

    def __dealloc__(self):
        PyMem_Free(self.instructions)
        PyMem_Free(self.results)
        PyMem_Free(self.operands)

    cdef int run(self, PyObject** first, Py_ssize_t first_count, PyObject** rest, const char* wanted,
                 PyObject** results) except -1:
        cdef PyObject* on_stack[2 * ON_STACK]
        cdef PyObject** registers = on_stack
        cdef PyObject** inputs = on_stack + <int>ON_STACK
        cdef Py_ssize_t i, j, owned = self.argument_count + len(self.constants), filled = owned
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
        for i in range(len(self.constants)):
            registers[self.argument_count + i] = <PyObject*>self.constants[i]
        for i in range(self.result_count):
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

    cdef bint adds_in_place(self) noexcept:
        cdef Py_ssize_t i
        if self.length != 1 or self.widest > ON_STACK or not (<Op>self.instructions.op).kernel.adds_in_place:
            return False
        for i in range(self.result_count):
            if self.results[i].value != (-1 if i else self.register_count - 1) or self.results[i].indices >= 0:
                return False
        return True

    cdef bint add_to(self, PyObject* total, PyObject* first, PyObject** rest) except -1:
        cdef PyObject* inputs[ON_STACK]
        cdef int i, register
        for i in range(self.instructions.input_count):
            register = self.instructions.inputs[i]
            if register >= self.argument_count:
                inputs[i] = <PyObject*>self.constants[register - self.argument_count]
            else:
                inputs[i] = rest[register - 1] if register else first
            if (<Tensor>inputs[i]).proxy != NULL:
                return False
        cdef Op op = <Op>self.instructions.op
        return op.kernel.add_to(op, total, inputs, self.instructions.input_count)
