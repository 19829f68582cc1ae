"""`function`, and the bounded cache of each function's traces."""

from __future__ import annotations

import functools
import inspect
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from types import MethodType
from typing import TYPE_CHECKING, Any, Protocol, overload

from eagercy._base.locks import DeadlockFreeLock
from eagercy._base.source import user_stack_level
from eagercy._ext.program.call import Cache, Function
from eagercy._ext.program.signature import Parameters, describe_call, fill
from eagercy._ext.value.metrics import CounterCell
from eagercy._ext.value.nest import flatten
from eagercy._ext.value.spec import TensorSpec
from eagercy._ext.value.tensor import Tensor
from eagercy._function import copying  # noqa: F401  It says how functions are pickled and copied.
from eagercy._function.arguments import Argument, argument_name, outlined
from eagercy._function.concrete import ConcreteFunction
from eagercy._function.ownership import Loan, lend
from eagercy._function.relaxing import NeedsSizes, family_of, guarded, widened, with_specs
from eagercy._graph.tracer import current_tracer

if TYPE_CHECKING:
    from eagercy._transforms.types import P, R

    class _Decorator(Protocol):
        def __call__(self, func: Callable[P, R], /) -> Function[P, R]: ...


Spelling = tuple[int, list[str]]  # How many arguments a call gave by position, and which by keyword.
MAX_TRACES = 128
_WARN_AFTER = 5  # Traces in a row.
_RELAXED = "relaxed"  # Marks the key of a trace with unknown sizes, which no call finds by itself.
trace_total = CounterCell()


