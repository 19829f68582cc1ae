"""A `py_func` in a graph. Only a run can tell which ops it has, so it alone keeps a tape at run time.

That tape is handed on in a `Record`, and the gradient is an op that asks it. The tape can record its own sweep, so one
rule gives every order and, by transposition, forward mode. Nothing runs twice.

The variables and tensors that the callable can reach are further inputs of the op, so that tapes see the dependence.
Where many ops reach the same ones, a bundle's carrier stands for them.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from eagercy._control.bundles import Bundle, Bundler
from eagercy._control.compound import Pruned, pick, where
from eagercy._control.graph_op import Derivatives, GraphOp, Saved, plus
from eagercy._define.attributes import with_attrs
from eagercy._ext.autodiff.tape import GradientTape
from eagercy._ext.autodiff.transposition import run_probed, transpose
from eagercy._ext.dispatch.apply import dispatch
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.program.interpreter import Action, PythonAction
from eagercy._ext.value.storage import next_id, string_scalar
from eagercy._ext.value.tensor import Tensor, VariableBase, handle_of, host_array, is_inexact, proxy_of, tensor_id
from eagercy._graph.inference import AbstractTensor, Symbol, abstract_of
from eagercy._graph.tracer import current_tracer
from eagercy._ops.basic import IDENTITY, constant
from eagercy._ops.indexed_slices import IndexedSlices
from eagercy.errors import InvalidArgumentError, UnimplementedError

_RECORD = AbstractTensor((), "string")


class Record(bytes):
    """One run: `tape` knows how `outputs` came from `sources`, which are by the positions of the op's inputs.

    As bytes it can live in a string tensor, and so be stacked and passed on like any other residual.
    """

    tape: GradientTape
    sources: dict[int, Any]
    outputs: list[Tensor]


def _record(tape: GradientTape, sources: dict[int, Any], outputs: list[Tensor]) -> Tensor:
    record = Record()
    record.tape, record.sources, record.outputs = tape, sources, outputs
    return string_scalar(record)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class TapedOp(GraphOp):
    """Computes from its first `count` inputs. Once it is linearized, its last output is a record."""

    count: int
    bundled: Sequence[int] = ()  # The inputs that are carriers. The gradient of each comes as values and indices.
    probed: Sequence[int] = ()  # See `without_stops` for these two.
    shares_stops: bool = False

    def probing(self) -> Callable[..., list[Tensor]]:
        """Return what calls `function(inputs)` under the op's own tape."""
        probed, shared = self.probed, self.shares_stops

        def run(function: Callable[[Any], list[Tensor]], inputs: list[Tensor], tape: GradientTape) -> list[Tensor]:
            return run_probed(function, inputs, tape, pick(inputs, probed), shared) if probed else function(inputs)

        return run

    def prune(self, op: Op, used: list[bool]) -> Pruned:
        return with_attrs(op, input_specs=self.input_specs[: self.count]), range(self.count), range(len(used))

    def tracked_outputs(self, tracked: tuple[bool, ...]) -> list[bool]:
        return [any(tracked) and is_inexact(spec) for spec in self.output_specs]

    def linearize(self, op: Op, tracked: tuple[bool, ...]) -> Op:
        outputs = [*self.output_specs, _RECORD] if self.tracked is None else self.output_specs
        tracked = tuple(map(any, zip(tracked, self.tracked or tracked, strict=True)))
        needs = [(i, False) for i, spec in enumerate(self.input_specs) if is_inexact(spec)]
        return with_attrs(
            op, output_specs=outputs, tracked=tracked, needs=[*needs, (len(tracked) + len(outputs) - 1, False)]
        )

    def pullback(self, saved: Saved, grads: Derivatives, wanted: list[bool], sums: Derivatives) -> Derivatives:
        *carried, record = (position for position, _ in self.needs)
        seeded, sought = where([g is not None for g in grads]), where(wanted)
        inputs = [saved.value(record), *pick(grads, seeded), *map(saved.value, carried)]
        specs = []
        for i, spec in zip(sought, pick(self.input_specs, sought), strict=True):
            sparse = [AbstractTensor([None], spec.dtype), AbstractTensor([None], "int64")]
            specs += sparse if i in self.bundled else [AbstractTensor(spec.shape, spec.dtype)]
        op = PythonGradient.op(
            "EagerPyFuncGrad",
            input_specs=list(map(abstract_of, inputs)),
            output_specs=specs,
            bundled=[i for i, old in enumerate(carried, 1 + len(seeded)) if old in self.bundled],
            count=1 + len(seeded),
            seeded=seeded,
            sought=sought,
            carried=carried,
        )
        parts = iter(dispatch(op, inputs))
        found: dict[int, Any] = {}
        for i in sought:
            found[i] = next(parts)
            if i in self.bundled:
                found[i] = IndexedSlices(found[i], next(parts), constant(list(self.input_specs[i].shape), "int64"))
        return [plus(found.get(i), total) for i, total in enumerate(sums)]

    def push_forward(self, op: Op, inputs: list[Tensor], tangents: Derivatives) -> tuple[list[Tensor], Derivatives]:
        moving = where([tangent is not None for tangent in tangents])
        inputs = [IDENTITY(x) if i in moving else x for i, x in enumerate(inputs)]
        with GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(pick(inputs, moving))
            outputs = dispatch(op, inputs)
        targets = where(list(map(is_inexact, outputs)))
        if not moving or not targets:
            return outputs, [None] * len(outputs)

        def backward(grads: Derivatives) -> Any:
            return tape.gradient(pick(outputs, targets), pick(inputs, moving), pick(grads, targets))

        return outputs, transpose(backward, pick(tangents, moving), outputs, "an op in a py_func")


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class PythonOp(TapedOp):
    """Runs `inner`. The inputs after its own stand for `sources`, which it reaches by itself."""

    inner: Op
    sources: Sequence[Any]
    declared: frozenset[str]
    watched: Sequence[Any] = ()  # What the recorders in the trace watched by name.
    born: int = 0  # A variable with a higher id did not exist while this was traced.

    @property
    def effects(self) -> frozenset[str]:
        return self.declared | {"python", "foreign"}

    def shown(self) -> dict[str, Any]:
        return {name: self.inner._attrs[name] for name in ("func", "Tout") if name in self.inner._attrs}

    def linearize(self, op: Op, tracked: tuple[bool, ...]) -> Op:
        watched = [*self.watched, *getattr(current_tracer(), "watched", {}).values()]
        return with_attrs(super().linearize(op, tracked), watched=watched, born=next_id())

    def make_action(self) -> Action:
        inner, count, sources, tracked, watched, born = (
            self.inner,
            self.count,
            self.sources,
            self.tracked,
            self.watched,
            self.born,
        )

        known, bundles = set(map(id, sources)), [x for x in sources if isinstance(x, Bundle)]

        named, probing = set(map(id, watched)), self.probing()

        def run(inputs: list[Tensor]) -> list[Tensor]:
            result = dispatch(inner, inputs[:count])
            return result if isinstance(result, list) else [result]

        def run_taped(inputs: list[Tensor]) -> list[Tensor]:
            # Each input is watched as a tensor of its own, even if it was passed twice or is watched by name too.
            flags = zip(inputs[:count], tracked or (), strict=False)
            values = [IDENTITY(x) if flag or id(x) in named else x for x, flag in flags]
            values += sources
            own = {i: values[i] for i in where(tracked or ())}
            with GradientTape(persistent=True) as tape:
                tape.watch([*(x for x in own.values() if not isinstance(x, Bundle)), *watched])
                outputs = probing(run, values, tape)
            unseen = {id(x): x for x in (*tape.watched_variables(), *watched) if id(x) not in known}
            for bundle in bundles:
                unseen = {key: x for key, x in unseen.items() if key not in bundle.positions}
            _check_unused(tape, outputs, [x for x in unseen.values() if tensor_id(handle_of(x)) < born])
            return [*outputs, _record(tape, own, outputs)]

        return PythonAction(run if tracked is None else run_taped)


