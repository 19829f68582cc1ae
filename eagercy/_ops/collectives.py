"""Collectives over MPI. Their gradients are those of the total of all ranks' targets."""

from __future__ import annotations

from typing import Any

from eagercy._base.typing import Operand
from eagercy._base.world import rank, size
from eagercy._define import batching
from eagercy._define.define import define_op
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.ops import collective as kernels
from eagercy._ext.value.dtype import DType
from eagercy._ext.value.nest import flatten, is_nested, pack_sequence_as
from eagercy._ext.value.tensor import Tensor
from eagercy._ops.arithmetic import ZERO_MUL
from eagercy._ops.basic import UNPACK, cast
from eagercy._ops.comparison import equal, not_equal


def _collective(name: str, kernel: Any, dtypes: str, attrs: list[str], **rule: Any) -> Any:
    return define_op(
        name,
        inputs=["inputs: N * T"],
        outputs=["outputs: N * T"],
        # `structure` describes the nesting around the inputs, on which the ranks must agree too.
        attrs=[*attrs, "structure: string = ''", "N: int", f"T: {{{dtypes}}}"],
        kernel=kernel,
        effect="external",
        infer=rule.pop("infer", lambda inputs, **_: [x.shape for x in inputs]),
        batching=batching.per_example,
        **rule,
    )


def _extremum_shares(outputs: list[Tensor], inputs: list[Tensor]) -> list[Tensor]:
    """Return this rank's share of each extreme. Ranks that tie share equally, as do those with a NaN."""
    wins = [cast(equal(x, out) | not_equal(x, x), x.dtype) for x, out in zip(inputs, outputs, strict=True)]
    return [win / count for win, count in zip(wins, ALL_REDUCE(wins), strict=True)]


def _scaled(values: list[Tensor], factors: list[Tensor]) -> list[Tensor]:
    return [ZERO_MUL(value, factor) for value, factor in zip(values, factors, strict=True)]


def _reduce_grad(g: list[Tensor], out: list[Tensor], inputs: list[Tensor], reduction: str, structure: str) -> Any:
    if reduction in ("sum", "mean"):
        return ALL_REDUCE(g, reduction=reduction)
    return _scaled(ALL_REDUCE(g), _extremum_shares(out, inputs))


def _reduce_jvp(tangents: list[Any], out: list[Tensor], inputs: list[Tensor], reduction: str, structure: str) -> Any:
    if reduction in ("sum", "mean"):
        return ALL_REDUCE(tangents[0], reduction=reduction)
    return ALL_REDUCE(_scaled(tangents[0], _extremum_shares(out, inputs)))


ALL_REDUCE: Any = _collective(
    "CollectiveAllReduce",
    kernels.AllReduce,
    "numeric",
    ["reduction: {'sum', 'mean', 'max', 'min'} = 'sum'"],
    grad=_reduce_grad,
    jvp=_reduce_jvp,
)
BROADCAST = _collective(
    "CollectiveBroadcast",
    kernels.Broadcast,
    "bool, numeric",
    ["root: int = 0"],
    # The other ranks multiply by zero rather than return None, so that they take part in the sum.
    grad=lambda g, out, inputs, root, structure: [ZERO_MUL(x, float(rank() == root)) for x in ALL_REDUCE(g)],
    linear=True,
)
ALL_GATHER = _collective(
    "CollectiveAllGather",
    kernels.AllGather,
    "bool, numeric",
    [],
    infer=lambda inputs, structure: [(size(), *x.shape) for x in inputs],
    grad=lambda g, out, inputs, structure: [UNPACK(x, num=size())[rank()] for x in ALL_REDUCE(g)],
    linear=True,
)


def _over_leaves(definition: Any, x: Any, **attrs: Any) -> Any:
    """Run a collective on a structure, with one message per dtype. None stays None."""
    if not is_nested(x):
        return None if x is None else definition([x], **attrs)[0]
    leaves = [None if leaf is None else convert_to_tensor(leaf) for leaf in flatten(x)]
    groups: dict[DType, list[int]] = {}
    for i, leaf in enumerate(leaves):
        if leaf is not None:
            groups.setdefault(leaf.dtype, []).append(i)
    structure = f" over {_describe_structure(pack_sequence_as(x, leaves))}"
    for positions in groups.values():
        results = definition([leaves[i] for i in positions], structure=structure, **attrs)
        for i, result in zip(positions, results, strict=True):
            leaves[i] = result
    return pack_sequence_as(x, leaves)


def _describe_structure(x: Any) -> str:
    if isinstance(x, list | tuple):
        return f"[{', '.join(map(_describe_structure, x))}]"
    if is_nested(x):
        return f"{{{', '.join(sorted(f'{key!r}: {_describe_structure(value)}' for key, value in x.items()))}}}"
    return "None" if x is None else x.dtype.name


def all_reduce(x: Operand, op: str = "sum") -> Any:
    """Return on every rank the "sum", "mean", "max" or "min" over all ranks of `x`, which may be nested.

    16-bit floats are reduced in float32. "max" and "min" give NaN if any rank has one, and take -0 to be below 0.

    The gradient is the same `all_reduce`. For an extreme, the sum of the gradients goes in equal shares to the ranks
    that hold it.
    """
    return _over_leaves(ALL_REDUCE, x, reduction=op)


def broadcast(x: Operand, root: int = 0) -> Any:
    """Return on every rank the `x` of rank `root`. The others pass values of the same shapes and dtypes.

    The gradient is the sum over the ranks on the root, and zero elsewhere.
    """
    return _over_leaves(BROADCAST, x, root=root)


def all_gather(x: Operand) -> Any:
    """Return on every rank all ranks' `x`, stacked along a new first axis.

    The gradient is this rank's row of the sum over the ranks.
    """
    return _over_leaves(ALL_GATHER, x)
