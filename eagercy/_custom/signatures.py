"""What a custom op takes and gives, read off its callable."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from eagercy._base.shape import UnknownRankError
from eagercy._custom.attributes import AttrKeeper
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.foreign.matching import parameters
from eagercy._ext.value.dtype import DType, as_dtype
from eagercy._ext.value.spec import TensorSpec
from eagercy._ext.value.tensor import Tensor, known_shape
from eagercy._graph.inference import abstract_of
from eagercy.errors import InvalidArgumentError, _BadTypeError


class Signature:
    """A callable's inputs, which are its positional arguments, and its attributes, which are its keywords."""

    def __init__(self, name: str, function: Callable[..., Any], count: int | None = None, saves: bool = False) -> None:
        self.name, self.keeper, self.saves = name, AttrKeeper(), saves
        self.integer_inputs: frozenset[int] = frozenset()
        found = [] if count is not None else parameters(function)
        kinds = {p.kind.name for p in found or ()} if found is not None else {"VAR_POSITIONAL", "VAR_KEYWORD"}
        positional = [p for p in found or () if p.kind.name.startswith("POSITIONAL")]
        keywords = [p for p in found or () if p.kind is p.KEYWORD_ONLY]
        self.inputs = [p.name for p in positional if p.default is p.empty] + [f"x{i}" for i in range(count or 0)]
        self.optional = [p.name for p in positional if p.default is not p.empty and p.name != "name"]
        self.defaults = {p.name: p.default for p in keywords if p.default is not p.empty}
        self.required = [p.name for p in keywords if p.default is p.empty]
        self.any_keyword, self.variadic = "VAR_KEYWORD" in kinds, "VAR_POSITIONAL" in kinds
        self.fewest = len(self.inputs)
        self.most = sys.maxsize if self.variadic else len(self.inputs) + len(self.optional)

    def declarations(self) -> tuple[list[str], list[str]]:
        """Return the inputs and attributes as `OpDef` takes them. Each input has a dtype of its own."""
        attrs = [f"{name}: any" for name in (*self.required, *self.defaults)]
        if self.variadic:
            return ["_inputs: _Tin"], [*attrs, "_Tin: list(type)"]
        names = [*self.inputs, *self.optional]
        inputs = [f"{name}: _T{i}{'?' if i >= self.fewest else ''}" for i, name in enumerate(names)]
        return inputs, attrs + [f"_T{i}: type" for i in range(len(names))]

    def bind(self, values: list[Any], keywords: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Sort a call's arguments into inputs and attributes. An optional input that is no tensor is an attribute."""
        for name in [*self.inputs, *self.optional][len(values) :]:
            if name not in keywords or (name in self.optional and not hasattr(keywords[name], "ref")):
                break
            values.append(keywords.pop(name))
        if not self.fewest <= len(values) <= self.most:
            raise self._error(f"Expected the inputs {self.inputs + self.optional}, but got {len(values)}")
        known = [*self.required, *self.defaults, *self.optional[len(values) - self.fewest :]]
        for name in keywords:
            if name not in known and not self.any_keyword:
                raise self._error(f"There is no attribute '{name}' among {known}")
        for name in self.required:
            if name not in keywords:
                raise self._error(f"Attribute '{name}' is required")
        return values, keywords

    def _error(self, text: str) -> Exception:
        return _BadTypeError(f"{text} [Op:{self.name}]")

    def attrs_for(self, function: Callable[..., Any]) -> Callable[[dict[str, Any]], dict[str, Any]]:
        """Return a filter of attributes for a rule or an `infer`, which may leave out those that keep their default."""
        found = parameters(function)
        if found is None or any(p.kind is p.VAR_KEYWORD for p in found):
            return dict
        unwanted = {name: value for name, value in self.defaults.items() if name not in [p.name for p in found]}
        return lambda attrs: {k: v for k, v in attrs.items() if k not in unwanted or v is not unwanted[k]}


class Forecast:
    """A custom op's outputs, before its callable has run.

    They come from `infer`. Without it the shapes are unknown, and the dtypes are those of the last run on such inputs,
    or else there is one output with the dtype of the first floating-point input.
    """

    def __init__(self, signature: Signature, infer: Callable[..., Any] | None, on_tensors: bool) -> None:
        self.infer, self.name, self.saves = infer, signature.name, signature.saves
        self.filter = signature.attrs_for(infer) if infer else dict
        # An executor does not queue such an op: its outputs are a guess, or the tapes must see inside it.
        self.runs_at_once = infer is None or on_tensors
        self.seen: dict[tuple[DType, ...], list[DType]] = {}

    def remember(self, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        """Note what a run gave."""
        self.seen[tuple(x.dtype for x in inputs)] = [y.dtype for y in outputs[: len(outputs) - self.saves]]

    def _expected(self, inputs: Sequence[TensorSpec]) -> list[DType]:
        dtypes = tuple(x.dtype for x in inputs)
        guess = next((x for x in dtypes if x.is_floating or x.is_complex), (*dtypes, as_dtype(float))[0])
        return self.seen.get(dtypes, [guess])

    def __call__(self, /, *inputs: Any, **attrs: Any) -> list[TensorSpec]:
        """Return a spec for each output. This is the op's `infer`."""
        flat = [x for group in inputs for x in (group if isinstance(group, list) else [group])]
        return self._results(flat, attrs) + [TensorSpec((), "string")] * self.saves

    def _results(self, flat: list[Any], attrs: dict[str, Any]) -> list[TensorSpec]:
        expected = self._expected(flat)
        if self.infer is None:
            return [TensorSpec(None, dtype) for dtype in expected]
        try:
            given = self.infer(*flat, **self.filter(attrs))
        except UnknownRankError:
            return [TensorSpec(None, dtype) for dtype in expected]
        several = isinstance(given, list | tuple) and any(isinstance(x, TensorSpec | list | tuple) for x in given)
        results = list(given) if several else [given]
        expected = expected if len(expected) == len(results) else expected[:1] * len(results)
        return [x if isinstance(x, TensorSpec) else TensorSpec(x, t) for x, t in zip(results, expected, strict=True)]

    def dtypes(self, op: Op, inputs: list[Tensor]) -> list[DType]:
        """Return the outputs' dtypes."""
        return [spec.dtype for spec in self(*map(abstract_of, inputs), **op._attrs)]

    def check(self, op: Op, inputs: list[Tensor], outputs: list[Tensor], promised: list[DType] | None) -> None:
        """Raise unless a run's outputs are what a handler was told."""
        got = [y.dtype for y in outputs]
        if promised is not None and got != promised:
            self.remember(inputs, outputs)
            raise _BadTypeError(
                f"The op gave outputs of dtypes {[x.name for x in got]}, where {[x.name for x in promised]} were "
                f"expected; declare them with custom_op(infer=...) [Op:{self.name}]"
            )
        if promised is not None and self.infer is not None:
            for i, (spec, y) in enumerate(zip(self(*map(abstract_of, inputs), **op._attrs), outputs, strict=False)):
                if not spec.shape.is_compatible_with(known_shape(y)):
                    raise InvalidArgumentError(
                        f"Output {i} has shape {known_shape(y)}, but infer gave {spec.shape} [Op:{self.name}]"
                    )
