"""`einsum` and `tensordot`, as a sequence of matrix products.

Planning looks only at labels and shapes, and is cached. A label is a letter, or for an axis under an ellipsis its
negative position from the ellipsis's end. Only those axes broadcast.
"""

from __future__ import annotations

import collections
import functools
import itertools
import math
import operator
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from eagercy._base.lists import private_copy
from eagercy._base.typing import Operand
from eagercy._define.define import execute
from eagercy._ext.dispatch.operands import convert_together
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import checked_axis
from eagercy._ops.arithmetic import multiply
from eagercy._ops.basic import RESHAPE, constant
from eagercy._ops.matmul import MAT_MUL
from eagercy._ops.reductions import SUM
from eagercy._ops.shaping import transpose
from eagercy._ops.sizes import sizes_of
from eagercy.errors import InvalidArgumentError

Labels = tuple[Hashable, ...]
Shapes = tuple[tuple[Any, ...], ...]
_GUESSED_SIZE = 32  # Stands for an unknown size when an order is chosen.
_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def _host_constant(values: list[Any], dtype: str | None = None) -> Tensor:
    """Return a constant on the host, since a cached contraction outlives the device scope that it was made in."""
    with Suspension(handling=True):
        return constant(values, dtype)


class _Contraction:
    """Steps over numbered values. The operands come first, and each step adds one."""

    def __init__(self, terms: Sequence[Labels], shapes: Shapes) -> None:
        self.steps: list[tuple[Callable[..., Tensor], tuple[int, ...]]] = []
        self.labels = list(terms)
        self.sizes = [dict(zip(term, shape, strict=True)) for term, shape in zip(terms, shapes, strict=True)]

    def run(self, operands: Sequence[Tensor]) -> Tensor:
        values = dict(enumerate(operands))
        for i, (function, inputs) in enumerate(self.steps, len(operands)):
            values[i] = function(*map(values.pop, inputs))
        return values.popitem()[1]

    def add(self, function: Callable[..., Tensor], labels: Iterable[Hashable], *inputs: int) -> int:
        sizes = dict(self.sizes[inputs[0]])
        for label, size in self.sizes[inputs[-1]].items():
            sizes[label] = size if sizes.get(label, 1) == 1 else sizes[label]
        self.steps.append((function, inputs))
        self.labels.append(tuple(labels))
        self.sizes.append(sizes)
        return len(self.labels) - 1

    def permuted(self, x: int, axes: list[int]) -> int:
        if axes == sorted(axes):
            return x
        perm = _host_constant(axes)
        return self.add(lambda tensor: transpose(tensor, perm), [self.labels[x][axis] for axis in axes], x)

    def arranged(self, x: int, order: Sequence[Hashable]) -> int:
        return self.permuted(x, [self.labels[x].index(label) for label in order if label in self.labels[x]])

    def simplified(self, x: int, needed: set[Hashable]) -> int:
        """Take the diagonal for each repeated label, and sum over those that nothing else needs."""
        while len(set(labels := self.labels[x])) < len(labels):
            label = collections.Counter(labels).most_common(1)[0][0]
            pair = [axis for axis, each in enumerate(labels) if each == label][:2]
            x = self.permuted(x, [axis for axis in range(len(labels)) if axis not in pair] + pair)
            x = self.add(functools.partial(execute, "MatrixDiagPart"), self.labels[x][:-1], x)
        if needed.issuperset(labels):
            return x
        axes = _host_constant([axis for axis, label in enumerate(labels) if label not in needed])
        return self.add(lambda tensor: SUM(tensor, axes), [label for label in labels if label in needed], x)

    def grouped(self, x: int, groups: list[Labels]) -> Callable[[Tensor], Tensor]:
        """Return what gives an arranged value one axis for each group of labels, of size 1 where it has none."""
        own = self.labels[x]
        grouped_axes = [[own.index(label) for label in group if label in own] for group in groups]
        while grouped_axes and not grouped_axes[0] and len(grouped_axes) > 2:
            del grouped_axes[0]
        if all(len(axes) == 1 for axes in grouped_axes):
            return lambda tensor: tensor

        def shape(sizes: Sequence[Any]) -> list[Any]:
            return [math.prod(sizes[axis] for axis in axes) for axes in grouped_axes]

        static_sizes = [self.sizes[x][label] for label in own]
        if None in static_sizes:
            return lambda tensor: RESHAPE(tensor, shape(sizes_of(tensor)))
        fixed = _host_constant(shape(static_sizes), "int64")
        return lambda tensor: RESHAPE(tensor, fixed)

    def product(self, a: int, b: int, needed: set[Hashable]) -> int:
        left, right = self.labels[a], self.labels[b]
        inner = tuple(label for label in left if label not in needed)
        if not inner:
            order = (*left, *(label for label in right if label not in left))
            b = self.arranged(b, order)
            view_a, view_b = (self.grouped(x, [(label,) for label in order]) for x in (a, b))
            return self.add(lambda x, y: multiply(view_a(x), view_b(y)), order, a, b)
        batch = tuple(label for label in left if label in right and label in needed)
        rows = tuple(label for label in left if label not in right)
        columns = tuple(label for label in right if label not in left)
        transpose_a = left == batch + inner + rows != batch + rows + inner
        transpose_b = right == batch + columns + inner != batch + inner + columns
        outer = [(label,) for label in batch]
        groups_a = [*outer, *((inner, rows) if transpose_a else (rows, inner))]
        groups_b = [*outer, *((columns, inner) if transpose_b else (inner, columns))]
        a, b = self.arranged(a, sum(groups_a, ())), self.arranged(b, sum(groups_b, ()))
        view_a, view_b = self.grouped(a, groups_a), self.grouped(b, groups_b)
        row_axes = [self.labels[a].index(label) for label in rows]
        column_axes = [self.labels[b].index(label) for label in columns]
        matrix_product = MAT_MUL._prepare(transpose_a=transpose_a, transpose_b=transpose_b)

        static_sizes = [self.sizes[a][label] for label in rows] + [self.sizes[b][label] for label in columns]
        fixed = None if batch or None in static_sizes else _host_constant(static_sizes, "int64")

        def step(x: Tensor, y: Tensor) -> Tensor:
            result = matrix_product(view_a(x), view_b(y))
            if len(rows) == len(columns) == 1:
                return result
            if fixed is not None:
                return RESHAPE(result, fixed)
            sizes_x, sizes_y = sizes_of(x), sizes_of(y)
            kept = [*(sizes_x[axis] for axis in row_axes), *(sizes_y[axis] for axis in column_axes)]
            return RESHAPE(result, sizes_of(result)[:-2] + kept)

        return self.add(step, batch + rows + columns, a, b)


