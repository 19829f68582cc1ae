"""Random programs with nested control flow and effects, traced and compared with their eager runs.

`python -m tests.reliability.nested_programs COUNT [FIRST] [--compiled]` runs many, and prints the smallest form of each
that fails.
"""

import dataclasses
import random
import sys
from typing import NamedTuple

import numpy as np

import eagercy as ec
from tests.reliability.nested_steps import STEPS

DERIVATIVES = ["", "R", "F", "R", "RR", "RF", "FR", "FF"]  # Reverse and forward, from the inside out.
SIZES = [
    1,
    3,
    3,
    3,
    3,
    3,
    30,
    70,
    400,
    1500,
]  # Either side of those at which the planner and the sweep change their ways.
TRACES = 2  # Ways to trace each program.
PADDING = 32  # Ops. A tape records a function of so many as one call.


class Step(NamedTuple):
    name: str
    first: int  # How far back its operands are among the values so far.
    second: int
    k: int
    blocks: tuple


def random_block(choose, depth):
    """Return a step that nests `depth` deep, and up to two more that nest less."""
    depths = [depth, *choose.choices([0, 0, 0, depth // 2], k=choose.choice([0, 0, 1, 1, 2]))]
    steps = [(choose.choice([name for name in STEPS if bool(STEPS[name][1]) == bool(d)]), d) for d in depths]
    choose.shuffle(steps)
    return tuple(
        Step(
            name,
            choose.choice([0, 0, 0, 1]),
            choose.randrange(4),
            choose.randrange(120),
            tuple(random_block(choose, d - 1 if i == 0 else 0) for i in range(STEPS[name][1])),
        )
        for name, d in steps
    )


@dataclasses.dataclass
class Place:
    """What a step knows of the program around it."""

    step: Step
    values: list
    state: "State"

    @property
    def k(self):
        return self.step.k

    def block(self, index, *values):
        return run_block(self.step.blocks[index], [*self.values, *values], self.state)


def run_block(steps, values, state):
    for step in steps:
        a, b = (values[-1 - back % len(values)] for back in (step.first, step.second))
        values = [*values, STEPS[step.name][0](Place(step, values, state), a, b)]
    return values[-1]


class State:
    """The variables and the constant that a program closes over."""

    def __init__(self, size, seed, compiled=False):
        draw = np.random.default_rng(seed).standard_normal
        self.initial = [draw(size), draw((4, size)), draw(())]
        self.variables = self.weights, self.matrix, self.counter = list(map(ec.Variable, self.initial))
        self.constant = ec.constant(draw(size))
        self.points = [[ec.constant(draw(size)) for _ in range(2)] for _ in range(2)]
        shapes = [size, size, size, size, (4, size), ()]
        self.directions = [[ec.constant(draw(shape)) for shape in shapes] for _ in range(2)]
        self.tracing, self.compiled = False, compiled

    def traced(self, function, k, arguments=1):
        """Trace a function, with sizes known or not, unless this is the eager run."""
        if not self.tracing:
            return function
        padding = PADDING if k % 2 else 0

        def padded(*vectors):
            y = function(*vectors)
            for _ in range(padding):
                y = -y
            return y

        specs = [ec.TensorSpec([None], "float64")] * arguments
        return ec.function(padded, specs if k % 3 == 0 else None, self.compiled or None)

    def derivative(self, function, mode, order):
        """Return the derivative along a fixed direction, in the arguments and in all that is closed over."""
        direction = self.directions[order]

        def reverse(x, y):
            sources = [x, y, self.constant, *self.variables]
            with ec.GradientTape() as tape:
                tape.watch(sources[:3])
                result = function(x, y)
            gradients = zip(tape.gradient(result, sources), direction, strict=True)
            terms = [ec.reduce_sum(ec.convert_to_tensor(g) * d) for g, d in gradients if g is not None]
            return sum(terms, ec.zeros([], "float64"))

        def forward(x, y):
            with ec.autodiff.ForwardAccumulator([x, y, self.constant, *self.variables], direction) as accumulator:
                result = function(x, y)
            return accumulator.jvp(result, "zero")

        return reverse if mode == "R" else forward

    def outcomes(self, function):
        """Return the result at each point, with all that the run has left behind."""
        found = []
        for point in self.points:
            for variable, value in zip(self.variables, self.initial, strict=True):
                variable.assign(value)
            ec.random.set_seed(1)
            found += [function(*point), *self.variables, ec.random.uniform([], dtype="float64")]
            found[-5:] = [np.ravel(each.numpy()) for each in found[-5:]]
        return np.concatenate(found)


@dataclasses.dataclass(frozen=True)
class Case:
    """A program, its derivatives, and ways to trace it. A way has None, or a variant of `function`, for each level."""

    seed: int
    size: int
    steps: tuple
    modes: str
    ways: tuple
    compiled: bool = False

    @classmethod
    def random(cls, seed, compiled=False):
        choose = random.Random(seed)
        steps, modes = random_block(choose, choose.choice([1, 1, 1, 2, 2, 3])), choose.choice(DERIVATIVES)
        ways = []
        for _ in range(TRACES if modes else 1):
            way = [choose.randrange(6) if choose.random() < 0.2 else None for _ in range(len(modes) + 1)]
            way[choose.randrange(len(way))] = choose.randrange(6)
            ways.append(tuple(way))
        return cls(seed, choose.choice(SIZES), steps, modes, tuple(ways), compiled)

    def outcomes(self, state, way):
        def function(x, y):
            return ec.reduce_sum(ec.sin(run_block(self.steps, [y, x], state) + x))

        state.tracing = any(k is not None for k in way)
        for order, k in enumerate(way):
            function = function if k is None else state.traced(function, k, 2)
            if order < len(self.modes):
                function = state.derivative(function, self.modes[order], order)
        return state.outcomes(function)

    def check(self):
        """Raise unless each way to trace the program gives what its eager run does."""
        state = State(self.size, self.seed, self.compiled)
        expected = self.outcomes(state, [None] * (len(self.modes) + 1))
        for way in self.ways:
            found = self.outcomes(state, way)
            np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-9, equal_nan=False)

    def failure(self):
        """Return the error that the check raises, or None."""
        try:
            self.check()
        except Exception as error:
            return error
        return None

    def smaller(self):
        """Yield the cases that lack one part of this."""
        if len(self.ways) > 1:
            yield from (dataclasses.replace(self, ways=(way,)) for way in self.ways)
        yield from (dataclasses.replace(self, steps=steps) for steps in smaller_blocks(self.steps))


def smaller_blocks(steps):
    for i, step in enumerate(steps):
        for replacement in ((), *step.blocks):
            yield (*steps[:i], *replacement, *steps[i + 1 :])
        for j, block in enumerate(step.blocks):
            for smaller in smaller_blocks(block):
                changed = step._replace(blocks=(*step.blocks[:j], smaller, *step.blocks[j + 1 :]))
                yield (*steps[:i], changed, *steps[i + 1 :])


def shrink(case, kind):
    """Return a smallest case that raises the same kind of error."""
    while smaller := next((each for each in case.smaller() if type(each.failure()) is kind), None):
        case = smaller
    return case


def outline(steps):
    return " ".join(
        f"{s.name}({s.first},{s.second},{s.k})" + "".join(f"[{outline(block)}]" for block in s.blocks) for s in steps
    )


if __name__ == "__main__":
    compiled = "--compiled" in sys.argv
    count, start = [int(text) for text in [*sys.argv[1:], "0"] if text != "--compiled"][:2]
    failures = 0
    for seed in range(start, start + count):
        if (error := Case.random(seed, compiled).failure()) is not None:
            failures += 1
            case = shrink(Case.random(seed, compiled), type(error))
            print(f"Seed {seed}: {case.modes} {case.ways} {outline(case.steps)}")
            print(f"    {type(error).__name__}: {' '.join(str(case.failure()).split()):.200}", flush=True)
    print(f"{failures} of {count} programs failed")
    sys.exit(failures > 0)
