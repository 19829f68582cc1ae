import os
import re
import signal
import subprocess
import sys

import pytest
from numpy.testing import assert_allclose

import eagercy as ec
from tests.distribute.harness import LONG, until
from tests.distribute.launch import launch, output_of
from tests.distribute.on_ranks import CHECKS
from tests.scripts import ROOT, run_script

EXAMPLE = ROOT / "examples" / "data_parallel.py"


@pytest.mark.parametrize("count", [2, 3])
def test_on_several_ranks(count):
    output = output_of(count, "-m", "tests.distribute.on_ranks")
    expected = {f"passed {check.__name__} {rank}" for check in CHECKS for rank in range(count)}
    assert expected <= set(output.splitlines()), output


def test_a_lone_process_is_one_rank_and_starts_no_mpi():
    code = (
        "import sys, eagercy.distribute as d; print(d.rank(), d.size(), int(d.all_reduce(7)), 'mpi4py' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split() == [
        "0",
        "1",
        "7",
        "False",
    ]


def test_training_resumes_after_a_kill_and_matches_one_process(tmp_path):
    alone, together = tmp_path / "alone.safetensors", tmp_path / "together.safetensors"
    run_script(EXAMPLE, tmp_path, "--checkpoint", str(alone), "--steps", "200")
    job = launch(2, EXAMPLE, "--checkpoint", together, "--steps", 200, "--pause", 0.02)
    try:
        pids = dict(
            re.fullmatch(r"rank (\d) of 2 is process (\d+)\n", job.stdout.readline()).groups() for _ in range(2)
        )
        until(together.exists)
        os.kill(int(pids["1"]), signal.SIGKILL)
        job.communicate(timeout=2 * LONG)
    finally:
        job.kill()
    reached = int(ec.load(together)["optimizer"]["iterations"])
    assert 0 < reached < 200
    output = output_of(2, EXAMPLE, "--checkpoint", together, "--steps", 200)
    assert f"resuming from step {reached}" in output
    for name, weights in ec.load(alone)["model"].items():
        assert_allclose(ec.load(together)["model"][name], weights, rtol=1e-7, atol=1e-9)
