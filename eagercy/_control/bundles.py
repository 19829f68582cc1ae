"""One input in place of many, for `py_func`s that can all reach the same sources.

Otherwise n of them in a model with n variables have n² edges. A bundle's *carrier* is its sources laid end to end, each
followed by a flag. Nothing reads its value, so plans drop it. Its gradient is sparse, with only what a run used.

A run cannot tell which of the sources a tape is asked about. So where no gradient can cross it sets the source's flag,
and that raises if the sweep comes to the source.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from eagercy._custom.python_ops import numpy_func
from eagercy._define.rules import General
from eagercy._ext.autodiff.tape import GradientTape
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.variable import read_uncast
from eagercy._ext.dispatch.weak import is_weak
from eagercy._ext.foreign.py_func import ArrayKernel, recording_of
from eagercy._ext.value.tensor import Tensor, VariableBase
from eagercy._graph.inference import AbstractTensor
from eagercy._ops.basic import RESHAPE, cast, constant, zeros
from eagercy._ops.joining import concat

_MANY = 8  # Sources. Fewer are not worth a bundle.
_REPEATS = 4  # So many ops take a set of sources one by one, before it is bundled.


def _raise_if_set(flag: Any) -> list[Any]:
    if flag.any():
        raise LookupError(
            "No gradient can cross a py_func to a variable or tensor that it reads. Take the gradient eagerly to see "
            "which op has no rule, or cut the path with stop_gradient. [Op:EagerPyFunc]"
        )
    return []


def _flag_grad(g: Tensor, out: Tensor, x: Tensor) -> None:
    numpy_func(_raise_if_set, [g], [])


# It gives [1]. Its tangent is [1] too, and a gradient for it that is not zero is an error.
_FLAG = OpDef(
    "SourceFlag",
    ["x: T"],
    ["flag: T"],
    ["T: {inexact}"],
    ArrayKernel(lambda x: np.ones(1), foreign=False),
    infer=lambda x: AbstractTensor([1], x.dtype),
    builtin=True,
)
_FLAG._set_rule(General(_flag_grad, lambda tangents, out, x: constant([1], out.dtype), linear=False, traced=False))


def as_input(value: Any) -> Tensor:
    """Return the tensor that stands for a captured tensor or variable among an op's inputs."""
    return read_uncast(value) if isinstance(value, VariableBase) else value


class Bundle:
    """Variables, or tensors, that have one dtype and known shapes."""

    def __init__(self, members: Sequence[Any]) -> None:
        self.members, self.dtype = members, members[0].dtype
        self.positions = {id(x): i for i, x in enumerate(members)}
        self.starts = [0, *itertools.accumulate(x.shape.num_elements() + 1 for x in members)]

    def carrier(self) -> Tensor:
        """Trace the tensor that stands for all the members."""
        return concat([part for x in map(as_input, self.members) for part in (RESHAPE(x, [-1]), _FLAG(x))], 0)

    def gradient(self, tape: GradientTape, targets: list[Tensor], seeds: list[Tensor]) -> list[Tensor]:
        """Return the values and the indices of the carrier's gradient, from the tape of one run."""
        used = self.members
        if isinstance(used[0], VariableBase):
            used = [x for x in tape.watched_variables() if id(x) in self.positions]
        try:
            found = tape.gradient(targets, list(used), seeds)
        except LookupError:
            found = [_gradient_or_error(tape, targets, x, seeds) for x in used]
        values, indices = [zeros([0], self.dtype)], [np.zeros(0, np.int64)]
        for member, gradient in zip(used, found, strict=True):
            if gradient is None:
                continue
            position = self.positions[id(member)]
            start, flag = self.starts[position], self.starts[position + 1] - 1
            if isinstance(gradient, LookupError):
                # As a function of the seeds, it also stops a tangent that comes by transposition.
                values += [cast(_FLAG(seed), self.dtype) for seed in seeds]
                indices.append(np.full(len(seeds), flag, np.int64))
            else:
                values.append(RESHAPE(convert_to_tensor(gradient), [-1]))
                indices.append(np.arange(start, flag, dtype=np.int64))
        return [concat(values, 0), convert_to_tensor(np.concatenate(indices))]


def _gradient_or_error(tape: GradientTape, targets: list[Tensor], source: Any, seeds: list[Tensor]) -> Any:
    try:
        return tape.gradient(targets, source, seeds)
    except LookupError as error:
        return error


class Bundler:
    """The bundles of one trace."""

    def __init__(self) -> None:
        self._uses: collections.Counter[Any] = collections.Counter()
        self._bundles: dict[Any, list[Any]] = {}
        self._carriers: dict[Bundle, tuple[Tensor, Any]] = {}

    def forget_carriers(self) -> None:
        """Start afresh, since a recorder may now track a member without tracking its carrier."""
        self._uses.clear()
        self._carriers.clear()

    def bundled(self, sources: list[Any]) -> list[Any]:
        """Return the sources, with bundles in place of those that earlier ops have taken too."""
        if len(sources) < _MANY or recording_of(None) is None:
            return sources
        variables = [x for x in sources if type(x) is not Tensor]
        return self._bundled(variables) + self._bundled([x for x in sources if type(x) is Tensor])

    def _bundled(self, sources: list[Any]) -> list[Any]:
        key = tuple(map(id, sources))
        self._uses[key] += 1
        if len(sources) < _MANY or self._uses[key] <= _REPEATS:
            return sources
        if key not in self._bundles:
            groups: dict[Any, list[Any]] = collections.defaultdict(list)
            others: list[Any] = []
            for x in sources:
                fits = x.shape.is_fully_defined() and not is_weak(x)
                (groups[x.dtype] if fits else others).append(x)
            self._bundles[key] = [*map(Bundle, groups.values()), *others]
        return self._bundles[key]

    def as_input(self, source: Any) -> Tensor:
        """Return the tensor that stands for a source or a bundle. A carrier serves until the recorders change."""
        if not isinstance(source, Bundle):
            return as_input(source)
        carrier, recording = self._carriers.get(source, (None, None))
        if carrier is None or recording != recording_of(carrier):
            carrier = source.carrier()
            self._carriers[source] = carrier, recording_of(carrier)
        return carrier
