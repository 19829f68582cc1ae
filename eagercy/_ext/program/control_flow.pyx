"""Branches and loops, as steps of a program."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS

from eagercy._ext.dispatch.apply cimport apply_list
from eagercy._ext.dispatch.opdef cimport Op, find_definition
from eagercy._ext.dispatch.thread cimport poll_cancellation
from eagercy._ext.kernels.gil cimport share_gil
from eagercy._ext.program.interpreter cimport Action
from eagercy._ext.value.dtype cimport BOOL
from eagercy._ext.value.tensor cimport Tensor, host_value, shape_of

from eagercy.errors import InternalError, InvalidArgumentError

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


cdef list call(Action action, list first, PyObject** rest, Py_ssize_t count):
    cdef list inputs = first + [<object>rest[i] for i in range(count)] if count else first
    return action.run(PySequence_Fast_ITEMS(inputs), len(inputs))


cdef int check_count(Py_ssize_t n, Py_ssize_t least) except -1:
    if n < least:
        raise InternalError(f"The step takes at least {least} inputs, not {n}")
    return 0


@cython.final
cdef class Branch(Action):
    """Takes a predicate, the `split` inputs of `on_true`, and then those of `on_false`."""

    cdef Action on_true, on_false
    cdef unsigned int split

    def __cinit__(self, Action on_true not None, Action on_false not None, unsigned int split):
        self.on_true, self.on_false, self.split = on_true, on_false, split

    cdef list run(self, PyObject** args, Py_ssize_t n):
        check_count(n, <Py_ssize_t>self.split + 1)
        if is_true(<object>args[0], "If"):
            return self.on_true.run(args + 1, self.split)
        return self.on_false.run(args + 1 + self.split, n - 1 - self.split)


@cython.final
cdef class Loop(Action):
    """Takes `count` loop variables, the `split` further inputs of `test`, and then those of `body`."""

    cdef Action test, body
    cdef Py_ssize_t count, split

    def __cinit__(self, Action test not None, Action body not None, unsigned int count, unsigned int split):
        self.test, self.body, self.count, self.split = test, body, count, split

    cdef list run(self, PyObject** args, Py_ssize_t n):
        cdef Py_ssize_t start = self.count + self.split
        cdef Turn turn = Turn(0, 0)
        check_count(n, start)
        cdef list values = [<object>args[i] for i in range(self.count)]
        while True:
            predicate, = call(self.test, values, args + self.count, self.split)
            if not is_true(predicate, "While"):
                return values
            values = call(self.body, values, args + start, n - start)
            poll(&turn)


@cython.final
cdef class Scan(Action):
    """Runs `body` on each row of `sequences` tensors, and stacks its results.

    The inputs are `initial` values, the sequences, and the further inputs of `body`. If it `carries`, the body also
    gets its last results: at first the initial values, or without any the first rows. With no rows, `empty()` answers.
    """

    cdef Action body
    cdef Py_ssize_t initial, sequences
    cdef bint carries, reverse
    cdef object empty

    def __cinit__(self, Action body not None, unsigned int initial, unsigned int sequences, bint carries, bint reverse,
                  empty):
        self.body, self.initial, self.sequences = body, initial, sequences
        self.carries, self.reverse, self.empty = carries, reverse, empty

    cdef list run(self, PyObject** args, Py_ssize_t n):
        cdef Py_ssize_t i, start = self.initial + self.sequences
        cdef Turn turn = Turn(0, 0)
        check_count(n, start)
        cdef list inputs = [<Tensor?>args[i] for i in range(self.initial, start)], steps = []
        shapes = [shape_of(tensor) for tensor in inputs]
        if not all(shapes) or len({shape[0] for shape in shapes}) != 1:
            raise InvalidArgumentError("The elements must have a first axis of one size, but have the shapes "
                                       f"{' and '.join(map(str, shapes))} [Op:Scan]")
        cdef Py_ssize_t length = shapes[0][0]
        if length == 0:
            return list(self.empty())
        cdef Op unpack = find_definition("Unpack")._prepare(num=length)
        cdef list columns = [apply_list(unpack, [tensor]) for tensor in inputs]
        cdef list carried = [<object>args[i] for i in range(self.initial)]
        for i in range(length):
            rows = [(<list>column)[length - 1 - i if self.reverse else i] for column in columns]
            if self.carries and not carried:
                results = rows
            else:
                results = call(self.body, carried + rows, args + start, n - start)
            if self.carries:
                carried = results
            steps.append(results)
            poll(&turn)
        if self.reverse:
            steps.reverse()
        cdef Op pack = find_definition("Pack").default()
        return [apply_list(pack, same_dtype(column)) for column in zip(*steps)]


cdef list same_dtype(tuple column):
    cdef Tensor tensor
    for tensor in column:
        if tensor is None or tensor.code != (<Tensor?>column[0]).code:
            raise InvalidArgumentError("The function must return the same dtypes for every element [Op:Scan]")
    return list(column)
