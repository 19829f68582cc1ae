"""The public names and their parameters. `python -m tests.reliability.surface` adds new ones to `surface.txt`."""

import enum
import importlib
import inspect
import pkgutil
from pathlib import Path

import eagercy as ec
from eagercy._ext.dispatch.opdef import is_reserved
from eagercy._ext.value.tensor import TensorLike

PINNED = Path(__file__).with_name("surface.txt")
_LITERAL = (bool, int, float, str, bytes, tuple, type(None), ec.DType)
_FOREIGN = {"builtins", "enum", "abc", "typing", "collections.abc"}


def parameters(function, method=False):
    """One fact for each way to pass each parameter, so that adding an optional one loses no fact."""
    try:
        found = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return
    found = [p for p in found[method:] if p.name != "self"]
    for position, p in enumerate(found):
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            yield "*" if p.kind is p.VAR_POSITIONAL else "**"
            continue
        default = "" if p.default is p.empty else f"={p.default!r}" if isinstance(p.default, _LITERAL) else "=..."
        place = "" if p.kind is p.KEYWORD_ONLY else f"{position}:"
        yield f"{place}{'' if p.kind is p.POSITIONAL_ONLY else p.name}{default}".replace(" ", "")


def _members(cls):
    own = (base for base in cls.__mro__ if base.__module__ not in _FOREIGN)
    return sorted({name for base in own for name in vars(base) if not name.startswith("_")})


def public_modules(package=ec):
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", ()), f"{package.__name__}."):
        if "._" not in found.name:
            yield from public_modules(importlib.import_module(found.name))


def follows_numpy(module, name):
    """Whether a name and its parameters are those of the installed NumPy, which a release cannot promise."""
    return module.__name__.startswith("eagercy.numpy") and name not in ("ndarray", "generic", "fft", "linalg")


def current():
    """Return the facts about each public name and each built-in op."""
    facts, seen = {}, {}
    for module in public_modules():
        for name in sorted(getattr(module, "__all__", None) or vars(module)):
            value = getattr(module, name)
            if name.startswith("_") or module is ec.raw_ops or follows_numpy(module, name):
                continue
            path = f"{module.__name__}.{name}".removeprefix("eagercy.")
            plain = not callable(value) or isinstance(value, enum.EnumMeta)
            facts[path] = [] if plain else list(parameters(value))
            if inspect.isclass(value) and seen.setdefault(value, path) == path:
                is_numpys = module.__name__ == "eagercy.numpy"  # Its methods take what the installed NumPy's do.
                for member in _members(value):
                    method = getattr(value, member)
                    # A tensor's methods are plain functions, whose first parameter has another name than self.
                    known = parameters(method, method=member in vars(TensorLike))
                    facts[f"{path}.{member}"] = list(known) if inspect.isroutine(method) and not is_numpys else []
    for name in ec.list_ops():
        definition = ec.op_def(name)
        if definition._builtin and not name.startswith("_"):
            inputs = [f"{i}:{arg.name}" for i, arg in enumerate(definition.inputs)]
            attrs = [f"{a.name}={a.default!r}".replace(" ", "") if a.has_default else a.name for a in definition.attrs]
            facts[f"raw_ops.{name}"] = inputs + attrs + ["[reserved]"] * is_reserved(name)
    return facts


def pinned():
    """Return the facts that releases have promised."""
    return {name: facts for name, *facts in map(str.split, PINNED.read_text(encoding="utf-8").splitlines())}


def _covered(fact):
    """A parameter also serves calls that passed it only by position, only by name, or always."""
    parameter, equals, default = fact.partition("=")
    position, colon, name = parameter.rpartition(":")
    forms = {parameter, position + colon, name} - {""}
    return forms | {form + equals + default for form in forms}


def breaks(old, new):
    """Return what a program written against `old` could trip over in `new`."""
    problems = [f"{name} is gone" for name in old if name not in new]
    for name, facts in new.items():
        if "[reserved]" in facts and name not in old:
            problems.append(f"{name} is new, so it may not be among the reserved names")
        if name not in old:
            continue
        required = {fact for fact in facts if "=" not in fact and not fact.startswith("*")}
        kept = {narrower for fact in facts for narrower in _covered(fact)}
        problems += [f"{name} no longer takes {fact}" for fact in old[name] if fact not in kept]
        if old[name]:
            problems += [
                f"{name} now needs {fact}" for fact in sorted(required) if _covered(fact).isdisjoint(old[name])
            ]
    return problems


def promised(old, new):
    """Return the facts to pin. `array_api` shares its functions with NumPy's, and promises none of their extras."""
    return {name: old.get(name, facts) if name.startswith("array_api.") else facts for name, facts in new.items()}


if __name__ == "__main__":
    if problems := breaks(pinned(), current()):
        raise SystemExit("\n".join(problems))
    now = promised(pinned(), current())
    PINNED.write_text("".join(" ".join([name, *now[name]]) + "\n" for name in sorted(now)), encoding="utf-8")
