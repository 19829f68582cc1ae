"""A Sphinx extension that writes a page for each public module, and warns of a public name that has no docstring."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from sphinx.application import Sphinx
from sphinx.ext.napoleon.docstring import GoogleDocstring
from sphinx.util.logging import getLogger

import eagercy as ec
from eagercy._ext.foreign.custom_op import CustomOp
from eagercy._ext.program.call import Function
from eagercy._function.concrete import ConcreteFunction

# A standard, or the registry of ops, defines the names of these. The guide covers them.
IN_THE_GUIDE = {"eagercy.array_api": "numpy", "eagercy.numpy": "numpy", "eagercy.raw_ops": "ops"}
# Public functions return these, but they have no public name.
RESULTS = (Function, ConcreteFunction, CustomOp)


def members(module: ModuleType) -> Iterator[tuple[str, Any]]:
    """Yield a module's public names and their values."""
    return ((name, getattr(module, name)) for name in dir(module) if not name.startswith("_"))


def modules(module: ModuleType = ec) -> Iterator[ModuleType]:
    """Yield a public module and those inside it."""
    yield module
    for _, value in members(module):
        if inspect.ismodule(value) and value.__name__.startswith(f"{module.__name__}."):
            yield from modules(value)


def heading(text: str, rule: str) -> str:
    """Return a heading in reStructuredText."""
    return f"{text}\n{rule * len(text)}"


def require_docstring(path: str, value: Any) -> None:
    """Warn, which fails the build, unless a function or class has a docstring of its own."""
    if not value.__doc__ or value.__doc__ == type(value).__doc__:
        getLogger(__name__).warning("%s has no docstring", path)


def own_members(cls: type) -> list[str]:
    """List the methods and properties that eagercy gives a class. Its docstring covers plain attributes."""
    found = {name for base in cls.__mro__ if base.__module__.startswith("eagercy") for name in vars(base)}
    found -= set(getattr(cls, "_fields", ()))  # A named tuple's signature shows these.
    public = {name: inspect.getattr_static(cls, name) for name in sorted(found) if not name.startswith("_")}
    return [
        name
        for name, value in public.items()
        if isinstance(value, property)
        or callable(getattr(cls, name))
        or (inspect.isdatadescriptor(value) and value.__doc__)
    ]


def class_entry(name: str, cls: type, constructor: str = "") -> str:
    """Return the directive for a class and its members."""
    names = own_members(cls)
    for member in names:
        if not inspect.getdoc(getattr(cls, member)):
            getLogger(__name__).warning("%s.%s has no docstring", name, member)
    entry = f".. autoclass:: {name}{constructor}"
    return f"{entry}\n   :members: {', '.join(names)}" if names else entry


def page(module: ModuleType, homes: dict[int, str]) -> str:
    """Return a module's page. `homes` has the name under which each object has been documented so far."""
    path = module.__name__
    parts = [heading("eagercy (top level)" if module is ec else path, "="), f".. automodule:: {path}"]
    if path.startswith("eagercy.array_api"):
        for name, value in members(module):
            if callable(value):
                require_docstring(f"{path}.{name}", value)
    if guide := IN_THE_GUIDE.get(".".join(path.split(".")[:2])):
        names = ", ".join(f"``{name}``" for name, _ in members(module))
        return "\n\n".join([*parts, f"See :doc:`../{guide}`.", names])
    sections: dict[str, list[str]] = {"Functions": [], "Classes": [], "Constants": []}
    aliases = []
    # An object's own name comes before its aliases.
    for name, value in sorted(members(module), key=lambda item: getattr(item[1], "__name__", None) != item[0]):
        if inspect.ismodule(value):
            continue
        if not callable(value):
            sections["Constants"].append(f".. data:: {name}\n   :value: {value!r}")
        elif (home := homes.setdefault(id(value), f"{path}.{name}")) != f"{path}.{name}":
            aliases.append(f":obj:`{name} <{home}>`")
        elif inspect.isclass(value):
            require_docstring(home, value)
            sections["Classes"].append(class_entry(name, value))
        else:
            require_docstring(home, value)
            sections["Functions"].append(f".. autofunction:: {name}")
    if aliases:
        sections["Documented under another name"] = [", ".join(sorted(aliases))]
    for title, entries in sections.items():
        parts += [heading(title, "-"), *sorted(entries)] if entries else []
    return "\n\n".join(parts)


def results_page() -> str:
    """Return the page of the classes that have no public name."""
    ec.custom_op  # noqa: B018  Loading it gives CustomOp its methods.
    parts = [heading("Traced functions and custom ops", "="), "`function` and `custom_op` return these objects."]
    for cls in RESULTS:
        parts += [f".. currentmodule:: {cls.__module__}", class_entry(cls.__name__, cls, "()")]
    return "\n\n".join(parts)


def write_pages(app: Sphinx) -> None:
    """Write the pages, and remove those whose module is gone."""
    folder = Path(app.srcdir, "docs", "reference")
    folder.mkdir(exist_ok=True)
    homes: dict[int, str] = {}
    pages = {f"{module.__name__}.rst": page(module, homes) for module in modules()} | {"results.rst": results_page()}
    for path in folder.iterdir():
        if path.name not in pages:
            path.unlink()
    for name, text in pages.items():
        (folder / name).write_text(text + "\n", encoding="utf-8")


def format_arguments(app: Sphinx, kind: str, name: str, value: Any, options: Any, lines: list[str]) -> None:
    """Format `Args:`. Napoleon's own hook would also take what precedes a colon in a property's text for its type."""
    if "Args:" in lines:
        lines[:] = GoogleDocstring(lines).lines()


def setup(app: Sphinx) -> dict[str, bool]:
    """Register with Sphinx."""
    app.connect("builder-inited", write_pages)
    app.connect("autodoc-process-docstring", format_arguments)
    return {"parallel_read_safe": True}
