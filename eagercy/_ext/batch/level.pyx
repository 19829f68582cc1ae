"""The per-op side of `vmap`: batched tensors, the handler that runs ops on them, and the rule of ops that broadcast.

A batched tensor has the shape of one example. Its proxy wraps a tensor with all the examples along the first axis.
"""

cimport cython
from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject

from eagercy._ext.dispatch.apply cimport apply2, apply_list
from eagercy._ext.dispatch.capture cimport KERNEL, Capture
from eagercy._ext.dispatch.handler cimport Handler
from eagercy._ext.dispatch.opdef cimport Op, find_definition
from eagercy._ext.dispatch.recorder cimport Recorder, step_outside
from eagercy._ext.dispatch.thread cimport Suspension, ThreadState, thread_state
from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.value.dtype cimport STRING
from eagercy._ext.value.storage cimport alias, int64_vector, new_proxy, reshaped
from eagercy._ext.value.tensor cimport UNKNOWN, Tensor, as_list, stand_in

from eagercy.errors import InvalidArgumentError, OpError, _BadTypeError

cdef enum:
    DIRECT_INPUTS = 4


class BatchedValueError(_BadTypeError):
    """A batched tensor was used where one value is needed."""


@cython.final
cdef class Batch:
    """The examples of one call of `vmap`, or with a `whole`, those of its examples that are at `positions`.

    `size` is an int, or an int64 scalar if a trace does not know it.
    """

    cdef readonly object size
    cdef readonly object positions
    cdef Batch parent
    cdef readonly unsigned long long level  # That of the open handler, or 0.
    cdef readonly Py_ssize_t widest  # The most elements that one of its tensors has had, with all the examples.
    cdef readonly bint was_read  # Whether Python has asked for the value of one of its tensors.
    cdef public bint refuses_effects  # Whether a draw or a write is an error, for a caller that then uses a loop.

    def __cinit__(self, size, Batch whole=None, positions=None):
        self.size, self.parent, self.positions = size, whole, positions

    @property
    def whole(self):
        """All the examples of the call."""
        return whole_of(self)


cdef inline Batch whole_of(Batch batch):
    return batch if batch.parent is None else batch.parent


@cython.final
@cython.freelist(16)
cdef class Batched:
    """The proxy of a batched tensor. It has the methods of `Proxy`."""

    cdef readonly Batch batch
    cdef readonly Tensor wrapped
    cdef readonly Tensor wide  # For a weak scalar, the same in float64, or None.
    cdef unsigned long long owner  # The id of the tensor that it was made for. Aliases share the proxy.

    def __init__(self):
        raise TypeError("Use wrap to make a batched tensor")

    @property
    def level(self):
        return 0 if self.batch is None else whole_of(self.batch).level

    def escape(self):
        """Return the error for a use of the tensor outside the examples that it has values for."""
        return BatchedValueError(
            "This tensor has a value for each example of a vmap, and has escaped from the function, branch or loop "
            "that made it. Return it to get it out, and pass it as an input to a Python op that needs it."
        )

    def value(self):
        if not self.level:
            raise self.escape()
        whole_of(self.batch).was_read = True
        raise BatchedValueError(
            "Under vmap this tensor has a value for each example, so Python's `if`, `while` and NumPy cannot use it. "
            "Use where, cond or while_loop for control flow, and py_func for Python code."
        )

    def handler(self):
        raise self.escape()

    def shape(self, known):
        return known

    def describe(self):
        return "<batched>"

    def outline(self, op):
        return None

    def recorded(self, name, inputs):
        return inputs

    def like_gradient(self, tensor):
        return tensor

    def check_target(self, level):
        if not self.level:
            raise self.escape()
        if level < self.level:
            raise InvalidArgumentError(
                "The tape or accumulator was opened outside vmap, so it knows nothing of a value of one example. "
                "Open it inside, or ask for the derivative outside."
            )


cdef inline Batched proxy_in(Batch whole, PyObject* tensor):
    """The tensor's proxy, if it is batched over some of these examples."""
    cdef PyObject* proxy = (<Tensor>tensor).proxy
    if proxy != NULL and type(<object>proxy) is Batched and whole_of((<Batched>proxy).batch) is whole:
        return <Batched>proxy
    return None


