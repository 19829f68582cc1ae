"""Compile every Cython module under eagercy/_ext. The package's metadata is in pyproject.toml."""

import os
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
# `make sanitize` sets this to the highest SIMD level that it wants, in a copy of the tree. It needs GCC or Clang.
SANITIZED_LEVEL = os.environ.get("EAGERCY_SANITIZE")

DIRECTIVES = {
    "language_level": 3,
    "annotation_typing": False,
    "auto_pickle": False,
    "autotestdict": False,
    "binding": True,
    "boundscheck": False,
    "cdivision": True,
    "initializedcheck": False,
    "wraparound": False,
}
FLAGS = ["-O2", "-g0", "-fno-strict-aliasing", "-fvisibility=hidden"]
if sysconfig.get_platform().startswith("linux"):
    FLAGS.append("-fno-plt")  # Smaller modules. Only ELF has that table.
MACROS = [
    ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
    ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
    ("CYTHON_COMPRESS_STRINGS", "0"),  # It would slow the import, and a wheel is compressed anyway.
]

# kernels/simd is compiled once for each level, and kernels/real once for each level and precision. Contraction is off
# so that a product is fused only where the source says so.
MATH_FLAGS = ["-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off"]
KERNEL_FLAGS = [*FLAGS, "-O3", *MATH_FLAGS]
MSVC_KERNEL_FLAGS = ["/std:c11"]  # For `restrict`.
LEVELS: dict[str, list[str]] = {"baseline": []}
# Windows, whose platform is win-amd64, gets the portable level alone, since MSVC has no vector extensions.
if sysconfig.get_platform().endswith("x86_64"):
    LEVELS["avx2"] = ["-mavx2", "-mfma", "-mf16c"]
    LEVELS["avx512"] = [*LEVELS["avx2"], "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]

LINK_FLAGS = []
if SANITIZED_LEVEL:
    LEVELS = dict(list(LEVELS.items())[: ["baseline", "avx2", "avx512"].index(SANITIZED_LEVEL) + 1])
    DIRECTIVES |= {"boundscheck": True, "initializedcheck": True, "nonecheck": True}
    LINK_FLAGS = ["-fsanitize=address,undefined"]
    # Python's own flags make signed overflow wrap, which would hide it.
    checks = [*LINK_FLAGS, "-O0", "-g1", "-fno-wrapv", "-fstrict-overflow", "-DEC_SANITIZE", "-DCYTHON_USE_FREELISTS=0"]
    FLAGS += checks
    if SANITIZED_LEVEL == "baseline":
        # CI's build. This nearly halves the time to compile Cython's output, and the C kernels keep every check.
        FLAGS += ["-fno-sanitize=null,alignment,pointer-overflow", "--param=asan-instrumentation-with-call-threshold=0"]
    KERNEL_FLAGS += checks


class BuildWithKernels(build_ext):
    """Compile the C kernels, each with the flags of its level, and link them into `native`."""

    @property
    def is_msvc(self) -> bool:
        return bool(self.compiler.compiler_type == "msvc")

    def build_extension(self, ext: Extension) -> None:
        ext.extra_compile_args = [] if self.is_msvc else FLAGS
        if ext.name.endswith(".kernels.native"):
            units = [(source, "baseline", 0) for source in sorted(KERNELS.glob("*.c"))]
            for level in LEVELS:
                units += [(source, level, 0) for source in sorted(KERNELS.glob("simd/*.c"))]
                units += [(source, level, bits) for source in sorted(KERNELS.glob("real/*.c")) for bits in (32, 64)]
            with ThreadPoolExecutor(JOBS) as pool:
                ext.extra_objects = list(pool.map(lambda unit: self.compile_kernel(*unit), units))
        super().build_extension(ext)

    def compile_kernel(self, source: Path, level: str, bits: int) -> str:
        """Return the object file of one source at one level and precision (0 for none), compiling it if it is stale."""
        folder = os.path.join(self.build_temp, f"{level}_{bits}")
        macros = {"EC_LEVEL": level, f"EC_{level.upper()}": 1, "EC_LEVELS": len(LEVELS)}
        if bits:
            macros["EC_BITS"] = bits
        target: str = self.compiler.object_filenames([str(source)], output_dir=folder)[0]
        changed = max(path.stat().st_mtime for path in (source, Path(__file__), *KERNELS.rglob("*.h")))
        if self.force or not os.path.exists(target) or os.path.getmtime(target) < changed:
            self.compiler.compile(
                [str(source)],
                output_dir=folder,
                macros=[(name, str(value)) for name, value in macros.items()],
                include_dirs=[str(KERNELS)],
                extra_postargs=MSVC_KERNEL_FLAGS if self.is_msvc else [*KERNEL_FLAGS, *LEVELS[level]],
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
        define_macros=MACROS,
        extra_link_args=LINK_FLAGS,
    )


if __name__ == "__main__":
    modules = cythonize(
        [extension(source) for source in sorted(EXT.rglob("*.pyx"))],
        compiler_directives=DIRECTIVES,
        build_dir="build/cython",
        cache=os.environ.get("CYTHON_CACHE_DIR"),
        nthreads=JOBS,
    )
    setup(ext_modules=modules, cmdclass={"build_ext": BuildWithKernels}, options={"build_ext": {"parallel": JOBS}})
