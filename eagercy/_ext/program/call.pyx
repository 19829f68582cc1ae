"""Calling a traced function: from the arguments to a trace, and from its outputs to the results."""

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport _Py_REFCNT
from cpython.sequence cimport PySequence_Fast_ITEMS

from eagercy._ext.dispatch.operands cimport to_tensor
from eagercy._ext.dispatch.thread cimport ThreadState, active_state
from eagercy._ext.dispatch.vectorcall cimport FastCallable, keywords_of, positional_count
from eagercy._ext.program.interpreter cimport Program, Replay
from eagercy._ext.program.signature cimport Parameters, fill, key_of
from eagercy._ext.value.convert cimport EXACT
from eagercy._ext.value.storage cimport alias
from eagercy._ext.value.tensor cimport UNKNOWN, Tensor, as_list, is_weak_float

from types import MethodType

from eagercy.errors import InvalidArgumentError

cdef bint eagerly = False
cdef unsigned long long clock = 0


cdef class Trace:
    """The compiled side of a concrete function."""

    cdef readonly Replay _replay
    cdef readonly object _template  # The results, with placeholders for their tensors.
    cdef readonly unsigned long long _last_used
    cdef public bint _runs_as_op  # Whether tapes should record a call as one op, by `_call_op`.
    cdef tuple plain  # Placeholders, if the arguments are just tensors by position, and then defaults.

    def _install(self, Replay replay not None, template, plain):
        global clock
        clock += 1
        self._replay, self._template, self._last_used = replay, template, clock
        self.plain = None if plain is None else tuple([<Tensor?>tensor for tensor in plain])

    def _run(self, inputs):
        """Run on flat tensors that fit, and return the results."""
        cdef list own = [<Tensor?>tensor for tensor in inputs]
        return self.run(PySequence_Fast_ITEMS(own), len(own))

    def __call__(self, *args, **kwargs):
        cdef list inputs = None if kwargs else self.converted(args)
        if inputs is None:
            return self._run(self._flatten(args, kwargs))
        return self.run(PySequence_Fast_ITEMS(inputs), len(inputs))

    cdef list converted(self, tuple args):
        """The tensors for plain arguments that fit, or None. The general path says what is wrong with the others."""
        if self.plain is None or len(self.plain) != len(args):
            return None
        try:
            inputs = [to_tensor(value, (<Tensor>like).code, EXACT) for value, like in zip(args, self.plain)]
        except InvalidArgumentError:
            return None
        return inputs if self.takes(PySequence_Fast_ITEMS(inputs), len(inputs)) else None

    cdef bint takes(self, PyObject** args, Py_ssize_t n) noexcept:
        cdef PyObject* wanted
        cdef Py_ssize_t i
        cdef int axis
        if self.plain is None or len(self.plain) != n:
            return False
        for i in range(n):
            wanted = PySequence_Fast_ITEMS(self.plain)[i]
            if (type(<object>args[i]) is not Tensor or (<Tensor>args[i]).code != (<Tensor>wanted).code
                    or (<Tensor>args[i]).proxy != NULL or is_weak_float(<Tensor>args[i]) != (<Tensor>wanted).weak):
                return False
            if (<Tensor>wanted).rank != (<Tensor>args[i]).rank and (<Tensor>wanted).rank != UNKNOWN:
                return False
            for axis in range((<Tensor>wanted).rank):
                if (<Tensor>wanted).dims[axis] != (<Tensor>args[i]).dims[axis] and (
                    (<Tensor>wanted).dims[axis] != UNKNOWN
                ):
                    return False
        return True

    cdef object run(self, PyObject** args, Py_ssize_t n):
        global clock
        cdef ThreadState state = active_state()
        cdef Replay replay = self._replay
        cdef Program program
        cdef list outputs = None
        cdef PyObject* output
        cdef Py_ssize_t i
        if replay is None:
            raise TypeError("This concrete function was never initialised")
        clock += 1
        self._last_used = clock
        if state is not None and len(state.handlers):
            outputs = offer_call(state, self, as_list(args, n))
        elif state is not None and self._runs_as_op and len(state.tapes):
            outputs = self._call_op(as_list(args, n))
        if outputs is None:
            program = replay.choose(args, n)
            outputs = program.run(args, n)
            # A plan merges and drops ops, but each result must be a tensor of its own for the tapes to come.
            for i in range(len(outputs)):
                output = PySequence_Fast_ITEMS(outputs)[i]
                if _Py_REFCNT(output) > 1 and type(<object>output) is Tensor and (
                    program is not replay.faithful or (<Tensor>output).node == NULL
                ):
                    outputs[i] = alias(<Tensor>output)
        return outputs[0] if type(self._template) is Tensor and outputs else fill(self._template, outputs)


