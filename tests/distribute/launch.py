"""Start MPI ranks that open no network socket."""

import importlib.util
import os
import shutil
import subprocess
import sys

from tests.distribute.harness import LONG, need
from tests.scripts import ROOT


def launch(count, *arguments):
    """Start Python on each rank. The launcher exits 0 even when a rank dies, so check what each one prints."""
    launcher = shutil.which("mpiexec.gforker", path=os.pathsep.join([os.path.dirname(sys.executable), os.defpath]))
    need(launcher and importlib.util.find_spec("mpi4py"), "no mpiexec.gforker or mpi4py")
    settings = {
        "MPIR_CVAR_CH4_NETMOD": "ucx",
        "UCX_TLS": "self,sm",
        "OMP_NUM_THREADS": "1",
        "MPIEXEC_TIMEOUT": str(LONG),
    }
    return subprocess.Popen(
        [launcher, "-n", str(count), sys.executable, *map(str, arguments)],
        env=os.environ | settings | {"PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def output_of(count, *arguments):
    return launch(count, *arguments).communicate(timeout=2 * LONG)[0]
