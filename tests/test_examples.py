"""Run every example in an empty directory."""

import re

import pytest

from tests.scripts import ROOT, run_script

DEMO = ROOT / "examples" / "digits.py"
CURVE = ROOT / "examples" / "least_squares.py"
SOLVER, ROUNDING, PHYSICS = (
    ROOT / "examples" / f"{name}.py" for name in ("implicit_solver", "straight_through", "physics_informed")
)
SPARSE = ROOT / "examples" / "sparse_solver.py"
KALMAN = ROOT / "examples" / "numpy_model.py"
OTHERS = sorted(set(ROOT.glob("examples/*.py")) - {DEMO, CURVE, SOLVER, ROUNDING, PHYSICS, SPARSE, KALMAN})


@pytest.mark.parametrize("example", OTHERS, ids=lambda path: path.stem)
def test_example_runs_and_reports(example, tmp_path):
    assert run_script(example, tmp_path).strip()


def test_demo_has_a_right_gradient_and_learns_the_digits(tmp_path):
    output = run_script(DEMO, tmp_path)
    assert float(re.search(r"finite differences.*?(\d\.\de[-+]\d+)", output)[1]) < 1e-6
    assert float(re.search(r"Held-out accuracy: ([\d.]+)%", output)[1]) >= 95
    assert "steps per second" in output


def test_demo_compiles_a_numpy_model_with_a_right_gradient(tmp_path):
    output = run_script(KALMAN, tmp_path)
    assert float(re.search(r"by at most (\S+)", output)[1]) < 1e-6
    assert len(re.findall(r"speed-up of [\d.]+×", output)) == 2


def test_implicit_solver_finds_the_orbit(tmp_path):
    pairs = re.findall(r"fitted (\S+), true (\S+)", run_script(SOLVER, tmp_path))
    assert len(pairs) == 3
    assert all(float(fitted) == pytest.approx(float(true), abs=0.01) for fitted, true in pairs)


def test_sparse_solver_covers_the_true_values(tmp_path):
    rows = re.findall(r"(\S+) \+- (\S+), true (\S+)", run_script(SPARSE, tmp_path))
    assert len(rows) == 4
    assert all(abs(float(fitted) - float(true)) < 3 * float(error) < 0.1 for fitted, error, true in rows)


def test_straight_through_learns_what_plain_rounding_cannot(tmp_path):
    assert re.findall(r"(\d) of 8", run_script(ROUNDING, tmp_path)) == ["0", "8"]


def test_physics_informed_fit_matches_the_exact_solution(tmp_path):
    assert float(re.search(r"exact solution: (\S+)", run_script(PHYSICS, tmp_path))[1]) < 1e-2
    assert (tmp_path / "oscillator.png").read_bytes().startswith(b"\x89PNG")


def test_least_squares_covers_the_true_values(tmp_path):
    rows = re.findall(r"(\S+) \+- (\S+), true (\S+)", run_script(CURVE, tmp_path))
    assert len(rows) == 4
    assert all(abs(float(fitted) - float(true)) < 3 * float(error) < 0.1 for fitted, error, true in rows)
    assert (tmp_path / "least_squares.png").read_bytes().startswith(b"\x89PNG")
