"""What rewritten code calls for each call, operator, subscript and attribute, so that its callees are rewritten too.

While a branch or a loop's body is traced, this also tells the journal what changes, and refuses what it cannot undo.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import operator
import sys
import weakref
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from eagercy._control.array_hooks import on_write
from eagercy._ext.array.ndarray import Array
from eagercy._ext.value.tensor import TensorLike
from eagercy._rewrite import aliases, effects, integers, sequences
from eagercy._rewrite.control_flow import ControlFlow
from eagercy._rewrite.journal import Attribute, Item, is_uncatchable, new, refuse, side_effect, state
from eagercy._rewrite.origins import Origin, origin_of, reaches
from eagercy._rewrite.proxies import IN_PLACE, Items, Members
from eagercy._rewrite.source import NoSource, definition_of
from eagercy._rewrite.syntax import rewrite
from eagercy.errors import _BadTypeError

Function = Callable[..., Any]
_MISSING: Any = dataclasses.MISSING
# They call the class. From Python 3.13 on, the first leaves that to the second.
_DATACLASS_COPIERS = dataclasses.replace, getattr(dataclasses, "_replace", None)
_FOLLOWED = (Origin.USER, Origin.LIBRARY)
_GETTERS = {property: "fget", functools.cached_property: "func"}
_REFLECTED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_PLAIN_SETTERS: tuple[Any, ...] = (object.__setattr__, ModuleType.__setattr__, SimpleNamespace.__setattr__)


@contextlib.contextmanager
def session() -> Iterator[None]:
    """Run rewritten code that stages its control flow. The outermost such block owns what is known of its values."""
    if on_write.get() is aliases.before_write:
        yield
        return
    token = on_write.set(aliases.before_write)
    try:
        yield
    finally:
        on_write.reset(token)
        state.reset()


def special_method(value: Any, name: str) -> FunctionType | None:
    """Return a method of a value's class if that is Python code to follow."""
    method = getattr(type(value), name, None)
    return method if type(method) is FunctionType and origin_of(method) in _FOLLOWED else None