class Traces(Cache):
    """The traces of one function, or of one method for one instance."""

    traces: dict[Any, ConcreteFunction]

    def __init__(
        self,
        function: Callable[..., Any],
        input_signature: Any,
        fuse: bool | None,
        relaxes: bool,
        autograph: bool,
        owner: Any = None,
    ) -> None:
        self.autograph = autograph
        self.relaxes = relaxes  # Until a trace turns out to need its sizes.
        self.function, self.input_signature, self.fuse, self.owner = function, input_signature, fuse, owner
        self.name = str(getattr(function, "__name__", type(function).__name__)).strip("<>")
        try:
            self.signature: inspect.Signature | None = inspect.signature(self.callable())
        except (TypeError, ValueError):
            self.signature = None
        # A wrapper reports the signature of what it wraps, which may not be its own.
        wrapped = hasattr(function, "__wrapped__")
        self.parameters, self.has_signature = Parameters(self.signature, wrapped), input_signature is not None
        self.count = 0
        self._lock = DeadlockFreeLock()
        self._watchers: dict[Any, list[Any]] = {}  # By key: weak references that drop the trace.
        self._loans: dict[Any, Loan] = {}  # By key: the traces that are not in `traces`, since an object owns them.
        self._instances: dict[int, Traces] = {}
        self._history: deque[dict[Any, Any]] = deque(maxlen=_WARN_AFTER)  # The latest traces' keys, by argument.
        self._warned = False

    def callable(self) -> Callable[..., Any]:
        """Return the Python function, bound to its instance if it has one."""
        return self.function if self.owner is None else MethodType(self.function, self.owner())

    def run_eagerly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call the Python function with the tensors that its trace would stand for."""
        function = self._spelled(len(args), list(kwargs))
        args, kwargs = self.parameters.bind(args, kwargs)
        declared = [
            Argument(spec).conform(value, f"{argument_name(self.parameters, i)} of {self.name}")
            for i, (spec, value) in enumerate(zip(self.input_signature or (), args, strict=False))
        ]
        args = (*declared, *args[len(declared) :])
        args, kwargs = fill((args, kwargs), describe_call(args, kwargs)[1])
        return function(*args, **kwargs)

    def _spelled(self, count: int, keywords: Sequence[str]) -> Callable[..., Any]:
        """Return what takes bound arguments, and calls the function with `count` by position and these keywords."""
        names = self.parameters.positional

        def call(*args: Any, **kwargs: Any) -> Any:
            named = dict(zip(names[count:], args[count:], strict=False)) | kwargs
            # A default that holds tensors is an input of the trace, so its placeholders must go in.
            inputs = [name for name, value in named.items() if describe_call((value,), {})[1]]
            function = self.callable()
            if self.autograph and current_tracer() is not None:
                from eagercy._rewrite.runtime import AUTOGRAPH

                function = AUTOGRAPH.on_tensors(function)
            return function(*args[:count], **{name: named[name] for name in (*keywords, *inputs)})

        return call

    def for_instance(self, instance: object) -> Traces | None:
        """Return the traces for a method of this instance, or None if that cannot be referred to weakly."""
        key = id(instance)
        traces = self._instances.get(key)
        if traces is None:
            try:
                owner = weakref.ref(instance, _calling(self, lambda cache: cache._instances.pop(key, None)))
            except TypeError:
                return None
            traces = self._instances.setdefault(
                key, Traces(self.function, self.input_signature, self.fuse, self.relaxes, self.autograph, owner)
            )
        return traces

    def miss(
        self,
        key: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        examples: list[Tensor],
        objects: list[Any],
        spelling: Spelling,
        exact: bool = False,
    ) -> ConcreteFunction:
        """Return the trace that a call is to run, which may be a new one. If `exact`, it knows the call's sizes."""
        with self._lock.held():
            found = self._find(key)
            family = family_of((args, kwargs), examples) if found is None and self.relaxes and examples else None
            # A trace around this call could read the sizes of its results.
            if family is not None and not exact and current_tracer() is None:
                found = self._relaxed(family, args, kwargs, examples, objects, spelling)
            if found is not None:
                return found
            function = self._spelled(*spelling)
            first = later = self._trace(function, args, kwargs, examples)
            if first._made_variables:
                # What ran only because the variables were new must not run on later calls.
                later = self._trace(function, args, kwargs, examples)
                if later._made_variables:
                    raise ValueError(
                        f"{self.name} makes a new variable on every call, but a traced function may make its variables "
                        "only once. Make them outside it, or only if they do not exist yet."
                    )
            # A trace that uses another trace's tensors is good only for that one.
            if not later._graph.captures:
                later._family = family
                self._keep(key, later, objects)
                self._warn_of_retracing(args, kwargs)
            return first

    def _relaxed(
        self,
        family: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        tensors: list[Tensor],
        objects: list[Any],
        spelling: Spelling,
    ) -> ConcreteFunction | None:
        """Return a trace in which the sizes that have varied are unknown, or None if this call needs its own."""
        found = self._find((_RELAXED, family))
        if found is not None and all(map(TensorSpec.is_compatible_with, _inputs(found), tensors)):
            return found
        earlier = [_inputs(trace) for trace in self._entries().values() if trace._family == family]
        if not earlier:
            return None
        args, kwargs = with_specs((args, kwargs), tensors, widened(tensors, earlier))
        try:
            found = self._trace(guarded(self._spelled(*spelling)), args, kwargs, tensors)
        except (NeedsSizes, Exception):
            # An error that is not for want of a size comes again when the call is traced as it is.
            self.relaxes = False
            return None
        if not found._made_variables:
            found._family = family
            self._keep((_RELAXED, family), found, objects)
        return found

    def conform(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[ConcreteFunction, list[Tensor]]:
        """Return the one trace of a function with an input signature, and the tensors of this call."""
        concrete = self._find(None) or self._declared()
        if len(args) < len(self.input_signature):
            raise TypeError(f"{self.name} takes the {len(self.input_signature)} arguments of its input_signature")
        if None in self.traces:
            self.recent = self.traces[None]
        return concrete, concrete._flatten(args, kwargs)

    def concrete(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ConcreteFunction:
        """Return the trace for a call in which specs may stand for tensors."""
        if self.has_signature:
            concrete = self._find(None) or self._declared()
            if args or kwargs:
                args, kwargs = outlined(self.parameters.bind(args, kwargs))
                concrete._flatten(args, kwargs, narrow=False)
            return self._find(None) or concrete
        spelling = len(args), list(kwargs)
        args, kwargs = self.parameters.bind(args, kwargs)
        key, tensors, objects = describe_call(args, kwargs, True)
        has_values = not any(isinstance(leaf, TensorSpec) for leaf in flatten((args, kwargs)))
        first = self.miss(key, args, kwargs, tensors if has_values else [], objects, spelling, exact=True)
        return self._find(key) or first

    def _declared(self) -> ConcreteFunction:
        try:
            args, kwargs = self.parameters.bind(self.input_signature, {})
        except TypeError as error:
            raise TypeError(f"The input_signature of {self.name} does not fit its parameters: {error}") from None
        return self.miss(None, args, kwargs, [], [], (len(self.input_signature), []))

    def _trace(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], examples: list[Tensor]
    ) -> ConcreteFunction:
        concrete = ConcreteFunction(self.name, function, self.parameters, args, kwargs, self.fuse, examples)
        self.count += 1
        trace_total.increase_by(1)
        return concrete

    def _find(self, key: Any) -> ConcreteFunction | None:
        loan = self._loans.get(key)
        return self.traces.get(key) if loan is None else loan.trace()

    def _entries(self) -> dict[Any, ConcreteFunction]:
        lent = {key: trace for key, loan in self._loans.copy().items() if (trace := loan.trace()) is not None}
        return self.traces.copy() | lent

    def _keep(self, key: Any, concrete: ConcreteFunction, objects: list[Any]) -> None:
        self._drop(key)
        if len(entries := self._entries()) >= MAX_TRACES:
            self._drop(min(entries, key=lambda old: entries[old]._last_used))
        loan = lend(concrete, objects if self.owner is None else [self.owner(), *objects])
        if loan is None:
            self.traces[key] = concrete
        else:
            self._loans[key] = loan
        drop = _calling(self, lambda cache: cache._drop(key))
        self._watchers[key] = [weakref.ref(value, drop) for value in objects]

    def _drop(self, key: Any) -> None:
        self._watchers.pop(key, None)
        self._loans.pop(key, None)
        if self.traces.pop(key, None) is self.recent:
            self.recent = None

    def _warn_of_retracing(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self._warned:
            return
        arguments: list[tuple[Any, Any]] = [*enumerate(args), *kwargs.items()]
        self._history.append({label: describe_call((value,), {}, True)[0] for label, value in arguments})
        variety = {label: len({keys.get(label) for keys in self._history}) for label, _ in arguments}
        if variety and max(variety.values()) >= _WARN_AFTER:
            self._warned = True
            self._history.clear()
            names = [argument_name(self.parameters, label) for label, count in variety.items() if count >= _WARN_AFTER]
            warnings.warn(
                f"{self.name} has been traced {self.count} times, since its {' and '.join(names)} keeps changing. "
                "Retracing is slow: pass tensors in place of Python values, and for sizes that vary give "
                "reduce_retracing=True, or an input_signature with None.",
                RuntimeWarning,
                stacklevel=user_stack_level(),
            )


def _inputs(trace: ConcreteFunction) -> Sequence[TensorSpec]:
    return trace._graph.specs_of(trace._graph.parameters)


def _calling(cache: Traces, action: Callable[[Traces], object]) -> Callable[[object], None]:
    """Return a weak reference's callback that does not keep the cache alive."""
    reference = weakref.ref(cache)

    def callback(_: object) -> None:
        alive = reference()
        if alive is not None:
            action(alive)

    return callback


@overload
def function(
    func: Callable[P, R],
    input_signature: Sequence[Any] | None = None,
    jit_compile: bool | None = None,
    *,
    autograph: bool = False,
    reduce_retracing: bool = False,
) -> Function[P, R]: ...
@overload
def function(
    func: None = None,
    input_signature: Sequence[Any] | None = None,
    jit_compile: bool | None = None,
    *,
    autograph: bool = False,
    reduce_retracing: bool = False,
) -> _Decorator: ...
def function(
    func: Callable[..., Any] | None = None,
    input_signature: Sequence[Any] | None = None,
    jit_compile: bool | None = None,
    *,
    autograph: bool = False,
    reduce_retracing: bool = False,
) -> Any:
    """Make `func` run its Python code once for each kind of arguments, and replay its ops from C after that.

    Without `func` this returns a decorator.

    An object that is compared by identity is held weakly, and its traces are freed with it. A trace owns the callables
    of its Python ops. If one of those refers to `self` or an argument, that object holds the trace, out of sight of
    `vars`, copies and pickles, and the two are collected together. Of several such objects, the last argument holds the
    trace and keeps the others alive. One with no `__dict__` cannot, and lives as long as the trace.

    Args:
        func: A callable from tensors, and other values, to tensors.
        input_signature: A `TensorSpec`, or a structure of them, for each argument. One trace then serves every call,
            and None stands for a size that may vary.
        jit_compile: True compiles each trace to machine code, which needs the `jit` extra. False does not even fuse
            chains of elementwise ops. None fuses them if the runtime's default says so, as it does at first.
        autograph: Whether Python's `if`, `while` and `for` on traced values become ops, in the functions that `func`
            calls too. Long loops over a `range` then stay loops.
        reduce_retracing: Whether a size that differs between calls becomes unknown, so that one trace serves them all.
            A function whose Python code reads such a shape keeps one trace for each.

    >>> @ec.function
    ... def norm2(x):
    ...     print("tracing")
    ...     return ec.reduce_sum(x * x)
    >>> norm2(ec.constant([3.0, 4.0])).item()
    tracing
    25.0
    >>> norm2(ec.constant([1.0, 2.0])).item()
    5.0
    """
    if input_signature is not None:
        if not isinstance(input_signature, list | tuple) or not all(
            isinstance(leaf, TensorSpec) for leaf in flatten(input_signature)
        ):
            raise TypeError(f"input_signature must be a list of TensorSpecs, not {input_signature!r}")
        input_signature = tuple(input_signature)
    decorator = functools.partial(
        function,
        input_signature=input_signature,
        jit_compile=jit_compile,
        autograph=autograph,
        reduce_retracing=reduce_retracing,
    )
    if func is None:
        return decorator
    if not callable(func):
        raise TypeError(f"function takes a callable, not {func!r}")
    traced = Function(Traces(func, input_signature, jit_compile, bool(reduce_retracing), bool(autograph)))
    functools.update_wrapper(traced, func, updated=("__dict__",) if inspect.isfunction(func) else ())
    vars(traced)["_decorator"] = decorator  # For copies and pickles.
    return traced


defun = function
