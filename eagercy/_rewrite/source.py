"""Find the syntax tree of a function's code, and compile a changed tree in its place."""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import functools
import linecache
import warnings
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

_NAME = "<rewritten>"
_FACTORY = "<factory>"
# What the compiler emits differently if a name is an imported module's, which the function's own text does not tell.
_INCIDENTAL = {"PUSH_NULL", "PRECALL", "EXTENDED_ARG", "NOP"}


class NoSource(Exception):
    """The source of a function cannot be read. The argument says why."""


class Definition:
    """A function's tree, as a plain `def`, and the name of the class that its private names belong to."""

    def __init__(
        self, node: ast.FunctionDef | ast.Lambda, class_name: str | None, code: CodeType, namespace: dict[str, Any]
    ) -> None:
        self.node, self.class_name, self.code, self.namespace = node, class_name, code, namespace

    def is_builtin(self, name: str) -> bool:
        """Return whether no variable hides a builtin."""
        variables = (*self.code.co_varnames, *self.code.co_cellvars, *self.code.co_freevars)
        return name not in variables and name not in self.namespace

    def mangled(self, name: str) -> str:
        """Return a name as the compiler spells it."""
        prefix = (self.class_name or "").lstrip("_")
        return f"_{prefix}{name}" if prefix and name.startswith("__") and not name.endswith("__") else name

    def tree(self) -> ast.FunctionDef:
        """Return a copy without what was evaluated when the function was defined."""
        node = copy.deepcopy(self.node)
        arguments = node.args
        arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
        for argument in ast.walk(arguments):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        body: Any = node.body if isinstance(node.body, list) else [ast.copy_location(ast.Return(node.body), node.body)]
        return ast.copy_location(function_def(_NAME, arguments, body), node)

    def compile(self, tree: ast.FunctionDef, constant: Callable[[Any], Any] = lambda value: value) -> CodeType:
        """Return the code of a tree, with this function's names and file, and `constant(c)` for each constant."""
        original, inner = self.code, list[ast.stmt]([tree])
        if self.class_name is not None:
            # More underscores mangle alike, and leave the class's real name to mean what it did.
            holder = ast.parse(f"class ___{self.class_name}: pass").body[0]
            holder.body, inner = inner, [holder]  # type: ignore[attr-defined]
        module = ast.Module([function_def(_FACTORY, parameters(*original.co_freevars), inner)], [])
        flags = original.co_flags & __future__.annotations.compiler_flag
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            code = compile(ast.fix_missing_locations(module), original.co_filename, "exec", flags, dont_inherit=True)
        while code.co_name != _NAME:
            code = next(each for each in code.co_consts if isinstance(each, CodeType))

        def finished(code: CodeType) -> CodeType:
            # The blocks that were made into functions go by the name of the function that they are part of.
            is_own = code.co_name.startswith(_NAME)
            return code.replace(
                co_consts=tuple(finished(c) if isinstance(c, CodeType) else constant(c) for c in code.co_consts),
                co_name=original.co_name if is_own else code.co_name,
                co_qualname=original.co_qualname + ("" if is_own else f".<locals>.{code.co_name}"),
            )

        return finished(code)


def block_name(number: int) -> str:
    """Return the name for a block of a function that is made into a function itself."""
    return f"{_NAME}{number}"


def parameters(*names: str) -> ast.arguments:
    """Return a signature of plain parameters."""
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def function_def(name: str, arguments: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    """Return a `def`, whose other fields differ between the versions of Python."""
    node: Any = ast.parse("def f(): pass").body[0]
    node.name, node.args, node.body = name, arguments, body
    return node  # type: ignore[no-any-return]


def definition_of(code: CodeType, namespace: dict[str, Any]) -> Definition:
    """Return the definition that compiles to this code, or raise `NoSource`."""
    # cloudpickle drops the file's name from code, and keeps it in the globals.
    path = namespace.get("__file__", "") if code.co_filename == "<dynamic-code>" else code.co_filename
    text = "".join(linecache.getlines(path, namespace))
    if not text:
        raise NoSource(f"it was defined in {code.co_filename}, whose source cannot be read")
    for node, class_name in _functions_in(text).get((code.co_name, code.co_firstlineno), ()):
        definition = Definition(node, class_name, code, namespace)
        # pytest compiles `assert` in its own way.
        if "@pytest_ar" in namespace and any(isinstance(each, ast.Assert) for each in ast.walk(node)):
            return definition
        try:
            if list(_outline(definition.compile(definition.tree()))) == list(_outline(code)):
                return definition
        except SyntaxError:
            continue
    raise NoSource(f"the source in {code.co_filename} is not what it was compiled from; the file may have changed")


def _outline(code: CodeType) -> Iterator[Any]:
    """Yield what a function does, apart from what depends on where it was compiled."""
    yield code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    for instruction in dis.get_instructions(code):
        name, value = instruction.opname, instruction.argval
        if isinstance(value, CodeType):
            yield from _outline(value)
        elif instruction.opcode in dis.hasjrel or (isinstance(value, str) and "<locals>" in value):
            yield name
        elif name not in _INCIDENTAL:
            yield name.replace("METHOD", "ATTR"), value if isinstance(value, frozenset) else repr(value)


@functools.lru_cache(maxsize=16)
def _functions_in(text: str) -> dict[tuple[str, int], list[tuple[Any, str | None]]]:
    """Return a file's functions and the classes around them, by the name and the first line that their code has."""
    found: dict[tuple[str, int], list[tuple[Any, str | None]]] = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            pending: list[tuple[ast.AST, str | None]] = [(ast.parse(text), None)]
    except (SyntaxError, ValueError):
        return found
    while pending:
        node, class_name = pending.pop()
        if isinstance(node, ast.FunctionDef):
            first = min(each.lineno for each in [node, *node.decorator_list])  # type: ignore[attr-defined]
            found.setdefault((node.name, first), []).append((node, class_name))
        elif isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append((node, class_name))
        inner = node.name if isinstance(node, ast.ClassDef) else class_name
        pending += [(child, inner) for child in ast.iter_child_nodes(node)]
    return found
