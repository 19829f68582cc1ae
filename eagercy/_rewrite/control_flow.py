"""What rewritten `if`, `while`, `for`, `and`, `or` and `not` run: Python's own on known values, or else ops."""

from __future__ import annotations

import functools
import itertools
import logging
import operator
from collections.abc import Callable, Collection, Iterator, Sized
from typing import Any

from eagercy._base.source import user_line
from eagercy._ext.array.ndarray import python_number
from eagercy._ext.dispatch.handler import open_recorders
from eagercy._graph.tracer import current_tracer
from eagercy._ops.bitwise import logical_not
from eagercy._rewrite import aliases, integers, sequences
from eagercy._rewrite.branches import predicate, raised_on_purpose, stage_branch
from eagercy._rewrite.journal import Item, Variable, new, refuse, side_effect, state, variables_of
from eagercy._rewrite.loops import StagedLoop

Block = Callable[..., Any]
Names = frozenset[str]
_MAX_UNROLLED = 200  # Ops. A loop that would add more to the trace becomes an op itself.
_FEWEST_TURNS = 3  # Staging traces the body twice, and fewer turns would gain nothing.


def _work() -> int:
    """Return a measure of the ops so far. Under an eager `vmap`, only the tracing of control flow counts."""
    tracer = current_tracer()
    return (0 if tracer is None else len(tracer.graph.nodes)) + state.staged * _MAX_UNROLLED // 4


def _attempt(loop: Callable[[], StagedLoop]) -> bool:
    """Stage a loop that could also go on as Python, and return whether that worked. If not, nothing has changed."""
    try:
        loop().run()
    except Exception:
        logging.getLogger("eagercy.loops").debug("The loop at %s is unrolled", user_line(), exc_info=True)
        return False
    return True


