"""Compile every Cython module under eagercy/_ext. The package's metadata is in pyproject.toml."""

import os
import sys
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

EXT = Path("eagercy/_ext")
KERNELS = EXT / "kernels"
JOBS = os.cpu_count() or 1

DIRECTIVES = {
    "language_level": 3,
    "annotation_typing": False,
    "auto_pickle": False,
    "binding": True,
    "boundscheck": False,
    "cdivision": True,
    "initializedcheck": False,
    "wraparound": False,
}
FLAGS = [] if sys.platform == "win32" else ["-O2", "-g0", "-fno-strict-aliasing", "-fvisibility=hidden"]


def extension(source: Path) -> Extension:
    """Describe one module. Only `native` links the C kernels; the others reach them through it."""
    links_kernels = source.stem == "native"
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source), *(sorted(map(str, KERNELS.glob("*.c"))) if links_kernels else [])],
        depends=sorted(map(str, KERNELS.rglob("*.h"))) if links_kernels else [],
        include_dirs=[numpy.get_include(), str(EXT)],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"), ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION")],
        extra_compile_args=FLAGS,
    )


if __name__ == "__main__":
    modules = [extension(source) for source in sorted(EXT.rglob("*.pyx"))]
    setup(
        ext_modules=cythonize(modules, compiler_directives=DIRECTIVES, build_dir="build/cython"),
        options={"build_ext": {"parallel": JOBS}},
    )
