"""Making tensors, and the ops that gradient rules are built from: casts, shapes, reshapes, broadcasts and stacks."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from eagercy._base.typing import DTypeLike, Operand
from eagercy._define import batching
from eagercy._define.define import define_op, linear_op
from eagercy._ext.autodiff import list_derivatives
from eagercy._ext.batch.level import broadcasting
from eagercy._ext.dispatch import weak
from eagercy._ext.dispatch.apply import dispatch, set_weak_casts
from eagercy._ext.dispatch.entry import CONSTANT, fast
from eagercy._ext.dispatch.opdef import Op, OpDef, op_def
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.sparse import SlicesBase
from eagercy._ext.ops import basic as kernels
from eagercy._ext.ops import reduce as reduce_kernels
from eagercy._ext.value.dtype import DEFAULT_FLOAT, as_dtype
from eagercy._ext.value.tensor import Tensor, TensorLike, VariableBase
from eagercy._graph.inference import AbstractTensor, Sizes, checked_axis, merge_shapes
from eagercy.errors import InvalidArgumentError, _BadTypeError

_INDEX = "Tidx: {index} = int32"


def is_tensor(x: object) -> bool:
    """Return whether `x` is a tensor, a variable or `IndexedSlices`."""
    return isinstance(x, Tensor | VariableBase | SlicesBase)


@fast(CONSTANT)
def constant(value: Operand, dtype: DTypeLike = None, shape: Operand = None, name: str | None = None) -> Tensor:
    """Return a tensor with a copy of `value`. With `shape`, a single element is repeated and more are reshaped.

    >>> print(ec.constant([1, 2]))
    ec.Tensor([1 2], shape=(2,), dtype=int32)
    >>> print(ec.constant(0.1, ec.float64))
    ec.Tensor(0.1, shape=(), dtype=float64)
    """
    if dtype is None and isinstance(value, float) and not hasattr(value, "dtype"):
        dtype = float  # A constant is explicit, and keeps no more digits than its dtype has.
    tensor = convert_to_tensor(value, dtype)
    if shape is None:
        return tensor
    if tensor.size == 1:
        return fill(shape, reshape(tensor, ()))
    try:
        return reshape(tensor, shape)
    except InvalidArgumentError as error:
        raise _BadTypeError(error.message) from None


IDENTITY = define_op(
    "Identity",
    attrs=["T: type"],
    kernel=kernels.Identity(),
    infer=lambda x: x,
    batching=broadcasting,
    partials=lambda out, x: 1,
    kind="copy",
)
STOP_GRADIENT = define_op(
    "StopGradient",
    attrs=["T: type"],
    kernel=kernels.Identity(),
    infer=lambda x: x,
    batching=broadcasting,
    differentiable=False,
    kind="copy",
)


@fast(IDENTITY)
def identity(input: Operand, name: str | None = None) -> Tensor:
    """Return a new tensor with the same value. `IndexedSlices` stay sparse.

    >>> v = ec.Variable(1.0)
    >>> before = ec.identity(v)
    >>> _ = v.assign(2.0)
    >>> before.item()
    1.0
    """
    if isinstance(input, SlicesBase):
        return type(input)(IDENTITY(input.values), input.indices, input.dense_shape)  # type: ignore[call-arg,return-value]
    return IDENTITY(input)


@fast(STOP_GRADIENT)
def stop_gradient(input: Operand, name: str | None = None) -> Tensor:
    """Return the same value as a constant, which no derivative crosses.

    >>> ec.grad(lambda x: x * ec.stop_gradient(x))(3.0).item()
    3.0
    """
    return STOP_GRADIENT(input)


def _infer_cast(x: AbstractTensor, DstT: Any, Truncate: bool) -> AbstractTensor:
    fits = DstT.is_integer and all(DstT.min <= (i or 0) <= DstT.max for i in x.ints or ())
    return AbstractTensor(x.shape, DstT, x.ints if fits else None)


CAST = linear_op(
    "Cast",
    inputs=["x: SrcT"],
    outputs=["y: DstT"],
    attrs=["SrcT: type", "DstT: type", "Truncate: bool = False"],
    kernel=kernels.Cast,
    infer=_infer_cast,
    batching=broadcasting,
    grad=lambda g, out, x, **_: cast(g, x.dtype),
)


# The casts between weak scalars and float64. Unlike Cast, they keep a double's digits in gradients too.
WIDEN: OpDef = define_op(
    "_WidenScalar",
    inputs=["x: float32"],
    outputs=["y: float64"],
    kernel=weak.Widen(),
    infer=lambda x: x.shape,
    batching=broadcasting,
    grad=lambda g, out, x: NARROW(g),
    linear=True,
)
NARROW: OpDef = define_op(
    "_NarrowScalar",
    inputs=["x: float64"],
    outputs=["y: float32"],
    kernel=weak.Narrow(),
    infer=lambda x: x.shape,
    batching=batching.leading_axis("data"),
    grad=lambda g, out, x: WIDEN(g),
    linear=True,
)
set_weak_casts(WIDEN._prepare(), NARROW._prepare())


def cast(x: Operand, dtype: DTypeLike, name: str | None = None) -> Tensor:
    """Convert to a dtype. Floats truncate and saturate to integers, and complex values lose their imaginary part.

    >>> ec.cast([1.8, -1.8], ec.int32).tolist()
    [1, -1]
    """
    dtype = as_dtype(dtype)
    if type(x) is not Tensor:
        if isinstance(x, SlicesBase):
            return type(x)(cast(x.values, dtype), x.indices, x.dense_shape)  # type: ignore[call-arg,return-value]
        x = _convert_for_cast(x, dtype)
    return x if x.dtype is dtype else CAST(x, DstT=dtype)


def _convert_for_cast(value: Operand, dtype: Any) -> Tensor:
    """Convert a value on its way to `dtype`, so that no Python number is rounded through a narrower type."""
    if isinstance(value, int) and dtype.is_numeric:
        return convert_to_tensor(value, dtype)
    tensor = constant(value)
    if isinstance(value, TensorLike) or hasattr(value, "dtype") or tensor.dtype is dtype:
        return tensor
    return convert_to_tensor(value, dtype_hint="float64") if tensor.dtype.is_floating else tensor


SHAPE = define_op(
    "Shape",
    outputs=["output: out_type"],
    attrs=["T: type", "out_type: {index} = int32"],
    kernel=kernels.Shape,
    infer=lambda x, out_type: (None,) if x.shape.rank is None else AbstractTensor([x.rank], out_type, x.shape),
    batching=batching.of_shape(list),
    differentiable=False,
    kind="shape",
)
# For rules and for code that may be traced: the shape as an int64 tensor. A tape then saves no more than that.
shape_of: Op = SHAPE._prepare(out_type="int64")


def shape(input: Operand, out_type: DTypeLike = None, name: str | None = None) -> Tensor:
    """Return the shape as an int32 vector, or as `out_type`.

    >>> ec.shape(ec.ones([2, 3])).tolist()
    [2, 3]
    """
    return SHAPE(input) if out_type is None else SHAPE(input, out_type=out_type)


def _infer_reshape(x: AbstractTensor, shape: AbstractTensor) -> Sizes:
    sizes, count = shape.sizes(), x.shape.num_elements()
    rest = None if None in sizes else math.prod(size for size in sizes if size != -1)
    free = count // rest if count is not None and rest and -1 in sizes else None
    if count == rest == 0:
        free = math.prod(filter(None, x.shape)) // math.prod(size for size in sizes if size and size > 0)
    result: Sizes = tuple(free if size == -1 else size for size in sizes)
    wrong_count = count is not None and None not in result and math.prod(result) != count
    if wrong_count or sizes.count(-1) > 1 or any(size is not None and size < -1 for size in sizes):
        raise InvalidArgumentError(f"Cannot reshape {x.shape} to {sizes}")
    return result


def _infer_expand_dims(x: AbstractTensor, axis: AbstractTensor) -> AbstractTensor:
    if axis.only_int is None:
        return AbstractTensor((None,) * (x.rank + 1), x.dtype, x.ints)
    position = checked_axis(axis.only_int, x.rank + 1)
    return AbstractTensor((*x.shape[:position], 1, *x.shape[position:]), x.dtype, x.ints)


def given_shape(shape: AbstractTensor) -> Sizes:
    """Infer a shape from the input that holds it."""
    if any(size is not None and size < 0 for size in shape.sizes()):
        raise InvalidArgumentError(f"A shape cannot have a negative size: {list(shape.sizes())}")
    return shape.sizes()


def _batch_expand_dims(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
    axes = batching.known_entries(inputs[1], batched[1])
    batching.require(len(axes) == 1)
    return op(inputs[0], batching.shifted(axes[0], batching.example_rank(inputs[0], True) + 1))


def _batch_broadcast_to(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
    shape = batching.entries(inputs[1], batched[1])
    return dispatch(op, [batching.with_example_rank(inputs[0], len(shape)), batching.vector_of([size, *shape])])


def _batch_sum_to(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
    shape = batching.entries(inputs[1], batched[1])
    extra = batching.example_rank(inputs[0], True) - len(shape)
    batching.require(extra >= 0)
    total = dispatch(op, [inputs[0], batching.vector_of([size, *[1] * extra, *shape])])
    return batching.reshape(total, [size, *shape]) if extra else total


def _batch_fill(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
    batching.require(batching.example_rank(inputs[1], batched[1]) == 0)
    return _batch_broadcast_to(BROADCAST_TO._prepare(), inputs[::-1], batched[::-1], size)


RESHAPE: OpDef = linear_op(
    "Reshape",
    inputs=["tensor: T", "shape: Tidx"],
    attrs=["T: type", _INDEX],
    kernel=kernels.Reshape(),
    infer=_infer_reshape,
    batching=batching.leading_axis("data shape"),
    grad=lambda g, out, x, shape: RESHAPE(g, shape_of(x)),
    kind="reshape",
)
EXPAND_DIMS = linear_op(
    "ExpandDims",
    inputs=["input: T", "axis: Tidx"],
    attrs=["T: type", _INDEX],
    kernel=kernels.ExpandDims(),
    infer=_infer_expand_dims,
    batching=_batch_expand_dims,
    grad=lambda g, out, x, axis: RESHAPE(g, shape_of(x)),
    kind="reshape",
)
BROADCAST_TO = linear_op(
    "BroadcastTo",
    inputs=["input: T", "shape: Tidx"],
    attrs=["T: type", _INDEX],
    kernel=kernels.BroadcastTo(),
    infer=lambda x, shape: given_shape(shape),
    batching=_batch_broadcast_to,
    grad=lambda g, out, x, shape: SUM_TO(g, shape_of(x)),
    kind="reshape",
)
SUM_TO: OpDef = linear_op(
    "SumTo",
    inputs=["input: T", "shape: Tidx"],
    attrs=["T: {numeric}", _INDEX],
    kernel=reduce_kernels.SumTo(),
    infer=lambda x, shape: given_shape(shape),
    batching=_batch_sum_to,
    grad=lambda g, out, x, shape: BROADCAST_TO(g, shape_of(x)),
    kind="reshape",
)
FILL = linear_op(
    "Fill",
    inputs=["dims: Tidx", "value: T"],
    attrs=["T: type", _INDEX],
    kernel=kernels.Fill(),
    infer=lambda dims, value: given_shape(dims),
    batching=_batch_fill,
    grad=lambda g, out, dims, value: (None, op_def("Sum")(g)),
)


def reshape(tensor: Operand, shape: Operand, name: str | None = None) -> Tensor:
    """Return the same elements in another shape, one of whose sizes may be -1. Large tensors share their memory.

    >>> ec.reshape(ec.range(6), [2, -1]).tolist()
    [[0, 1, 2], [3, 4, 5]]
    """
    return RESHAPE(tensor, shape)


def expand_dims(input: Operand, axis: Operand, name: str | None = None) -> Tensor:
    """Insert an axis of size 1.

    >>> ec.expand_dims([1, 2], axis=-1).tolist()
    [[1], [2]]
    """
    return EXPAND_DIMS(input, axis)


def broadcast_to(input: Operand, shape: Operand, name: str | None = None) -> Tensor:
    """Repeat `input` along new leading axes and along its axes of size 1.

    >>> ec.broadcast_to([1, 2], [2, 2]).tolist()
    [[1, 2], [1, 2]]
    """
    return BROADCAST_TO(input, shape)


def fill(dims: Operand, value: Operand, name: str | None = None) -> Tensor:
    """Return a tensor of shape `dims` whose every element is the scalar `value`.

    >>> ec.fill([2, 2], 7).tolist()
    [[7, 7], [7, 7]]
    """
    return FILL(dims, value)


def zeros(shape: Operand, dtype: DTypeLike = DEFAULT_FLOAT, name: str | None = None) -> Tensor:
    """Return a tensor of zeros, False or empty strings.

    >>> print(ec.zeros([3], ec.int32))
    ec.Tensor([0 0 0], shape=(3,), dtype=int32)
    """
    return FILL(shape, constant(b"" if as_dtype(dtype).name == "string" else 0, dtype))


def ones(shape: Operand, dtype: DTypeLike = DEFAULT_FLOAT, name: str | None = None) -> Tensor:
    """Return a tensor of ones.

    >>> print(ec.ones([3]))
    ec.Tensor([1. 1. 1.], shape=(3,), dtype=float32)
    """
    return FILL(shape, constant(1, as_dtype(dtype)))


def zeros_like(input: Operand, dtype: DTypeLike = None, name: str | None = None) -> Tensor:
    """Return zeros in the shape of `input`, and by default its dtype.

    >>> ec.zeros_like([[5, 6]]).tolist()
    [[0, 0]]
    """
    input = convert_to_tensor(input)
    if dtype is None and weak.is_weak(input):
        return convert_to_tensor(0.0, dtype_hint=input.dtype)
    return zeros(shape_of(input), input.dtype if dtype is None else dtype)


def ones_like(input: Operand, dtype: DTypeLike = None, name: str | None = None) -> Tensor:
    """Return ones in the shape of `input`, and by default its dtype.

    >>> ec.ones_like([[5, 6]]).tolist()
    [[1, 1]]
    """
    input = convert_to_tensor(input)
    if dtype is None and weak.is_weak(input):
        return convert_to_tensor(1.0, dtype_hint=input.dtype)
    return ones(shape_of(input), input.dtype if dtype is None else dtype)


def _infer_stack(values: list[AbstractTensor], axis: int) -> AbstractTensor:
    sizes = merge_shapes(*([x.shape for x in values if x.shape.rank is not None] or [values[0].shape]))
    axis = checked_axis(axis, len(sizes) + 1)
    ints = [i for x in values for i in x.ints or (None,)] if not sizes else None
    return AbstractTensor((*sizes[:axis], len(values), *sizes[axis:]), values[0].dtype, ints)


def _infer_unstack(x: AbstractTensor, num: int, axis: int) -> list[AbstractTensor]:
    axis = checked_axis(axis, x.rank)
    if x.shape[axis] not in (None, num):
        raise InvalidArgumentError(f"Axis {axis} of shape {x.shape} does not have {num} parts")
    sizes = (*x.shape[:axis], *x.shape[axis + 1 :])
    if x.ints and not sizes:
        return [AbstractTensor(sizes, x.dtype, [i]) for i in x.ints]
    return [AbstractTensor(sizes, x.dtype)] * num


PACK = linear_op(
    "Pack",
    inputs=["values: N * T"],
    attrs=["N: int", "T: type", "axis: int = 0"],
    kernel=kernels.Pack,
    infer=_infer_stack,
    batching=batching.leading_axis("data", lambda rank, axis: {"axis": batching.shifted(axis, rank + 1)}),
    grad=lambda g, out, values, axis: UNPACK(g, num=len(values), axis=axis),
    list_derivative=list_derivatives.Stacked,
)
UNPACK: Any = linear_op(
    "Unpack",
    inputs=["value: T"],
    outputs=["output: num * T"],
    attrs=["num: int", "T: type", "axis: int = 0"],
    kernel=kernels.Unpack,
    infer=_infer_unstack,
    batching=batching.leading_axis("data", lambda rank, num, axis: {"axis": batching.shifted(axis, rank)}),
    grad=lambda g, out, value, num, axis: PACK(g, axis=axis),
    list_derivative=list_derivatives.Unstacked,
)


def stack(values: Operand, axis: int = 0, name: str | None = None) -> Tensor:
    """Join tensors of one shape along a new axis.

    >>> ec.stack([[1, 2], [3, 4]], axis=1).tolist()
    [[1, 3], [2, 4]]
    """
    if isinstance(values, list | tuple):
        return PACK(values, axis=axis) if values else constant([])
    if hasattr(values, "dtype") or not isinstance(values, Iterable):
        return convert_to_tensor(values) if axis == 0 else PACK(unstack(values), axis=axis)
    return stack(list(values), axis)


def unstack(value: Operand, num: int | None = None, axis: int = 0, name: str | None = None) -> list[Tensor]:
    """Split a tensor into its slices along an axis. `num`, their number, is needed only if that size is unknown.

    >>> [row.tolist() for row in ec.unstack([[1, 2], [3, 4]])]
    [[1, 2], [3, 4]]
    """
    value = convert_to_tensor(value)
    if num is None:
        num = value.shape[checked_axis(axis, len(value.shape))]
        if num is None:
            raise InvalidArgumentError(f"Axis {axis} of shape {value.shape} has no known size; give num [Op:Unpack]")
    return list(UNPACK(value, num=num, axis=axis))
