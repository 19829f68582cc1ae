"""Rewrite a function so that its calls, operators, subscripts, attributes and control flow go through a `Runtime`.

Nested functions stay as they are, and are rewritten when they are called.
"""

from __future__ import annotations

import ast
import operator
from types import CodeType
from typing import Any

from eagercy._rewrite.jumps import Lowering, can_lower, load
from eagercy._rewrite.names import Liveness, Names, bound, declared, own_nodes
from eagercy._rewrite.source import Definition, block_name, function_def, parameters

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
}
_SEES_LOCALS = {"locals", "vars", "dir", "eval", "exec", "breakpoint"}
_REPORTING = {"print", "debug", "info", "warning"}
_PLACEHOLDER = "\0eagercy "
_ITEM, _TOTAL = "<item>", "<total>"


def rewrite(definition: Definition, runtime: Any, stages: bool) -> CodeType:
    """Return the rewritten code. Control flow is rewritten only if the runtime `stages` it."""
    tree = definition.tree()
    rewriter = (_StagingRewriter if stages else _Rewriter)(definition, runtime)
    tree.body = rewriter.function(tree)
    return definition.compile(tree, lambda c: rewriter.constants.get(c, c) if type(c) is str else c)


def _function_of(op: ast.AST, prefix: str = "") -> Any:
    return getattr(operator, f"__{prefix}{_OPERATORS[type(op)]}__")


def _is_call_of(node: ast.AST, names: set[str]) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in names


def _sees_locals(node: ast.AST) -> bool:
    return _is_call_of(node, _SEES_LOCALS) and not (_is_call_of(node, {"vars", "dir"}) and node.args)  # type: ignore[attr-defined]


def _at(place: ast.AST, node: Any) -> Any:
    return ast.copy_location(node, place)


class _Rewriter(ast.NodeTransformer):
    """Rewrites expressions."""

    def __init__(self, definition: Definition, runtime: Any) -> None:
        self.definition, self.runtime = definition, runtime
        self.constants: dict[str, Any] = {}  # By the text that stands for each in the tree.

    def function(self, tree: ast.FunctionDef) -> list[ast.stmt]:
        """Return the function's new body."""
        return self.block(tree.body)

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        visited = map(self.visit, body)
        return [each for found in visited for each in (found if isinstance(found, list) else [found])]

    def constant(self, value: Any) -> ast.expr:
        text = f"{_PLACEHOLDER}{id(value)}"
        self.constants[text] = value
        return ast.Constant(text)

    def call(self, place: ast.AST, method: str, *args: ast.expr) -> Any:
        function = ast.Attribute(self.constant(self.runtime), method, ast.Load())
        return _at(place, ast.Call(_at(place, function), list(args), []))

    def operator(self, node: ast.AST) -> ast.expr:
        return self.constant(_function_of(node))

    def binary(self, place: ast.AST, op: Any, *operands: ast.expr) -> Any:
        return _at(place, ast.Call(_at(place, self.constant(self.runtime.operator(op))), list(operands), []))

    def visit_FunctionDef(self, node: Any) -> Any:
        node.args.defaults = list(map(self.visit, node.args.defaults))
        return node

    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef

    def visit_ClassDef(self, node: ast.AST) -> Any:
        return node

    visit_MatchValue = visit_MatchClass = visit_MatchMapping = visit_TypeAlias = visit_ClassDef

    def visit_Call(self, node: ast.Call) -> Any:
        is_direct = _sees_locals(node) or _is_call_of(node, {"super", "globals"})
        self.generic_visit(node)
        if not is_direct:
            node.func = self.call(node.func, "callee", node.func)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        return self.binary(node, _function_of(node.op), self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not) or isinstance(node.operand, ast.Constant):
            return self.generic_visit(node)
        return self.call(node, "unary", self.operator(node.op), self.visit(node.operand))

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) > 1 or type(node.ops[0]) not in _OPERATORS:
            return self.generic_visit(node)
        return self.binary(node, _function_of(node.ops[0]), *map(self.visit, (node.left, *node.comparators)))

    def visit_Subscript(self, node: ast.Subscript, method: str = "items") -> Any:
        node.value, node.slice = self.call(node, method, self.visit(node.value)), self.visit(node.slice)
        return node

    def visit_Attribute(self, node: ast.Attribute, method: str = "members") -> Any:
        node.value = self.call(node, method, self.visit(node.value))
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        target, node.value = node.target, self.visit(node.value)
        if isinstance(target, ast.Name):
            result = self.binary(node, _function_of(node.op, "i"), _at(target, load(target.id)), node.value)
            return _at(node, ast.Assign([target], result))
        if isinstance(target, ast.Subscript):
            self.visit_Subscript(target, "updated_items")
        else:
            self.visit_Attribute(target, "updated_members")
        return node

    def visit_For(self, node: Any) -> Any:
        self.generic_visit(node)
        node.iter = self.call(node.iter, "iterated", node.iter)
        return node

    visit_comprehension = visit_For

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        return node if node.value is None else self.visit(_at(node, ast.Assign([node.target], node.value)))

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> Any:
        node.body = [_at(node, ast.Expr(self.call(node, "caught"))), *self.block(node.body)]
        return node


