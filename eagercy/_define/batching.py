"""The families of batching rules, which say how an op runs on all the examples of a `vmap` at once.

A rule is `rule(op, inputs, batched, size)`. Each flat input that is flagged in `batched` has the examples along a new
first axis, and the others are shared by all examples. `size` is their number: an int, or an int64 scalar if a trace
does not know it. The rule returns new tensors that are batched in the same way, or one `Shared`. It returns
NotImplemented, or raises `Unbatchable`, to have the op run once for each example.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from eagercy._define.attributes import with_attrs
from eagercy._ext.batch.level import broadcasting
from eagercy._ext.dispatch.apply import dispatch
from eagercy._ext.dispatch.opdef import Op, op_def
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.tensor import Tensor, host_array, proxy_of
from eagercy._graph.inference import abstract_of

BatchingRule = Callable[[Op, list[Tensor], list[bool], Any], Any]


class Unbatchable(Exception):
    """A rule cannot handle these inputs. If they are wrong, the run on one example says why."""


class Shared(NamedTuple):
    """An output that is the same for every example."""

    tensor: Tensor


def per_example(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
    """The rule of an op that must run once for each example, as when its outputs' shapes depend on values."""
    return NotImplemented


def require(condition: object) -> None:
    """Raise `Unbatchable` unless a condition holds."""
    if not condition:
        raise Unbatchable


def example_rank(x: Tensor, batched: bool) -> int:
    """Return the rank that an input has for one example."""
    rank = x.ndim
    require(rank is not None)
    return rank - batched


def sizes(x: Tensor) -> list[Any]:
    """Return each size of a tensor: an int where it is known, and otherwise an int64 scalar."""
    require(x.ndim is not None)
    known = list(x.shape)
    return known if None not in known else entries(op_def("Shape")(x, out_type="int64"))


def entries(vector: Tensor, batched: bool = False) -> list[Any]:
    """Return the elements of a small shared integer vector, in the form of `sizes`."""
    require(not batched and vector.ndim in (0, 1))
    if proxy_of(vector) is None:
        values: list[int] = host_array(vector).ravel().tolist()
        return values
    known = abstract_of(vector).ints
    if known is None:
        raise Unbatchable
    if None not in known:
        return list(known)
    flat = op_def("Cast")(op_def("Reshape")(vector, [-1]), DstT="int64")
    parts: Any = op_def("Unpack")(flat, num=len(known))
    return [part if value is None else value for value, part in zip(known, parts, strict=True)]


def known_entries(vector: Tensor, batched: bool = False) -> list[int]:
    """Return the same, if all of them are known."""
    require(not batched)
    values: list[Any] = entries(vector) if proxy_of(vector) is None else list(abstract_of(vector).ints or [None])
    require(all(type(value) is int for value in values))
    return values


def vector_of(values: Sequence[Any]) -> Tensor:
    """Return the int64 tensor that holds ints and int64 scalars."""
    return convert_to_tensor(list(values), "int64")


def reshape(x: Tensor, shape: Sequence[Any]) -> Tensor:
    """Reshape to such values."""
    return op_def("Reshape")(x, vector_of(shape))


def with_batch(x: Tensor, batched: bool, size: Any) -> Tensor:
    """Return an input with the examples along its first axis, repeating it if it is shared."""
    if batched:
        return x
    if x.ndim is None:
        shape = op_def("ConcatV2")([vector_of([size]), op_def("Shape")(x, out_type="int64")], 0)
        return op_def("BroadcastTo")(x, shape)
    return op_def("BroadcastTo")(x, vector_of([size, *sizes(x)]))


def with_example_rank(x: Tensor, rank: int) -> Tensor:
    """Give each example of a batched input leading axes of size 1, up to a rank."""
    extra = rank - example_rank(x, True)
    require(extra >= 0)
    if not extra:
        return x
    size, *rest = sizes(x)
    return reshape(x, [size, *[1] * extra, *rest])


def move_axis(x: Tensor, source: int, target: int) -> Tensor:
    """Move one axis to another position. Both are counted from the start."""
    if source == target:
        return x
    order = [axis for axis in range(example_rank(x, False)) if axis != source]
    order.insert(target, source)
    return op_def("Transpose")(x, order)


def shifted(axis: int, rank: int) -> int:
    """Return where an axis of one example is in the batch."""
    require(-rank <= axis < rank)
    return axis % rank + 1


_PREFIXES = {"begin": 0, "multiples": 1, "extent": -1}