class ControlFlow:
    """The part of a runtime that stages control flow. `numpy` says whether its values are arrays, or else tensors."""

    numpy: bool
    binary: Callable[[Any, Any, Any], Any]
    callee: Callable[[Any], Any]
    new = staticmethod(new)
    raising = staticmethod(raised_on_purpose)

    def will_assign(self, closure: Block) -> None:
        """Hear that the running function may assign the variables that this closes over, which are not its own."""
        for place in variables_of(closure, closure.__code__.co_freevars) if state.journal is not None else ():
            state.journal.note(place)  # type: ignore[union-attr]

    def will_assign_globals(self, block: Block, names: Names) -> None:
        """Hear the same of some globals."""
        for name in sorted(names) if state.journal is not None else ():
            state.journal.note(Item(block.__globals__, name))  # type: ignore[union-attr]

    def new_variables(self, closure: Block) -> None:
        """Hear that the variables that this closes over have just been made."""
        for cell in closure.__closure__ or ():
            new(cell)

    def _bool(self, truth: Any) -> Any:
        return python_number(truth) if self.numpy and type(truth) is not bool else truth

    def truth(self, value: Any) -> Any:
        """Do as `bool` does."""
        return self._bool(predicate(value))

    def not_(self, value: Any) -> Any:
        """Do as `not` does."""
        truth = predicate(value)
        if type(truth) is bool:
            return not truth
        known = integers.truths_of(truth)
        return self._bool(integers.known_on_each_turn(logical_not(truth), None if known is None else ~known))

    def choose(self, test: Any, first: Block, second: Block) -> Any:
        """Return `first() if test else second()`."""
        truth = predicate(test)
        if type(truth) is bool:
            return first() if truth else second()
        return stage_branch(truth, (first, second), self.numpy)

    def and_(self, first: Any, second: Block) -> Any:
        """Return `first and second()`."""
        return self.choose(first, second, lambda: first)

    def or_(self, first: Any, second: Block) -> Any:
        """Return `first or second()`."""
        return self.choose(first, lambda: first, second)

    def compare(self, left: Any, op: Any, right: Block, *rest: Any) -> Any:
        """Run a chain of comparisons, which has an operator and a function for each further operand."""
        value = right()
        result = self.binary(op, left, value)
        return self.and_(result, lambda: self.compare(value, *rest)) if rest else result

    def is_in(self, value: Any, container: Any) -> Any:
        """Return `value in container`."""
        if id(container) in state.hidden:
            refuse("it reads a list that the loop appends to")
        is_numbers = type(container) in (list, tuple) and {*map(type, container)} in ({int}, {float})
        if is_numbers and sequences.is_traced(value) and not value.ndim:
            matches = (self.binary(operator.eq, value, item) for item in container)
            return self.truth(functools.reduce(operator.or_, matches))
        if isinstance(container, Collection):
            aliases.check_search(value, container)
        return value in container

    def is_(self, a: Any, b: Any) -> bool:
        """Return `a is b`."""
        aliases.check_identity(a, b)
        return a is b

    def if_(self, first: Block, second: Block, test: Any, assigned: Names, live: Names) -> None:
        """Run an `if`, whose blocks assign these variables."""
        truth = predicate(test)
        if type(truth) is not bool:
            stage_branch(truth, (first, second), self.numpy, variables_of(first, assigned), live)
        elif truth:
            first()
        else:
            second()

    def while_(self, body: Block, test: Block, stop: Block | None, assigned: Names, live: Names) -> None:
        """Run a `while`. `stop()` says whether the body has left it."""

        def going() -> Any:
            stopped = stop is not None and predicate(stop())
            if type(stopped) is bool:
                return not stopped and predicate(test())
            sides = (lambda: False, lambda: self.truth(test()))
            return predicate(stage_branch(stopped, sides, self.numpy, variables_of(body, assigned), live))

        def turn(_: Any) -> Any:
            body()
            return going()

        def loop(optional: bool = True) -> StagedLoop:
            return StagedLoop(turn, 0, None, truth, variables_of(body, assigned), live, self.numpy, optional)

        start, may_stage = _work(), self.numpy or not open_recorders()
        for turns in itertools.count():
            truth = going()
            if type(truth) is not bool:
                return loop(optional=False).run()
            if not truth:
                return None
            if may_stage and turns >= _FEWEST_TURNS and _work() - start > _MAX_UNROLLED:
                if _attempt(loop):
                    return None
                may_stage = False
            body()

    def iterable(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Make a call whose result a `for` runs over."""
        rows = sequences.iterable(function, args, kwargs, self.numpy)
        if rows is not None:
            return rows
        given = [each.native() if isinstance(each, sequences.Rows) else each for each in args]
        return self.callee(function)(*map(_if_new, given, args), **kwargs)

    def collect(self, item_of: Block, source: Any) -> list[Any]:
        """Run a list comprehension, as a loop."""
        found: list[Any] = new([])
        append = self.callee(found.append)
        self.for_(lambda item: append(item_of(item)), source, None, frozenset(), frozenset())
        return found

    def fold(self, step: Block, source: Any, total: Any) -> Any:
        """Run the `sum` of a comprehension, as a loop."""

        def body(item: Any) -> None:
            nonlocal total
            total = step(total, item)

        self.for_(body, source, None, frozenset(["total"]), frozenset(["total"]))
        return total

    def for_(self, body: Block, source: Any, stop: Block | None, assigned: Names, live: Names) -> None:
        """Run a `for`. Its first turn runs as Python, which tells how much work a turn is."""
        if isinstance(source, Iterator) and state.journal is not None and not state.journal.is_new(source):
            side_effect("taking an item from an iterator")
        rows, variables = sequences.rows_of(source, self.numpy), variables_of(body, assigned)

        def going() -> Any:
            return None if stop is None else predicate(self.not_(stop()))

        def loop(first: int, end: Any, optional: bool) -> StagedLoop:
            def turn(index: Any) -> Any:
                body(rows.at(index))  # type: ignore[union-attr]
                return going()

            return StagedLoop(turn, first, end, going(), variables, live, self.numpy, optional)

        length = None if rows is None else rows.length
        if length is not None and type(length) is not int:
            return loop(0, length, optional=False).run()
        # A tape may be asked about a value of the last turn, which an op would hide from it.
        end = length and length - (not self.numpy and bool(open_recorders()))
        items, done, start, attempts = iter(source), 0, _work(), 2 if rows is not None and length else 0
        while (truth := going()) is not False:
            is_traced = truth is not None and truth is not True
            if is_traced and rows is not None and length is None:
                return loop(done, None, optional=False).run()
            left = (end or 0) - done
            if attempts and done and left >= _FEWEST_TURNS and (_work() - start) * left > _MAX_UNROLLED * done:
                attempts -= 1
                if _attempt(lambda: loop(done, end, optional=True)):  # noqa: B023
                    if end == length:
                        return None
                    items, done, attempts = itertools.islice(items, left, None), done + left, 0
                    continue
            if is_traced and rows is None and not isinstance(source, Sized | enumerate | zip | reversed):
                refuse(f"it leaves a loop over a {type(source).__name__}, which may have no end. Use range or while")
            if not _next_turn(items, body, truth if is_traced else None, self.numpy, variables, live):
                return None
            done += 1
        return None


def _if_new(given: Any, original: Any) -> Any:
    return given if given is original else new(given)


def _next_turn(
    items: Iterator[Any], body: Block, going: Any, numpy: bool, variables: list[Variable], live: Names
) -> bool:
    for item in items:
        if going is None:
            body(item)
        else:
            stage_branch(going, (lambda: body(item), lambda: None), numpy, variables, live)  # noqa: B023
        return True
    return False