def _check_unused(tape: GradientTape, outputs: list[Tensor], unseen: list[Any]) -> None:
    """Raise if a run depends on something that a tape may ask about, and that is not among the op's inputs."""
    gradients = tape.gradient(list(filter(is_inexact, outputs)), unseen) if unseen else []
    for source, gradient in zip(unseen, gradients, strict=True):
        if gradient is not None:
            what = "variable" if isinstance(source, VariableBase) else "tensor"
            raise InvalidArgumentError(
                f"A py_func read the {what} {getattr(source, 'name', source.shape)}, which was not found from its "
                f"callable while it was traced, so the tape in the function cannot give its gradient. Pass the {what} "
                "in `inp`, or use stop_gradient. [Op:EagerPyFunc]"
            )


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class PythonGradient(TapedOp):
    """Takes a record, gradients for its `seeded` outputs, and its op's `carried` inputs. Gives those `sought`."""

    seeded: Sequence[int]
    sought: Sequence[int]
    carried: Sequence[int]

    @property
    def effects(self) -> frozenset[str]:
        return frozenset({"python", "foreign"})

    def make_action(self) -> Action:
        count, seeded, sought, carried, tracked = self.count, self.seeded, self.sought, self.carried, self.tracked
        probing = self.probing()

        def gradients(record: Record, grads: list[Tensor]) -> list[Tensor]:
            if not record.sources.keys() >= set(sought):
                raise UnimplementedError(
                    "A tape cannot record the gradient of a py_func that ran before it was opened. Open it around both."
                )
            tape, targets, sources = record.tape, pick(record.outputs, seeded), [record.sources[i] for i in sought]
            single = [x for x in sources if not isinstance(x, Bundle)]
            found = map(convert_to_tensor, tape.gradient(targets, single, grads, "zero"))
            results: list[Tensor] = []
            for source in sources:
                results += source.gradient(tape, targets, grads) if isinstance(source, Bundle) else [next(found)]
            return results

        def run(inputs: list[Tensor]) -> list[Tensor]:
            record: Any = host_array(inputs[0])[()]
            if tracked is None:
                return gradients(record, inputs[1:count])
            grads = list(map(IDENTITY, inputs[1:count]))
            with record.tape as tape:
                tape.watch(grads)
                outputs = probing(lambda values: gradients(record, values[1:]), [inputs[0], *grads], tape)
            sources = {count + i: record.sources[old] for i, old in enumerate(carried) if old in record.sources}
            return [*outputs, _record(tape, sources | dict(enumerate(grads, 1)), outputs)]

        return PythonAction(run)


def python_op(
    inner: Op, inputs: list[Tensor], specs: Sequence[AbstractTensor], reached: Iterable[Any], effects: Iterable[str]
) -> tuple[Op, list[Tensor]]:
    """Return an op that runs `inner` under a tape at run time if it must, and that op's inputs."""
    bundler = getattr(current_tracer(), "bundler", None) or Bundler()
    sources = bundler.bundled(_sources_among(reached)) if any(map(is_inexact, specs)) else []
    operands = [*inputs, *map(bundler.as_input, sources)]
    op = PythonOp.op(
        inner._definition.name,
        input_specs=list(map(abstract_of, operands)),
        output_specs=specs,
        count=len(inputs),
        bundled=[i for i, source in enumerate(sources, len(inputs)) if isinstance(source, Bundle)],
        inner=inner,
        sources=sources,
        declared=frozenset(effects),
    )
    return op, operands


def _sources_among(reached: Iterable[Any]) -> list[Any]:
    values = {id(x): x for each in reached for x in (each.members if type(each) is Bundle else (each,))}
    return [x for x in values.values() if is_inexact(x) and not (type(x) is Tensor and isinstance(proxy_of(x), Symbol))]
