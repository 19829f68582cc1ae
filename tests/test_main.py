import subprocess
import sys

import eagercy as ec
from tests.scripts import ROOT


def test_the_report_names_the_version_simd_blas_and_threads(monkeypatch):
    monkeypatch.setenv("EAGERCY_SIMD", "baseline")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    report = subprocess.check_output([sys.executable, "-m", "eagercy"], cwd=ROOT, text=True)
    for part in (f"eagercy {ec.__version__}\n", "SIMD: baseline", "BLAS: ", "Threads: 1\n"):
        assert part in report
