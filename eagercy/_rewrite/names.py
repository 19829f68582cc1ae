"""Which variables a block binds, and which are live: read later, before they are bound again."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
Names = frozenset[str]


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield the nodes and all inside them, but for the bodies of nested functions and classes."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]  # Its target is its own.
        elif not isinstance(node, SCOPES):
            pending += ast.iter_child_nodes(node)


def bound(nodes: Iterable[ast.AST]) -> Names:
    """Return the variables that these assign or delete."""
    found: set[str | None] = set()
    for node in own_nodes(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            found.add(node.id)
        elif isinstance(node, ast.alias):
            found.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.MatchMapping):
            found.add(node.rest)
        elif isinstance(node, (*SCOPES, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
            found.add(getattr(node, "name", None))
    return frozenset(filter(None, found))


def declared(nodes: Iterable[ast.AST], kind: type[ast.Global | ast.Nonlocal]) -> Names:
    """Return the names of the statements of this kind among some nodes."""
    return frozenset(name for node in nodes if isinstance(node, kind) for name in node.names)


def _read(*nodes: ast.AST | None) -> Names:
    found: set[str] = set()
    for node in filter(None, nodes):
        if isinstance(node, ast.Name):
            found.update(() if isinstance(node.ctx, ast.Store) else [node.id])
        elif isinstance(node, ast.FunctionDef | ast.Lambda):
            body: list[ast.AST] = list(node.body) if isinstance(node.body, list) else [node.body]
            own = bound(body) | {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
            shared = declared(ast.walk(node), ast.Nonlocal)
            found |= _read(*body) - own | shared | _read(node.args, *getattr(node, "decorator_list", ()))
        elif isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
            own = bound(each.target for each in node.generators)
            found |= _read(*ast.iter_child_nodes(node)) - own | _read(node.generators[0].iter)
        else:
            found |= _read(*ast.iter_child_nodes(node))
            if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                found.add(node.target.id)
    return frozenset(found)


class Liveness:
    """What is live after each `if` and loop of a function that has no jumps, and before each turn of a loop.

    `stops` has the flag that ends each loop early.
    """

    def __init__(self, body: list[ast.stmt], stops: dict[ast.AST, str]) -> None:
        self.after: dict[ast.AST, Names] = {}
        self.each_turn: dict[ast.AST, Names] = {}
        self._stops = stops
        nodes = list(own_nodes(body))
        # A closure may run at any time.
        closures = _read(*(node for node in nodes if isinstance(node, (*SCOPES, ast.GeneratorExp))))
        self._block(body, frozenset(), closures | declared(nodes, ast.Nonlocal))

    def _block(self, body: list[ast.stmt], live: Names, always: Names) -> Names:
        for statement in reversed(body):
            live = self._statement(statement, live | always, always)
        return live | always

    def _statement(self, node: ast.stmt, live: Names, always: Names) -> Names:
        self.after[node] = live
        if isinstance(node, ast.If):
            return self._block(node.body, live, always) | self._block(node.orelse, live, always) | _read(node.test)
        if isinstance(node, ast.While | ast.For):
            return self._loop(node, live, always)
        if isinstance(node, ast.Try | ast.TryStar | ast.With | ast.Match):
            # An exception may leave a block at any point, so nothing in these counts as bound.
            blocks = [getattr(node, field, []) for field in ("body", "orelse", "finalbody")]
            blocks += [each.body for each in (*getattr(node, "handlers", ()), *getattr(node, "cases", ()))]
            later = live | _read(*(statement for block in blocks[1:] for statement in block))
            for block in blocks:
                self._block(block, later, always if isinstance(node, ast.With) else later)
            return live | _read(node)
        targets = node.targets if isinstance(node, ast.Assign) else [node] if isinstance(node, SCOPES) else []
        return live - bound(targets) | _read(node)

    def _loop(self, node: ast.While | ast.For, live: Names, always: Names) -> Names:
        needed: Names = frozenset([self._stops[node]] if node in self._stops else ())
        while True:
            if isinstance(node, ast.While):
                start = self._block(node.body, live | needed | _read(node.test), always)
            else:
                start = self._block(node.body, live | needed, always) - bound([node.target]) | _read(node.target)
            if start <= needed:
                break
            needed |= start
        self.each_turn[node] = needed
        return live | needed | _read(node.test if isinstance(node, ast.While) else node.iter)
