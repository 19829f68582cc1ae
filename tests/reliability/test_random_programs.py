import pytest

import eagercy as ec
from tests.reliability import random_programs

SEEDS = range(100)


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