def _order_contraction(terms: tuple[Labels, ...], output: Labels, shapes: Shapes, name: str) -> _Contraction:
    """Contract greedily: of the pairs that share a label, first the one that shrinks the data most."""
    sizes: dict[Hashable, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for label, size in zip(term, shape, strict=True):
            broadcasts = size == 1 and isinstance(label, int)
            if size is not None and not broadcasts and sizes.setdefault(label, size) != size:
                what = "An axis under the ellipsis" if isinstance(label, int) else f"Axis {label}"
                raise InvalidArgumentError(
                    f"{what} has the sizes {sizes[label]} and {size} in the shapes {list(shapes)} [Op:{name}]"
                )
    contraction, pending = _Contraction(terms, shapes), list(range(len(terms)))

    def needed_without(*values: int) -> set[Hashable]:
        return {*output, *(label for x in pending if x not in values for label in contraction.labels[x])}

    def count(labels: Iterable[Hashable]) -> int:
        return math.prod(sizes.get(label, _GUESSED_SIZE) for label in labels)

    def cost(pair: tuple[int, int]) -> tuple[bool, int, int]:
        left, right = (set(contraction.labels[x]) for x in pair)
        growth = count((left | right) & needed_without(*pair)) - count(left) - count(right)
        return not left & right, growth, count(left | right)

    for i, x in enumerate(pending):
        pending[i] = contraction.simplified(x, needed_without(x))
    while len(pending) > 1:
        a, b = min(itertools.combinations(pending, 2), key=cost)
        pending = [*(x for x in pending if x not in (a, b)), contraction.product(a, b, needed_without(a, b))]
    contraction.arranged(pending[0], output)
    return contraction


@functools.lru_cache(maxsize=512)
def _einsum_contraction(equation: str, shapes: Shapes) -> _Contraction:
    def error(problem: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"Bad equation {equation!r} for the shapes {list(shapes)}: {problem} [Op:Einsum]")

    def split(text: str) -> tuple[Any, ...]:
        match = _TERM.fullmatch(text)
        if match is None:
            raise error(f"{text!r} must consist of letters and at most one '...'")
        return match.groups()

    given, arrow, wanted = "".join(equation.split()).partition("->")
    parts = [split(text) for text in given.split(",")]
    if len(parts) != len(shapes):
        raise error(f"it has {len(parts)} terms for {len(shapes)} operands")
    terms: list[Labels] = []
    widest = 0
    for i, ((before, dots, after), shape) in enumerate(zip(parts, shapes, strict=True)):
        rest = len(shape) - len(before + after)
        if rest < 0 or (rest and not dots):
            raise error(f"term {i} has {len(before + after)} letters for rank {len(shape)}")
        terms.append((*before, *range(-rest, 0), *after))
        widest = max(widest, rest)
    counts = collections.Counter("".join(before + after for before, _, after in parts))
    before, dots, after = split(wanted if arrow else "..." + "".join(sorted(c for c in counts if counts[c] == 1)))
    for letter in before + after:
        if letter not in counts or (before + after).count(letter) > 1:
            raise error(f"the output {'repeats' if letter in counts else 'has the unknown letter'} {letter!r}")
    if widest and not dots:
        raise error("the output needs '...' too")
    return _order_contraction(tuple(terms), (*before, *range(-widest, 0), *after), shapes, "Einsum")


def einsum(equation: str, *inputs: Operand, optimize: Any = "greedy", name: str | None = None) -> Tensor:
    """Multiply and sum by Einstein's convention, such as `"bij,bjk->bik"`.

    Axes under `...` broadcast; those with one letter must have one size. Without `->`, the result has the ellipsis and
    then the letters that occur once, in alphabetical order. The order of contraction is greedy whatever `optimize` is.

    >>> ec.einsum("ij,j->i", [[1, 2], [3, 4]], [1, 10]).tolist()
    [21, 43]
    """
    if not isinstance(equation, str) or not inputs:
        raise TypeError(f"einsum takes an equation and at least one operand, not {equation!r:.80} and {len(inputs)}")
    operands = convert_together(*inputs)
    return _einsum_contraction(equation, tuple(tuple(x.shape) for x in operands)).run(operands)


def _paired_axes(axes: Any, left: int, right: int) -> tuple[list[int], list[int]]:
    axes = axes.numpy() if isinstance(axes, Tensor) else private_copy(axes)
    if type(axes) is int or (not isinstance(axes, list | tuple) and np.ndim(axes) == 0):
        if not 0 <= operator.index(axes) <= min(left, right):
            raise InvalidArgumentError(f"Cannot contract {axes} axes of ranks {left} and {right}")
        return list(range(left - axes, left)), list(range(axes))
    if len(axes) != 2:
        raise InvalidArgumentError(f"axes must be a count or two lists of one length, but has {len(axes)} items")
    sides = [[operator.index(axis) for axis in np.ravel(side)] for side in axes]
    if len(sides[0]) != len(sides[1]):
        raise InvalidArgumentError(f"axes must be a count or two lists of one length, not {sides}")
    first, second = [checked_axis(i, left) for i in sides[0]], [checked_axis(i, right) for i in sides[1]]
    if len(set(first)) < len(first) or len(set(second)) < len(second):
        raise InvalidArgumentError(f"The axes {sides} name an axis twice")
    return first, second


@functools.lru_cache(maxsize=512)
def _tensordot_contraction(first: tuple[int, ...], second: tuple[int, ...], *shapes: tuple[Any, ...]) -> _Contraction:
    left = tuple(f"{i} of a" for i in range(len(shapes[0])))
    right = tuple(left[first[second.index(i)]] if i in second else f"{i} of b" for i in range(len(shapes[1])))
    output = tuple(label for label in left + right if (label in left) != (label in right))
    return _order_contraction((left, right), output, shapes, "Tensordot")


def tensordot(a: Operand, b: Operand, axes: Any, name: str | None = None) -> Tensor:
    """Contract the last `axes` axes of `a` with the first of `b`, or else the axes `axes[0]` with `axes[1]`.

    >>> ec.tensordot([[1, 2], [3, 4]], [1, 10], axes=1).tolist()
    [21, 43]
    """
    a, b = operands = convert_together(a, b)
    try:
        first, second = _paired_axes(axes, len(a.shape), len(b.shape))
    except InvalidArgumentError as error:
        raise type(error)(f"{error} [Op:Tensordot]") from None
    return _tensordot_contraction(tuple(first), tuple(second), tuple(a.shape), tuple(b.shape)).run(operands)
