"""Checks that every rank runs together. Each prints its name and rank when it passes."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eagercy as ec
from eagercy.distribute import all_gather, all_reduce, broadcast, rank, size
from tests.ops.rows import NUMERIC, REAL

CHECKS = []


@CHECKS.append
def values():
    ranks = np.arange(1, size() + 1)
    for dtype in NUMERIC:
        x = ec.cast([rank() + 1, 1], dtype)
        results = [all_reduce(x), broadcast(x, root=1), all_gather(x)]
        assert [r.tolist() for r in results] == [[ranks.sum(), size()], [2, 1], [[r, 1] for r in ranks]]
        assert {r.dtype.name for r in results} == {dtype}
        if dtype in REAL:
            assert [all_reduce(x, op).tolist() for op in ("max", "min")] == [[size(), 1], [1, 1]]
    assert_array_equal(all_reduce(np.full(100_000, rank() + 1.0), "mean"), np.full(100_000, ranks.mean()))
    assert all_reduce(ec.zeros([0, 2])).shape == (0, 2)


@CHECKS.append
def extremes():
    for dtype in ("float16", "float32", "float64"):
        for odd in range(size()):
            x = ec.cast([np.nan, -np.nan, -0.0, -np.inf, -1.5] if rank() == odd else [1, 1, 0.0, np.inf, -2], dtype)
            for op, wanted in [("max", [0.0, np.inf, -1.5]), ("min", [-0.0, -np.inf, -2])]:
                result = all_reduce(x, op).numpy()
                assert_array_equal(result, [np.nan, np.nan, *wanted])
                assert np.signbit(result[2]) == (op == "min")
    for dtype in ("uint8", "uint16", "uint32", "uint64"):
        top = np.iinfo(dtype).max
        x = np.array([top if rank() else 1], dtype)
        assert [all_reduce(x, op).item() for op in ("max", "min")] == [top, 1]
    assert ec.grad(lambda x: all_reduce(x, "max"))(1.0 if rank() else np.nan).item() == (0 if rank() else size())


@CHECKS.append
def structures():
    rows = ec.IndexedSlices(ec.ones([1]), [rank()], [size()])
    tree = {"a": ec.fill([2, 2], float(rank())), "b": [None, rows, ec.constant(1.0)]}
    seen = []
    ec.debugging.add_op_callback(note := lambda op, *_: seen.append(op))
    total = all_reduce(tree)
    ec.debugging.remove_op_callback(note)
    assert seen.count("CollectiveAllReduce") == 1
    listed = ec.nest.map_structure(lambda x: None if x is None else x.tolist(), total)
    assert listed == {"a": [[sum(range(size()))] * 2] * 2, "b": [None, [1] * size(), size()]}
    mixed = [ec.constant([rank()]), ec.constant(rank() == 0), ec.constant([[-rank()], [7]])]
    assert [x.tolist() for x in broadcast(mixed, 1)] == [[1], False, [[-1], [7]]]
    assert all_gather(mixed)[2].tolist() == [[[-r], [7]] for r in range(size())]


@CHECKS.append
def gradients():
    rng = np.random.default_rng(0)
    xs, weights, directions = rng.normal(size=(3, size(), 4))
    xs[:, 0] = 1.0
    cases = [(lambda x, op=op: all_reduce(x, op), getattr(ec, f"reduce_{op}")) for op in ("sum", "mean", "max", "min")]
    cases += [(lambda x: broadcast(x, 1), lambda x, _: x[1]), (all_gather, lambda x, _: x)]
    for collective, whole in cases:

        def own(x, collective=collective):
            return ec.reduce_sum(ec.sin(collective(x) * weights[rank()]) * x)

        def total(x, whole=whole):
            return sum(ec.reduce_sum(ec.sin(whole(x, 0) * weights[r]) * x[r]) for r in range(size()))

        gradient, product = ec.jvp(ec.grad(total), [xs], [directions])
        for run in (ec.grad(own), ec.function(ec.grad(own)), ec.grad(ec.function(own))):
            assert_allclose(run(ec.constant(xs[rank()])), gradient[rank()], atol=1e-12)
            assert_allclose(ec.jvp(run, [xs[rank()]], [directions[rank()]])[1], product[rank()], atol=1e-12)


@CHECKS.append
def disagreements():
    odd = rank() == 1
    for call, pattern in [
        (lambda: all_reduce(ec.ones([3, 2] if odd else [2, 3])), r"rank 0.*\(2, 3\).*rank 1.*\(3, 2\)"),
        (lambda: all_gather(ec.ones([2], "int32" if odd else "float32")), "float32.*int32"),
        (lambda: all_reduce(1.0, "max" if odd else "sum"), "sum.*max"),
        (lambda: broadcast(1.0, root=rank()), "root=0.*root=1"),
        (lambda: (broadcast if odd else all_reduce)(1.0), "all_reduce.*broadcast"),
        (lambda: all_reduce({"b" if odd else "a": 1.0}), "'a'.*'b'"),
        (lambda: all_reduce([None, 1.0] if odd else [1.0, None]), "None"),
    ]:
        with pytest.raises(ec.errors.InvalidArgumentError, match=f"disagree.*{pattern}"):
            call()
    assert all_reduce(1).item() == size()


if __name__ == "__main__":
    for check in CHECKS:
        check()
        os.write(1, f"passed {check.__name__} {rank()}\n".encode())
