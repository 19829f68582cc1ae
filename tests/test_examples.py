"""Run every example in an empty directory."""

import re

import pytest

from tests.scripts import ROOT, run_script

DEMO = ROOT / "examples" / "digits.py"
OTHERS = sorted(set(ROOT.glob("examples/*.py")) - {DEMO})


@pytest.mark.parametrize("example", OTHERS, ids=lambda path: path.stem)
def test_example_runs_and_reports(example, tmp_path):
    assert run_script(example, tmp_path).strip()


def test_demo_has_a_right_gradient_and_learns_the_digits(tmp_path):
    output = run_script(DEMO, tmp_path)
    assert float(re.search(r"finite differences.*?(\d\.\de[-+]\d+)", output)[1]) < 1e-6
    assert float(re.search(r"Held-out accuracy: ([\d.]+)%", output)[1]) >= 95
    assert "steps per second" in output
