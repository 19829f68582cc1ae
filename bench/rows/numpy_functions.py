"""NumPy's functions on tiny tensors that a tape is tracking, against the same calls on arrays."""

import numpy as np

from bench.row import Row, normal

CALLS = 200  # For each tape, so that opening it does not count.


def tracked(name, repeat):
    """Make a row of `repeat(a, b, mask)`. The bar allows twice NumPy's time."""

    def inputs(rng):
        return {"a": normal(rng, 4), "b": normal(rng, 4), "mask": normal(rng, 4) > 0}

    row = Row(name, "eager", inputs, rivals=("numpy",), bar=0.5)
    row.case("numpy")(lambda _, a, b, mask: lambda: repeat(a, b, mask))

    @row.case("eagercy")
    def _(ec, a, b, mask):
        def run():
            with ec.GradientTape() as tape:
                tape.watch([a, b])
                return repeat(a, b, mask)

        return run

    return row


def dot(a, b, mask):
    for _ in range(CALLS):
        result = np.dot(a, b)
    return result


def concatenate(a, b, mask):
    for _ in range(CALLS):
        result = np.concatenate([a, b])
    return result


def where(a, b, mask):
    for _ in range(CALLS):
        result = np.where(mask, a, b)
    return result


ROWS = [tracked(f"np_{each.__name__}", each) for each in (dot, concatenate, where)]
