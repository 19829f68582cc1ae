"""Four ops at every size from 1 to 2²⁴ elements, and a plain copy for scale."""

from bench.row import TF_API, Row, uniform

SIZES = [4**k for k in range(13)]
# HIPS autograd runs these ops on NumPy, so NumPy stands in for it.
PEERS = ("numpy", "torch", "tensorflow", "jax")


def name(op, size):
    return f"sweep_{op}_{size}"


def sweep_row(op, size, operands, expression):
    shape = (round(size**0.5),) * 2 if op == "matmul" else (size,)
    row = Row(name(op, size), "sweep", lambda rng: {x: uniform(rng, *shape) for x in operands}, PEERS, 0.9)
    row.expression(expression, "eagercy", *PEERS)
    return row


def sum_row(size):
    row = sweep_row("sum", size, "a", "a.sum()")
    row.expression("xp.reduce_sum(a)", *TF_API)
    return row


def copy_row(size):
    row = Row(name("copy", size), "sweep", lambda rng: {x: uniform(rng, size) for x in "ab"})
    row.expression("xp.copyto(b, a) or b", "numpy")
    return row


ROWS = [
    *(sweep_row("add", size, "ab", "a + b") for size in SIZES),
    *(sweep_row("tanh", size, "a", "xp.tanh(a)") for size in SIZES),
    *map(sum_row, SIZES),
    *(sweep_row("matmul", size, "ab", "a @ b") for size in SIZES),
    *map(copy_row, SIZES),
]
