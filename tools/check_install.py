"""Check an installed eagercy, with nothing but NumPy beside it: take a gradient through a Python op."""

from pathlib import Path

import numpy as np

import eagercy as ec

if __name__ == "__main__":
    package = Path(ec.__file__).resolve().parent
    if package.parent == Path(__file__).resolve().parent.parent:
        raise SystemExit("eagercy was imported from the checkout, not from an installed wheel")

    w = ec.Variable([[1.0, 2.0], [3.0, 4.0]])
    with ec.GradientTape() as tape:
        loss = ec.reduce_sum(ec.py_func(lambda x: x * x, [w @ w], ec.float32))
    a = w.numpy()
    np.testing.assert_allclose(tape.gradient(loss, w).numpy(), 2 * (a @ a @ a.T + a.T @ a @ a))
    print(f"eagercy works from {package}")
