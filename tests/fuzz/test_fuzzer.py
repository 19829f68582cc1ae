import os
import subprocess
import sys

import pytest

from tests.scripts import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The fuzzer forks, and limits its memory as Linux does")

PLANTED = """
import os, signal
import eagercy as ec
from tests.fuzz import ops, runner
from tests.fuzz.calls import Call

def fail(error):
    raise error

def spin():
    while True:
        pass

calls = [
    Call("good", int),
    Call("refused", fail, [ValueError()]),
    Call("crash", lambda: os.kill(os.getpid(), signal.SIGKILL)),
    Call("hang", spin),
    Call("internal", fail, [ec.errors.InternalError("planted")]),
    Call("unnamed", fail, [ec.errors.InvalidArgumentError("planted")], excuse=ops.names_an_op),
    Call("wrong", int, verify=lambda _: fail(AssertionError("planted"))),
    Call("good", int),
]
runner.CPU_SECONDS = 0.2
run = runner.Run(0, len(calls))
run.call = calls.__getitem__
run.finish()
print(list(run.outcomes[:]))
"""


def python(*args):
    # Under the sanitizer this stands in for the limit that the fuzzer sets on its own memory.
    limit = {name: f"{value}:max_allocation_size_mb=32" for name, value in os.environ.items() if name == "ASAN_OPTIONS"}
    return subprocess.run([sys.executable, *args], cwd=ROOT, env=os.environ | limit, capture_output=True, text=True)


def test_a_short_run_finds_no_fault():
    done = python("-m", "tests.fuzz", "--calls", "10000")
    assert done.returncode == 0, done.stdout + done.stderr[-8000:]
    _, *rows, total = done.stdout.splitlines()
    assert total == "10000 calls, 0 faults"
    for row in rows:
        _, refused, accepted, _ = row.split()
        assert int(refused) > 10 and int(accepted) > 10, f"A target no longer gets both answers: {row}"


def test_planted_faults_are_reported_and_the_run_goes_on():
    output = python("-c", PLANTED).stdout
    assert output.splitlines()[-1] == "[2, 1, 3, 3, 3, 3, 3, 2]"
    assert "--first 2: A crash with status -9\n  crash()" in output
    assert "--first 3: A hang\n  hang()" in output