cdef inline Tensor new_batched(Batch batch, Tensor value):
    cdef Batched proxy = Batched.__new__(Batched)
    proxy.batch, proxy.wrapped = batch, value
    cdef Tensor tensor = new_proxy(proxy, value.code, max(value.rank - 1, <int>UNKNOWN), value.dims + 1)
    proxy.owner, batch.widest = tensor.id, max(batch.widest, value.count)
    return tensor


def wrap(Batch batch not None, Tensor value not None, Tensor wide=None):
    """Return the batched tensor whose examples are the rows of `value`, a new tensor that nothing else holds."""
    if value.rank == 0:
        raise InvalidArgumentError("A batch needs an axis for its examples, but this is a scalar")
    cdef Tensor tensor = new_batched(batch, value)
    (<Batched>tensor.proxy).wide = wide
    return tensor


def own_value(Tensor tensor not None):
    """Return the value that a batched tensor wraps, as a tensor whose history may be replaced."""
    if tensor.proxy == NULL or type(<object>tensor.proxy) is not Batched:
        raise TypeError("The tensor is not batched")
    cdef Batched old = <Batched>tensor.proxy, proxy = Batched.__new__(Batched)
    proxy.batch, proxy.owner = old.batch, tensor.id
    proxy.wrapped = old.wrapped if old.owner == tensor.id else alias(old.wrapped)
    Py_INCREF(proxy)
    tensor.proxy = <PyObject*>proxy
    Py_XDECREF(<PyObject*>old)
    return proxy.wrapped


def broadcasting(Op op not None, list inputs not None, list batched not None, size):
    """The batching rule of ops that broadcast their inputs against each other."""
    cdef Py_ssize_t axis = 1
    cdef int rank = 0
    cdef Tensor tensor
    cdef list aligned = []
    for tensor, flag in zip(inputs, batched):
        if stand_in(tensor, "An input").rank == UNKNOWN and len(inputs) > 1:
            return NotImplemented
        rank = max(rank, tensor.rank + (not flag))
    for tensor, flag in zip(inputs, batched):
        while flag and 0 < tensor.rank < rank:
            tensor = apply2(find_definition("ExpandDims").default(), tensor, int64_vector(1, &axis))
        aligned.append(tensor)
    return apply_list(op, aligned)


cdef object BROADCASTING = broadcasting


cdef Tensor with_rank(Tensor value, int rank):
    """A host tensor with axes of size 1 after its first."""
    cdef Py_ssize_t dims[MAX_RANK]
    cdef int i, extra = rank - value.rank
    dims[0] = value.dims[0]
    for i in range(1, rank):
        dims[i] = 1 if i <= extra else value.dims[i - extra]
    return reshaped(value, rank, dims)


cdef inline bint any_outside(tuple recorders, unsigned long long level) noexcept:
    for recorder in recorders:
        if (<Recorder>recorder).level < level:
            return True
    return False


