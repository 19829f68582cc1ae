"""Imports go one way: down the layers, and without a cycle between files. The tests mirror the package."""

import ast
import graphlib
import re
from pathlib import Path
from typing import NamedTuple

import pytest

TESTS = Path(__file__).parent
PACKAGE = TESTS.parent / "eagercy"
SUFFIXES = (".py", ".pyi", ".pyx", ".pxd")

# Lowest first. Those on one line may not import each other. The public modules stand above them all.
LAYERS = [
    "errors",
    "_base",
    "_ext.kernels",
    "_ext.value",
    "_ext.dispatch",
    "_ext.autodiff",
    "_ext.program",
    "_ext.batch",
    "_ext.foreign",
    "_ext.ops",
    "_ext.array",
    "_graph",
    "_define",
    "_ops",
    "_transforms",
    "_custom",
    "_compile",
    "_control",
    "_rewrite",
    "_function",
    "_composite",
    "_devices",
    "_numpy",
    "_array_api",
    "_members",
    "_ndarray",
    "_differentiable",
    "_debugging _distribute _fitting _monitoring _exports _old_modules",
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names.split()}
PUBLIC = "public"

# The registry imports this when it is asked for an op whose family has not been loaded.
OP_FAMILIES = "_ops.everything"

_CYTHON_IMPORT = re.compile(r"^[ \t]*(from +[\w.]+ +c?import +(?:\([^)]*\)|.*)|c?import +.*)", re.MULTILINE)
_CYTHON_DOCSTRING = re.compile(r'""".*?"""', re.DOTALL)
_DYNAMIC_IMPORT = re.compile(r"""\b(?:import_module|__import__)\(\s*f?["'](eagercy[\w.]*)""")


class Import(NamedTuple):
    """Modules are named without `eagercy.`, and the top level is ""."""

    source: str
    target: str
    place: str
    lazy: bool  # It is a string that is imported later, or a public name that is loaded on first use.


def module_name(path, package):
    parts = path.relative_to(package).with_suffix("").parts
    return ".".join(parts[:-1] if parts[-1] == "__init__" else parts)


def layer_of(module):
    """Return the module's layer, or None if it is private and in none."""
    for name in HEIGHTS:
        if f"{module}.".startswith(f"{name}."):
            return name
    return None if module.startswith("_") and module != "__main__" else PUBLIC


def import_statements(path):
    """Yield each import statement of a file as Python's syntax tree, with its line."""
    text = path.read_text(encoding="utf-8")
    if path.suffix in (".py", ".pyi"):
        nodes = ast.walk(ast.parse(text))
        yield from ((node, node.lineno) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom))
        return
    text = _CYTHON_DOCSTRING.sub(lambda match: "\n" * match[0].count("\n"), text)
    for match in _CYTHON_IMPORT.finditer(text):
        statement = ast.parse(re.sub(r"\bcimport\b", "import", match[1])).body[0]
        yield statement, text.count("\n", 0, match.start(1)) + 1


def imported_names(node, path, package):
    """Return the dotted names that a statement imports, each of which may end in a member of a module."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    anchor = ["eagercy", *path.relative_to(package).parts][: -node.level] if node.level else []
    return [".".join(filter(None, [*anchor, node.module, alias.name])) for alias in node.names]


def read_imports(package):
    """Return the package's modules that hold code, and every import of one of its modules by another."""
    paths = sorted(path for path in package.rglob("*") if path.suffix in SUFFIXES)
    modules = {module_name(path, package) for path in paths}
    imports = []
    for path in paths:
        source, text = module_name(path, package), path.read_text(encoding="utf-8")
        found = [
            (name, line, source == "" and node.col_offset > 0)
            for node, line in import_statements(path)
            for name in imported_names(node, path, package)
        ]
        found += [(match[1], text.count("\n", 0, match.start()) + 1, True) for match in _DYNAMIC_IMPORT.finditer(text)]
        for name, line, lazy in found:
            first, *parts = name.split(".")
            while parts and ".".join(parts) not in modules:
                parts.pop()
            if first == "eagercy" and ".".join(parts) != source:
                imports.append(Import(source, ".".join(parts), f"{path.relative_to(package)}:{line}", lazy))
    return {module_name(path, package) for path in paths if path.stem != "__init__"}, list(dict.fromkeys(imports))