def leading_axis(roles: str, attrs: Callable[..., dict[str, Any]] | None = None) -> BatchingRule:
    """Return the rule of an op that can treat the examples as one more leading axis.

    `roles` has a word for each declared input:

    - "data" gets that axis, even if it is shared. A digit after the word is the least rank that an example needs.
    - "shape" gets the number of examples as its first entry; "begin" gets 0, "multiples" 1, and "extent" -1.
    - "paddings" gets a first row of zeros.
    - "axis" counts the axes of the "shape", or else of the first "data". If it is left out, it means all of them.
    - "shared" stays as it is.

    Only "data" may be batched. `attrs(rank, **attrs)` returns the attributes that change, given that same rank.
    """
    words = roles.split()

    def rule(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
        groups = zip(words, op._group(inputs), strict=False)
        flat = [word for word, group in groups for _ in (group if isinstance(group, list) else [group])]
        if "shape" in flat:
            rank = len(entries(inputs[flat.index("shape")], batched[flat.index("shape")]))
        else:
            first = next(i for i, word in enumerate(flat) if word.startswith("data"))
            rank = example_rank(inputs[first], batched[first])
        changed = [_in_role(*each, rank, size) for each in zip(flat, inputs, batched, strict=True)]
        if words[-1] == "axis" and "axis" not in flat:
            changed.append(vector_of(range(1, rank + 1)))
        return dispatch(op if attrs is None else with_attrs(op, **attrs(rank, **op._attrs)), changed)

    return rule


def _in_role(role: str, x: Tensor, batched: bool, rank: int, size: Any) -> Tensor:
    if role.startswith("data"):
        require(role == "data" or example_rank(x, batched) >= int(role[4:]))
        return with_batch(x, batched, size)
    require(not batched)
    if role == "shared":
        return x
    if role == "axis":
        require(x.ndim in (0, 1))
        axes = [shifted(axis, rank) for axis in known_entries(x)]
        return convert_to_tensor(axes if x.ndim else axes[0], "int64")
    if role == "paddings":
        return op_def("ConcatV2")([convert_to_tensor([[0, 0]], x.dtype), x], 0)
    return vector_of([size if role == "shape" else _PREFIXES[role], *entries(x)])


def stacks(rank: int) -> BatchingRule:
    """Return the rule of an op on the last `rank` axes of each input, whose other axes broadcast."""

    def rule(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
        require(all(example_rank(*each) >= rank for each in zip(inputs, batched, strict=True)))
        return broadcasting(op, inputs, batched, size)

    return rule


def trailing_axis(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Tensor:
    """The rule of an op on the first axes of its first input, by shared indices. The examples go last."""
    rank = example_rank(inputs[0], True)
    require(not any(batched[1:]) and rank >= max(example_rank(inputs[1], False), 1))
    result = dispatch(op, [move_axis(inputs[0], 0, rank), *inputs[1:]])
    return move_axis(result, example_rank(result, True), 0)


def merged_rows(rank: int, shared: Sequence[str] = (), shapes: Sequence[str] = ()) -> BatchingRule:
    """Return the rule of an op that treats its inputs' rows alike. The examples, of at least this rank, join them.

    The inputs that are named in `shared` have no such rows, and those in `shapes` hold the shape of a tensor that has.
    """

    def rule(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Tensor:
        changed, counts = [], []
        for arg, x, flag in zip(op._definition.inputs, inputs, batched, strict=True):
            if arg.name in shared:
                require(not flag)
                changed.append(x)
                continue
            shape = entries(x, flag) if arg.name in shapes else sizes(x)[flag:]
            require(len(shape) >= rank)
            if type(shape[0]) is not int or shape[0] != -1:
                counts.append(shape[0])
                shape = [size * shape[0], *shape[1:]]
            changed.append(vector_of(shape) if arg.name in shapes else reshape(with_batch(x, flag, size), shape))
        result = dispatch(op, changed)
        return reshape(result, [size, counts[0], *sizes(result)[1:]])

    return rule


def of_shape(function: Callable[[list[Any]], Any]) -> BatchingRule:
    """Return the rule of an op that gives `function(sizes)` for the sizes of its input."""

    def rule(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Shared:
        value = convert_to_tensor(function(sizes(inputs[0])[1:]), "int64")
        return Shared(op_def("Cast")(value, DstT=op._output_dtypes(inputs)[0]))

    return rule


def refused(reason: str) -> BatchingRule:
    """Return the rule of an op that `vmap` cannot run."""

    def rule(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
        raise TypeError(f"Under vmap, {reason} [Op:{op._definition.name}]")

    return rule
