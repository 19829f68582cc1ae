"""Branches and loops, as steps of a program."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.string cimport memcpy

from eagercy._ext.dispatch.apply cimport apply_list
from eagercy._ext.dispatch.opdef cimport find_definition
from eagercy._ext.dispatch.recursion cimport enter_recursive_call, leave_recursive_call
from eagercy._ext.dispatch.thread cimport poll_cancellation
from eagercy._ext.kernels.gil cimport share_gil
from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.program.fusion cimport Block, run_block
from eagercy._ext.program.interpreter cimport Action, consume, is_watched, release_all
from eagercy._ext.value.dtype cimport BOOL, INT64, STRING, UINT8
from eagercy._ext.value.storage cimport new_tensor, new_zeros
from eagercy._ext.value.tensor cimport UNKNOWN, Tensor, as_list, byte_count, host_value, same_shape, shape_of, stand_in

from eagercy.errors import InternalError, InvalidArgumentError

cdef enum:
    POLL_CALLS = 1 << 10  # A raw loop polls about once in this many calls of inner loops.
    MAX_QUICK_DEPTH = 8

ctypedef struct Turn:
    Py_ssize_t rounds
    double since


cdef int poll(Turn* turn) except -1:
    """What every loop does once a round: answer signals and cancellation, and now and then let other threads run."""
    PyErr_CheckSignals()
    poll_cancellation()
    turn.rounds += 1
    return 0 if turn.rounds % 16 else share_gil(&turn.since)


cpdef bint is_true(Tensor predicate, str name) except -1:
    """Return the value of a predicate, which must have one element."""
    if predicate is None:
        raise TypeError("The predicate must be a tensor")
    cdef Tensor host = host_value(predicate)
    if host.count != 1:
        raise InvalidArgumentError(f"The predicate must have one element, but has shape {shape_of(host)} [Op:{name}]")
    return host.data[0] != 0 if host.code == BOOL else bool(host)


def are_alike(state, result):
    """Return whether two values are tensors of one dtype, or plain tuples or lists of such. It may miss deep ones."""
    return alike(state, result, MAX_QUICK_DEPTH)


cdef bint alike(object state, object result, int depth) except -1:
    if type(state) is not type(result):
        return False
    if type(state) is Tensor:
        return (<Tensor>state).code == (<Tensor>result).code
    if not depth or type(state) is not tuple and type(state) is not list or len(state) != len(result):
        return False
    cdef Py_ssize_t i
    for i in range(len(state)):
        if not alike(<object>PySequence_Fast_ITEMS(state)[i], <object>PySequence_Fast_ITEMS(result)[i], depth - 1):
            return False
    return True


cdef list run_nested(Action action, list inputs):
    enter_recursive_call(b" in nested control flow")
    try:
        return consume(action, inputs)
    finally:
        leave_recursive_call()


cdef class ControlAction(Action):
    """Works on a list that it alone holds, so that a large value can be updated in place from turn to turn."""

    cdef list run_list(self, list inputs):
        raise NotImplementedError

    cdef list run(self, PyObject** args, Py_ssize_t n):
        return self.run_list(as_list(args, n))

    cdef list run_moving(self, PyObject** args, Py_ssize_t n):
        try:
            inputs = as_list(args, n)
        finally:
            release_all(args, n)
        return self.run_list(inputs)


@cython.final
cdef class Branch(ControlAction):
    """Takes a predicate, and then the inputs of both branches."""

    cdef Action on_true, on_false

    def __cinit__(self, Action on_true not None, Action on_false not None):
        self.on_true, self.on_false = on_true, on_false

    cdef list run_list(self, list inputs):
        return run_nested(self.on_true if is_true(inputs.pop(0), "If") else self.on_false, inputs)


@cython.final
cdef class Stack:
    """The values that one result of a loop's body has had. Rows of one shape go straight into a buffer."""

    cdef Tensor like  # The first row, or what is known of one.
    cdef Tensor buffer
    cdef list rows  # In place of the buffer, if they are to be joined by an op.
    cdef Py_ssize_t row_bytes, capacity

    cdef char* row(self, Py_ssize_t index, Py_ssize_t length) except? NULL:
        """Where a row goes. `length` is the number of rows if that is known, and else 0."""
        if index >= self.capacity:
            self.resize(length or 2 * index + 16)
        return self.buffer.data + index * self.row_bytes

    cdef int resize(self, Py_ssize_t capacity) except -1:
        cdef Py_ssize_t dims[MAX_RANK + 1]
        cdef int axis
        dims[0] = capacity
        for axis in range(self.like.rank):
            dims[1 + axis] = max(self.like.dims[axis], 0)
        cdef Tensor buffer = new_tensor(self.like.code, max(self.like.rank, 0) + 1, dims)
        if self.buffer is not None:
            memcpy(buffer.data, self.buffer.data, min(capacity, self.capacity) * self.row_bytes)
        self.buffer, self.capacity = buffer, capacity
        self.row_bytes = byte_count(buffer) // capacity if capacity else 0
        return 0

    cdef int put(self, Tensor value, Py_ssize_t index, Py_ssize_t length) except -1:
        if self.rows is not None:
            self.rows.append(value)
            return 0
        value = host_value(value)
        if value.code != self.like.code:
            raise InternalError(f"The loop's body gave {value.dtype} for {self.like.dtype}")
        if self.buffer is None:
            self.like = value
        elif not same_shape(value, self.like):
            raise InvalidArgumentError(f"The results of a loop must have one shape, but have {shape_of(self.like)} and "
                                       f"{shape_of(value)} [Op:Scan]")
        memcpy(self.row(index, length), value.data, byte_count(value))
        return 0

    cdef Tensor finish(self, Py_ssize_t count, bint ragged, bint reverse):
        if not count and ragged:
            return new_zeros(self.like.code, 1, &count)
        if not count or self.rows is None:
            if self.buffer is None or count != self.capacity:
                self.resize(count)
            return self.buffer
        if reverse:
            self.rows.reverse()
        if not ragged:
            return apply_list(find_definition("Pack").default(), self.rows)
        return find_definition("ConcatV2")([find_definition("Reshape")(row, [-1]) for row in self.rows], 0)