cdef list offer_call(ThreadState state, Trace function, list inputs):
    """The outputs from the first handler that takes the call as a whole, or None."""
    for handler in reversed(state.handlers):
        outputs = handler.call(function, inputs)
        if outputs is not NotImplemented:
            return list(outputs)
    return None


cdef class Cache:
    """The compiled side of a function's traces. A subclass supplies `miss` and `conform`, and owns the entries."""

    cdef readonly dict traces
    cdef public Trace recent
    cdef public Parameters parameters
    cdef public bint has_signature

    def __cinit__(self):
        self.traces = {}

    cdef object call(self, tuple args, dict kwargs):
        cdef Trace recent = self.recent
        cdef list tensors = recent.converted(args) if self.has_signature and recent is not None and not kwargs else None
        if tensors is not None:
            return recent.run(PySequence_Fast_ITEMS(tensors), len(tensors))
        cdef list objects = []
        tensors = []
        cdef Py_ssize_t count = len(args)
        cdef dict keywords = kwargs
        args, kwargs = (<Parameters?>self.parameters).bind(args, kwargs)
        if self.has_signature:
            found, tensors = self.conform(args, kwargs)
        else:
            key = key_of(args, kwargs, tensors, objects, False)
            found = self.traces.get(key)
            if found is None:
                found = self.miss(key, args, kwargs, tensors, objects, (count, list(keywords)))
            elif (<Trace?>found).plain is not None and all([(<Tensor>tensor).proxy == NULL for tensor in tensors]):
                self.recent = <Trace>found
        return (<Trace?>found).run(PySequence_Fast_ITEMS(tensors), len(tensors))


@cython.final
@cython.trashcan(True)
cdef class Function(FastCallable):
    """A Python function that is traced once for each kind of arguments, and replayed from then on.

    As a method, it keeps separate traces for each instance, which die with it.
    """

    cdef Cache cache
    cdef object instance  # Kept alive while it is bound; the cache refers to it weakly.
    cdef dict __dict__
    cdef object __weakref__

    def __cinit__(self, Cache cache not None):
        self.entry, self.cache = enter, cache

    def __get__(self, instance, owner):
        if instance is None or self.instance is not None:
            return self
        cache = self.cache.for_instance(instance)
        if cache is None:
            return MethodType(self, instance)
        cdef Function bound = Function.__new__(Function, cache)
        bound.instance = instance
        (<object>bound).__dict__.update((<object>self).__dict__)
        return bound

    def __eq__(self, other):
        return type(other) is Function and self.cache is (<Function>other).cache

    def __hash__(self):
        return id(self.cache) >> 4

    def __repr__(self):
        return f"<ec.function {self.cache.name}>"

    @property
    def _instance(self):
        return self.instance

    @property
    def __signature__(self):
        return self.cache.signature

    @property
    def python_function(self):
        """The function that is traced."""
        return self.cache.callable()

    @property
    def input_signature(self):
        """The specs that the arguments must fit, or None."""
        return self.cache.input_signature

    @property
    def trace_count(self):
        """How many times the Python function has been traced."""
        return self.cache.count

    def experimental_get_tracing_count(self):
        """Return `trace_count`."""
        return self.cache.count

    def get_concrete_function(self, /, *args, **kwargs):
        """Return the trace for these arguments, in which a `TensorSpec` may stand for a tensor."""
        return self.cache.concrete(args, kwargs)


cdef object enter(object function, PyObject** args, size_t nargsf, PyObject* kwnames):
    cdef Py_ssize_t n = positional_count(nargsf)
    cdef Cache cache = (<Function>function).cache
    cdef Trace recent = cache.recent
    if kwnames == NULL and recent is not None and not eagerly and recent.takes(args, n):
        return recent.run(args, n)
    cdef tuple positional = tuple(as_list(args, n))
    cdef dict named = keywords_of(args, n, kwnames)
    return cache.run_eagerly(positional, named) if eagerly else cache.call(positional, named)


def run_functions_eagerly(run_eagerly):
    """Make every `function` call its Python function directly, for debugging, or go back to tracing."""
    global eagerly
    eagerly = run_eagerly


def functions_run_eagerly():
    """Return what `run_functions_eagerly` last set."""
    return eagerly
