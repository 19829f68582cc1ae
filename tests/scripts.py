"""Run a Python file as a user would."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def run_script(script, directory, *args):
    """Run a script against this checkout, in a process of its own, and return what it printed. It must succeed."""
    done = subprocess.run(
        [sys.executable, str(script), *args],
        cwd=directory,
        env=os.environ | {"PYTHONPATH": str(ROOT), "MPLBACKEND": "Agg", "PYTHONUTF8": "1"},
        capture_output=True,
        encoding="utf-8",
        timeout=150,
    )
    assert done.returncode == 0, f"{script} ended with status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout
