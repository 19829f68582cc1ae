"""Replace `break`, `continue` and early `return` with flags, so that each block runs to its end."""

from __future__ import annotations

import ast
from typing import Any

from eagercy._rewrite.names import own_nodes

# No program can have these names.
RESULT, _RETURNED = "<result>", "<returned>"
_JUMPS = (ast.Break, ast.Continue, ast.Return)


def load(name: str) -> ast.Name:
    """Return the expression that reads a variable."""
    return ast.Name(name, ast.Load())


def assign(name: str, value: ast.expr | bool, place: ast.AST) -> ast.stmt:
    """Return an assignment on the line of another node."""
    value = ast.Constant(value) if isinstance(value, bool) else value
    return ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], value), place)


def can_lower(body: list[ast.stmt]) -> bool:
    """Return whether no jump is in a `finally`, where it would also end an exception."""
    finals = [each for node in own_nodes(body) for each in getattr(node, "finalbody", ())]
    return not any(isinstance(node, _JUMPS) for node in own_nodes(finals))


def _jumps_in(node: ast.AST) -> set[type]:
    """Return the kinds of jump that leave a statement."""
    if isinstance(node, _JUMPS):
        return {type(node)}
    if isinstance(node, ast.While | ast.For):
        return (_jumps_among(node.body) & {ast.Return}) | _jumps_among(node.orelse)
    if isinstance(node, ast.expr | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return set()
    return _jumps_among(ast.iter_child_nodes(node))


def _jumps_among(nodes: Any) -> set[type]:
    return set().union(*map(_jumps_in, nodes))


def _never_ends(body: list[ast.stmt]) -> bool:
    """Return whether a block is sure to jump or raise."""
    last = body[-1] if body else None
    if isinstance(last, ast.If):
        return _never_ends(last.body) and _never_ends(last.orelse)
    if isinstance(last, ast.While) and isinstance(last.test, ast.Constant) and last.test.value:
        return ast.Break not in _jumps_among(last.body)
    return isinstance(last, (*_JUMPS, ast.Raise))


def _unless(flag: str, body: list[ast.stmt]) -> list[ast.stmt]:
    return [ast.copy_location(ast.If(load(flag), [], body), body[0])] if body else []


class Lowering:
    """A function's `body` without jumps. `stops` has the flag that ends each loop early."""

    def __init__(self, body: list[ast.stmt]) -> None:
        self.stops: dict[ast.AST, str] = {}
        self._loops: list[tuple[str, str]] = []  # The flags that end each loop around this point, and its turn.
        self._count = 0
        *first, last = body
        if not _jumps_among(first) and isinstance(last, ast.Return):
            self.body = [*self._block(first), last]
        elif not _jumps_among(body):
            self.body = self._block(body)
        else:
            ending: list[ast.stmt] = [] if _never_ends(body) else [ast.copy_location(ast.Return(None), last)]
            end = ast.copy_location(ast.Return(load(RESULT)), last)
            self.body = [assign(_RETURNED, False, last), *self._block(body + ending), end]

    def _skip(self) -> str:
        return self._loops[-1][1] if self._loops else _RETURNED

    def _block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        lowered: list[ast.stmt] = []
        for i, node in enumerate(body):
            rest, jumps = body[i + 1 :], _jumps_in(node)
            if isinstance(node, ast.If) and jumps and (_never_ends(node.body) or _never_ends(node.orelse)):
                # The rest joins the branch that goes on, and needs no second test.
                (node.orelse if _never_ends(node.body) else node.body).extend(rest)
                rest = []
            lowered += self._statement(node)
            if jumps:
                return lowered + _unless(self._skip(), [] if isinstance(node, _JUMPS) else self._block(rest))
        return lowered

    def _statement(self, node: Any) -> list[ast.stmt]:
        if isinstance(node, ast.Return):
            flags = [_RETURNED, *(flag for loop in self._loops for flag in loop)]
            return [assign(RESULT, node.value or ast.Constant(None), node), *(assign(f, True, node) for f in flags)]
        if isinstance(node, ast.Break | ast.Continue):
            return [assign(flag, True, node) for flag in self._loops[-1][isinstance(node, ast.Continue) :]]
        if isinstance(node, ast.While | ast.For):
            return self._loop(node)
        if isinstance(node, ast.If | ast.With | ast.Try | ast.TryStar | ast.Match):
            skips_else = isinstance(node, ast.Try | ast.TryStar) and _jumps_among(node.body)
            for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
                for field in ("body", "orelse", "finalbody"):
                    if hasattr(part, field):
                        setattr(part, field, self._block(getattr(part, field)))
            if skips_else:
                node.orelse = _unless(self._skip(), node.orelse)  # type: ignore[union-attr]
        return [node]

    def _loop(self, node: ast.While | ast.For) -> list[ast.stmt]:
        self._count += 1
        stop, skip, jumps = f"<stop{self._count}>", f"<skip{self._count}>", _jumps_among(node.body)
        self._loops.append((stop, skip))
        node.body = [assign(skip, False, node)] * bool(jumps) + self._block(node.body)
        self._loops.pop()
        afterwards, node.orelse = self._block(node.orelse), []
        if jumps <= {ast.Continue}:
            return [node, *afterwards]
        self.stops[node] = stop
        return [assign(stop, False, node), node, *_unless(stop, afterwards)]
