"""Match what a `custom_gradient` rule returns to nested arguments, keywords and variables."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from eagercy._ext.autodiff.node import Blocked
from eagercy._ext.dispatch.sparse import SlicesBase
from eagercy._ext.value.nest import flatten, is_nested, pack_sequence_as
from eagercy._ext.value.tensor import TensorLike
from eagercy.errors import InvalidArgumentError


def differentiable_leaves(structure: Any) -> list[Any]:
    """Return the tensors, variables and slices in a structure."""
    return [leaf for leaf in flatten(structure) if isinstance(leaf, TensorLike | SlicesBase)]


def _skeleton(structure: Any) -> Any:
    """Keep the nesting, with True for each leaf that can have a gradient, but none of the values."""
    return pack_sequence_as(structure, [isinstance(leaf, TensorLike | SlicesBase) for leaf in flatten(structure)])


def parameters(function: Callable[..., Any]) -> list[inspect.Parameter] | None:
    """Return a callable's parameters, or None if it does not tell."""
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return None


def takes_keyword(function: Callable[..., Any], name: str) -> bool:
    """Return whether a callable may be given this keyword."""
    found = parameters(function)
    return found is None or any(p.name == name or p.kind is p.VAR_KEYWORD for p in found)


class MatchedRule:
    """A user's rule as the tape sees it: one gradient per argument tensor, variable and captured tensor, in turn."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        rule: Callable[..., Any],
        positional: tuple[Any, ...],
        keywords: dict[str, Any],
        variables: list[Any],
        captured: int,
    ) -> None:
        if variables and not takes_keyword(rule, "variables"):
            raise TypeError(
                f"{name} reads the trainable variables {[v.name for v in variables]}, so its gradient function must "
                "take the keyword `variables` and return (argument_gradients, variable_gradients)"
            )
        self.function, self.name, self.rule, self.variables, self.captured = function, name, rule, variables, captured
        self.positional = list(map(_skeleton, positional))
        self.keywords = {key: _skeleton(value) for key, value in keywords.items()}

    def __call__(self, *grads: Any) -> list[Any]:
        if not self.variables:
            given = self.rule(*grads)
            for_none = isinstance(given, list | tuple) and len(given) == 2 and type(given[1]) is list and not given[1]
            flat = self._match(given[0] if for_none and takes_keyword(self.rule, "variables") else given)
        else:
            given = self.rule(*grads, variables=list(self.variables))
            if not isinstance(given, list | tuple) or len(given) != 2:
                raise self._error("must return (argument_gradients, variable_gradients), since variables were read")
            flat = flatten(given[1])
            if len(flat) != len(self.variables):
                raise self._error(f"returned {len(flat)} gradients for {len(self.variables)} variables")
            flat = self._match(given[0]) + flat
        return flat + [self._blocked("a tracked tensor that it closes over", "Pass it as an argument")] * self.captured

    def _error(self, text: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"The gradient rule {text} [Op:{self.name}]")

    def _blocked(self, what: str, remedy: str) -> Blocked:
        return Blocked(f"The rule of {self.name} gives no gradient for {what}. {remedy}, or wrap it in stop_gradient.")

    def _layouts(self) -> list[list[str]]:
        """List the named arguments that a rule may answer for after the positional ones, fewest first."""
        rest = (parameters(self.function) or [])[len(self.positional) :]
        names = [p.name for p in rest if p.kind is p.POSITIONAL_OR_KEYWORD]
        given = [*(p.name for p in rest if p.name in self.keywords), *self.keywords]
        given = list(dict.fromkeys(given))
        with_tensors = [key for key in given if any(flatten(self.keywords[key]))]
        return [with_tensors, [key for key in names if key in self.keywords], names, given]

    def _is_method(self) -> bool:
        """Whether the first argument is an instance, for which the rule need not answer."""
        first = next(iter(parameters(self.function) or ()), None)
        return self.positional[:1] == [False] and first is not None and first.name in ("self", "cls")

    def _match(self, given: Any) -> list[Any]:
        names: list[str] = []
        parts = _split(self.positional, given)
        if parts is None:
            skipped = self._is_method()
            for names in [[], *self._layouts()]:
                parts = _split(self.positional[skipped:] + [self.keywords.get(key, False) for key in names], given)
                if parts is not None:
                    parts = [[]] * skipped + parts
                    break
            else:
                count, wanted = len(flatten(given)), len(flatten(self.positional))
                if count == wanted:
                    raise self._error("returned gradients that are not nested as the arguments are")
                raise self._error(f"returned {count} gradients for {wanted} inputs")
        by_name = dict(zip(names, parts[len(self.positional) :], strict=True))
        flat = [gradient for part in parts[: len(self.positional)] for gradient in part]
        for key, skeleton in self.keywords.items():
            missing = self._blocked(f"the keyword argument '{key}'", "Return one for it after the others")
            flat += by_name.get(key, [missing] * sum(flatten(skeleton)))
        return flat


def _split(skeletons: list[Any], given: Any) -> list[list[Any]] | None:
    """Return the gradients of each argument's tensors, or None if `given` does not fit the arguments."""
    candidates = [[given]] if len(skeletons) == 1 else []
    if isinstance(given, list | tuple) and len(given) == len(skeletons):
        candidates.append(list(given))
    for candidate in candidates:
        parts = [_align(skeleton, part) for skeleton, part in zip(skeletons, candidate, strict=True)]
        if all(part is not None for part in parts):
            return [part for part in parts if part is not None]
    if not skeletons:
        return [] if given is None else None
    # As in TensorFlow, a flat list will do.
    flat = list(given) if isinstance(given, list | tuple) else [given]
    if len(flat) != len(flatten(skeletons)) or any(map(is_nested, flat)):
        return None
    remaining = iter(flat)
    return [[g for wanted, g in zip(flatten(each), remaining, strict=False) if wanted] for each in skeletons]


def _align(skeleton: Any, given: Any) -> list[Any] | None:
    if given is None:
        return [None] * sum(flatten(skeleton))
    if not is_nested(skeleton):
        return None if is_nested(given) else [given] if skeleton else []
    if not is_nested(given):
        # A list of plain numbers may have been taken for one tensor.
        return None if any(flatten(skeleton)) else []
    if isinstance(skeleton, Mapping) != isinstance(given, Mapping) or len(skeleton) != len(given):
        return None
    if isinstance(skeleton, Mapping):
        if skeleton.keys() != given.keys():
            return None
        keys = list(skeleton)
        order = flatten({key: i for i, key in enumerate(keys)})
        pairs = [(skeleton[keys[i]], given[keys[i]]) for i in order]
    else:
        pairs = list(zip(skeleton, given, strict=True))
    parts = [_align(*pair) for pair in pairs]
    return None if any(part is None for part in parts) else [g for part in parts for g in part or ()]
