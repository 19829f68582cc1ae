"""A concrete function: one trace, with the structure of its arguments and results."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eagercy._base.locks import cached_property
from eagercy._base.shape import TensorShape
from eagercy._compile.planner import replay_of
from eagercy._control import batching  # noqa: F401  It says how graph ops are batched.
from eagercy._control.call import call_op
from eagercy._control.closing import close, inputs_for
from eagercy._control.macros import weakened
from eagercy._control.results import mark_linked_results
from eagercy._control.tracing import FunctionTracer
from eagercy._ext.dispatch.apply import dispatch
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.thread import accumulators, callbacks
from eagercy._ext.program.call import Trace
from eagercy._ext.program.signature import Parameters, describe_call, fill_specs, map_leaves
from eagercy._ext.value.nest import map_structure
from eagercy._ext.value.spec import TensorSpec
from eagercy._ext.value.tensor import Tensor, VariableBase, known_shape
from eagercy._function.arguments import Argument, are_plain, argument_name, outlined
from eagercy._graph.tracer import current_tracer
from eagercy.errors import _BadTypeError

# Every concrete function that is alive, by its name.
library: weakref.WeakValueDictionary[str, ConcreteFunction] = weakref.WeakValueDictionary()
_FEWEST_FOR_OP = 32  # Ops. A tape records fewer sooner one by one than as one call.
_numbers = itertools.count(1)


class ConcreteFunction(Trace):
    """One trace of a `function`. Calling it replays that trace, and never traces again.

    A call may leave out the arguments that held no tensor.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        parameters: Parameters,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        fuse: bool | None,
        examples: Sequence[Tensor],
    ) -> None:
        self.name = f"{name}_{next(_numbers)}"
        _, inputs, objects = describe_call(args, kwargs, True)
        if examples and len(examples) != len(inputs):
            raise RuntimeError(f"An argument of {name} changed while the call was reading it")
        template = None

        def run(placeholders: list[Tensor]) -> list[Tensor]:
            nonlocal template
            traced_args, traced_kwargs = fill_specs((args, kwargs), placeholders)
            template = map_leaves(_to_result, function(*traced_args, **traced_kwargs))
            return describe_call((template,), {})[1]

        tracer = FunctionTracer(name, fuse)
        tracer.initial_values.known.update(enumerate(examples))
        graph = tracer.run(run, inputs)
        self._graph = graph = weakened(graph, {id(value) for value in objects if isinstance(value, VariableBase)})
        self._made_variables = tracer.made_variables
        # Only a replay has the marks, since a function that copies this graph in has other results.
        marked, has_linked_results = mark_linked_results(graph)
        is_large = len(graph.nodes) >= _FEWEST_FOR_OP and not has_linked_results
        self._runs_as_op = is_large and not graph.captures and graph.effects.isdisjoint({"foreign", "deferred", "weak"})
        plain = not self._graph.captures and are_plain(parameters, args, kwargs)
        self._install(replay_of(marked), template, outlined(inputs) if plain else None)
        self._parameters = parameters
        self._family: Any = None  # With `reduce_retracing`, its key without the sizes.
        self._arguments: dict[Any, Argument] = {
            label: Argument(value) for label, value in [*enumerate(args), *kwargs.items()]
        }
        library[self.name] = self

    @property
    def structured_outputs(self) -> Any:
        """The results, with a `TensorSpec` for each tensor."""
        return _specs(self._template)

    def function_def(self) -> dict[str, Any]:
        """Return the graph as plain data that `json.dumps` takes."""
        from eagercy._graph.listing import describe

        return describe(self._graph, self.name)

    def debug_info(self) -> dict[str, dict[str, Any]]:
        """Return, by node name, each node's op and the `file`, `line` and `source` text of the code that traced it."""
        from eagercy._graph.listing import sources

        return sources(self._graph)

    def fallbacks(self) -> list[Any]:
        """Return the ops that are not compiled to machine code. Each has its `op`, source `line` and `reason`."""
        from eagercy._compile.native import fallbacks

        return list(fallbacks(self._graph))

    def __str__(self) -> str:
        from eagercy._graph.listing import listing

        return listing(self._graph, self.name)

    def __repr__(self) -> str:
        return f"<ec.ConcreteFunction {self.name}>"

    @cached_property
    def _as_op(self) -> tuple[Any, list[Any]]:
        (body,), captured = close([self._graph])
        return call_op(body), captured

    def _call_op(self, inputs: list[Tensor]) -> Any:
        """Run as one op, so that tapes get optimised graphs both ways, or return None if something must see each op."""
        if accumulators() or callbacks():
            return None
        op, captured = self._as_op
        return dispatch(op, inputs + inputs_for(captured))

    def _flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any], narrow: bool = True) -> list[Tensor]:
        """Return the tensors of a call, which must fit this trace."""
        names = self._parameters.positional
        unnamed = [
            i
            for i, argument in self._arguments.items()
            if isinstance(i, int) and argument.specs and (i >= len(names) or names[i] not in kwargs)
        ]
        given: dict[Any, Any] = dict(zip(unnamed, args, strict=True) if len(unnamed) == len(args) else enumerate(args))
        for name, value in kwargs.items():
            if given.setdefault(names.index(name) if name in names else name, value) is not value:
                raise TypeError(f"{self.name} got multiple values for argument '{name}'")
        if not given.keys() <= self._arguments.keys():
            raise TypeError(f"{self.name} got arguments that it was not traced with")
        inputs = []
        for label, argument in self._arguments.items():
            what = f"{argument_name(self._parameters, label)} of {self.name}"
            if label in given:
                inputs += argument.tensors(given[label], what, narrow)
            elif argument.specs:
                raise TypeError(f"The call is missing the {what}")
        for tensor in self._graph.captures.values() if current_tracer() is None else ():
            tensor.numpy()  # It belongs to another trace, and says so.
        return inputs


def _to_result(leaf: Any) -> Any:
    if leaf is None or type(leaf) is Tensor:
        return leaf
    try:
        return convert_to_tensor(np.array(leaf, np.int32) if isinstance(leaf, TensorShape) else leaf)
    except (TypeError, ValueError) as error:
        raise _BadTypeError(
            f"A traced function must return tensors, values that convert to them, or None, not {leaf!r:.80}"
        ) from error


def _specs(structure: Any) -> Any:
    return map_structure(lambda x: TensorSpec(known_shape(x), x.dtype) if isinstance(x, Tensor) else x, structure)
