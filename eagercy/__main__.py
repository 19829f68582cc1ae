"""`python -m eagercy` prints what a bug report or a benchmark needs to say."""

import platform

import numpy as np

from eagercy import __version__
from eagercy._ext.kernels import native


def _main() -> None:
    blas = np.show_config(mode="dicts")["Build Dependencies"]["blas"]
    print(f"eagercy {__version__}")
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}, NumPy {np.__version__}")
    print(f"SIMD: {native.simd_level()} (available: {', '.join(native.simd_levels())})")
    print(f"BLAS: {blas.get('name', 'unknown')} {blas.get('version', '')}".rstrip())
    print(f"Threads: {native.get_num_threads()}")


if __name__ == "__main__":
    _main()