cdef Tensor row_of(Tensor rows, Py_ssize_t index):
    cdef Tensor row = new_tensor(rows.code, rows.rank - 1, rows.dims + 1)
    memcpy(row.data, rows.data + index * byte_count(row), byte_count(row))
    return row


cdef inline bint is_like(Tensor tensor, Tensor like) noexcept:
    return tensor.code == like.code and same_shape(tensor, like)


@cython.final
cdef class RawBody:
    """A graph as one block, with the memory that it runs in. The block takes the arguments and then `constants`."""

    cdef Block block
    cdef list constants
    cdef Tensor arena
    cdef char** bases  # For each slot: the arena, the inputs and then the outputs.
    cdef char** outputs
    cdef PyObject** tensors

    def __cinit__(self, Block block not None, list constants not None):
        cdef Py_ssize_t size = block.arena_bytes + 65, slots = 1 + len(block.inputs) + len(block.outputs)
        self.block, self.constants, self.arena = block, constants[:], new_tensor(UINT8, 1, &size)
        self.bases = <char**>PyMem_Calloc(2 * slots, sizeof(char*))
        if self.bases == NULL:
            raise MemoryError()
        self.bases[0] = self.arena.data
        self.outputs, self.tensors = self.bases + 1 + len(block.inputs), <PyObject**>(self.bases + slots)

    def __dealloc__(self):
        PyMem_Free(self.bases)

    cdef bint bind(self, list arguments, Py_ssize_t varying) except -1:
        """Point at the tensors, if they have the planned shapes. The caller keeps them, and moves the first few on."""
        cdef list inputs = arguments + self.constants
        cdef Tensor tensor, like
        cdef Py_ssize_t i
        if len(inputs) != len(self.block.inputs):
            return False
        for i, (tensor, like) in enumerate(zip(inputs, self.block.inputs)):
            if tensor is None or tensor.proxy != NULL or not is_like(tensor, like):
                return False
            self.bases[1 + i], self.tensors[1 + i] = tensor.data, NULL if i < varying else <PyObject*>tensor
        return True