cdef class BatchHandler(Handler):
    """Takes the ops on a batch's tensors. A subclass has `run_rule`, `run_batched` and `rewrite_op`.

    While a `region` is set, the code that runs is for only some of the examples.
    """

    cdef readonly Batch batch
    cdef public object region
    cdef unsigned long long earlier_level

    def __init__(self, Batch batch not None):
        Handler.__init__(self, opens_level=True)
        self.batch = whole_of(batch)

    def __enter__(self):
        if self.batch is None:
            raise TypeError("The handler was never initialised")
        Handler.__enter__(self)
        self.earlier_level, self.batch.level = self.batch.level, self.level
        return self

    def __exit__(self, *exception):
        if self.batch is not None:
            self.batch.level = self.earlier_level
        Handler.__exit__(self)

    cdef bint passes_on(self, Op op, list inputs) except -1:
        if op._definition._runs_ops:
            return True
        if op._definition.stateful or self.region is not None:
            return False
        for tensor in inputs:
            if proxy_in(self.batch, <PyObject*>tensor) is not None:
                return False
        return op._definition._kind != "split"

    cdef object rewrite(self, Op op, PyObject** args, Py_ssize_t n):
        if self.region is None and not op._definition._runs_ops:
            return NotImplemented
        return self.rewrite_op(op, as_list(args, n))

    cdef Tensor run_directly(self, ThreadState state, Op op, PyObject** args, Py_ssize_t n):
        cdef PyObject* values[DIRECT_INPUTS]
        cdef Batch batch = None
        cdef Batched proxy
        cdef Py_ssize_t i
        cdef int rank = 0
        cdef size_t nodes = 0
        cdef list aligned = None
        if (op._definition._batching is not BROADCASTING or n > DIRECT_INPUTS or self.region is not None
                or op.kernel.foreign or not op._definition.single or op._definition.stateful):
            return None
        for i in range(n):
            values[i] = args[i]
            if (<Tensor>args[i]).proxy != NULL:
                proxy = proxy_in(self.batch, args[i])
                if proxy is None or proxy.wrapped.proxy != NULL or batch is not None and proxy.batch is not batch:
                    return None
                batch, values[i] = proxy.batch, <PyObject*>proxy.wrapped
            if (<Tensor>args[i]).code == STRING or (<Tensor>args[i]).weak and (<Tensor>args[i]).proxy != NULL:
                return None
            rank = max(rank, (<Tensor>args[i]).rank + 1)
            nodes |= <size_t>(<Tensor>values[i]).node
        if rank > MAX_RANK or nodes and self.has_outer_recorders(state):
            return None
        for i in range(n):
            if values[i] != args[i] and (<Tensor>values[i]).rank < rank:
                aligned = aligned or []
                aligned.append(with_rank(<Tensor>values[i], rank))
                values[i] = <PyObject*>aligned[len(aligned) - 1]
        try:
            result = op.kernel.run(op, values, n)
        except (OpError, ValueError, OverflowError, IndexError, MemoryError):
            return None  # The whole path explains the error.
        return new_batched(batch, <Tensor?>result)

    cdef bint has_outer_recorders(self, ThreadState state) noexcept:
        return any_outside(state.tapes, self.level) or any_outside(state.accumulators, self.level)

    @property
    def is_staged(self):
        """Whether a tracer is around this level."""
        return self.stages

    def draws_together(self):
        """Return whether a draw is now made for several examples at once."""
        return False

    def is_watched_from_outside(self):
        """Return whether a recorder from outside is open, or may watch a later run."""
        return self.stages or self.has_outer_recorders(thread_state())

    def trackers(self, Tensor tensor not None):
        """Return the open recorders that track a tensor: those inside this level, and all."""
        cdef ThreadState state = thread_state()
        cdef list inner = [], every = []
        for recorder in state.tapes + state.accumulators:
            if (<Recorder>recorder).state is state:
                if (<Recorder>recorder).level >= self.level and (<Recorder>recorder).tracks(<PyObject*>tensor):
                    inner.append(recorder)
                elif not any([(<Recorder>recorder).tracks(<PyObject*>each) for each in layers_of(tensor)]):
                    continue
                every.append(recorder)
        return inner, every

    def outside(self, function, *arguments):
        """Return `function(*arguments)`, run as a batching rule is: with this level and all inside it set aside."""
        cdef ThreadState state = thread_state()
        cdef Suspension suspension = step_outside(state, state.handlers.index(self), True)
        try:
            return function(*arguments)
        finally:
            suspension.end()

    def execute(self, Op op not None, list inputs not None):
        cdef Batch batch = None
        cdef Batched proxy
        cdef list values = [], batched = []
        cdef bint plain = op._definition._pure and op._definition._kind != "split"
        for tensor in inputs:
            tensor = stand_in(tensor, "An input")
            proxy = proxy_in(self.batch, <PyObject*>tensor)
            if proxy is not None:
                plain = plain and proxy.wide is None and (batch is None or proxy.batch is batch)
                batch = proxy.batch
            values.append(tensor if proxy is None else proxy.wrapped)
            batched.append(proxy is not None)
        if plain:
            return NotImplemented if batch is None else self.run_rule(op, batch, values, batched)
        result = self.run_batched(op, inputs)
        # What a user's op takes as inputs is no hidden use.
        cdef Capture capture = <Capture>thread_state().capture
        if capture is not None and capture.kind == KERNEL and capture.captured is not None:
            for tensor in inputs:
                for each in layers_of(tensor)[1:]:
                    capture.captured.pop(id(each), None)
        return result


cpdef list layers_of(Tensor tensor):
    """Return a tensor, the tensor that it wraps if it is batched, and so on."""
    cdef list layers = [stand_in(tensor, "A value")]
    while tensor.proxy != NULL and type(<object>tensor.proxy) is Batched:
        tensor = (<Batched>tensor.proxy).wrapped
        layers.append(tensor)
    return layers


def is_batched(value):
    """Return whether a value is a tensor that has a value for each example of a `vmap`."""
    return type(value) is Tensor and (<Tensor>value).proxy != NULL and type(<object>(<Tensor>value).proxy) is Batched