class _StagingRewriter(_Rewriter):
    """Also makes the blocks of `if`, `while` and `for` into functions, which share the variables around them."""

    def function(self, tree: ast.FunctionDef) -> list[ast.stmt]:
        nodes = list(own_nodes(tree.body))
        self._first = [each.arg for each in (*tree.args.posonlyargs, *tree.args.args)][:1]
        self._globals, nonlocals = declared(nodes, ast.Global), declared(nodes, ast.Nonlocal)
        self._count, self._reported = 0, set[ast.AST]()  # The parts of f-strings that are only printed.
        # A block that yields, or that looks at its frame, would not mean the same in a function of its own.
        self._moves_blocks = can_lower(tree.body) and not any(
            isinstance(node, ast.Yield | ast.YieldFrom) or _sees_locals(node) for node in nodes
        )
        body = _Assertions().visit(ast.Module(tree.body, [])).body
        if self._moves_blocks:
            lowering = Lowering(body)
            body, self._stops = lowering.body, lowering.stops
            self._liveness = Liveness(body, lowering.stops)
        own = bound(body) - self._globals - nonlocals
        start: list[ast.stmt] = [ast.Nonlocal(sorted(nonlocals))] if nonlocals else []
        start += self._declaring_globals(tree)
        # An annotation makes a variable local, even if only the blocks assign it.
        start += [ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(None), None, 1) for name in sorted(own)]
        if nonlocals:
            start.append(ast.Expr(self.call(tree, "will_assign", self._closure(nonlocals))))
        arguments = {each.arg for each in ast.walk(tree.args) if isinstance(each, ast.arg)}
        if shared := declared(ast.walk(tree), ast.Nonlocal) & (own | arguments):
            start.append(ast.Expr(self.call(tree, "new_variables", self._closure(shared))))
        if tree.args.kwarg:
            start.append(ast.Expr(self.call(tree, "new", load(tree.args.kwarg.arg))))
        return [*(_at(tree, each) for each in start), *self.block(body)]

    def _closure(self, names: Names) -> ast.expr:
        return ast.Lambda(parameters(), ast.Tuple(list(map(load, sorted(names))), ast.Load()))

    def _declaring_globals(self, place: ast.AST) -> list[ast.stmt]:
        if not self._globals:
            return []
        notice = self.call(place, "will_assign_globals", self._closure(frozenset()), self._names(self._globals))
        return [ast.Global(sorted(self._globals)), ast.Expr(notice)]

    def _names(self, names: Names) -> ast.expr:
        return self.constant(frozenset(map(self.definition.mangled, names - {_ITEM})))

    def _define(self, place: ast.AST, body: list[ast.stmt], assigned: Names, *arguments: str) -> ast.FunctionDef:
        self._count += 1
        name, shared = block_name(self._count), sorted(assigned - self._globals)
        start = [*([ast.Nonlocal(shared)] if shared else []), *self._declaring_globals(place), ast.Pass()]
        lines = [*(_at(place, each) for each in start), *self.block(body)]
        return _at(place, function_def(name, parameters(*arguments), lines))  # type: ignore[no-any-return]

    def _statement(self, node: ast.stmt, method: str, blocks: list[ast.FunctionDef], *args: ast.expr) -> Any:
        header = ast.Pass(lineno=node.lineno, col_offset=node.col_offset)
        header.end_lineno, header.end_col_offset = node.lineno, node.col_offset
        return [*blocks, _at(header, ast.Expr(self.call(header, method, *(load(b.name) for b in blocks), *args)))]

    def _later(self, node: ast.expr) -> ast.expr:
        return _at(node, ast.Lambda(parameters(), self.visit(node)))  # type: ignore[no-any-return]

    def _can_delay(self, *nodes: ast.AST) -> bool:
        pinned = (ast.NamedExpr, ast.Yield, ast.YieldFrom)
        return not any(isinstance(each, pinned) or _sees_locals(each) for each in own_nodes(nodes))

    def _test(self, node: ast.expr) -> ast.expr:
        """Mark the `and` and `or` of which only the truth matters, so that their operands need not be alike."""
        if isinstance(node, ast.BoolOp):
            node.values = [self._truth(value) for value in node.values]
        elif isinstance(node, ast.IfExp):
            node.body, node.orelse = self._truth(node.body), self._truth(node.orelse)
        return node

    def _truth(self, node: ast.expr) -> Any:
        return _at(node, _Truth(value=self._test(node)))  # type: ignore[call-arg]

    def visit__Truth(self, node: Any) -> Any:
        return self.call(node, "truth", self.visit(node.value))

    def visit_Global(self, node: ast.AST) -> Any:
        return _at(node, ast.Pass())

    visit_Nonlocal = visit_Global

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        return _at(node, ast.Pass()) if node.value is None else super().visit_AnnAssign(node)

    def visit_If(self, node: ast.If) -> Any:
        if not self._moves_blocks:
            return self.generic_visit(node)
        assigned, live = bound([*node.body, *node.orelse]) - self._globals, self._liveness.after[node]
        blocks = [self._define(node, body, assigned) for body in (node.body, node.orelse)]
        test = self.visit(self._test(node.test))
        return self._statement(node, "if_", blocks, test, self._names(assigned), self._names(assigned & live))

    def _loop_arguments(self, node: ast.stmt, assigned: Names) -> list[ast.expr]:
        stop = self._later(_at(node, load(self._stops[node]))) if node in self._stops else ast.Constant(None)
        live = self._liveness.each_turn[node] | self._liveness.after[node]
        if isinstance(node, ast.While):
            live |= bound([node.test])
        return [stop, self._names(assigned), self._names(assigned & live)]

    def visit_While(self, node: ast.While) -> Any:
        if not self._moves_blocks:
            return self.generic_visit(node)
        assigned = bound([node]) - self._globals
        test = self._define(node, [_at(node.test, ast.Return(self._test(node.test)))], assigned)
        blocks = [self._define(node, node.body, assigned), test]
        return self._statement(node, "while_", blocks, *self._loop_arguments(node, assigned))

    def visit_For(self, node: ast.For) -> Any:
        if not self._moves_blocks:
            return super().visit_For(node)
        assigned = bound([node.target, *node.body]) - self._globals
        start = _at(node.target, ast.Assign([node.target], load(_ITEM)))
        block = self._define(node, [start, *node.body], assigned, _ITEM)
        source = self.call(node.iter, "iterated", self._iterable(node.iter))
        return self._statement(node, "for_", [block], source, *self._loop_arguments(node, assigned))

    def _iterable(self, node: ast.expr) -> Any:
        """Rewrite what a `for` runs over, so that the runtime can see into `range`, `zip` and their like."""
        if not isinstance(node, ast.Call) or _sees_locals(node):
            return self.visit(node)
        name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
        if name not in ("range", "count", "zip", "enumerate", "reversed"):
            return self.visit(node)
        call = self.call(node, "iterable", self.visit(node.func), *map(self._iterable, node.args))
        call.keywords = list(map(self.visit, node.keywords))
        return call

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if not self._can_delay(node.body, node.orelse):
            return self.generic_visit(node)
        return self.call(node, "choose", self.visit(self._test(node.test)), *map(self._later, (node.body, node.orelse)))

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        first, *rest = node.values
        if not self._can_delay(*rest):
            return self.generic_visit(node)
        second = rest[0] if len(rest) == 1 else _at(node, ast.BoolOp(node.op, rest))
        return self.call(
            node, "and_" if isinstance(node.op, ast.And) else "or_", self.visit(first), self._later(second)
        )

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return self.call(node, "not_", self.visit(self._test(node.operand)))
        return super().visit_UnaryOp(node)

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) == 1 and isinstance(node.ops[0], ast.In | ast.NotIn):
            found = self.call(node, "is_in", self.visit(node.left), self.visit(node.comparators[0]))
            return found if isinstance(node.ops[0], ast.In) else self.call(node, "not_", found)
        is_identity = len(node.ops) == 1 and isinstance(node.ops[0], ast.Is | ast.IsNot)
        if is_identity and not isinstance(node.comparators[0], ast.Constant):
            found = self.call(node, "is_", self.visit(node.left), self.visit(node.comparators[0]))
            return found if isinstance(node.ops[0], ast.Is) else self.call(node, "not_", found)
        if len(node.ops) == 1 or not self._can_delay(*node.comparators) or {*map(type, node.ops)} - {*_OPERATORS}:
            return super().visit_Compare(node)
        links = zip(map(self.operator, node.ops), map(self._later, node.comparators), strict=True)
        return self.call(node, "compare", self.visit(node.left), *(each for link in links for each in link))

    def visit_Try(self, node: Any) -> Any:
        self.generic_visit(node)
        if node.handlers:
            node.body = [_at(node, ast.With([ast.withitem(self.call(node, "trying"))], node.body))]
        return node

    visit_TryStar = visit_Try

    def visit_withitem(self, node: ast.withitem) -> Any:
        self.generic_visit(node)
        node.context_expr = self.call(node.context_expr, "entering", node.context_expr)
        return node

    def visit_Starred(self, node: ast.Starred) -> Any:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = self.call(node, "iterated", node.value)
        return node

    def visit_Assign(self, node: ast.Assign) -> Any:
        self.generic_visit(node)
        if len(node.targets) == 1 and isinstance(node.targets[0], ast.Tuple | ast.List):
            node.value = self.call(node.value, "iterated", node.value)
        return node

    def visit_Raise(self, node: ast.Raise) -> Any:
        self.generic_visit(node)
        node.exc = node.exc and self.call(node, "raising", node.exc)
        return node

    def _is_like_loop(self, node: ast.AST) -> bool:
        """Return whether a node is a comprehension that means the same with a function for each turn."""
        if not isinstance(node, ast.ListComp | ast.GeneratorExp) or not self._can_delay(node):
            return False
        # What is evaluated later sees the last value of the comprehension's variable.
        summed = {id(each.args[0]) for each in ast.walk(node) if _is_call_of(each, {"sum"}) and each.args}  # type: ignore[attr-defined]
        later = (each for each in ast.walk(node) if isinstance(each, ast.Lambda | ast.GeneratorExp))
        return all(each is node or id(each) in summed for each in later)

    def _turn(self, loop: ast.comprehension, value: ast.expr, *first: str) -> list[Any]:
        """Return the function from an item to a value, and what the loop runs over."""
        once = ast.comprehension(loop.target, ast.Tuple([load(_ITEM)], ast.Load()), [], 0)
        body = ast.Subscript(ast.ListComp(value, [once]), ast.Constant(0), ast.Load())
        source = self.call(loop.iter, "iterated", self._iterable(loop.iter))
        return [_at(value, ast.Lambda(parameters(*first, _ITEM), body)), source]

    def _sum(self, item: ast.expr, loops: list[ast.comprehension], total: ast.expr) -> Any:
        if not loops:
            return self.binary(item, operator.add, total, self.visit(item))
        step = self._sum(item, loops[1:], load(_TOTAL))
        for test in loops[0].ifs[::-1]:
            sides = (ast.Lambda(parameters(), side) for side in (step, load(_TOTAL)))
            step = self.call(test, "choose", self.visit(self._test(test)), *sides)
        return self.call(item, "fold", *self._turn(loops[0], step, _TOTAL), total)

    def visit_ListComp(self, node: ast.ListComp) -> Any:
        if len(node.generators) > 1 or node.generators[0].ifs or not self._is_like_loop(node):
            return self.visit_List(node)
        return self.call(node, "collect", *self._turn(node.generators[0], self.visit(node.elt)))

    def visit_Call(self, node: ast.Call) -> Any:
        only: Any = node.args[0] if len(node.args) == 1 and not node.keywords else None
        if _is_call_of(node, {"sum"}) and self._is_like_loop(only) and self.definition.is_builtin("sum"):
            return self._sum(only.elt, only.generators, ast.Constant(0))
        if _is_call_of(node, {"super"}) and not node.args and "__class__" in self.definition.code.co_freevars:
            node.args = list(map(load, ["__class__", *self._first]))
        if (getattr(node.func, "id", None) or getattr(node.func, "attr", None)) in _REPORTING:
            self._reported.update(part for each in node.args if isinstance(each, ast.JoinedStr) for part in each.values)
        return super().visit_Call(node)

    def visit_FormattedValue(self, node: ast.FormattedValue) -> Any:
        self.generic_visit(node)
        if node not in self._reported:
            node.value = self.call(node.value, "formatted", node.value)
        return node

    def visit_List(self, node: Any) -> Any:
        self.generic_visit(node)
        return self.call(node, "new", node) if isinstance(getattr(node, "ctx", ast.Load()), ast.Load) else node

    visit_Dict = visit_Set = visit_DictComp = visit_SetComp = visit_GeneratorExp = visit_List


class _Truth(ast.expr):
    """The truth of a value."""

    _fields = ("value",)


class _Assertions(ast.NodeTransformer):
    """Spells `assert` as the `if` and `raise` that it stands for."""

    def visit_Assert(self, node: ast.Assert) -> Any:
        error = ast.Call(load("AssertionError"), [node.msg] if node.msg else [], [])
        check = _at(node, ast.If(node.test, [_at(node, ast.Pass())], [_at(node, ast.Raise(error))]))
        return ast.fix_missing_locations(check) if __debug__ else _at(node, ast.Pass())

    def visit_FunctionDef(self, node: ast.AST) -> Any:
        return node

    visit_AsyncFunctionDef = visit_ClassDef = visit_FunctionDef
