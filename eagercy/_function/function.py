"""`function`, and the bounded cache of each function's traces."""

from __future__ import annotations

import functools
import inspect
import threading
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

from eagercy._base.source import user_stack_level
from eagercy._ext.program.call import Cache, Function
from eagercy._ext.program.signature import Parameters, describe_call, fill
from eagercy._ext.value.metrics import CounterCell
from eagercy._ext.value.nest import flatten
from eagercy._ext.value.spec import TensorSpec
from eagercy._ext.value.tensor import Tensor
from eagercy._function.arguments import Argument, argument_name, outlined
from eagercy._function.concrete import ConcreteFunction

Spelling = tuple[int, list[str]]  # How many arguments a call gave by position, and which by keyword.
MAX_TRACES = 128
_WARN_AFTER = 5  # Traces in a row.
trace_total = CounterCell()


class Traces(Cache):
    """The traces of one function, or of one method for one instance."""

    traces: dict[Any, ConcreteFunction]

    def __init__(
        self, function: Callable[..., Any], input_signature: Any, fuse: bool | None, owner: Any = None
    ) -> None:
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
        self._lock = threading.RLock()
        self._watchers: dict[Any, list[Any]] = {}  # By key: weak references that drop the trace.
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
            return self.callable()(*args[:count], **{name: named[name] for name in (*keywords, *inputs)})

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
            traces = self._instances.setdefault(key, Traces(self.function, self.input_signature, self.fuse, owner))
        return traces

    def miss(
        self,
        key: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        examples: list[Tensor],
        objects: list[Any],
        spelling: Spelling,
    ) -> ConcreteFunction:
        """Trace a call, and return the trace that this call is to run."""
        with self._lock:
            if key in self.traces:
                return self.traces[key]
            first = later = self._trace(args, kwargs, examples, spelling)
            if first._made_variables:
                # What ran only because the variables were new must not run on later calls.
                later = self._trace(args, kwargs, examples, spelling)
                if later._made_variables:
                    raise ValueError(
                        f"{self.name} makes a new variable on every call, but a traced function may make its variables "
                        "only once. Make them outside it, or only if they do not exist yet."
                    )
            # A trace that uses another trace's tensors is good only for that one.
            if not later._graph.captures:
                self._keep(key, later, objects)
                self._warn_of_retracing(args, kwargs)
            return first

    def conform(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[ConcreteFunction, list[Tensor]]:
        """Return the one trace of a function with an input signature, and the tensors of this call."""
        concrete = self.traces.get(None) or self._declared()
        if len(args) < len(self.input_signature):
            raise TypeError(f"{self.name} takes the {len(self.input_signature)} arguments of its input_signature")
        if None in self.traces:
            self.recent = self.traces[None]
        return concrete, concrete._flatten(args, kwargs)

    def concrete(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ConcreteFunction:
        """Return the trace for a call in which specs may stand for tensors."""
        if self.has_signature:
            concrete = self.traces.get(None) or self._declared()
            if args or kwargs:
                args, kwargs = outlined(self.parameters.bind(args, kwargs))
                concrete._flatten(args, kwargs, narrow=False)
            return self.traces.get(None, concrete)
        spelling = len(args), list(kwargs)
        args, kwargs = self.parameters.bind(args, kwargs)
        key, tensors, objects = describe_call(args, kwargs, True)
        has_values = not any(isinstance(leaf, TensorSpec) for leaf in flatten((args, kwargs)))
        first = self.miss(key, args, kwargs, tensors if has_values else [], objects, spelling)
        return self.traces.get(key, first)

    def _declared(self) -> ConcreteFunction:
        try:
            args, kwargs = self.parameters.bind(self.input_signature, {})
        except TypeError as error:
            raise TypeError(f"The input_signature of {self.name} does not fit its parameters: {error}") from None
        return self.miss(None, args, kwargs, [], [], (len(self.input_signature), []))

    def _trace(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], examples: list[Tensor], spelling: Spelling
    ) -> ConcreteFunction:
        concrete = ConcreteFunction(
            self.name, self._spelled(*spelling), self.parameters, args, kwargs, self.fuse, examples
        )
        self.count += 1
        trace_total.increase_by(1)
        return concrete

    def _keep(self, key: Any, concrete: ConcreteFunction, objects: list[Any]) -> None:
        if len(self.traces) >= MAX_TRACES:
            self._drop(min(self.traces.copy().items(), key=lambda entry: entry[1]._last_used)[0])
        self.traces[key] = concrete
        drop = _calling(self, lambda cache: cache._drop(key))
        self._watchers[key] = [weakref.ref(value, drop) for value in objects]

    def _drop(self, key: Any) -> None:
        self._watchers.pop(key, None)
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
                "Retracing is slow: pass tensors in place of Python values, and give an input_signature with None for "
                "the sizes that vary.",
                RuntimeWarning,
                stacklevel=user_stack_level(),
            )


def _calling(cache: Traces, action: Callable[[Traces], object]) -> Callable[[object], None]:
    """Return a weak reference's callback that does not keep the cache alive."""
    reference = weakref.ref(cache)

    def callback(_: object) -> None:
        alive = reference()
        if alive is not None:
            action(alive)

    return callback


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

    Args:
        func: A callable from tensors, and other values, to tensors.
        input_signature: A `TensorSpec`, or a structure of them, for each argument. One trace then serves every call,
            and None stands for a size that may vary.
        jit_compile: Whether to fuse chains of elementwise ops. None follows the runtime's default, which is on.
        autograph: Accepted for TensorFlow's sake. Python control flow is never rewritten.
        reduce_retracing: Accepted likewise. Give an `input_signature` for sizes that vary.
    """
    if input_signature is not None:
        if not isinstance(input_signature, list | tuple) or not all(
            isinstance(leaf, TensorSpec) for leaf in flatten(input_signature)
        ):
            raise TypeError(f"input_signature must be a list of TensorSpecs, not {input_signature!r}")
        input_signature = tuple(input_signature)
    if func is None:
        return functools.partial(function, input_signature=input_signature, jit_compile=jit_compile)
    if not callable(func):
        raise TypeError(f"function takes a callable, not {func!r}")
    traced = Function(Traces(func, input_signature, jit_compile))
    return functools.update_wrapper(traced, func, updated=("__dict__",) if inspect.isfunction(func) else ())


defun = function