def is_exempt(edge):
    return edge.lazy and (edge.target == OP_FAMILIES or layer_of(edge.target) == PUBLIC)


def points_up(edge):
    source, target = layer_of(edge.source), layer_of(edge.target)
    if source == target or None in (source, target):
        return False
    return HEIGHTS.get(target, len(LAYERS)) >= HEIGHTS.get(source, len(LAYERS))


def cycles(imports):
    """Yield import cycles, until removing an import from each has left none."""
    edges = {(edge.source, edge.target): edge for edge in imports}
    while True:
        sorter = graphlib.TopologicalSorter()
        for source, target in edges:
            sorter.add(target, source)
        try:
            sorter.prepare()
            return
        except graphlib.CycleError as error:
            pairs = list(zip(error.args[1], error.args[1][1:], strict=False))
        yield [edges[pair] for pair in pairs]
        del edges[pairs[0]]


def violations(package):
    modules, imports = read_imports(package)
    imports = [edge for edge in imports if not is_exempt(edge)]
    found = [f"{module} is in no layer" for module in sorted(modules) if layer_of(module) is None]
    found += [
        f"{edge.place} imports {edge.target or 'eagercy'}, which is not below it" for edge in imports if points_up(edge)
    ]
    for cycle in cycles(edge for edge in imports if layer_of(edge.source) == layer_of(edge.target)):
        found.append("cycle: " + " -> ".join(edge.place for edge in cycle))
    return found


def test_imports_go_one_way():
    if found := violations(PACKAGE):
        pytest.fail("\n".join(found), pytrace=False)


def planted(folder, files):
    for name, text in {"__init__.py": "", "_ops/high.py": "", "_base/low.py": "", "math.py": "", **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return violations(folder)


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (".py", "import eagercy._ops.high"),
        (".py", "from eagercy._ops import high"),
        (".py", "from .._ops.high import f"),
        (".py", "def f(): from eagercy._ops.high import g"),
        (".py", "if TYPE_CHECKING: from eagercy._ops.high import T"),
        (".py", "importlib.import_module('eagercy._ops.high')"),
        (".pyi", "from eagercy._ops.high import T"),
        (".pxd", "from eagercy._ops cimport (\n    high,\n)"),
        (".pyx", "cimport eagercy._ops.high as high"),
        (".pyx", "    from eagercy._ops.high import f  # in a function"),
        (".pyx", '__import__("eagercy._ops.high")'),
    ],
)
def test_an_upward_import_is_caught(tmp_path, suffix, text):
    found = planted(tmp_path, {f"_graph/middle{suffix}": f'"""Text.\n\nimport nothing here\n"""\n{text}\n'})
    assert found == [f"{Path('_graph/middle' + suffix)}:5 imports _ops.high, which is not below it"]
    assert planted(tmp_path, {f"_graph/middle{suffix}": text.replace("_ops", "_base").replace("high", "low")}) == []


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"_ops/a.py": "from eagercy._ops import b", "_ops/b.py": "def f(): import eagercy._ops.a"}, "cycle"),
        ({"_ops/a.pxd": "cimport eagercy._ops.b", "_ops/b.pyx": "from eagercy._ops.a cimport f"}, "cycle"),
        ({"_ops/a.py": "from eagercy import math"}, "not below"),
        ({"_fitting/a.py": "", "_debugging/b.py": "import eagercy._fitting.a"}, "not below"),
        ({"_stray.py": ""}, "in no layer"),
    ],
)
def test_other_violations_are_caught(tmp_path, files, message):
    [found] = planted(tmp_path, files)
    assert message in found


# These test the whole package, and so mirror no part of it.
ACROSS_THE_PACKAGE = {"compat", "fuzz", "reliability"}


def test_the_tests_mirror_the_package():
    def folders(root, pattern):
        return {path.parent.relative_to(root).as_posix() for path in root.rglob(pattern)} - {"."}

    private = {folder.removeprefix("_") for folder in folders(PACKAGE, "*.py") if folder.startswith("_")}
    tested = folders(TESTS, "test_*.py") - ACROSS_THE_PACKAGE
    assert sorted(tested - private) == [], "these folders of tests match no folder of the package"
