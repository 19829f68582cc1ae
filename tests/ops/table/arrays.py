import numpy as np

import eagercy as ec
from eagercy.errors import InvalidArgumentError as Invalid
from tests.ops.rows import EVERY, FLOATING, NUMERIC, REAL, Draw, Row

M = np.arange(6.0).reshape(2, 3)
PADDINGS = [[1, 0], [2, 1]]
PAIRS = np.array([[1, 2], [0, 0], [1, 2]])
MASK = np.array([[True, False, True], [False, False, True]])
NOT_STRING = ("bool", *NUMERIC)


def indexed(ops, key, label, shape=(2, 3, 4), errors=()):
    return Row(ops, lambda x: x[key], lambda x: x[key], (Draw(shape),), EVERY, errors, label=label)


def changed(x, index, updates, ufunc=None):
    x = x.copy()
    if ufunc is None:
        x[index] = updates
    else:
        ufunc.at(x, index, updates)
    return x


def scattered(op, method, ufunc, dtypes):
    def function(x, updates):
        return getattr(ec.Variable(x), method)(ec.IndexedSlices(updates, [2, 0, 2])).read_value()

    def reference(x, updates):
        return changed(x, [2, 0, 2], updates, ufunc)

    return Row(op, function, reference, (Draw((4, 2)), Draw((3, 2))), dtypes, order=0)


def scattered_nd(op, method, ufunc, dtypes):
    return Row(
        op,
        lambda x, updates: getattr(ec.Variable(x), method)(PAIRS, updates).read_value(),
        lambda x, updates: changed(x, tuple(PAIRS.T), updates, ufunc),
        (Draw((2, 3, 2)), Draw((3, 2))),
        dtypes,
        errors=(
            (lambda: getattr(ec.Variable(M), method)([[2, 0]], [1]), IndexError, f"Index 2.*Op:{op}"),
            (lambda: getattr(ec.Variable(M), method)([[0]], [1]), Invalid, r"\(1, 3\).*\(1,\)"),
        ),
        order=0,
    )


def slice_assigned(x, value):
    variable = ec.Variable(x)
    return variable[::-2, None, 1].assign(value).read_value()


def counted(op, function, reference, shape=(2, 3), out="int32", dtypes=EVERY):
    return Row(op, function, reference, (Draw(shape),), dtypes, out_dtype=lambda _: out, order=0)


def padded(x, value):
    result = np.full((3, 6), value, x.dtype)
    result[1:, 2:5] = x
    return result