@cython.final
cdef class Loop(ControlAction):
    """Takes the most turns to make, `carries` states, `sequences` tensors to take a row of each turn, and invariants.

    `body` maps the states, rows and invariants to the next states and to results, which are stacked, or flattened and
    joined if they are `ragged`. `test`, if any, takes the same and says whether to go on. The outputs are the last
    states, the number of turns and the stacks. `shapes` has a tensor with what is known of each result. `echoes` has
    for some the state that they repeat, whose shape stands for theirs if the loop makes no turn.

    `plan_raw()` returns None, or for `test` and `body` a block and its constants. The loop then makes no tensors.
    """

    cdef Action test, body
    cdef Py_ssize_t carries, sequences
    cdef bint reverse
    cdef list shapes, ragged
    cdef dict echoes
    cdef object plan_raw, raw

    def __cinit__(self, Action test, Action body not None, unsigned int carries, unsigned int sequences, bint reverse,
                  list shapes not None, list ragged not None, dict echoes not None, plan_raw):
        self.echoes = dict(echoes)
        self.test, self.body, self.carries, self.sequences, self.reverse = test, body, carries, sequences, reverse
        self.shapes, self.ragged, self.plan_raw = [stand_in(like, "A shape") for like in shapes], list(ragged), plan_raw
        if len(self.shapes) != len(self.ragged) or test is not None and (reverse or sequences):
            raise ValueError("The loop's attributes do not fit together")

    cdef list run_list(self, list inputs):
        cdef Py_ssize_t start = 1 + self.carries + self.sequences
        if len(inputs) < start:
            raise InternalError(f"The loop takes at least {start} inputs, not {len(inputs)}")
        cdef Py_ssize_t limit = min(max(host_value(inputs[0]).item(), 0), PY_SSIZE_T_MAX)
        cdef bint watched = is_watched(PySequence_Fast_ITEMS(inputs), len(inputs))
        cdef list state = inputs[1:1 + self.carries], sequences = inputs[1 + self.carries:start]
        cdef list invariants = inputs[start:], outputs = None
        inputs.clear()
        shapes = [shape_of(tensor) for tensor in sequences]
        if not all([shape and shape[0] == limit for shape in shapes]):
            raise InvalidArgumentError("The elements must have a first axis of one size, but have the shapes "
                                       f"{' and '.join(map(str, shapes))} [Op:Scan]")
        if not watched and limit > 1 and not any(self.ragged):
            if self.plan_raw is not None:
                self.raw, self.plan_raw = self.plan_raw(), None
            if self.raw is not None:
                outputs = self.run_raw(limit, state, sequences, invariants)
        return self.run_turns(limit, state, sequences, invariants, watched) if outputs is None else outputs

    cdef list new_stacks(self, bint watched):
        cdef Stack stack
        cdef list stacks = []
        for like, ragged in zip(self.shapes, self.ragged):
            stack = Stack()
            stack.like, stack.rows = like, [] if watched or ragged or (<Tensor>like).code == STRING else None
            stacks.append(stack)
        return stacks

    cdef list finish(self, list state, Py_ssize_t turns, list stacks):
        cdef Tensor count = new_tensor(INT64, 0, NULL)
        (<long long*>count.data)[0] = turns
        for position, carry in () if turns else self.echoes.items():
            stack = <Stack?>stacks[position]
            if stack.like.count == UNKNOWN:
                stack.like = state[carry] if (<Tensor>state[carry]).count != UNKNOWN else host_value(state[carry])
        return state + [count] + [
            (<Stack>stack).finish(turns, ragged, self.reverse) for stack, ragged in zip(stacks, self.ragged)
        ]

    cdef list run_turns(self, Py_ssize_t limit, list state, list sequences, list invariants, bint watched):
        cdef Turn turn = Turn(0, 0)
        cdef Py_ssize_t i, index, length = limit if self.test is None else 0
        cdef list stacks = self.new_stacks(watched), results
        if limit:
            unpack = find_definition("Unpack")._prepare(num=limit) if sequences else None
            sequences = [unpack(x) if watched or (<Tensor>x).code == STRING else x for x in sequences]
        while turn.rounds < limit:
            index = limit - 1 - turn.rounds if self.reverse else turn.rounds
            if self.test is not None:
                predicate, = run_nested(self.test, state + invariants)
                if not is_true(predicate, "While"):
                    break
            for rows in sequences:
                state.append(row_of(<Tensor>rows, index) if type(rows) is Tensor else rows[index])
            state.extend(invariants)
            results = run_nested(self.body, state)
            if len(results) != self.carries + len(stacks):
                raise InternalError(f"The loop's body gave {len(results)} results")
            for i in range(len(stacks)):
                (<Stack>stacks[i]).put(<Tensor>results[self.carries + i], index, length)
            del results[self.carries:]
            state = results
            poll(&turn)
        return self.finish(state, turn.rounds, stacks)

    cdef list run_raw(self, Py_ssize_t limit, list state, list sequences, list invariants):
        """Return None if the inputs do not fit the plan or an op fails. The graphs are pure, and can run again."""
        cdef Turn turn = Turn(0, 0)
        cdef Py_ssize_t i, index, turns = 0, carries = self.carries, length = limit if self.test is None else 0
        cdef RawBody body = RawBody(*self.raw[1]), test = None if self.test is None else RawBody(*self.raw[0])
        cdef Py_ssize_t poll_every = 1 + POLL_CALLS // (1 + body.block.length), varying = carries + len(sequences)
        cdef char going = 1
        cdef Tensor tensor
        if any([tensor.code == STRING for tensor in state + sequences + self.shapes]):
            return None
        cdef list stacks = self.new_stacks(False), arguments = state + [row_of(x, 0) for x in sequences] + invariants
        if not body.bind(arguments, varying) or len(body.block.outputs) != carries + len(stacks):
            return None
        if not all([is_like(state[i], body.block.outputs[i]) for i in range(carries)]):
            return None
        for i in range(len(stacks)):
            (<Stack>stacks[i]).like = body.block.outputs[carries + i]  # The plan may know more than the trace did.
        if test is not None:
            if not test.bind(arguments, varying) or [byte_count(tensor) for tensor in test.block.outputs] != [1]:
                return None
            test.outputs[0] = &going
        # The states alternate between two sets of tensors.
        cdef list buffers = [new_tensor(tensor.code, tensor.rank, tensor.dims) for tensor in state * 2]
        cdef list rows = arguments[carries:varying]
        while turns < limit:
            index = limit - 1 - turns if self.reverse else turns
            if test is not None:
                memcpy(test.bases + 1, body.bases + 1, carries * sizeof(char*))
                if not run_block(test.block, test.bases, test.tensors):
                    return None
                if not going:
                    break
            for i in range(carries):
                body.outputs[i] = (<Tensor>buffers[i + turns % 2 * carries]).data
            for i in range(len(rows)):
                body.bases[1 + carries + i] = (<Tensor>sequences[i]).data + index * byte_count(<Tensor>rows[i])
            for i in range(len(stacks)):
                body.outputs[carries + i] = (<Stack>stacks[i]).row(index, length)
            if not run_block(body.block, body.bases, body.tensors):
                return None
            memcpy(body.bases + 1, body.outputs, carries * sizeof(char*))
            turns += 1
            if turns % poll_every == 0:
                poll(&turn)
        if turns:
            state = buffers[:carries] if turns % 2 else buffers[carries:]
        return self.finish(state, turns, stacks)
