import pytest

import eagercy as ec
from eagercy._compile import engine
from tests.reliability import nested_steps, random_programs
from tests.reliability.nested_programs import DERIVATIVES, Case, Step, shrink

SEEDS = range(100)
NESTED_SEEDS = range(400)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_way_to_run_a_program_agrees(seed):
    random_programs.check(seed)


def test_the_seeds_reach_every_step():
    used = {step[0] for seed in SEEDS for step in random_programs.Program(seed).steps}
    assert used == set(random_programs.STEPS)


def test_a_slightly_wrong_rule_is_caught(monkeypatch):
    wrong = ec.custom_gradient(lambda x: (ec.sin(x), lambda g: 1.001 * g * ec.cos(x)))
    monkeypatch.setattr(random_programs, "STEPS", {"wrong": lambda a, b: [wrong(a)]})
    with pytest.raises(AssertionError, match="difference"):
        random_programs.check(0)


def names_in(steps):
    return {name for step in steps for name in (step.name, *(n for block in step.blocks for n in names_in(block)))}


@pytest.mark.parametrize("first", NESTED_SEEDS[::20])
def test_nested_programs_agree_with_their_eager_runs(first):
    assert not {seed: error for seed in range(first, first + 20) if (error := Case.random(seed).failure())}


@pytest.mark.parametrize("seed", NESTED_SEEDS[:60])
def test_compiled_programs_agree_with_their_eager_runs(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(engine, "simd_level", lambda: "baseline")
    random_programs.check_compiled(seed)
    Case.random(seed, compiled=True).check()


def test_the_nested_seeds_reach_every_step_and_derivative():
    cases = list(map(Case.random, NESTED_SEEDS))
    assert set().union(*(names_in(case.steps) for case in cases)) == set(nested_steps.STEPS)
    assert {case.modes for case in cases} == set(DERIVATIVES)


def test_a_trace_that_differs_is_caught_and_shrunk(monkeypatch):
    def differs(at, a, b):
        return ec.stop_gradient(a) if at.state.tracing else a

    monkeypatch.setitem(nested_steps.STEPS, "differs", (differs, 0))
    culprit, other = Step("differs", 0, 0, 0, ()), Step("arithmetic", 0, 0, 0, ())
    case = Case(0, 3, (other, Step("scan", 0, 0, 1, ((culprit, other),))), "R", ((0, None),))
    assert isinstance(case.failure(), AssertionError)
    assert shrink(case, AssertionError).steps == (culprit,)
