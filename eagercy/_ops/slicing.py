"""Slices and padding, each of which undoes the other."""

from __future__ import annotations

import builtins
from typing import Any

from eagercy._base.typing import Operand
from eagercy._define import batching, batching_indices
from eagercy._define.define import linear_op
from eagercy._ext.dispatch.opdef import OpDef, op_def
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.ops import gather as gather_kernels
from eagercy._ext.ops import shaping as shaping_kernels
from eagercy._ext.ops import slicing as kernels
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import AbstractTensor, Sizes
from eagercy._ops.basic import given_shape, ones_like, shape_of, zeros_like
from eagercy.errors import InvalidArgumentError, _BadIndexError

MASKS = [f"{name}_mask: int = 0" for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")]


def _infer_strided_slice(
    x: AbstractTensor, begin: AbstractTensor, end: AbstractTensor, strides: AbstractTensor, **masks: int
) -> AbstractTensor:
    def flagged(name: str, i: int) -> int:
        return masks[f"{name}_mask"] >> i & 1

    starts, stops, steps = begin.sizes(), end.sizes(), strides.sizes()
    if not len(starts) == len(stops) == len(steps):
        raise InvalidArgumentError("begin, end and strides must be vectors of one length")
    used = sum(not flagged("ellipsis", i) and not flagged("new_axis", i) for i in range(len(starts)))
    if used > x.rank:
        raise _BadIndexError(f"Too many indices for shape {x.shape}: {used}")
    if sum(flagged("ellipsis", i) for i in range(len(starts))) > 1:
        raise _BadIndexError("An index can have only one ellipsis")
    sizes: list[Any] = []
    axis, ints = 0, x.ints if x.rank <= 1 else None
    for i, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        if flagged("ellipsis", i):
            sizes.extend(x.shape[axis : axis + x.rank - used])
            axis += x.rank - used
            continue
        if flagged("new_axis", i):
            sizes.append(1)
            continue
        size, axis = x.shape[axis], axis + 1
        if flagged("shrink_axis", i):
            if None not in (start, size) and not -size <= start < size:
                raise _BadIndexError(f"Index {start} is out of range for axis {axis - 1} of shape {x.shape}")
            ints = None if ints is None or start is None else (ints[start],)
        elif step == 0:
            raise _BadIndexError(f"The step of the slice of axis {axis - 1} cannot be zero")
        elif None in (size, step, flagged("begin", i) or start, flagged("end", i) or stop):
            sizes.append(None)
        else:
            span = builtins.slice(None if flagged("begin", i) else start, None if flagged("end", i) else stop, step)
            sizes.append(len(range(size)[span]))
            ints = ints and ints[span]
    return AbstractTensor((*sizes, *x.shape[axis:]), x.dtype, ints)


STRIDED_SLICE: OpDef = linear_op(
    "StridedSlice",
    inputs=["input: T", "begin: Index", "end: Index", "strides: Index"],
    attrs=["T: type", "Index: {index} = int32", *MASKS],
    kernel=kernels.StridedSlice,
    infer=_infer_strided_slice,
    batching=batching_indices.strided_slice,
    grad=lambda g, out, x, *bounds, **masks: STRIDED_SLICE_GRAD(shape_of(x), *bounds, g, **masks),
)
STRIDED_SLICE_GRAD: OpDef = linear_op(
    "StridedSliceGrad",
    inputs=["shape: Tshape", "begin: Index", "end: Index", "strides: Index", "dy: T"],
    attrs=["T: {numeric}", "Tshape: {index} = int32", "Index: {index} = int32", *MASKS],
    kernel=kernels.StridedSliceGrad,
    infer=lambda shape, *_, **__: given_shape(shape),
    batching=batching_indices.strided_slice_grad,
    grad=lambda g, out, *inputs, **masks: (*[None] * 4, STRIDED_SLICE(g, *inputs[1:4], **masks)),
)


def _update_grad(g: Tensor, out: Tensor, x: Tensor, *inputs: Tensor, **masks: int) -> tuple[Tensor | None, ...]:
    *bounds, value = inputs
    # Picking first makes the update the last use of `g`, which it can then overwrite.
    picked = STRIDED_SLICE(g, *bounds, **masks)
    return STRIDED_SLICE_UPDATE(g, *bounds, zeros_like(value), **masks), None, None, None, picked


STRIDED_SLICE_UPDATE: OpDef = linear_op(
    "TensorStridedSliceUpdate",
    inputs=["input: T", "begin: Index", "end: Index", "strides: Index", "value: T"],
    attrs=["T: {numeric, bool}", "Index: {index} = int32", *MASKS],
    kernel=kernels.StridedSliceUpdate,
    infer=lambda x, *_, **__: x.shape,
    batching=batching_indices.strided_slice_update,
    grad=_update_grad,
)


def strided_slice(
    input_: Operand,
    begin: Operand,
    end: Operand,
    strides: Operand = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    var: Any = None,
    name: str | None = None,
) -> Tensor:
    """Return `input_[begin[0]:end[0]:strides[0], ...]`.

    Bit `i` of a mask changes entry `i`: it leaves out its begin or its end, or makes it `...`, `None` or the integer
    `begin[i]`. `var` is ignored.
    """
    return STRIDED_SLICE(
        input_,
        begin,
        end,
        ones_like(begin, "int32") if strides is None else strides,
        begin_mask=begin_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
    )


def _infer_slice(x: AbstractTensor, begin: AbstractTensor, size: AbstractTensor) -> AbstractTensor:
    lengths = (None,) * x.rank if size.ints is None else size.ints
    starts = (None,) * len(lengths) if begin.ints is None else begin.ints
    fits = len(starts) == len(lengths) and x.shape.rank in (None, len(starts))
    sizes = []
    for i, (start, length) in enumerate(zip(starts, lengths, strict=True) if fits else ()):
        available = None if None in (start, x.shape[i]) else x.shape[i] - start
        sizes.append(available if length == -1 else length)
        fits = fits and (start or 0) >= 0 and (sizes[i] or 0) >= 0 and (available is None or (length or 0) <= available)
    if not fits:
        raise _BadIndexError(f"Shape {x.shape} has no slice with begin {list(starts)} and size {list(lengths)}")
    is_constant = x.ints is not None and x.rank == 1 and None not in (*starts, *sizes)
    return AbstractTensor(sizes, x.dtype, x.sizes()[starts[0] : starts[0] + sizes[0]] if is_constant else None)  # type: ignore[operator]


def _infer_pad(x: AbstractTensor, paddings: AbstractTensor, *_: Any, sign: int = 1, **__: Any) -> Sizes:
    amounts = (None,) * (2 * x.rank) if paddings.ints is None else paddings.ints
    if not paddings.shape.is_compatible_with((x.shape.rank, 2)) or any((each or 0) < 0 for each in amounts):
        raise InvalidArgumentError(f"Cannot pad shape {x.shape} by {list(amounts)}, of shape {paddings.shape}")
    columns = [(x.shape[i], *amounts[2 * i : 2 * i + 2]) for i in range(len(amounts) // 2)]
    sizes = tuple(None if None in (n, before, after) else n + sign * (before + after) for n, before, after in columns)
    if any((size or 0) < 0 for size in sizes):
        raise InvalidArgumentError(f"Shape {x.shape} is too small to have been padded by {list(amounts)}")
    return sizes


def _pad_grad(g: Tensor, out: Tensor, x: Tensor, paddings: Tensor, value: Tensor) -> tuple[Tensor, None, Tensor]:
    border = PAD(zeros_like(x), paddings, 1)
    return SLICE(g, paddings[:, 0], shape_of(x)), None, op_def("Sum")(op_def("ZeroMul")(border, g))


SLICE: OpDef = linear_op(
    "Slice",
    inputs=["input: T", "begin: Index", "size: Index"],
    attrs=["T: type", "Index: {index} = int32"],
    kernel=kernels.Slice(),
    infer=_infer_slice,
    batching=batching.leading_axis("data begin extent"),
    grad=lambda g, out, x, begin, size: SLICE_GRAD(shape_of(x), begin, g),
)
SLICE_GRAD: OpDef = linear_op(
    "SliceGrad",
    inputs=["shape: Tshape", "begin: Index", "dy: T"],
    attrs=["T: {numeric}", "Tshape: {index} = int32", "Index: {index} = int32"],
    kernel=kernels.SliceGrad(),
    infer=lambda shape, begin, dy: given_shape(shape),
    batching=batching.leading_axis("shape begin data"),
    grad=lambda g, out, shape, begin, dy: (None, None, SLICE(g, begin, shape_of(dy))),
)
PAD: OpDef = linear_op(
    "PadV2",
    inputs=["input: T", "paddings: Tpaddings", "constant_values: T"],
    attrs=["T: type", "Tpaddings: {index} = int32"],
    kernel=shaping_kernels.Pad(),
    infer=_infer_pad,
    batching=batching.leading_axis("data paddings shared"),
    grad=_pad_grad,
)
MIRROR_PAD: OpDef = linear_op(
    "MirrorPad",
    inputs=["input: T", "paddings: Tpaddings"],
    attrs=["T: type", "Tpaddings: {index} = int32", "mode: {'REFLECT', 'SYMMETRIC'}"],
    kernel=gather_kernels.MirrorPad,
    infer=_infer_pad,
    batching=batching.leading_axis("data paddings"),
    grad=lambda g, out, x, paddings, mode: MIRROR_PAD_GRAD(g, paddings, mode=mode),
)
MIRROR_PAD_GRAD: OpDef = linear_op(
    "MirrorPadGrad",
    inputs=["input: T", "paddings: Tpaddings"],
    attrs=["T: {numeric}", "Tpaddings: {index} = int32", "mode: {'REFLECT', 'SYMMETRIC'}"],
    kernel=gather_kernels.MirrorPadGrad,
    infer=lambda x, paddings, mode: _infer_pad(x, paddings, sign=-1),
    batching=batching.leading_axis("data paddings"),
    grad=lambda g, out, x, paddings, mode: MIRROR_PAD(g, paddings, mode=mode),
)


def slice(input_: Operand, begin: Operand, size: Operand, name: str | None = None) -> Tensor:
    """Return the block of shape `size` that starts at `begin`. A size of -1 reaches the end of its axis."""
    return SLICE(input_, begin, size)


def pad(
    tensor: Operand, paddings: Operand, mode: str = "CONSTANT", constant_values: Operand = 0, name: str | None = None
) -> Tensor:
    """Add `paddings[i][0]` places before each axis `i` and `paddings[i][1]` after it.

    In "CONSTANT" mode they hold the scalar `constant_values`. "SYMMETRIC" mirrors the tensor, and "REFLECT" does so
    without repeating the edge.

    >>> ec.pad([1, 2, 3], [[1, 2]]).tolist(), ec.pad([1, 2, 3], [[1, 2]], "REFLECT").tolist()
    ([0, 1, 2, 3, 0, 0], [2, 1, 2, 3, 2, 1])
    """
    mode = str(mode).upper()
    if mode in ("REFLECT", "SYMMETRIC"):
        return MIRROR_PAD(tensor, paddings, mode=mode)
    if mode != "CONSTANT":
        raise InvalidArgumentError(f"The mode must be 'CONSTANT', 'REFLECT' or 'SYMMETRIC', not {mode!r} [Op:PadV2]")
    tensor = convert_to_tensor(tensor)
    if not tensor.dtype.is_numeric and type(constant_values) is int and constant_values == 0:
        constant_values = False if tensor.dtype.is_bool else b""
    return PAD(tensor, paddings, constant_values)
