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


SCRIPT = """
import os, sys
from eagercy import errors
from eagercy.distribute import all_reduce, rank
from mpi4py import MPI

def attempt():
    try:
        all_reduce(1)
    except errors.OpError as error:
        os.write(1, f"{rank()}: {type(error).__name__}: {error}\\n".encode())
"""


@pytest.mark.parametrize("before", ["", "all_reduce(1)"])
def test_an_exception_on_one_rank_ends_the_job(before):
    job = launch(2, "-c", f"{SCRIPT}{before}\nassert rank(), 'disk full'\nMPI.COMM_WORLD.Barrier()")
    output = job.communicate(timeout=2 * LONG)[0]
    assert "disk full" in output and "MPI_Abort" in output and job.returncode, output


@pytest.mark.parametrize("how", ["sys.exit(3)", "MPI.Finalize()"])
def test_a_rank_that_leaves_fails_the_collectives_of_the_others(how):
    output = output_of(2, "-c", f"{SCRIPT}all_reduce(1)\nif not rank(): {how}\nattempt(), attempt()")
    assert output.count("1: AbortedError: Rank 0 is exiting") == 2, output
    assert output.count("0: FailedPreconditionError: MPI has been finalized") == 2 * ("Finalize" in how), output


def test_a_forked_process_is_no_rank():
    script = "all_reduce(1)\nif not os.fork(): attempt(), os._exit(0)\nos.wait()\nprint('sum', all_reduce(1).item())"
    output = output_of(2, "-c", SCRIPT + script)
    assert output.count("FailedPreconditionError: A forked process") == output.count("sum") == 2, output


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