ROWS = [
    counted("Size", ec.size, np.size),
    counted("Rank", ec.rank, np.ndim),
    counted("Where", lambda x: ec.where(x), np.argwhere, (3, 2, 2), "int64", NOT_STRING),
    Row(
        "EnsureShape",
        lambda x: ec.ensure_shape(x, [None, 3]),
        lambda x: x,
        (Draw((2, 3)),),
        EVERY,
        errors=((lambda: ec.ensure_shape(M, [None]), Invalid, r"\(2, 3\).*\(None,\).*Op:EnsureShape"),),
    ),
    Row(
        "Squeeze",
        lambda x: [ec.squeeze(x), ec.squeeze(x, -1), ec.squeeze(x, [0, 2])],
        lambda x: [x[0, :, 0], x[..., 0], x[0, :, 0]],
        (Draw((1, 3, 1)),),
        EVERY,
        errors=((lambda: ec.squeeze(M, 1), Invalid, r"axis 1 of shape \(2, 3\).*Op:Squeeze"),),
    ),
    Row(
        "Transpose InvertPermutation",
        lambda x: [ec.transpose(x), ec.transpose(x, [1, -1, 0])],
        lambda x: [x.T, x.transpose(1, 2, 0)],
        (Draw((2, 3, 4)),),
        EVERY,
        errors=(
            (lambda: ec.transpose(M, [0, 0]), Invalid, "repeated.*Op:Transpose"),
            (lambda: ec.transpose(M, [0]), Invalid, r"each axis of shape \(2, 3\)"),
            (lambda: ec.math.invert_permutation([0, 2]), Invalid, "permutation of 2"),
        ),
    ),
    Row("Transpose", lambda x: ec.transpose(x, conjugate=True), lambda x: x.T.conj(), (Draw((2, 3)),), label="adjoint"),
    Row(
        "ReverseV2",
        lambda x: ec.reverse(x, [0, -1]),
        lambda x: x[::-1, :, ::-1],
        (Draw((2, 3, 4)),),
        EVERY,
        errors=((lambda: ec.reverse(M, [2]), IndexError, "Axis 2.*Op:ReverseV2"),),
    ),
    Row(
        "Roll",
        lambda x: ec.roll(x, [1, -6, 3], [0, 1, -1]),
        lambda x: np.roll(x, [1, -6, 3], [0, 1, -1]),
        (Draw((3, 4)),),
        EVERY,
        errors=((lambda: ec.roll(M, [1, 1], 0), Invalid, "one length.*Op:Roll"),),
    ),
    Row(
        "Tile",
        lambda x: ec.tile(x, [ec.constant(2), 3, 1]),
        lambda x: np.tile(x, [2, 3, 1]),
        (Draw((2, 1, 3)),),
        EVERY,
        errors=(
            (lambda: ec.tile(M, [2]), Invalid, "2 multiples.*Op:Tile"),
            (lambda: ec.tile(M, [1, -1]), Invalid, "negative"),
            (lambda: ec.tile(M, [2**62, 2**62]), MemoryError, "too large"),
        ),
    ),
    Row(
        "ConcatV2 SplitLike",
        lambda x, y: ec.concat([x, y, x], -2),
        lambda x, y: np.concatenate([x, y, x], -2),
        (Draw((2, 1, 3)), Draw((2, 2, 3))),
        EVERY,
        errors=(
            (lambda: ec.concat([M, M.T], 0), Invalid, r"\(2, 3\).*\(3, 2\).*Op:ConcatV2"),
            (lambda: ec.concat([1, 2], 0), Invalid, "use stack"),
            (lambda: ec.concat([], 0), Invalid, "0 tensors"),
            (lambda: ec.raw_ops.SplitLike(value=M, axis=1, shapes=[[2], [2]]), Invalid, "no shape"),
        ),
    ),
    Row(
        "Split",
        lambda x: ec.split(x, 3, axis=-1)[1:],
        lambda x: np.split(x, 3, -1)[1:],
        (Draw((2, 6)),),
        EVERY,
        errors=((lambda: ec.split(M, 2, 1), Invalid, "2 equal parts"), (lambda: ec.split(M, 0), Invalid, "positive")),
    ),
    Row(
        "SplitV",
        lambda x: ec.split(x, [1, -1, 0, 2]),
        lambda x: np.split(x, [1, 3, 3]),
        (Draw((5, 2)),),
        EVERY,
        errors=((lambda: ec.split(M, [3, -1]), Invalid, r"\(2, 3\).*\[3, -1\].*Op:SplitV"),),
    ),
    indexed(
        "StridedSlice StridedSliceGrad",
        np.s_[-1, None, ..., 3:0:-2],
        "basic",
        errors=(
            (lambda: ec.constant(M)[2], IndexError, r"Index 2 .* axis 0 of shape \(2, 3\) \[Op:StridedSlice\]"),
            (lambda: ec.strided_slice(M, [0], [1, 1]), Invalid, "one length"),
            (lambda: ec.execute("StridedSliceGrad", [4], [0], [2], [1], [1.0]), Invalid, r"\(2,\).*\(1,\)"),
        ),
    ),
    Row(
        "StridedSlice",
        lambda x: ec.strided_slice(x, [1, 1], [0, 0], shrink_axis_mask=1, end_mask=2),
        lambda x: x[1, 1:],
        (Draw((2, 3)),),
        EVERY,
    ),
    Row(
        "TensorStridedSliceUpdate",
        lambda x, value: ec.execute("TensorStridedSliceUpdate", x, [1, 3], [0, 0], [1, -2], value, shrink_axis_mask=1),
        lambda x, value: changed(x, np.s_[1, 3:0:-2], value),
        (Draw((2, 4, 3)), Draw((2, 3))),
        NOT_STRING,
        errors=((lambda: ec.execute("TensorStridedSliceUpdate", M, [0], [1], [1], M), Invalid, r"\(1, 3\).*\(2, 3\)"),),
    ),
    Row(
        "Slice SliceGrad",
        lambda x: ec.slice(x, [1, ec.constant(1)], [-1, 2]),
        lambda x: x[1:, 1:3],
        (Draw((3, 4)),),
        EVERY,
        errors=((lambda: ec.slice(M, [1, 0], [2, 1]), IndexError, r"\(2, 3\).*\[1, 0\].*\[2, 1\].*Op:Slice"),),
    ),
    Row(
        "PadV2",
        lambda x, value: ec.pad(x, PADDINGS, constant_values=value),
        padded,
        (Draw((2, 3)), Draw(())),
        EVERY,
        errors=(
            (lambda: ec.pad(M, [[0, 0]]), Invalid, r"\(2, 2\), not \(1, 2\)"),
            (lambda: ec.pad(M, [[0, -1], [0, 0]]), Invalid, "negative"),
            (lambda: ec.pad(M, [[2**62, 2**62], [0, 0]]), MemoryError, "too large"),
            (lambda: ec.pad(M, PADDINGS, "wrap"), Invalid, "WRAP"),
        ),
    ),
    Row(
        "MirrorPad MirrorPadGrad",
        lambda x: [ec.pad(x, PADDINGS, mode) for mode in ("reflect", "SYMMETRIC")],
        lambda x: [np.pad(x, PADDINGS, mode) for mode in ("reflect", "symmetric")],
        (Draw((2, 3)),),
        EVERY,
        errors=(
            (lambda: ec.pad(M, [[2, 0], [0, 0]], "REFLECT"), Invalid, "too short.*Op:MirrorPad"),
            (lambda: ec.execute("MirrorPadGrad", M, [[2, 2], [0, 0]], mode="REFLECT"), Invalid, "too short"),
        ),
    ),
    Row(
        "Range",
        lambda start, delta: ec.range(start, 2.5, delta),
        lambda start, delta: start + np.arange(3, dtype=start.dtype) * delta,
        (Draw((), -0.1, 0.1), Draw((), 0.95, 1.05)),
        FLOATING,
        errors=(
            (lambda: ec.range(0, 3, 0), Invalid, "delta of 0.*Op:Range"),
            (lambda: ec.range(3, 0), Invalid, "start 3 to limit 0"),
            (lambda: ec.range(np.nan), Invalid, "finite"),
            (lambda: ec.range(1e30), MemoryError, "too large"),
        ),
    ),
    Row(
        "Range",
        lambda start, stop: ec.linspace(start, stop, 4, axis=1),
        lambda start, stop: np.linspace(start, stop, 4, axis=1),
        (Draw((2, 1)), Draw((3,))),
        label="linspace",
    ),
    Row(
        "OneHot",
        lambda on, off: ec.one_hot([[0, -1], [2, 3]], 3, on, off, axis=1),
        lambda on, off: np.where(np.array([[0, -1], [2, 3]])[:, None] == np.arange(3)[:, None], on, off),
        (Draw(()), Draw(())),
        EVERY,
        errors=((lambda: ec.one_hot([0], -1), Invalid, "negative.*Op:OneHot"),),
    ),
    Row(
        "Gather SlicesToDense",
        lambda x: [ec.gather(x, PAIRS), ec.gather(x, 1), ec.gather(x, [2, 2])],
        lambda x: [x[PAIRS], x[1], x[[2, 2]]],
        (Draw((4, 2)),),
        EVERY,
        errors=(
            (lambda: ec.gather(M, [-1]), IndexError, r"Index -1 .*\(2, 3\).*Op:Gather"),
            (lambda: ec.gather(M, [0.5]), TypeError, "indices"),
            (lambda: ec.IndexedSlices(M, [0], [4, 3]).numpy(), Invalid, r"\(1, 3\).*\(2, 3\).*Op:SlicesToDense"),
        ),
    ),
    Row(
        "GatherV2 GatherV2Grad",
        lambda x: [ec.gather(x, PAIRS, axis=-1), ec.gather(x, PAIRS, axis=2, batch_dims=1)],
        lambda x: [x[..., PAIRS], np.take_along_axis(x, PAIRS[:, None], 2)],
        (Draw((3, 2, 4)),),
        EVERY,
        errors=((lambda: ec.gather(M, PAIRS, batch_dims=1), Invalid, "1 batch axes.*Op:GatherV2"),),
    ),
    Row(
        "GatherNd",
        lambda x: [ec.gather_nd(x, PAIRS), ec.gather_nd(x, [[2], [0]], batch_dims=1)],
        lambda x: [x[tuple(PAIRS.T)], x[[0, 1], [2, 0]]],
        (Draw((2, 3, 2)),),
        EVERY,
        errors=(
            (lambda: ec.gather_nd(M, [[0, 3]]), IndexError, "Index 3 .*axis 1.*Op:GatherNd"),
            (lambda: ec.gather_nd(M, [[0, 0, 0]]), IndexError, r"\(1, 3\)"),
        ),
    ),
    Row(
        "ScatterNd",
        lambda updates: ec.scatter_nd(PAIRS, updates, [2, ec.constant(3)]),
        lambda updates: changed(np.zeros((2, 3), updates.dtype), tuple(PAIRS.T), updates, np.add),
        (Draw((3,)),),
        NOT_STRING,
        errors=((lambda: ec.scatter_nd(PAIRS, [1, 2], [2, 3]), Invalid, r"\(3,\).*\(2,\).*Op:ScatterNd"),),
    ),
    *(
        Row(
            ops,
            lambda x, updates, function=function: function(x, PAIRS, updates),
            lambda x, updates, ufunc=ufunc: changed(x, tuple(PAIRS.T), updates, ufunc),
            (Draw((2, 3, 2)), Draw((3, 2))),
            dtypes,
            errors=((lambda function=function: function(M, [[2, 0]], [1]), IndexError, "Index 2.*Op:TensorScatter"),),
        )
        for ops, function, ufunc, dtypes in [
            ("TensorScatterUpdate GatherNdLast", ec.tensor_scatter_nd_update, None, EVERY),
            ("TensorScatterAdd", ec.tensor_scatter_nd_add, np.add, NUMERIC),
            ("TensorScatterSub", ec.tensor_scatter_nd_sub, np.subtract, NUMERIC),
            ("TensorScatterMin", ec.tensor_scatter_nd_min, np.minimum, REAL),
            ("TensorScatterMax", ec.tensor_scatter_nd_max, np.maximum, REAL),
        ]
    ),
    Row(
        "GatherNdLast ScatterNdLast",
        lambda x: ec.execute("GatherNdLast", x, PAIRS),
        lambda x: changed(x[tuple(PAIRS.T)], 0, 0),
        (Draw((2, 3, 2)),),
        NUMERIC,
    ),
    scattered("ResourceScatterUpdate", "scatter_update", None, EVERY),
    scattered("ResourceScatterAdd", "scatter_add", np.add, NUMERIC),
    scattered("ResourceScatterSub", "scatter_sub", np.subtract, NUMERIC),
    scattered_nd("ResourceScatterNdUpdate", "scatter_nd_update", None, EVERY),
    scattered_nd("ResourceScatterNdAdd", "scatter_nd_add", np.add, NUMERIC),
    scattered_nd("ResourceScatterNdSub", "scatter_nd_sub", np.subtract, NUMERIC),
    Row(
        "ResourceStridedSliceAssign",
        slice_assigned,
        lambda x, value: changed(x, np.s_[::-2, None, 1], value),
        (Draw((4, 3, 2)), Draw((2,))),
        EVERY,
        order=0,
        errors=((lambda: slice_assigned(np.ones((4, 3, 2)), np.ones(3)), Invalid, r"\(3,\).*\(2, 1, 2\)"),),
    ),
    indexed("Take TakeGrad", np.s_[:, [[-1], [2]], [0, 3, 0]], "adjacent"),
    indexed("Take", np.s_[[1, 1], ::2, None, -1], "apart"),
    indexed("Take", np.s_[MASK, 1:], "mask"),
    Row(
        "Take",
        lambda x: ec.boolean_mask(x, MASK, axis=1),
        lambda x: x[:, MASK],
        (Draw((2, 2, 3)),),
        EVERY,
        errors=((lambda: ec.boolean_mask(M, [True]), IndexError, r"mask of shape \(1,\).*\(2, 3\).*Op:Take"),),
        label="boolean_mask",
    ),
    Row(
        "RepeatIndices",
        lambda x: [ec.repeat(x, 2), ec.repeat(x, [2, 0, 1], axis=-1)],
        lambda x: [x.repeat(2), x.repeat([2, 0, 1], -1)],
        (Draw((2, 3)),),
        EVERY,
        errors=(
            (lambda: ec.repeat(M, [1, 2]), Invalid, r"size 6.*\(2,\)"),
            (lambda: ec.repeat(M, -1), Invalid, "negative"),
            (lambda: ec.repeat(M, 2**62), MemoryError, "too large"),
        ),
    ),
    Row("BroadcastTo", ec.meshgrid, np.meshgrid, (Draw((2,)), Draw((3,)), Draw((1,))), NUMERIC, order=1, label="grid"),
]