class Runtime(ControlFlow):
    """Follows calls into the user's functions. If it `stages`, their control flow can become ops."""

    def __init__(self, numpy: bool, stages: bool) -> None:
        self.numpy, self.stages = numpy, stages
        self.front: Any = self  # What rewritten code calls.
        self._codes: dict[int, tuple[Any, CodeType | str]] = {}  # By the original's id: the new code, or why none.

    def rewritten(self, function: FunctionType) -> FunctionType:
        """Return the rewritten function, or raise `NoSource`."""
        original = function.__code__
        code = (self._codes.get(id(original)) or self._rewrite(function))[1]
        if isinstance(code, str):
            raise NoSource(code)
        closure: tuple[CellType, ...] | None = function.__closure__
        if code.co_freevars != original.co_freevars:
            closure = tuple(closure[original.co_freevars.index(name)] for name in code.co_freevars)  # type: ignore[index]
        result = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
        result.__kwdefaults__ = function.__kwdefaults__
        return result

    def _rewrite(self, function: FunctionType) -> tuple[Any, CodeType | str]:
        original, key = function.__code__, id(function.__code__)
        try:
            code: CodeType | str = rewrite(definition_of(original, function.__globals__), self.front, self.stages)
        except NoSource as error:
            code = str(error)
        except RecursionError:
            return None, "its expressions nest too deeply to rewrite"
        self._codes[key] = entry = weakref.ref(original, lambda _: self._codes.pop(key, None)), code
        return entry

    def callee(self, function: Any) -> Any:
        """Return what to call in place of a callable."""
        kind = type(function)
        if kind is FunctionType:
            origin = origin_of(function)
            if origin is Origin.USER or function in _DATACLASS_COPIERS:
                return self.followed(function)
            return functools.partial(self.call_own if origin is Origin.OWN else self.call_library, function)
        if kind is MethodType and type(function.__func__) is FunctionType:
            return MethodType(self.callee(function.__func__), function.__self__)
        if kind is functools.partial:
            return functools.partial(self.callee(function.func), *function.args, **function.keywords)
        if method := special_method(function, "__call__"):
            return MethodType(self.callee(method), function)
        if function is abs:
            return functools.partial(self.front.unary, operator.abs)
        if not callable(function):
            return function  # The call raises.
        origin = origin_of(function)
        if isinstance(function, type) and origin in _FOLLOWED and type(function).__call__ is type.__call__:
            return functools.partial(self.construct, function)
        return functools.partial(self.call_own if origin is Origin.OWN else self.call_opaque, function)

    def followed(self, function: FunctionType) -> Function:
        """Return a function rewritten, or as it is if it has no source."""
        try:
            found = self.rewritten(function)
        except NoSource:
            return functools.partial(self.call_unread, function)
        if function.__code__.co_flags & inspect.CO_GENERATOR and state.journal is not None:
            return lambda *args, **kwargs: new(found(*args, **kwargs))
        return found

    def construct(self, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Make an instance, with its `__init__` followed."""
        instance = cls.__new__(cls, *args, **kwargs)
        if isinstance(instance, cls):
            initialise = type(new(instance)).__init__
            if type(initialise) is not FunctionType:
                initialise(instance, *args, **kwargs)
            elif dataclasses.is_dataclass(cls) and hasattr(instance, "__dict__"):
                self._initialise_dataclass(instance, args, kwargs)
            else:
                self.callee(initialise)(instance, *args, **kwargs)
        return instance

    def _initialise_dataclass(self, instance: Any, args: Any, kwargs: dict[str, Any]) -> None:
        """Follow the factories and the `__post_init__`, which an `__init__` that has no source calls."""
        initialise, fields = self.callee(type(instance).__init__), dataclasses.fields(instance)
        if type(initialise) is not FunctionType:
            factories = {f.name: f.default_factory for f in fields if f.init and f.default_factory is not _MISSING}
            given = inspect.signature(type(instance).__init__).bind_partial(instance, *args, **kwargs).arguments
            kwargs = {name: self.callee(make)() for name, make in factories.items() if name not in given} | kwargs
            if method := special_method(instance, "__post_init__"):
                vars(instance)["__post_init__"] = MethodType(self.callee(method), instance)
        try:
            initialise(instance, *args, **kwargs)
        finally:
            vars(instance).pop("__post_init__", None)

    def call_unread(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Call a Python function that has no source, such as the `__init__` that a dataclass is given."""
        if function.__name__ != "__init__":
            side_effect(f"whatever {function.__qualname__}, which has no source, does besides ops")
        return function(*args, **kwargs)

    def call_library(self, function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        """Call a library's Python function, which is followed if it is handed a tensor."""
        if origin_of(function) is Origin.LIBRARY and (
            state.journal is not None or reaches((*args, *kwargs.values(), function), _is_value)
        ):
            return self.followed(function)(*args, **kwargs)
        return self.call_opaque(function, *args, **kwargs)

    def call_opaque(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Call code that is not rewritten."""
        if effects.calls_back(function):
            args, kwargs = self.with_callbacks(self.callee, args, kwargs, classes=True)
        return effects.call(function, args, kwargs, self.numpy)

    def call_own(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Call one of eagercy's functions. A transform or a control-flow op gets its functions rewritten."""
        effects.check_own(function, (*args, *kwargs.values()), self.numpy)
        if effects.runs_functions(function):
            args, kwargs = self.with_callbacks(self.on_tensors, args, kwargs)
        return _with_rewritten(function, self.on_tensors)(*args, **kwargs)

    def on_tensors(self, function: Function) -> Function:
        """Return a function of tensors that runs the rewritten one."""

        @functools.wraps(function, updated=())
        def call(*args: Any, **kwargs: Any) -> Any:
            with session():
                return self.callee(function)(*args, **kwargs)

        return call

    @staticmethod
    def with_callbacks(wrap: Function, args: Any, kwargs: Any, classes: bool = False) -> tuple[Any, Any]:
        """Return arguments with `wrap(f)` for each function among them, and if `classes` for each class."""

        def wrapped(value: Any) -> Any:
            return wrap(value) if callable(value) and (classes or not isinstance(value, type)) else value

        return tuple(map(wrapped, args)), {name: wrapped(value) for name, value in kwargs.items()}

    def caught(self) -> None:
        """Start an `except` block."""
        if is_uncatchable(error := sys.exception()):
            raise error  # type: ignore[misc]
        # A program that went on without the value would give another result than NumPy's.
        if self.numpy and isinstance(error, _BadTypeError) and self.stages:
            raise error

    def formatted(self, value: Any) -> Any:
        """Return a value of an f-string."""
        effects.check_text(value)
        return value

    @contextlib.contextmanager
    def trying(self) -> Iterator[None]:
        """Run the body of a `try` that has an `except`."""
        if state.journal is not None and state.journal.optional:
            refuse("it catches exceptions, which an op cannot")
        state.trying += 1
        try:
            yield
        finally:
            state.trying -= 1

    def entering(self, manager: Any) -> Any:
        """Return the context manager of a `with`, whose methods are not followed."""
        if state.journal is not None and state.journal.optional and special_method(manager, "__enter__"):
            side_effect(f"entering a {type(manager).__name__}")
        return manager

    def operator(self, op: Any) -> Function:
        """Return the function that applies an operator to two operands."""
        return functools.partial(self.binary, op)

    def binary(self, op: Any, a: Any, b: Any) -> Any:
        """Apply an operator."""
        if (result := self._special(op, a, b)) is not NotImplemented:
            return result
        if self.stages:
            if integers.is_traced_int(a) or integers.is_traced_int(b):
                return integers.operate(op, a, b)
            effects.check_readable(a, b)
            if op is operator.eq or op is operator.ne:
                aliases.check_search(a, [b])
            elif op is operator.add or op is operator.iadd:
                integers.check_sum(a, b)
            if type(a) is str:
                effects.check_text(b)
            if op in IN_PLACE and not isinstance(a, Array) and hasattr(type(a), f"__{op.__name__}__"):
                self.will_change(a, f"changing a {type(a).__name__} in place")
        result = op(a, b)
        return new(result) if type(result) in (list, dict, set) and result is not a else result

    def _special(self, op: Any, a: Any, b: Any) -> Any:
        """Follow an operator that a class of the user's defines, or return NotImplemented."""
        name = IN_PLACE.get(op, op).__name__.rstrip("_")
        own = [special_method(a, f"__{each}__") for each in dict.fromkeys([op.__name__.rstrip("_"), name])]
        for method in filter(None, own):
            if (result := self.callee(method)(a, b)) is not NotImplemented:
                return result
        reflected = special_method(b, f"__{_REFLECTED.get(name, 'r' + name)}__")
        # An array would try to convert the object, where one of Python's numbers or NumPy's scalars gives way.
        if reflected and (type(a) in (int, float, complex) or (isinstance(a, Array | TensorLike) and not a.ndim)):
            return self.callee(reflected)(b, a)
        return NotImplemented

    def unary(self, op: Any, a: Any) -> Any:
        """Apply an operator of one operand."""
        if op is operator.neg and self.stages and integers.is_traced_int(a):
            return integers.operate(operator.sub, 0, a)
        method = special_method(a, f"__{op.__name__}__")
        return op(a) if method is None else self.callee(method)(a)

    def iterated(self, value: Any) -> Any:
        """Return what a `for` or a comprehension runs over."""
        effects.check_readable(value)
        method = special_method(value, "__iter__")
        return value if method is None or isinstance(value, Iterator) else self.callee(method)(value)

    def will_change(self, container: Any, what: str) -> None:
        """Hear of a change to an object that the journal cannot undo."""
        aliases.before_change(container)
        if state.journal is not None and not state.journal.is_new(container):
            side_effect(what)

    def items(self, container: Any) -> Any:
        """Return what a subscript is applied to."""
        return Items(self, container)

    def updated_items(self, container: Any) -> Any:
        """Return the same for an augmented assignment."""
        return Items(self, container, True)

    def get_item(self, container: Any, key: Any, updates: bool = False) -> Any:
        """Return `container[key]`."""
        if method := special_method(container, "__getitem__"):
            return self.callee(method)(container, key)
        if self.stages and type(container) in (list, tuple, range):
            if not (type(key) is int and key == -1):
                effects.check_readable(container)
            if sequences.is_traced(key):
                return sequences.pick(container, key, self.numpy)
            if type(key) is slice and type(container) is list:
                return new(container[key])
        if self.stages and state.journal is not None:
            effects.check_key(container, key)
        return container[key]

    def set_item(self, container: Any, key: Any, value: Any) -> None:
        """Run `container[key] = value`."""
        if method := special_method(container, "__setitem__"):
            self.callee(method)(container, key, value)
            return
        if self.stages and not isinstance(container, Array | TensorLike):
            if state.journal is not None and isinstance(container, list | dict) and type(key) is not slice:
                effects.check_readable(container)
                aliases.before_change(container)
                state.journal.note(Item(container, range(len(container))[key] if isinstance(container, list) else key))
            else:
                self.will_change(container, f"writing to a {type(container).__name__} from outside")
        container[key] = value

    def members(self, owner: Any) -> Any:
        """Return what an attribute is looked up on."""
        if self.stages and (state.journal is not None or id(owner) in state.copies):
            return Members(self, owner)
        return Members(self, owner) if _properties(type(owner)) else owner

    def updated_members(self, owner: Any) -> Any:
        """Return the same for an augmented assignment."""
        return Members(self, owner, True)

    def get_attribute(self, owner: Any, name: str) -> Any:
        """Return an attribute."""
        member = _properties(type(owner)).get(name)
        if type(member) is functools.cached_property and name not in vars(owner):
            value = self.callee(member.func)(owner)
            return value if state.journal is not None else vars(owner).setdefault(name, value)
        if type(member) is property:
            try:
                return self.callee(member.fget)(owner)
            except AttributeError:
                if not hasattr(type(owner), "__getattr__"):
                    raise
        if (method := special_method(owner, "__getattr__")) is None:
            return getattr(owner, name)
        try:
            return owner.__getattribute__(name)
        except AttributeError:
            return self.callee(method)(owner, name)

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        """Assign an attribute."""
        if type(member := _properties(type(owner)).get(name)) is property and member.fset is not None:
            self.callee(member.fset)(owner, value)
            return
        if self.stages and not isinstance(owner, Array):
            member = inspect.getattr_static(type(owner), name, None)
            is_managed = inspect.isdatadescriptor(member) and not inspect.ismemberdescriptor(member)
            if state.journal is not None and type(owner).__setattr__ in _PLAIN_SETTERS and not is_managed:
                aliases.before_change(owner)
                state.journal.note(Attribute(owner, name))
            else:
                self.will_change(owner, f"setting the attribute `{name}` of a {type(owner).__name__}")
        setattr(owner, name, value)


def _followed_properties(kind: type) -> dict[str, Any]:
    """Return a class's properties that are Python code to follow."""
    members = {name: member for base in kind.__mro__[::-1] for name, member in vars(base).items()}
    getters = {
        name: getattr(member, _GETTERS[type(member)]) for name, member in members.items() if type(member) in _GETTERS
    }
    return {
        name: members[name]
        for name, get in getters.items()
        if type(get) is FunctionType and origin_of(get) in _FOLLOWED
    }


_properties: Callable[[type], dict[str, Any]] = functools.lru_cache(maxsize=1024)(_followed_properties)


def _is_value(value: Any) -> bool | None:
    return True if isinstance(value, TensorLike | Array) else None


def _with_rewritten(function: Any, wrap: Callable[[Function], Function]) -> Any:
    """Return a transform's result, such as `grad(f)`, as it would be for `wrap(f)`, and any other callable as it is."""
    inner = getattr(function, "__wrapped__", None)
    if type(function) is not FunctionType or inner is None or not effects.runs_functions(function):
        return function

    def replaced(cell: CellType) -> CellType:
        value = cell.cell_contents
        return CellType(wrap(value) if value is inner else _with_rewritten(value, wrap))

    closure = tuple(map(replaced, function.__closure__ or ()))
    result = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    return result


AUTOGRAPH = Runtime(numpy=False, stages=True)
