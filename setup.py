"""Compile every Cython module under eagercy/_ext. The package's metadata is in pyproject.toml."""

import os
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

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

# Everything in kernels/simd is compiled once for each level. Contraction is off so that a product is fused only
# where the source says so. MSVC has no vector extensions, so it builds the portable level alone.
KERNEL_FLAGS = [] if sys.platform == "win32" else [*FLAGS, "-O3", "-fno-math-errno", "-ffp-contract=off"]
LEVELS: dict[str, list[str]] = {"baseline": []}
if sys.platform != "win32" and sysconfig.get_platform().endswith("x86_64"):
    LEVELS["avx2"] = ["-mavx2", "-mfma", "-mf16c"]
    LEVELS["avx512"] = [*LEVELS["avx2"], "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]


class BuildWithKernels(build_ext):
    """Compile the C kernels, each with the flags of its level, and link them into `native`."""

    def build_extension(self, ext: Extension) -> None:
        if ext.name.endswith("._ext.native"):
            units = [(source, "baseline") for source in sorted(KERNELS.glob("*.c"))]
            units += [(source, level) for source in sorted(KERNELS.glob("simd/*.c")) for level in LEVELS]
            with ThreadPoolExecutor(JOBS) as pool:
                ext.extra_objects = list(pool.map(lambda unit: self.compile_kernel(*unit), units))
        super().build_extension(ext)

    def compile_kernel(self, source: Path, level: str) -> str:
        """Return the object file of one source at one level, compiling it if it is out of date."""
        folder = os.path.join(self.build_temp, level)
        target: str = self.compiler.object_filenames([str(source)], output_dir=folder)[0]
        changed = max(path.stat().st_mtime for path in (source, Path(__file__), *KERNELS.rglob("*.h")))
        if self.force or not os.path.exists(target) or os.path.getmtime(target) < changed:
            self.compiler.compile(
                [str(source)],
                output_dir=folder,
                macros=[("EC_LEVEL", level), (f"EC_{level.upper()}", "1"), ("EC_LEVELS", str(len(LEVELS)))],
                include_dirs=[str(KERNELS)],
                extra_postargs=[*KERNEL_FLAGS, *LEVELS[level]],
            )
        return target


def extension(source: Path) -> Extension:
    """Describe one module. Only `native` links the C kernels; the others reach them through it."""
    links_kernels = source.stem == "native"
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        depends=sorted(map(str, KERNELS.rglob("*.[ch]"))) if links_kernels else [],
        include_dirs=[numpy.get_include(), str(EXT)],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"), ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION")],
        extra_compile_args=FLAGS,
    )


if __name__ == "__main__":
    modules = [extension(source) for source in sorted(EXT.rglob("*.pyx"))]
    setup(
        ext_modules=cythonize(modules, compiler_directives=DIRECTIVES, build_dir="build/cython"),
        cmdclass={"build_ext": BuildWithKernels},
        options={"build_ext": {"parallel": JOBS}},
    )
